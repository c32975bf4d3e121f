"""Standard errors of edge scores, from sums over blocks of chunks. Rows within a chunk are not independent."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wirework.circuit.circuit import ERRORS, Circuit, Scores

LEAST_BLOCKS = 5
"""With fewer, the spread among them is often far too small by chance."""


def standard_errors(sums: Scores, rows: Sequence[int] | NDArray[np.int64]) -> Scores:
    """Return the standard error of each edge's mean over rows, given each block's sums and rows. (B, E) -> (E,)"""
    blocks, total = len(sums), sum(rows)
    mean = sums.sum(0, dtype=np.float64) / total
    squares = sum(np.square(own - count * mean) for own, count in zip(sums, rows, strict=True))
    return (np.sqrt(squares * blocks / (blocks - 1)) / total).astype(np.float32)


def with_errors(circuit: Circuit, sums: Scores, rows: Sequence[int] | NDArray[np.int64]) -> Circuit:
    """Return the circuit with its scores' errors, unless too few blocks leave them unknown."""
    if len(sums) < LEAST_BLOCKS:
        return circuit
    return replace(circuit, extras={**circuit.extras, ERRORS: standard_errors(sums, rows)})
