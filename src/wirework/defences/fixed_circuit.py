"""Penalise a change in an earlier task's stability (Raja et al., Appendix H.2), or a fall in its retention."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wirework.defences.strategy import Strategy, hooked
from wirework.defences.train_task import FEWEST, NLL, TrainTask
from wirework.engine.attribute import attribute
from wirework.errors import InputError
from wirework.model.language_model import LanguageModel

KNOTS = 32


@dataclass
class FixedCircuit(Strategy):
    """Measured on batches of each task's training rows, so that its held-out rows stay a fair test.

    Stability is held on several batches in turn. On a single one, the model keeps it for those rows alone.
    """

    reads = ("penalty_lambda", "penalty_rows", "penalty_batches", "method", "steps")
    needs_anatomy = True

    retention: bool = False

    def remember(self, model: LanguageModel, task: TrainTask) -> None:
        if len(task.pairs) < FEWEST:
            raise InputError(f"A circuit penalty needs {FEWEST} rows of {task.name}, and it has {len(task.pairs)}.")
        number, first = len(self.tasks), self._halves(model, task, 0, differentiable=False)
        self.state[f"halves/{number}"] = self.runtime.processes.on_main(lambda: first)
        for batch in range(1, self._batches(task)):
            self.runtime.progress("Scoring rows", batch + 1, self._batches(task))
            stability = soft_agreement(*self._halves(model, task, batch, differentiable=False))
            self.state[f"stability/{number}/{batch}"] = self.runtime.processes.broadcast(stability)
        self.tasks.append(task)

    def penalty(self, model: LanguageModel, number: int, batch: int = 0) -> Tensor:
        """lambda (S_now - S_then)^2, with S between two halves of the batch; or lambda (1 - retention)^2."""
        now, first = self._halves(model, self.tasks[number], batch, differentiable=True), self.state[f"halves/{number}"]
        if self.retention:
            gap = 1 - soft_agreement(now.sum(0), first.sum(0))
        elif batch == 0:
            gap = soft_agreement(*now) - soft_agreement(*first)
        else:
            gap = soft_agreement(*now) - self.state[f"stability/{number}/{batch}"]
        return self.settings.penalty_lambda * gap**2

    def push(self, model: LanguageModel, step: int, steps: int, scale: float = 1) -> None:
        """The tasks take turns, each standing for all, so a step costs the same however many there are."""
        if count := len(self.tasks):
            turn, number = divmod(step, count)
            with torch.enable_grad():
                penalty = self.penalty(model, number, turn % self._batches(self.tasks[number]))
                self.add_gradient(model, penalty * count * scale)

    def _batches(self, task: TrainTask) -> int:
        """Retention needs every edge's score as it was, so it keeps to one batch."""
        if self.retention:
            return 1
        return max(min(self.settings.penalty_batches, len(task.pairs) // self.settings.penalty_rows), 1)

    def _halves(self, model: LanguageModel, task: TrainTask, batch: int, differentiable: bool) -> Tensor:  # (2, E)
        rows = self.settings.penalty_rows
        return attribute(
            hooked(model),
            task.pairs[batch * rows : (batch + 1) * rows],
            NLL,
            self.runtime.alone().quiet(),
            steps=self.settings.score.ig_steps,
            group=lambda pair: pair.chunk % 2,
            differentiable=differentiable,
        ).sums


def soft_agreement(first: Tensor, second: Tensor) -> Tensor:
    """Spearman's correlation, with a gradient. (E,), (E,) -> ()"""
    a, b = soft_ranks(first), soft_ranks(second)
    return torch.cosine_similarity(a - a.mean(), b - b.mean(), dim=0)


def soft_ranks(scores: Tensor) -> Tensor:
    """How many of KNOTS quantiles each score is above, with each step smoothed. (E,) -> (E,)

    Scores span many orders of size, so no one temperature would do: each step is as wide as the gap to its
    nearer neighbour. Nothing is detached, and the cost is E x KNOTS rather than E x E.
    """
    knots = torch.stack([part.mean() for part in scores.sort().values.tensor_split(min(KNOTS, len(scores)))])
    gaps = knots.diff()
    nearer = torch.minimum(torch.cat([gaps[:1], gaps]), torch.cat([gaps, gaps[-1:]]))
    floor = 1e-6 * scores.abs().mean() + 1e-15  # tied knots have no gap
    return torch.sigmoid((scores[:, None] - knots) / (nearer / 2 + floor)).sum(1)
