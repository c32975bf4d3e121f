"""Section 5: what the model loses, on held-out samples, when a skill's paths are removed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wirework.circuit.circuit import first_of, strongest_first
from wirework.circuit.graph import Indices, Mask
from wirework.data.tokens import Tokens
from wirework.papers.skill_paths import controls
from wirework.papers.skill_paths.counting import Chains, TooManyPathsError, skill_paths
from wirework.papers.skill_paths.job_cache import JobCache
from wirework.papers.skill_paths.mediation import SkillPaths
from wirework.papers.skill_paths.outputs import Outputs
from wirework.papers.skill_paths.removal import Outcome, run_with
from wirework.papers.skill_paths.samples import GROUP
from wirework.papers.skill_paths.texts import self_texts

SHARES, FAITHFUL = (0.03, 0.1, 0.3), 0.85
RANDOM_PATHS = (50, 500)
SWEEP = (0.1, 0.3, 0.5, 0.7, 0.9)
FORMS = ("whole", "minimal")

Cell = tuple[str, str]
"""A row and a column of a skill's table."""


def faithful_circuit(cache: JobCache, name: str, skill: SkillPaths, originals: Sequence[Tokens], ablation: str) -> Mask:
    """Return the paper's G*: the skill's common edges, and enough of the strongest others to keep the model's answers.

    A group's own circuit is sized to be compared, and is seldom enough to run on.
    """
    size = skill.graph.size
    order = strongest_first(skill.scores)
    for share in SHARES:
        kept = first_of(order, round(share * size), size)
        kept[skill.common] = True
        left = _run_fixed(cache, f"{name}: sizing its circuit", originals[: 2 * GROUP], {"circuit": kept}, ablation)
        if left["circuit"].same.mean() >= FAITHFUL:
            return kept
    return np.ones(size, bool)


def validate(
    cache: JobCache,
    name: str,
    skills: Mapping[str, SkillPaths],
    circuit: Mask,
    originals: Sequence[Tokens],
    backgrounds: Sequence[Tokens],
    ordinary: Sequence[Tokens],
    ablation: str,
) -> dict[str, Any]:
    """Return one skill's row of Table 2 with its controls, its sweep of the threshold, and Figures 2 and 3."""
    skill = skills[name]
    everything = np.ones_like(circuit)
    swept = {
        threshold: skill_paths(skill.graph, skill.presence, threshold, skill.length, minimal=True)
        for threshold in SWEEP
    }
    cuts: dict[Cell, list[Indices]] = defaultdict(list)  # for each group, the edges that were there to remove

    def circuits(group: int) -> dict[Cell, Mask]:
        kept = {}
        for cell, edges in _removals(skill, skills, swept, circuit, np.random.default_rng([cache.seed, group])).items():
            row, column = cell
            start = everything if row in FORMS and column == "from_model" else circuit
            kept[cell] = _without(start, edges)
            cuts[cell].append(edges[start[edges]])
        return kept

    outputs = Outputs.of(cache, [originals, backgrounds, self_texts(cache, originals)])
    left = run_with(cache, f"{name}: removing paths", originals, circuits, outputs.tokens, ablation)
    table: dict[str, dict[str, Any]] = defaultdict(dict)
    for (row, column), outcome in left.items():
        table[row][column] = outcome.summary() | {
            "edges": round(np.mean([len(cut) for cut in cuts[row, column]])),
            "strength": float(np.mean([np.abs(skill.scores[cut]).sum() for cut in cuts[row, column]])),
        }
    if ordinary:
        without_paths = {form: _without(everything, getattr(skill, form).union) for form in FORMS}
        for form, outcome in _run_fixed(cache, f"{name}: ordinary text", ordinary, without_paths, ablation).items():
            table[form]["ordinary"] = outcome.summary()
    sweep = [
        {
            "threshold": threshold,
            "path_count": _count(skill, threshold),
            "minimal_count": len(chains),
            **table["sweep"][str(threshold)],
        }
        for threshold, chains in swept.items()
    ]
    return {
        **table,
        "samples": len(originals),
        "circuit": {
            **table["circuit"][""],
            "edges": int(circuit.sum()),
            "strength": float(np.abs(skill.scores[circuit]).sum()),
        },
        "sweep": sweep,
        "case": outputs.case(cache),
        "outputs": outputs.shift(left["whole", "from_model"].log_probs, cache.seed),
    }


def _removals(
    skill: SkillPaths,
    skills: Mapping[str, SkillPaths],
    swept: Mapping[float, Chains],
    circuit: Mask,
    random: np.random.Generator,
) -> dict[Cell, Indices]:
    """Return the edges to remove for each cell of the table, with one draw of the random controls."""
    inside = np.flatnonzero(circuit)
    removed = {("circuit", ""): inside[:0]}
    for count in RANDOM_PATHS:
        removed["random_paths", str(count)] = controls.random_paths(skill.graph, inside, count, skill.length, random)
    for name, other in skills.items():
        removed["skills", name] = other.whole.union
    for threshold, chains in swept.items():
        removed["sweep", str(threshold)] = chains.union
    for form in FORMS:
        edges = getattr(skill, form).union
        removed[form, "paths"] = removed[form, "from_model"] = edges
        removed[form, "as_many"] = controls.as_many(inside, edges, random)
        removed[form, "as_strong"] = controls.as_strong(inside, edges, skill.scores, random)
    return removed


def _run_fixed(
    cache: JobCache, label: str, texts: Sequence[Tokens], circuits: Mapping[str, Mask], ablation: str
) -> dict[str, Outcome]:
    """Run every group of texts under the same circuits."""
    return run_with(cache, label, texts, lambda group: circuits, ablation=ablation)


def _without(circuit: Mask, edges: Indices) -> Mask:
    kept = circuit.copy()
    kept[edges] = False
    return kept


def _count(skill: SkillPaths, threshold: float) -> int | None:
    try:
        return len(skill_paths(skill.graph, skill.presence, threshold, skill.length))
    except TooManyPathsError:
        return None
