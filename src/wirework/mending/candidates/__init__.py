"""The ways of repairing, in the order in which they are tried. A new one is a file here, and a line below."""

from collections.abc import Callable

from wirework.mending.bench import Bench
from wirework.mending.candidates import by_layer, distilling, formula, scaling, singular

Candidate = Callable[[Bench], None]
"""Makes its attempts on the bench."""
WITHOUT_ROWS: tuple[Candidate, ...] = (scaling.search, by_layer.search, singular.search)
WITH_ROWS: tuple[Candidate, ...] = (*WITHOUT_ROWS, formula.search, distilling.search)
