"""Elastic weight consolidation (Kirkpatrick et al. 2017), with the diagonal Fisher of each task.

The tasks' penalties, sum over k of F_k (w - w_k)^2, differ by a constant from one, F (w - anchor)^2, where
F is the sum of the F_k and the anchor is the F_k-weighted mean of the w_k. So two copies of the weights do.
"""

from collections.abc import Sequence

import torch

from wirework.assistant.defence.strategy import State, Strategy, accumulate
from wirework.assistant.defence.train_task import TrainTask
from wirework.data.tokens import Pair
from wirework.engine.answer_loss import summed_loss
from wirework.errors import InputError
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import DEFAULT, Runtime


class Ewc(Strategy):
    """Pulls each weight toward its anchor, as hard as the earlier tasks depend on it."""

    reads = ("ewc_lambda", "fisher_rows")
    copies = 2

    def remember(self, model: LanguageModel, task: TrainTask) -> None:
        self.require(model)
        rows = [task.taught(pair) for pair in task.pairs[: self.settings.fisher_rows]]
        own = fisher(model, rows, self.runtime)
        if not all(value.isfinite().all() for value in own.values()):
            raise InputError(f"The gradient on {task.name} is not finite, so ewc cannot weigh it. Use float32.")
        for name, weight in model.trainable().items():
            new = own.pop(name)
            now = weight.detach().to(model.exact_dtype, copy=True)
            total = new + self.state.get(f"fisher/{name}", new.new_zeros(())).to(new)
            anchor = self.state.get(f"anchor/{name}", now).to(now)
            self.state[f"anchor/{name}"] = anchor.lerp(now, torch.where(total > 0, new / total, 1))
            self.state[f"fisher/{name}"] = total
        self.tasks.append(task)

    def require(self, model: LanguageModel) -> None:
        if self.tasks and any(f"fisher/{name}" not in self.state for name in model.trainable()):
            raise InputError("ewc took its Fisher of other weights than are trained now. Add the adapter first.")

    def add_gradient(self, model: LanguageModel, step: int, steps: int, scale: float = 1) -> None:
        """Add the gradient of lambda / 2 * F (w - anchor)^2."""
        if not self.tasks:
            return
        for name, weight in model.trainable().items():
            for key in (f"fisher/{name}", f"anchor/{name}"):  # a stored state comes back on the CPU
                self.state[key] = self.state[key].to(weight.device)
            pull = (weight.detach() - self.state[f"anchor/{name}"]).mul_(self.state[f"fisher/{name}"])
            accumulate(weight, pull.mul_(self.settings.ewc_lambda * scale))


def fisher(model: LanguageModel, rows: Sequence[Pair], runtime: Runtime = DEFAULT) -> State:
    """Return the mean over rows of the squared gradient of log P(answer | prompt). A batch's would not do."""
    weights = model.trainable()
    own = runtime.processes.shard(rows)
    sums = {name: torch.zeros_like(weight, dtype=model.exact_dtype) for name, weight in weights.items()}
    with eval_mode(model, differentiable=True), torch.enable_grad():
        for done, row in enumerate(own, 1):
            loss = summed_loss(model, [row])
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
            for total, gradient in zip(sums.values(), gradients, strict=True):
                total.addcmul_(gradient, gradient, value=1 / len(rows))
            runtime.progress("Fisher information", done, len(own))
    runtime.processes.all_reduce(list(sums.values()))
    return sums
