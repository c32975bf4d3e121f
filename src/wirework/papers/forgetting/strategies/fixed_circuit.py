"""Penalise a change in an earlier task's stability (Raja et al., Appendix H.2), or a fall in its retention."""

from typing import ClassVar

import torch
from torch import Tensor

from wirework.assistant.defence.strategy import Strategy, hooked
from wirework.assistant.defence.train_task import FEWEST, TrainTask
from wirework.engine.attribute import attribute
from wirework.errors import InputError
from wirework.model.language_model import LanguageModel

KNOTS = 32


class FixedCircuit(Strategy):
    """Holds stability on batches of each task's training rows, so that its held-out rows stay a fair test.

    It uses several batches in turn. On a single one, the model keeps its stability for those rows alone.
    """

    reads: ClassVar[tuple[str, ...]] = ("penalty_lambda", "penalty_rows", "penalty_batches", "method", "steps")
    needs_anatomy = True

    def remember(self, model: LanguageModel, task: TrainTask) -> None:
        if len(task.pairs) < FEWEST:
            raise InputError(f"A circuit penalty needs {FEWEST} rows of {task.name}, and it has {len(task.pairs)}.")
        number, batches = len(self.tasks), self._batches(task)
        first = self._halves(model, task, 0, differentiable=False)
        self.state[f"halves/{number}"] = self.runtime.processes.broadcast(first)
        for batch in range(1, batches):
            self.runtime.progress("Scoring rows", batch + 1, batches)
            stability = soft_agreement(*self._halves(model, task, batch, differentiable=False))
            self.state[f"stability/{number}/{batch}"] = self.runtime.processes.broadcast(stability)
        self.tasks.append(task)

    def penalty(self, model: LanguageModel, number: int, batch: int = 0) -> Tensor:
        """Return lambda times the squared gap, on one batch of the task with this number."""
        halves = self._halves(model, self.tasks[number], batch, differentiable=True)
        return self.settings.penalty_lambda * self._gap(halves, number, batch) ** 2

    def add_gradient(self, model: LanguageModel, step: int, steps: int, scale: float = 1) -> None:
        """Add one task's penalty, which stands for all. They take turns, so more tasks cost a step no more."""
        if not self.tasks:
            return
        turn, number = divmod(step, len(self.tasks))
        with torch.enable_grad():
            penalty = self.penalty(model, number, turn % self._batches(self.tasks[number]))
            self.backward(model, penalty * len(self.tasks) * scale)

    def _gap(self, halves: Tensor, number: int, batch: int) -> Tensor:
        """Return S_now - S_then, where S is the agreement of the batch's two halves."""
        if batch == 0:
            then = soft_agreement(*self.state[f"halves/{number}"])
        else:
            then = self.state[f"stability/{number}/{batch}"]
        return soft_agreement(*halves) - then

    def _batches(self, task: TrainTask) -> int:
        return max(min(self.settings.penalty_batches, len(task.pairs) // self.settings.penalty_rows), 1)

    def _halves(self, model: LanguageModel, task: TrainTask, batch: int, differentiable: bool) -> Tensor:
        """Return the edge scores of each half of a batch. (2, E)"""
        rows = self.settings.penalty_rows
        return attribute(
            hooked(model),
            task.pairs[batch * rows : (batch + 1) * rows],
            task.metric,
            self.runtime.alone().quiet(),
            steps=self.settings.score.ig_steps,
            group=lambda pair: pair.chunk % 2,
            differentiable=differentiable,
        ).sums


class FixedRetention(FixedCircuit):
    """Holds retention in the place of stability. That needs every edge's score as it was, so it keeps one batch."""

    reads = ("penalty_lambda", "penalty_rows", "method", "steps")

    def _gap(self, halves: Tensor, number: int, batch: int) -> Tensor:
        return 1 - soft_agreement(halves.sum(0), self.state[f"halves/{number}"].sum(0))

    def _batches(self, task: TrainTask) -> int:
        return 1


def soft_agreement(first: Tensor, second: Tensor) -> Tensor:
    """Return Spearman's correlation, with a gradient. (E,), (E,) -> ()"""
    a, b = soft_ranks(first), soft_ranks(second)
    return torch.cosine_similarity(a - a.mean(), b - b.mean(), dim=0)


def soft_ranks(scores: Tensor) -> Tensor:
    """Return how many of KNOTS quantiles each score is above, with each step smoothed. (E,) -> (E,)

    Scores span many orders of size, so no one temperature would do: each step is as wide as the gap to its
    nearer neighbour. Nothing is detached, and the cost is E x KNOTS rather than E x E.
    """
    knots = torch.stack([part.mean() for part in scores.sort().values.tensor_split(min(KNOTS, len(scores)))])
    gaps = knots.diff()
    nearer = torch.minimum(torch.cat([gaps[:1], gaps]), torch.cat([gaps, gaps[-1:]]))
    floor = 1e-6 * scores.abs().mean() + 1e-15  # tied knots have no gap
    return torch.sigmoid((scores[:, None] - knots) / (nearer / 2 + floor)).sum(1)
