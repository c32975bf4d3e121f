"""Penalise a change in an earlier task's stability (Raja et al., Appendix H.2), or a fall in its retention."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wirework.engine.attribute import attribute
from wirework.errors import InputError
from wirework.model.model import Model
from wirework.training.defences.lesson import FEWEST, NLL, Lesson
from wirework.training.defences.strategy import Strategy, add_gradient

KNOTS = 32


@dataclass
class FixedCircuit(Strategy):
    """Measured on a few of each task's training rows, so that its held-out rows stay a fair test."""

    retention: bool = False

    def remember(self, model: Model, lesson: Lesson) -> None:
        if len(lesson.pairs) < FEWEST:
            raise InputError(f"A circuit penalty needs {FEWEST} rows of {lesson.name}, and it has {len(lesson.pairs)}.")
        halves = self._halves(model, lesson, differentiable=False)
        self.state[f"halves/{len(self.lessons)}"] = self.team.lead(lambda: halves)
        self.lessons.append(lesson)

    def penalty(self, model: Model, task: int) -> Tensor:
        """lambda (S_now - S_then)^2, with S between two halves of the rows; or lambda (1 - retention)^2."""
        now, then = self._halves(model, self.lessons[task], differentiable=True), self.state[f"halves/{task}"]
        if self.retention:
            gap = 1 - soft_agreement(now.sum(0), then.sum(0))
        else:
            gap = soft_agreement(*now) - soft_agreement(*then)
        return self.settings.penalty_lambda * gap**2

    def push(self, model: Model, step: int, steps: int, scale: float = 1) -> None:
        """The tasks take turns, each standing for all, so a step costs the same however many there are."""
        if tasks := len(self.lessons):
            with torch.enable_grad():
                add_gradient(model, self.penalty(model, step % tasks) * tasks * scale)

    def _halves(self, model: Model, lesson: Lesson, differentiable: bool) -> Tensor:  # (2, E)
        pairs = lesson.pairs[: self.settings.penalty_rows]
        return attribute(
            model,
            pairs,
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
