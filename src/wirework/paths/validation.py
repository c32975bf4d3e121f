"""Section 5: what the model loses, on held-out samples, when a skill's paths are removed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wirework.circuit.circuit import first_of, strongest_first
from wirework.circuit.graph import Indices, Mask
from wirework.data.tokens import Tokens
from wirework.paths import controls
from wirework.paths.counting import TooManyPathsError, skill_paths
from wirework.paths.job_cache import JobCache
from wirework.paths.mediation import SkillPaths
from wirework.paths.outputs import Outputs
from wirework.paths.removal import run_with
from wirework.paths.samples import GROUP
from wirework.paths.texts import self_texts

SHARES, FAITHFUL = (0.03, 0.1, 0.3), 0.85
RANDOM_PATHS = (50, 500)
SWEEP = (0.1, 0.3, 0.5, 0.7, 0.9)
FORMS = ("whole", "minimal")


def faithful_circuit(cache: JobCache, name: str, skill: SkillPaths, originals: Sequence[Tokens]) -> Mask:
    """The paper's G*: the skill's common edges, and enough of the strongest others to keep the model's answers.

    A group's own circuit is sized to be compared, and is seldom enough to run on.
    """
    size, order = skill.graph.size, strongest_first(skill.scores)
    for share in SHARES:
        kept = first_of(order, round(share * size), size)
        kept[skill.common] = True
        left = run_with(cache, f"{name}: sizing its circuit", originals[: 2 * GROUP], lambda _, kept=kept: {"": kept})  # type: ignore[misc]
        if left[""].same.mean() >= FAITHFUL:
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
) -> dict[str, Any]:
    """One skill's row of Table 2 with its controls, its sweep of the threshold, and Figures 2 and 3."""
    skill, inside, everything = skills[name], np.flatnonzero(circuit), np.ones_like(circuit)
    own = {form: getattr(skill, form).union for form in FORMS}
    swept = {x: skill_paths(skill.graph, skill.presence, x, skill.length, minimal=True) for x in SWEEP}
    cuts = defaultdict[tuple[str, str], list[Indices]](list)

    def circuits(group: int) -> dict[tuple[str, str], Mask]:
        random = np.random.default_rng([cache.seed, group])
        removed = {("circuit", ""): inside[:0]}
        for count in RANDOM_PATHS:
            removed["random_paths", str(count)] = controls.random_paths(
                skill.graph, inside, count, skill.length, random
            )
        removed |= {("skills", other): skills[other].whole.union for other in skills}
        removed |= {("sweep", str(threshold)): chains.union for threshold, chains in swept.items()}
        for form, edges in own.items():
            removed[form, "paths"] = removed[form, "from_model"] = edges
            removed[form, "as_many"] = controls.as_many(inside, edges, random)
            removed[form, "as_strong"] = controls.as_strong(inside, edges, skill.scores, random)
        kept = {}
        for key, edges in removed.items():
            start = everything if key[1] == "from_model" and key[0] in FORMS else circuit
            kept[key] = _without(start, edges)
            cuts[key].append(edges[start[edges]])
        return kept

    outputs = Outputs.of(cache, [originals, backgrounds, self_texts(cache, originals)])
    left = run_with(cache, f"{name}: removing paths", originals, circuits, outputs.tokens)
    table = defaultdict[str, dict[str, Any]](dict)
    for (row, column), outcome in left.items():
        edges = cuts[row, column]
        table[row][column] = outcome.summary() | {
            "edges": round(np.mean([len(cut) for cut in edges])),
            "strength": float(np.mean([np.abs(skill.scores[cut]).sum() for cut in edges])),
        }
    if ordinary:
        whole_model = {form: _without(everything, edges) for form, edges in own.items()}
        for form, outcome in run_with(cache, f"{name}: ordinary text", ordinary, lambda _: whole_model).items():
            table[form]["ordinary"] = outcome.summary()
    sweep = [
        {"threshold": x, "path_count": _count(skill, x), "minimal_count": len(swept[x]), **table["sweep"][str(x)]}
        for x in SWEEP
    ]
    return {
        **table,
        "samples": len(originals),
        "circuit": {
            **table["circuit"][""],
            "edges": len(inside),
            "strength": float(np.abs(skill.scores[inside]).sum()),
        },
        "sweep": sweep,
        "case": outputs.case(cache),
        "outputs": outputs.shift(left["whole", "from_model"].log_probs, cache.seed),
    }


def _without(circuit: Mask, edges: Indices) -> Mask:
    kept = circuit.copy()
    kept[edges] = False
    return kept


def _count(skill: SkillPaths, threshold: float) -> int | None:
    try:
        return len(skill_paths(skill.graph, skill.presence, threshold, skill.length))
    except TooManyPathsError:
        return None
