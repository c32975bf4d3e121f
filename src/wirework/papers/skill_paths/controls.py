"""What to remove from a circuit in place of a skill's paths, to see whether it is they that matter."""

import numpy as np
from numpy.random import Generator

from wirework.circuit.circuit import Scores
from wirework.circuit.graph import Graph, Indices

NEAREST = 3


def random_paths(graph: Graph, circuit: Indices, count: int, length: int, random: Generator) -> Indices:
    """Return the edges of `count` walks in a circuit, each from a random edge for a random length, or to a dead end."""
    circuit = circuit[np.argsort(graph.edge_senders[circuit], kind="stable")]
    senders, targets = graph.edge_senders[circuit], graph.edge_targets[circuit]
    at = random.integers(len(circuit), size=count)
    lengths = random.integers(1, length + 1, count)
    walked = [at]
    for step in range(1, length):
        first, last = np.searchsorted(senders, targets[at]), np.searchsorted(senders, targets[at], "right")
        going = (lengths > step) & (last > first)
        at = random.integers(first[going], last[going])
        lengths = lengths[going]
        walked.append(at)
    return np.unique(circuit[np.concatenate(walked)])


def as_many(circuit: Indices, removed: Indices, random: Generator) -> Indices:
    """Return as many of the circuit's other edges as were removed, or all of them if there are fewer."""
    return random.permutation(np.setdiff1d(circuit, removed))[: len(removed)]


def as_strong(circuit: Indices, removed: Indices, scores: Scores, random: Generator) -> Indices:
    """Choose for each removed edge, strongest first, one of the few other edges nearest to it in strength."""
    others = np.setdiff1d(circuit, removed)
    strengths = np.abs(scores[others]).astype(float)
    chosen: list[int] = []
    for strength in np.sort(np.abs(scores[removed]))[::-1][: len(others)]:
        few = min(NEAREST, len(others) - len(chosen))
        nearest = np.argpartition(np.abs(strengths - strength), few - 1)[:few]
        chosen.append(int(random.choice(nearest)))
        strengths[chosen[-1]] = np.inf
    return others[chosen]
