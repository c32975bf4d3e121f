"""One skill's paths, from its groups' circuits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wirework.circuit.circuit import Circuit, Scores
from wirework.circuit.graph import Graph, Indices
from wirework.errors import InputError
from wirework.papers.skill_paths.counting import Chains, Presence, skill_paths
from wirework.tracking.shares import share_interval

THRESHOLD, LENGTH, LONGEST = 0.6, 4, 12


class SkillPath(NamedTuple):
    """One chain of edges that a skill's circuits have and its controls' circuits lack.

    Attributes:
        edges: The edges' names, from the earliest.
        effect: The share of groups in which it is whole in the original circuit and in neither other.
        interval: Wilson's 95% interval for the effect. It does not allow for the path having been selected.
        minimal: Whether no part of it is a skill path.
    """

    edges: tuple[str, ...]
    effect: float
    interval: tuple[float, float]
    minimal: bool


@dataclass(frozen=True, eq=False, repr=False)
class SkillPaths:
    """One skill's paths, which `result[name]` gives.

    Attributes:
        graph: The model's graph.
        presence: Which of each group's three circuits hold each edge.
        scores: Each edge's mean score over the original circuits. (E,)
        threshold: A path's effect is above this.
        length: The most edges in a path.
        about: Where its samples came from, how many there are, the model's accuracy, and their circuits' files.

    Example:
        >>> result = ww.skills(model, "previous-token", limit=10, held_out=0, null=False, share=0.3)
        >>> skill = result["previous-token"]
        >>> len(skill.paths(minimal=True)) <= len(skill.paths())
        True
        >>> len(skill.circuit(minimal=True)) == skill.counts()["minimal_edges"]
        True
    """

    graph: Graph
    presence: Presence
    scores: Scores
    threshold: float = THRESHOLD
    length: int = LENGTH
    about: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def whole(self) -> Chains:
        """Every path: minimal ones first, then by effect, shortness, and the strength of the weakest edge."""
        chains = skill_paths(self.graph, self.presence, self.threshold, self.length)
        weakest = np.append(np.abs(self.scores), np.inf)[chains.edges].min(1)
        return chains[np.lexsort((-weakest, chains.lengths, -chains.counts, ~chains.minimal))]

    @property
    def minimal(self) -> Chains:
        return self.whole[self.whole.minimal]

    @property
    def common(self) -> Indices:
        """The skill's circuit: the edges in more than the threshold's share of its original circuits."""
        return self.presence.common(self.threshold)

    @property
    def builds_on(self) -> list[str]:
        return list(self.about.get("builds_on", ()))

    def paths(self, limit: int | None = None, minimal: bool = False) -> list[SkillPath]:
        """List the paths: minimal ones first, and then by effect.

        Args:
            limit: The most paths to list.
            minimal: Whether to list only those of which no part is a skill path.

        Returns:
            The paths, as rows that `pandas.DataFrame` takes.
        """
        if limit is not None and limit < 0:
            raise InputError(f"The number of paths cannot be negative, and is {limit}.")
        chains = self.minimal if minimal else self.whole
        return self.named(chains.head(limit))

    def named(self, chains: Chains) -> list[SkillPath]:
        """Return these chains with their edges' names and their effects."""
        names = {edge: self.graph.edge_name(edge) for edge in chains.union.tolist()}
        groups = self.presence.groups
        return [
            SkillPath(
                tuple(names[edge] for edge in edges), count / groups, _rounded(share_interval(count, groups)), minimal
            )
            for edges, count, minimal in zip(
                chains.tuples(), chains.counts.tolist(), chains.minimal.tolist(), strict=True
            )
        ]

    def circuit(self, minimal: bool = False) -> Circuit:
        """Return the skill graph.

        Args:
            minimal: Whether to keep the edges of the minimal paths alone.

        Returns:
            A circuit of the paths' edges, with their mean scores.
        """
        kept = np.zeros(self.graph.size, bool)
        chains = self.minimal if minimal else self.whole
        kept[chains.union] = True
        return Circuit(self.graph, self.scores, kept, {"threshold": self.threshold, "length": self.length})

    def counts(self) -> dict[str, int]:
        """Return the numbers of groups, paths and edges, as the JSON has them."""
        return {
            "groups": self.presence.groups,
            "circuit_edges": len(self.common),
            "path_count": len(self.whole),
            "path_edges": len(self.whole.union),
            "minimal_count": len(self.minimal),
            "minimal_edges": len(self.minimal.union),
        }

    def __repr__(self) -> str:
        return f"{len(self.whole):,} skill paths, {len(self.minimal):,} minimal, over {self.presence.groups} groups"


def check_path_limits(threshold: float, length: int) -> None:
    if not 0 <= threshold < 1:
        raise InputError(f"The threshold is a share of groups, from 0 to below 1, and is {threshold}.")
    if not 1 <= length <= LONGEST:
        raise InputError(f"A path's length must be from 1 to {LONGEST} edges, and is {length}.")


def _rounded(interval: tuple[float, float]) -> tuple[float, float]:
    return round(interval[0], 4), round(interval[1], 4)
