"""Equations 2 and 3: in how many groups a chain of edges is whole, and which chains are skill paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wirework.circuit.graph import Graph, Indices, Mask
from wirework.errors import InputError, option

TEXTS = ("original", "background", "self")
MOST_PATHS, MOST_CHAINS = 1_000_000, 20_000_000
BLOCK_BYTES = 2**24

Bits = NDArray[np.uint64]


class TooManyPathsError(InputError):
    """Counting was stopped, since the paths would not fit in memory or be of use."""


@dataclass(frozen=True, eq=False)
class Presence:
    """Which of each group's three circuits hold each edge. Only edges of some original circuit can matter."""

    edges: Indices  # (A,) ascending
    held: Mask  # (3, G, A)

    @classmethod
    def of(cls, original: Sequence[Indices], background: Sequence[Indices], alone: Sequence[Indices]) -> "Presence":
        edges = np.unique(np.concatenate(original))
        return cls(edges, np.array([_among(edges, circuits) for circuits in (original, background, alone)]))

    @property
    def groups(self) -> int:
        return self.held.shape[1]

    def against(self, background: Sequence[Indices]) -> "Presence":
        """Return the presence with these background circuits in place of its own."""
        return Presence(self.edges, np.array([self.held[0], _among(self.edges, background), self.held[2]]))

    def among(self, groups: Sequence[int]) -> "Presence":
        """Return the presence in these groups alone."""
        held = self.held[:, groups]
        is_used = held[0].any(0)
        return Presence(self.edges[is_used], held[:, :, is_used])

    def common(self, threshold: float, text: int = 0) -> Indices:
        """Return the edges whose effect in one text's circuits (Equation 2) is above the threshold."""
        return self.edges[self.held[text].sum(0) / self.groups > threshold]

    def shows(self, path: Sequence[int]) -> Mask:
        """Return the groups where a path is whole in the original circuit and in neither other. (G,)"""
        if not np.isin(path, self.edges).all():
            return np.zeros(self.groups, bool)
        return shown(np.logical_and.reduce(self.held[:, :, np.searchsorted(self.edges, path)], 2))


def shown(held: Mask) -> Mask:
    """Return what is in the original circuit and in neither other. (3, ...) -> (...)"""
    return held[0] & ~held[1] & ~held[2]


@dataclass(frozen=True, eq=False)
class Chains:
    """Chains of edges, in which each edge goes into the node that sends the next."""

    edges: Indices  # (C, longest) padded with -1
    counts: Indices  # (C,) the numerator of Equation 3
    minimal: Mask  # (C,) whether no part of it is a skill path

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, chosen: Mask | Indices) -> "Chains":
        return Chains(self.edges[chosen], self.counts[chosen], self.minimal[chosen])

    @property
    def lengths(self) -> Indices:
        return (self.edges >= 0).sum(1)

    @property
    def union(self) -> Indices:
        return np.unique(self.edges[self.edges >= 0])

    def head(self, count: int | None) -> "Chains":
        """Return the first `count` chains, or all of them."""
        return self[np.arange(len(self))[:count]]

    def tuples(self) -> list[tuple[int, ...]]:
        return [tuple(row[:length]) for row, length in zip(self.edges.tolist(), self.lengths.tolist(), strict=True)]


def _among(edges: Indices, circuits: Sequence[Indices]) -> Mask:
    return np.array([np.isin(edges, kept) for kept in circuits])


def skill_paths(graph: Graph, presence: Presence, threshold: float, length: int, minimal: bool = False) -> Chains:
    """Return every chain of up to `length` edges whose effect is above the threshold, or only the minimal ones.

    A longer chain is whole in fewer original circuits, so one that has fallen to the threshold there is not
    extended. Its effect gives no such bound: it rises when the next edge is missing from the background.
    """
    groups = presence.groups
    edges = presence.common(threshold)
    edges = edges[np.argsort(graph.edge_senders[edges], kind="stable")]
    bits = _packed(presence.held[:, :, np.searchsorted(presence.edges, edges)])  # (A, 3, words)
    senders, targets = graph.edge_senders[edges], graph.edge_targets[edges]
    # The edges that can follow each edge are those from `first` to `last`.
    first, last = np.searchsorted(senders, targets), np.searchsorted(senders, targets, "right")
    found = [Chains(np.zeros((0, length), int), np.zeros(0, int), np.zeros(0, bool))]
    paths = seen = 0

    def visit(chains: Indices, whole: Bits, covered: Mask) -> None:
        """Keep the chains that qualify, and go on to their extensions.

        `whole` marks the circuits that hold all of a chain. `covered` says whether some part of it before its last
        edge is a skill path.
        """
        nonlocal paths, seen
        tail = bits[chains[:, -1]]
        for column in range(chains.shape[1] - 2, -1, -1):  # the parts that end with the last edge
            covered = covered | (_count_shown(tail) / groups > threshold)
            tail = tail & bits[chains[:, column]]
        counts = _count_shown(whole)
        qualifies = counts / groups > threshold
        wanted = qualifies & ~covered if minimal else qualifies
        padded = np.pad(edges[chains[wanted]], [(0, 0), (0, length - chains.shape[1])], constant_values=-1)
        found.append(Chains(padded, counts[wanted], ~covered[wanted]))
        paths += len(padded)
        seen += len(chains)
        if paths > MOST_PATHS or seen > MOST_CHAINS:
            raise TooManyPathsError(
                f"There are too many paths of up to {length} edges: counting stopped at {paths:,} skill paths among "
                f"{seen:,} chains of {len(edges):,} edges. Lower {option('length')}, or raise {option('threshold')} "
                f"from {threshold:g}; neither needs pruning again."
            )
        if chains.shape[1] == length:
            return
        covered = covered | qualifies
        ends = chains[:, -1]
        sizes = (last - first)[ends]
        if minimal:
            sizes[covered] = 0
        for parent, step in _extensions(sizes, BLOCK_BYTES // bits[:1].nbytes):
            added = first[ends[parent]] + step
            joint = whole[parent] & bits[added]
            alive = np.bitwise_count(joint[:, 0]).sum(1) / groups > threshold
            visit(np.column_stack([chains[parent], added])[alive], joint[alive], covered[parent[alive]])

    if len(edges):
        visit(np.arange(len(edges))[:, None], bits, np.zeros(len(edges), bool))
    return Chains(*(np.concatenate([getattr(part, name) for part in found]) for name in ("edges", "counts", "minimal")))


def _packed(held: Mask) -> Bits:
    """Return a bit for each group. (3, G, A) -> (A, 3, words)"""
    padded = np.pad(held.transpose(2, 0, 1), [(0, 0), (0, 0), (0, -held.shape[1] % 64)])
    return np.ascontiguousarray(np.packbits(padded, axis=2)).view(np.uint64)


def _count_shown(whole: Bits) -> Indices:
    """Count the groups in which each chain is whole in the original circuit and in neither other."""
    return np.bitwise_count(whole[:, 0] & ~whole[:, 1] & ~whole[:, 2]).sum(1, dtype=np.int64)


def _extensions(sizes: Indices, block: int) -> Iterator[tuple[Indices, Indices]]:
    """Yield every (chain, n) with n below the chain's size, a block at a time so that memory stays flat."""
    ends = np.cumsum(sizes)
    block = max(block, 1)
    for start in range(0, int(sizes.sum()), block):
        flat = np.arange(start, min(start + block, ends[-1]))
        parent = np.searchsorted(ends, flat, "right")
        yield parent, flat - (ends - sizes)[parent]
