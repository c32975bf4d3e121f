"""The ways of repairing, in the order in which they are tried. A new one is a file here, and a line below."""

from collections.abc import Callable

from wirework.assistant.repair.candidates import by_layer, distilling, least_squares, scaling, singular
from wirework.assistant.repair.problem import RepairProblem

Candidate = Callable[[RepairProblem], None]
"""Makes its attempts on the problem."""
WITHOUT_ROWS: tuple[Candidate, ...] = (scaling.search, by_layer.search, singular.search)
WITH_ROWS: tuple[Candidate, ...] = (*WITHOUT_ROWS, least_squares.search, distilling.search)
