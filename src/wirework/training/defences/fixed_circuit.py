"""Penalise a change in an earlier task's stability (Raja et al., Appendix H.2), or a fall in its retention."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wirework.engine.attribute import attribute
from wirework.errors import InputError
from wirework.model.model import Model
from wirework.training.defences.lesson import FEWEST, NLL, Lesson
from wirework.training.defences.strategy import Strategy

KNOTS = 32


@dataclass
class FixedCircuit(Strategy):
    """Measured on batches of each task's training rows, so that its held-out rows stay a fair test.

    Stability is held on several batches in turn. On a single one, the model keeps it for those rows alone.
    """

    retention: bool = False

    def remember(self, model: Model, lesson: Lesson) -> None:
        if len(lesson.pairs) < FEWEST:
            raise InputError(f"A circuit penalty needs {FEWEST} rows of {lesson.name}, and it has {len(lesson.pairs)}.")
        task, first = len(self.lessons), self._halves(model, lesson, 0, differentiable=False)
        self.state[f"halves/{task}"] = self.team.lead(lambda: first)
        for batch in range(1, self._batches(lesson)):
            self.progress("Scoring rows", batch + 1, self._batches(lesson))
            stability = soft_agreement(*self._halves(model, lesson, batch, differentiable=False))
            self.state[f"stability/{task}/{batch}"] = self.team.gather(stability)[0]
        self.lessons.append(lesson)

    def penalty(self, model: Model, task: int, batch: int = 0) -> Tensor:
        """lambda (S_now - S_then)^2, with S between two halves of the batch; or lambda (1 - retention)^2."""
        now, first = self._halves(model, self.lessons[task], batch, differentiable=True), self.state[f"halves/{task}"]
        if self.retention:
            gap = 1 - soft_agreement(now.sum(0), first.sum(0))
        elif batch == 0:
            gap = soft_agreement(*now) - soft_agreement(*first)
        else:
            gap = soft_agreement(*now) - self.state[f"stability/{task}/{batch}"]
        return self.settings.penalty_lambda * gap**2

    def push(self, model: Model, step: int, steps: int, scale: float = 1) -> None:
        """The tasks take turns, each standing for all, so a step costs the same however many there are."""
        if tasks := len(self.lessons):
            turn, task = divmod(step, tasks)
            with torch.enable_grad():
                penalty = self.penalty(model, task, turn % self._batches(self.lessons[task]))
                self.add_gradient(model, penalty * tasks * scale)

    def _batches(self, lesson: Lesson) -> int:
        """Retention needs every edge's score as it was, so it keeps to one batch."""
        if self.retention:
            return 1
        return max(min(self.settings.penalty_batches, len(lesson.pairs) // self.settings.penalty_rows), 1)

    def _halves(self, model: Model, lesson: Lesson, batch: int, differentiable: bool) -> Tensor:  # (2, E)
        rows = self.settings.penalty_rows
        return attribute(
            model,
            lesson.pairs[batch * rows : (batch + 1) * rows],
            NLL,
            steps=self.settings.score.steps or 0,
            group=lambda pair: pair.chunk % 2,
            budget=self.budget,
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
