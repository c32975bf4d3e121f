"""Elastic weight consolidation (Kirkpatrick et al. 2017), with the diagonal Fisher of each task.

The tasks' penalties, sum over k of F_k (w - w_k)^2, differ by a constant from one, F (w - anchor)^2, where
F is the sum of the F_k and the anchor is the F_k-weighted mean of the w_k. So two copies of the weights do.
"""

from collections.abc import Sequence

import torch

from wirework.data.tokens import Pair
from wirework.engine.team import ALONE, Team
from wirework.errors import InputError
from wirework.model.hooks import undisturbed
from wirework.model.model import Model
from wirework.progress import Progress, silent
from wirework.training.defences.lesson import Lesson
from wirework.training.defences.strategy import State, Strategy, accumulate, add_up, trainable
from wirework.training.trainer import answer_losses, collate


class Ewc(Strategy):
    copies = 2

    def remember(self, model: Model, lesson: Lesson) -> None:
        self.require(model)
        rows = [lesson.taught(pair) for pair in lesson.pairs[: self.settings.fisher_rows]]
        own = fisher(model, rows, self.team, self.progress)
        if not all(value.isfinite().all() for value in own.values()):
            raise InputError(f"The gradient on {lesson.name} is not finite, so ewc cannot weigh it. Use float32.")
        for name, weight in trainable(model).items():
            new, now = own.pop(name), weight.detach().to(model.exact_dtype, copy=True)
            total = new + self.state.get(f"fisher/{name}", new.new_zeros(())).to(new)
            anchor = self.state.get(f"anchor/{name}", now).to(now)
            self.state[f"anchor/{name}"] = anchor.lerp(now, torch.where(total > 0, new / total, 1))
            self.state[f"fisher/{name}"] = total
        self.lessons.append(lesson)

    def require(self, model: Model) -> None:
        if self.lessons and any(f"fisher/{name}" not in self.state for name in trainable(model)):
            raise InputError("ewc took its Fisher of other weights than are trained now. Add the adapter first.")

    def push(self, model: Model, step: int, steps: int, scale: float = 1) -> None:
        """The gradient of lambda / 2 * F (w - anchor)^2."""
        for name, weight in trainable(model).items() if self.lessons else ():
            for key in (f"fisher/{name}", f"anchor/{name}"):  # a stored state comes back on the CPU
                self.state[key] = self.state[key].to(weight.device)
            pull = (weight.detach() - self.state[f"anchor/{name}"]).mul_(self.state[f"fisher/{name}"])
            accumulate(weight, pull.mul_(self.settings.ewc_lambda * scale))


def fisher(model: Model, rows: Sequence[Pair], team: Team = ALONE, progress: Progress = silent) -> State:
    """The mean over rows of the squared gradient of log P(answer | prompt). A batch's gradient would not do."""
    weights, own = trainable(model), team.share(rows)
    sums = {name: torch.zeros_like(weight, dtype=model.exact_dtype) for name, weight in weights.items()}
    with undisturbed(model, differentiable=True), torch.enable_grad():
        for done, row in enumerate(own, 1):
            batch = {name: value.to(model.device) for name, value in collate([row]).items()}
            loss = answer_losses(model.module, batch).sum()
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
            for total, gradient in zip(sums.values(), gradients, strict=True):
                total.addcmul_(gradient, gradient, value=1 / len(rows))
            progress("Fisher information", done, len(own))
    add_up(team, list(sums.values()))
    return sums
