"""Stability from blocks of summed scores, with its error bars. No model pass is needed here."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from wirework.circuit.circuit import Scores
from wirework.circuit.graph import Indices
from wirework.data.tokens import Pair
from wirework.similarity.kernels import Kernel

BLOCKS = 128
"""The most blocks, unless there are so many subtasks that each would have fewer than two."""
EDGES = 4096
"""The error bars are worked out on a sample of so many edges."""
PERMUTATIONS = 199
LEVEL = 0.95


@dataclass(frozen=True)
class Blocks:
    """Chunks of one subtask gathered into blocks, so that memory does not grow with the rows."""

    of_chunk: dict[int, int]
    subtask: Indices  # (blocks,)
    rows: Indices  # (blocks,)
    names: list[str]

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "Blocks":
        chunks: dict[str, Counter[int]] = {}
        for pair in pairs:
            chunks.setdefault(pair.subtask, Counter())[pair.chunk] += 1
        size = _chunks_in_block([len(own) for own in chunks.values()])
        of_chunk: dict[int, int] = {}
        subtask: list[int] = []
        rows: list[int] = []
        for number, own in enumerate(chunks.values()):
            own_size = size if len(own) > size else math.ceil(len(own) / 2)  # a subtask needs two blocks
            for place, chunk in enumerate(own):
                if place % own_size == 0:
                    subtask.append(number)
                    rows.append(0)
                of_chunk[chunk] = len(rows) - 1
                rows[-1] += own[chunk]
        return cls(of_chunk, np.array(subtask), np.array(rows), list(chunks))

    @property
    def sizes(self) -> Indices:
        """Rows in each subtask."""
        return np.bincount(self.subtask, self.rows).astype(np.int64)

    def totals(self, sums: Scores, subtask: Indices | None = None) -> Scores:
        """Add up each subtask's blocks, under their own labels or under `subtask`. (blocks, E) -> (subtasks, E)"""
        members = np.arange(len(self.names))[:, None] == (self.subtask if subtask is None else subtask)
        return members.astype(sums.dtype) @ sums


def _chunks_in_block(counts: Sequence[int]) -> int:
    """Return one size for all blocks, since only equal ones are permuted. `counts` are the subtasks' chunks."""
    most = max(BLOCKS, 2 * len(counts))
    size = max(sum(counts) // BLOCKS, 1)
    while sum(max(math.ceil(count / size), 2) for count in counts) > most:
        size += 1
    return size


@dataclass(frozen=True)
class Estimate:
    stability: float
    standard_error: float
    interval: tuple[float, float]
    ceiling: float | None
    p_value: float | None
    matrix: Scores


def mean_agreement(matrix: Scores, sizes: Indices, include_self: bool) -> float:
    """Return the kernel's mean over pairs of subtasks, each pair weighted by the product of their sizes."""
    weights = np.outer(sizes, sizes).astype(float)
    if not include_self:
        np.fill_diagonal(weights, 0)
    return float((weights * matrix).sum() / weights.sum())


def estimate(
    sums: Scores, blocks: Blocks, kernel: Kernel, seed: int, include_self: bool = False, permute: bool = True
) -> Estimate:
    """Return the stability and its error bars, from each block's summed scores (blocks, E)."""
    random = np.random.default_rng([seed, PERMUTATIONS])
    sizes = blocks.sizes

    def stability_of(vectors: Scores) -> float:
        return mean_agreement(vectors @ vectors.T, sizes, include_self)

    on_all_edges = kernel.embed(blocks.totals(sums))
    headline = stability_of(on_all_edges)
    matrix = np.clip(on_all_edges @ on_all_edges.T, -1, 1)
    del on_all_edges
    sample = np.ascontiguousarray(sums[:, _some_edges(sums, kernel, random)])

    error = _jackknife_error(sample, blocks, kernel, stability_of)
    margin = float(stats.t.ppf((1 + LEVEL) / 2, len(sums) - len(sizes))) * error
    interval = (max(headline - margin, -1.0), min(headline + margin, 1.0))
    if not permute:
        return Estimate(headline, error, interval, None, None, matrix)

    observed = stability_of(kernel.embed(blocks.totals(sample)))
    null = np.array([stability_of(kernel.embed(blocks.totals(sample, labels))) for labels in _permuted(blocks, random)])
    p_value = float(1 + (null <= observed + 1e-9).sum()) / (1 + PERMUTATIONS)
    # The sample of edges shifts the observed value and the permuted ones alike, so take the shift off.
    ceiling = min(float(null.mean()) + headline - observed, 1.0)
    return Estimate(headline, error, interval, ceiling, p_value, matrix)


def _jackknife_error(sums: Scores, blocks: Blocks, kernel: Kernel, stability_of: Callable[[Scores], float]) -> float:
    """Return the standard error by deleting one block at a time, within each subtask."""
    totals = blocks.totals(sums)
    vectors = kernel.embed(totals)
    variance = 0.0
    for subtask in range(len(totals)):
        changed = vectors.copy()
        values = []
        for without in kernel.embed(totals[subtask] - sums[blocks.subtask == subtask]):
            changed[subtask] = without
            values.append(stability_of(changed))
        variance += (len(values) - 1) * float(np.var(values))
    return variance**0.5


def _permuted(blocks: Blocks, random: np.random.Generator) -> Iterator[Indices]:
    """Yield the blocks' subtasks, shuffled among blocks that have the same number of rows."""
    alike = [np.flatnonzero(blocks.rows == rows) for rows in np.unique(blocks.rows)]
    for _ in range(PERMUTATIONS):
        shuffled = blocks.subtask.copy()
        for members in alike:
            shuffled[members] = random.permutation(shuffled[members])
        yield shuffled


def _some_edges(sums: Scores, kernel: Kernel, random: np.random.Generator) -> Indices:
    """Choose the edges for the error bars without looking at the subtasks, which keeps the permutation test exact."""
    edges = sums.shape[1]
    if kernel.strongest:  # a random sample would miss the few edges that decide this kernel
        return np.argsort(-np.einsum("be,be->e", sums, sums))[: max(EDGES, kernel.strongest)]
    return np.sort(random.choice(edges, min(EDGES, edges), replace=False))
