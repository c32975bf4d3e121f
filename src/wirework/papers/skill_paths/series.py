"""Skills through training: the paths gained and lost from each checkpoint to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binomtest

from wirework.papers.skill_paths.mediation import SkillPaths


@dataclass(frozen=True)
class Stage:
    """Every skill at one checkpoint, on the same samples as at the others."""

    name: str
    step: int | None
    skills: Mapping[str, SkillPaths]


def changes(stages: Sequence[Stage]) -> list[dict[str, Any]]:
    """Return each checkpoint's counts, and the paths that it gained and lost since the one before."""
    found = []
    for before, stage in zip([None, *stages], stages, strict=False):
        skills = {}
        for name, now in stage.skills.items():
            moved: dict[str, Any] = {"gained": [], "lost": []}
            if before is not None:
                then = before.skills[name]
                moved = {"gained": _new(now, then), "lost": _new(then, now)}
            skills[name] = {"accuracy": now.about["accuracy"], **now.counts(), **moved}
        found.append({"checkpoint": stage.name, "step": stage.step, "skills": skills})
    return found


def _new(having: SkillPaths, other: SkillPaths) -> list[dict[str, Any]]:
    """Return the minimal paths of `having` that are no skill paths of `other`, largest change first.

    A path near the threshold can cross it by chance, so each has a sign test over the groups that differ.
    """
    found = []
    for path, named in zip(having.minimal.tuples(), having.paths(minimal=True), strict=True):
        here, there = having.presence.shows(path), other.presence.shows(path)
        if there.sum() / len(there) <= other.threshold:
            p_value = float(binomtest(int(np.sum(here & ~there)), int(np.sum(here != there))).pvalue)
            effects = {"effect": named.effect, "other_effect": float(there.mean())}
            found.append({"edges": list(named.edges), **effects, "p_value": p_value})
    return sorted(found, key=lambda path: path["other_effect"] - path["effect"])
