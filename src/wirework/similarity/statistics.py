"""Stability from blocks of summed scores, with its error bars. No model pass is needed here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from wirework.circuit.circuit import Scores
from wirework.circuit.graph import Indices
from wirework.data.tokens import Pair
from wirework.similarity.kernels import Kernel

BLOCKS = 128
EDGES = 4096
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
        # Blocks are of one size where they can be, since only equal ones are permuted. A subtask needs two.
        counts = [len(own) for own in chunks.values()]
        most, size = max(BLOCKS, 2 * len(chunks)), max(sum(counts) // BLOCKS, 1)
        while sum(max(-(-count // size), 2) for count in counts) > most:
            size += 1
        of_chunk, subtask, rows = {}, list[int](), list[int]()
        for number, own in enumerate(chunks.values()):
            for place, chunk in enumerate(own):
                if place % (size if len(own) > size else -(-len(own) // 2)) == 0:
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
        """(blocks, E) -> (subtasks, E)"""
        members = np.arange(len(self.names))[:, None] == (self.subtask if subtask is None else subtask)
        return members.astype(sums.dtype) @ sums


@dataclass(frozen=True)
class Estimate:
    stability: float
    standard_error: float
    interval: tuple[float, float]
    ceiling: float | None
    p_value: float | None
    matrix: Scores


def mean_agreement(matrix: Scores, sizes: Indices, include_self: bool) -> float:
    """The kernel's mean over pairs of subtasks, each pair weighted by the product of their sizes."""
    weights = np.outer(sizes, sizes).astype(float)
    if not include_self:
        np.fill_diagonal(weights, 0)
    return float((weights * matrix).sum() / weights.sum())


def estimate(
    sums: Scores, blocks: Blocks, kernel: Kernel, seed: int, include_self: bool = False, permute: bool = True
) -> Estimate:
    """From each block's summed scores (blocks, E)."""
    random, sizes = np.random.default_rng([seed, PERMUTATIONS]), blocks.sizes

    def value(vectors: Scores) -> float:
        return mean_agreement(vectors @ vectors.T, sizes, include_self)

    everywhere = kernel.embed(blocks.totals(sums))
    headline, matrix = value(everywhere), np.clip(everywhere @ everywhere.T, -1, 1)
    del everywhere
    sample = np.ascontiguousarray(sums[:, _some_edges(sums, kernel, random)])
    totals = blocks.totals(sample)
    vectors = kernel.embed(totals)
    observed = value(vectors)

    variance = 0.0  # a delete-one-block jackknife within subtasks
    for subtask in range(len(sizes)):
        values, others = [], vectors.copy()
        for without in kernel.embed(totals[subtask] - sample[blocks.subtask == subtask]):
            others[subtask] = without
            values.append(value(others))
        variance += (len(values) - 1) * float(np.var(values))
    error = variance**0.5
    margin = float(stats.t.ppf((1 + LEVEL) / 2, len(sums) - len(sizes))) * error
    interval = (max(headline - margin, -1.0), min(headline + margin, 1.0))
    if not permute:
        return Estimate(headline, error, interval, None, None, matrix)

    alike = [np.flatnonzero(blocks.rows == rows) for rows in np.unique(blocks.rows)]
    null = np.empty(PERMUTATIONS)
    for draw in range(PERMUTATIONS):
        shuffled = blocks.subtask.copy()
        for members in alike:
            shuffled[members] = random.permutation(shuffled[members])
        null[draw] = value(kernel.embed(blocks.totals(sample, shuffled)))
    p_value = float(1 + (null <= observed + 1e-9).sum()) / (1 + PERMUTATIONS)
    # The sample of edges shifts the observed value and the permuted ones alike, so take the shift off.
    ceiling = min(float(null.mean()) + headline - observed, 1.0)
    return Estimate(headline, error, interval, ceiling, p_value, matrix)


def _some_edges(sums: Scores, kernel: Kernel, random: np.random.Generator) -> Indices:
    """Chosen without looking at the subtasks, which keeps the permutation test exact."""
    edges = sums.shape[1]
    if kernel.strongest:  # a random sample would miss the few edges that decide this kernel
        return np.argsort(-np.einsum("be,be->e", sums, sums))[: max(EDGES, kernel.strongest)]
    return np.sort(random.choice(edges, min(EDGES, edges), replace=False))
