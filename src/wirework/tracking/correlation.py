"""How stability goes with validation accuracy over a run, and which of the two moves first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from wirework.circuit.circuit import Scores
from wirework.tracking.events import POINTS

FEWEST = 6
EXPLAINED = 0.5
"""A series has moved if one step up or down explains this share of its variance."""


@dataclass(frozen=True)
class Correlation:
    """How one probe's stability goes with validation accuracy over a run.

    Attributes:
        r: Pearson's correlation over the milestones.
        p_value: Its p-value, which allows for neighbouring milestones being alike.
        effective_milestones: How many independent milestones the run is worth.
        stability_moves_at: The step at which stability reaches a new level, or None if it does not.
        accuracy_moves_at: The step at which validation accuracy does, or None.
    """

    r: float
    p_value: float
    effective_milestones: float
    stability_moves_at: int | None
    accuracy_moves_at: int | None

    @property
    def first(self) -> str | None:
        """Which moves first: `stability`, `accuracy` or `together`. It is None unless both clearly move."""
        if self.stability_moves_at is None or self.accuracy_moves_at is None:
            return None
        if self.stability_moves_at == self.accuracy_moves_at:
            return "together"
        return "stability" if self.stability_moves_at < self.accuracy_moves_at else "accuracy"


def correlate(steps: Sequence[int], stability: Sequence[float], accuracy: Sequence[float]) -> Correlation | None:
    """Return how the two series go together, or None if the run is too short or one of them never changes."""
    x, y = np.array(stability), np.array(accuracy)
    if len(steps) < FEWEST or min(np.ptp(x), np.ptp(y)) < 1e-9:
        return None
    r = float(np.clip(np.corrcoef(x, y)[0, 1], -1, 1))
    count = effective_count(x, y)
    freedom = max(count - 2, 0.5)
    p_value = 2 * float(stats.t.sf(abs(r) * (freedom / max(1 - r * r, 1e-12)) ** 0.5, freedom))

    def moves_at(values: Scores) -> int | None:
        place = change_point(values)
        return None if place is None else steps[place]

    accuracy_moves_at = moves_at(y) if np.ptp(y) >= POINTS else None
    return Correlation(r, p_value, count, moves_at(x), accuracy_moves_at)


def effective_count(x: Scores, y: Scores) -> float:
    """Return how many independent points two autocorrelated series are worth, by Bartlett's variance.

    Sample autocorrelations fall short in a brief or trending series, so the smaller of two estimates is
    taken: one over many lags, and one from the first lag with its bias corrected.
    """
    count = len(x)
    lags = np.arange(1, max(count // 5, 1) + 1)
    first, second = _autocorrelations(x, lags), _autocorrelations(y, lags)
    many = 1 + 2 * float(np.sum(first * second * count / (count - lags)))
    joint = float(np.prod([np.clip(rho + (1 + 3 * rho) / count, -0.99, 0.99) for rho in (first[0], second[0])]))
    return count / max(1, many, min((1 + joint) / (1 - joint), count / 2))


def change_point(values: Scores) -> int | None:
    """Return where the new level begins in the best fit by two levels, or None if that fit is poor."""
    count = len(values)
    before = np.arange(1, count)  # how many values lie before each possible split
    centred = values - values.mean()
    explained = centred.cumsum()[:-1] ** 2 * count / (before * (count - before)) / (centred @ centred)
    return int(explained.argmax()) + 1 if explained.max() >= EXPLAINED else None


def _autocorrelations(values: Scores, lags: Sequence[int] | np.ndarray) -> Scores:
    centred = values - values.mean()
    return np.array([centred[lag:] @ centred[:-lag] for lag in lags]) / (centred @ centred)
