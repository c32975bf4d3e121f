"""Section 6's two conjectures, each judged on minimal paths, since one skill edge qualifies every chain through it."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from wirework.circuit.graph import Graph, Indices
from wirework.papers.skill_paths.counting import Presence, skill_paths
from wirework.papers.skill_paths.mediation import SkillPaths

RESAMPLES, FEWEST_GROUPS = 60, 5


class Edges(NamedTuple):
    """A skill's edges: those of its minimal paths, and those of its circuit."""

    minimal: Indices
    common: Indices


def overlap(first: Indices, second: Indices) -> float | None:
    """Return the share of the first set's edges that the second has too."""
    return float(np.isin(first, second).mean()) if len(first) else None


def _receiver_layers(graph: Graph, edges: Indices) -> Indices:
    """Return the layer that each edge goes into. The logits are in none."""
    layers = graph.node_layers[graph.edge_targets[edges]]
    return layers[layers < graph.layers]


def claims(skills: Mapping[str, SkillPaths], seed: int) -> dict[str, Any]:
    """Judge stratification and inclusiveness, between each skill and those that it builds on."""
    expected = [(name, other) for name, skill in skills.items() for other in skill.builds_on if other in skills]
    compared = {name for pair in expected for name in pair}
    draws = {name: _resampled(skills[name], seed) for name in compared}
    edges = {name: Edges(skill.minimal.union, skill.common) for name, skill in skills.items()}
    graph = next(iter(skills.values())).graph
    layers = {name: _receiver_layers(graph, own.minimal) for name, own in edges.items()}

    def judged(name: str, other: str, statistic: Callable[[Edges, Edges], float | None]) -> dict[str, Any]:
        groups = min(skills[name].presence.groups, skills[other].presence.groups)
        return _judge(statistic(edges[name], edges[other]), list(map(statistic, draws[name], draws[other])), groups)

    deeper = partial(_deeper, graph)
    depths = [{"skill": name, "other": other, **judged(name, other, deeper)} for name, other in expected]
    overlaps = []
    for other, name in combinations(skills, 2):
        verdict = judged(name, other, _beyond_chance) if (name, other) in expected else {"verdict": None}
        overlaps.append({"skill": name, "other": other, **_overlaps(skills[name], skills[other]), **verdict})
    return {
        "stratification": {
            "verdict": _overall(pair["verdict"] for pair in depths),
            "layers": {name: np.bincount(own, minlength=graph.layers).tolist() for name, own in layers.items()},
            "mean_layer": {name: float(own.mean()) if len(own) else None for name, own in layers.items()},
            "pairs": depths,
        },
        "inclusiveness": {"verdict": _overall(pair["verdict"] for pair in overlaps), "pairs": overlaps},
    }


def _deeper(graph: Graph, first: Edges, second: Edges) -> float | None:
    """Return by how many layers the first skill's receivers lie deeper than the second's, on average."""
    own, other = _receiver_layers(graph, first.minimal), _receiver_layers(graph, second.minimal)
    if not (len(own) and len(other)):
        return None
    return float(own.mean() - other.mean())


def _beyond_chance(first: Edges, second: Edges) -> float | None:
    """Return how much more the first skill's paths overlap the second's than its whole circuit does."""
    found, chance = overlap(first.minimal, second.minimal), overlap(first.common, second.minimal)
    if found is None or chance is None:
        return None
    return found - chance


def _overlaps(first: SkillPaths, second: SkillPaths) -> dict[str, Any]:
    """Return each overlap beside chance, which draws the first skill's edges from the graph or from its circuit."""
    size = first.graph.size
    found: dict[str, Any] = {
        "circuits": {"overlap": overlap(first.common, second.common), "chance": len(second.common) / size}
    }
    for form in ("whole", "minimal"):
        own, other = getattr(first, form).union, getattr(second, form).union
        chances = {"chance": len(other) / size, "chance_in_circuit": overlap(first.common, other)}
        found[form] = {"overlap": overlap(own, other), **chances}
    return found


def _resampled(skill: SkillPaths, seed: int) -> list[Edges]:
    """Find the skill again on groups drawn with replacement. Too few groups give no draws."""
    presence = skill.presence
    if presence.groups < FEWEST_GROUPS:
        return []
    random = np.random.default_rng([seed, len(presence.edges)])
    found = []
    for _ in range(RESAMPLES):
        drawn = Presence(presence.edges, presence.held[:, random.integers(presence.groups, size=presence.groups)])
        paths = skill_paths(skill.graph, drawn, skill.threshold, skill.length, minimal=True)
        found.append(Edges(paths.union, drawn.common(skill.threshold)))
    return found


def _judge(value: float | None, resampled: list[float | None], groups: int) -> dict[str, Any]:
    """Return a difference with its interval and verdict. Repeats bias the draws, so only their spread counts."""
    known = [draw for draw in resampled if draw is not None]
    if value is None or len(known) < RESAMPLES / 2:
        return {"difference": value, "interval": None, "verdict": "inconclusive"}
    margin = float(stats.t.ppf(0.975, groups - 1) * np.std(known, ddof=1))
    if value > margin:
        verdict = "supported"
    elif value < -margin:
        verdict = "contradicted"
    else:
        verdict = "inconclusive"
    return {"difference": value, "interval": [value - margin, value + margin], "verdict": verdict}


def _overall(verdicts: Iterable[str | None]) -> str:
    """One pair against a claim contradicts it, and it takes every pair to support it."""
    given = set(verdicts) - {None}
    if "contradicted" in given:
        return "contradicted"
    return "supported" if given == {"supported"} else "inconclusive"
