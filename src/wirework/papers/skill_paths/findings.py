"""What else the groups' circuits tell, with no model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wirework.circuit.graph import Indices, Mask
from wirework.papers.skill_paths.claims import overlap
from wirework.papers.skill_paths.clustering import Cluster
from wirework.papers.skill_paths.counting import TEXTS, Chains, shown
from wirework.papers.skill_paths.mediation import SkillPaths

KEY_RECEIVER, EXAMPLES, BINS = 10, 5, 10
OF_CLUSTER = 2
"""The most edges in the paths that are listed for each cluster."""


def key_receivers(skills: Mapping[str, SkillPaths]) -> dict[str, list[dict[str, Any]]]:
    """Return the nodes at which over ten paths end, and the simpler skills that have them too (Table 3)."""
    found: dict[str, list[dict[str, Any]]] = {}
    for name, skill in skills.items():
        chains, nodes = skill.whole, skill.graph.nodes
        ends = skill.graph.edge_targets[chains.edges[np.arange(len(chains)), chains.lengths - 1]]
        every, minimal = (np.bincount(own, minlength=len(nodes)) for own in (ends, ends[chains.minimal]))
        simpler = {other: {row["node"] for row in found[other]} for other in skill.builds_on if other in found}
        found[name] = [
            {
                "node": nodes[node],
                "path_count": int(every[node]),
                "minimal_count": int(minimal[node]),
                "also_in": [other for other, own in simpler.items() if nodes[node] in own],
            }
            for node in np.lexsort((-every, -minimal))
            if every[node] > KEY_RECEIVER
        ]
    return found


def densities(skill: SkillPaths) -> dict[str, Any]:
    """Return the spread of one-edge effects, at zero and then in up to ten equal bins, and what confounds them."""
    held, groups = skill.presence.held, skill.presence.groups
    bins = min(BINS, groups)
    counts = dict(zip(TEXTS, held.sum(1), strict=True))
    counts["skill"] = shown(held).sum(0)
    histograms = {}
    for name, count in counts.items():
        bin_of_edge = np.ceil(bins * count / groups).astype(int)
        histograms[name] = np.bincount(bin_of_edge, minlength=bins + 1).tolist()
    return {
        "histograms": histograms,
        "also_background": overlap(skill.common, skill.presence.common(skill.threshold, 1)),
        "also_self": overlap(skill.common, skill.presence.common(skill.threshold, 2)),
    }


def nested(skills: Mapping[str, SkillPaths]) -> list[dict[str, Any]]:
    """Return the longer paths of each skill that have a simpler skill's path as a part."""
    found = []
    for name, skill in skills.items():
        for other in skill.builds_on:
            if other not in skills:
                continue
            chains = skill.whole[_containing(skill.whole, skills[other].minimal)]
            examples = [list(path.edges) for path in skill.named(chains.head(EXAMPLES))]
            longer = int((skill.whole.lengths > 1).sum())
            found.append({"skill": name, "other": other, "count": len(chains), "of": longer, "examples": examples})
    return found


def _containing(chains: Chains, parts: Chains) -> Mask:
    """Return which chains have one of `parts` within them, and are longer than it."""
    found = np.zeros(len(chains), bool)
    longest = chains.edges.shape[1]
    for size in range(1, longest):
        wanted = set(parts[parts.lengths == size].tuples())
        longer = chains.lengths > size
        for start in range(longest - size + 1):
            near = np.flatnonzero(longer & np.isin(chains.edges[:, start], [part[0] for part in wanted]))
            windows = chains.edges[near, start : start + size].tolist()
            found[near] |= np.array([tuple(window) in wanted for window in windows], bool)
    return found


def shortened(cluster: SkillPaths) -> SkillPaths:
    """A cluster's samples are chosen for being alike, so its longer paths may be too many to count."""
    return replace(cluster, length=min(cluster.length, OF_CLUSTER))


def clusters(found: Sequence[SkillPaths]) -> list[dict[str, Any]]:
    """Return each cluster's samples, its test, its leading paths, and how many of their edges the first has too."""
    found = [shortened(skill) for skill in found]
    return [
        {
            **skill.about["cluster"],
            **skill.counts(),
            "is_real": Cluster(**skill.about["cluster"]).is_real,
            "texts": skill.about["texts"],
            "paths": [list(path.edges) for path in skill.paths(EXAMPLES, minimal=True)],
            "shared_with_first": overlap(skill.minimal.union, found[0].minimal.union),
        }
        for skill in found
    ]


def agreement(first: SkillPaths, second: SkillPaths) -> dict[str, Any]:
    """Return the second skill's counts, and the Jaccard index of the two circuits and of their paths' edges."""
    return {
        **second.counts(),
        "circuits": _jaccard(first.common, second.common),
        "whole": _jaccard(first.whole.union, second.whole.union),
        "minimal": _jaccard(first.minimal.union, second.minimal.union),
    }


def _jaccard(first: Indices, second: Indices) -> float | None:
    either = len(np.union1d(first, second))
    return len(np.intersect1d(first, second)) / either if either else None


def diagnosis(samples: Sequence[Mapping[str, Any]], skills: Mapping[str, SkillPaths]) -> list[dict[str, Any]]:
    """Return how many of each skill's minimal paths a single sample's own circuit holds, and which it lacks."""
    found = []
    for sample in samples:
        own: dict[str, Any] = {}
        for name in (*skills[sample["skill"]].builds_on, sample["skill"]):
            if name not in skills:
                continue
            chains = skills[name].minimal
            lacked = chains[np.flatnonzero(~np.isin(chains.edges, [*sample["edges"], -1]).all(1))]
            missing = [list(path.edges) for path in skills[name].named(lacked)]
            own[name] = {"present": len(chains) - len(lacked), "of": len(chains), "missing": missing}
        found.append({key: value for key, value in sample.items() if key != "edges"} | {"paths": own})
    return found
