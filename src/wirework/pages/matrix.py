"""A matrix of agreement between named circuits, and its section of the page."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from wirework.circuit.circuit import Scores
from wirework.pages.palette import AGREEMENT
from wirework.pages.sections import Section

NARROWEST = 0.1
"""The colours span at least this much agreement, so that rounding noise does not look like structure."""


@dataclass(frozen=True)
class Matrix:
    clusters: Sequence[Sequence[str]]
    values: Scores  # (S, S), in the clusters' order
    what: str
    """What a row is, such as "subtask"."""
    quantity: str

    @property
    def names(self) -> list[str]:
        return [name for cluster in self.clusters for name in cluster]

    @property
    def span(self) -> tuple[float, float]:
        """The ends of the colour scale. The diagonal is always one, and is left out."""
        between = self.values[~np.eye(len(self.values), dtype=bool)]
        low, high = float(between.min(initial=1)), float(between.max(initial=-1))
        high = min(1, high + max(0, NARROWEST - (high - low)) / 2)
        return min(low, high - NARROWEST), high

    @property
    def shades(self) -> Scores:
        """Where each value lies on the colour scale, from 0 to 1. (S, S)"""
        low, high = self.span
        return np.clip((self.values - low) / (high - low), 0, 1)


def matrix_section(title: str, lead: str, matrix: Matrix, first_view: int) -> Section:
    """Return a matrix whose rows open their circuits. The viewer has those in this order, from `first_view` on."""
    scale = [to_hex(colormaps[AGREEMENT](step / 100)) for step in range(101)]
    values = {
        "matrix": matrix,
        "cluster": [number for number, names in enumerate(matrix.clusters) for _ in names],
        "steps": np.rint(100 * matrix.shades).astype(int).tolist(),
        "scale": scale,
        "first_view": first_view,
    }
    return Section("matrix.html", title, lead, values)
