"""How alike two circuits' scores are. Every kernel is a dot product of unit vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from wirework.circuit.circuit import Scores
from wirework.errors import InputError, choose, option

TOP = 200
STRONGEST, FEWEST_STRONGEST = 0.01, 10


@dataclass(frozen=True)
class Kernel:
    features: Callable[[Scores], Scores]
    """Returns a new array of float64, which `embed` scales in place."""
    strongest: int = 0
    """If the strongest edges decide the kernel, how many of them a sample of edges must hold."""

    def embed(self, scores: Scores) -> Scores:
        """Return unit vectors. A circuit that says nothing becomes zero, and so agrees with none. (G, E) -> (G, E)"""
        features = self.features(scores)
        lengths = np.sqrt(np.einsum("ge,ge->g", features, features))[:, None]
        features /= np.where(lengths > 0, lengths, 1)
        return features


def centred_ranks(scores: Scores) -> Scores:
    """Return ranks less their mean, ties averaged. (G, E) -> (G, E)

    scipy's `rankdata` insists on a stable sort, which made it most of the error bars' cost.
    """
    size = scores.shape[1]
    ranks = np.empty(scores.shape)
    for row, out in zip(scores, ranks, strict=True):
        order = row.argsort()
        ordered = row[order]
        # Ties are common: the edges into a dead head all score zero.
        bounds = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        out[order] = np.repeat((bounds[:-1] + bounds[1:] - size) / 2, np.diff(bounds))
    return ranks


def among_strongest(scores: Scores, top: int) -> Scores:
    """Return one for each of the `top` edges of greatest magnitude that has any. (G, E) -> (G, E)"""
    top = min(top, scores.shape[1])
    marks = np.zeros(scores.shape)
    for row, out in zip(scores, marks, strict=True):
        strongest = np.argpartition(-np.abs(row), top - 1)[:top]
        out[strongest] = row[strongest] != 0
    return marks


def strongest_count(edges: int) -> int:
    """Return how many of a graph's edges count as the ones that matter."""
    return min(max(round(STRONGEST * edges), FEWEST_STRONGEST), edges)


def choose_kernel(name: str, top: int = TOP) -> Kernel:
    if top < 1:
        raise InputError(f"{option('top')} must be at least 1, and is {top}.")
    kernels = {
        "spearman": Kernel(centred_ranks),
        "cosine": Kernel(partial(np.array, dtype=np.float64), strongest=1),
        "overlap": Kernel(partial(among_strongest, top=top), strongest=4 * top),
    }
    return choose(kernels, name, "kernel")


def agreement(scores: Scores, kernel: Kernel) -> Scores:
    """Return the kernel between every two circuits. (G, E) -> (G, G)"""
    vectors = kernel.embed(scores)
    return np.clip(vectors @ vectors.T, -1, 1)


def retention(then: Scores, now: Scores) -> float:
    """Return Spearman's correlation of a circuit with its earlier self. (E,), (E,)"""
    return float(agreement(np.stack([then, now]), choose_kernel("spearman"))[0, 1])


def cosine(then: Scores, now: Scores) -> float:
    """Return the cosine between a circuit and its earlier self, which their strongest edges decide. (E,), (E,)"""
    return round(float(agreement(np.stack([then, now]), choose_kernel("cosine"))[0, 1]), 6)
