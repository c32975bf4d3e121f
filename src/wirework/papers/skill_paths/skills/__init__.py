"""The table of skills. A skill is a function from a source to samples."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wirework.errors import InputError, choose, option
from wirework.papers.skill_paths.samples import Sample, SampleSource
from wirework.papers.skill_paths.skills import custom, greater_than, in_context, induction, ioi, previous_token


@dataclass(frozen=True)
class Skill:
    draw: Callable[[SampleSource], Iterator[Sample]]
    builds_on: tuple[str, ...] = ()
    """The simpler skills that it is supposed to include, and to lie deeper than."""
    always: bool = False
    """Whether a sample counts whatever the model answers."""
    cued: bool = False
    """Whether a sample counts only if the model fails on its background. It says "blue whale" without induction."""


_COPYING = ("previous-token", "induction")
_REPEATS = ("ioi-duplicate-token", "ioi-previous-token", "ioi-induction")
SKILLS = {
    "previous-token": Skill(previous_token.draw, always=True),
    "induction": Skill(induction.draw, ("previous-token",), cued=True),
    "icl": Skill(in_context.any_task, _COPYING),
    "icl-sentiment": Skill(in_context.sentiment, _COPYING),
    "icl-counting": Skill(in_context.counting, _COPYING),
    "icl-wikidata": Skill(in_context.wikidata, _COPYING),
    "icl-colours": Skill(in_context.colours, _COPYING),
    "greater-than": Skill(greater_than.draw, ("previous-token",)),
    "ioi-duplicate-token": Skill(ioi.duplicate_token, always=True),
    "ioi-previous-token": Skill(ioi.previous_token, always=True),
    "ioi-induction": Skill(ioi.induction, ("ioi-previous-token",), always=True),
    "ioi-inhibition": Skill(ioi.inhibition, _REPEATS),
    "ioi-name-mover": Skill(ioi.name_mover, (*_REPEATS, "ioi-inhibition")),
}
_SETS = {stem: [name for name in SKILLS if name.startswith(f"{stem}-")] for stem in ("icl", "ioi")}

Named = str | Sequence[str] | Mapping[str, Any]
"""`SKILL` or `SKILL=FILE`, a list of those, or a mapping from each skill to its data or None."""


def choose_skills(named: Named, builds_on: Sequence[str] = ()) -> dict[str, tuple[Skill, Any]]:
    """Return each skill with its data: the built-in ones from simple to complex, then the user's own.

    Each of `builds_on` is `SKILL=SIMPLER`.
    """
    chosen: dict[str, tuple[Skill, Any]] = {}
    for name, data in _entries(named):
        if name in chosen:
            raise InputError(f"The skill {name} is named twice.")
        if data is None and name not in SKILLS:
            try:
                choose({**SKILLS, **_SETS}, name, "skill")
            except InputError as error:
                raise InputError(f"{error} For a skill of your own, write NAME=FILE.") from None
        chosen[name] = SKILLS.get(name, Skill(custom.draw)), data
    if not chosen:
        raise InputError(f"Name at least one skill: {', '.join(SKILLS)}, or NAME=FILE.")
    order = [name for name in SKILLS if name in chosen] + [name for name in chosen if name not in SKILLS]
    for entry in builds_on:
        name, _, simpler = entry.partition("=")
        if name not in order or simpler not in order[: order.index(name)]:
            raise InputError(
                f"{option('builds_on')} takes SKILL=SIMPLER, where the simpler comes first in: {', '.join(order)}."
            )
        skill, data = chosen[name]
        if simpler not in skill.builds_on:
            chosen[name] = replace(skill, builds_on=(*skill.builds_on, simpler)), data
    return {name: chosen[name] for name in order}


def _entries(named: Named) -> Iterator[tuple[str, Any]]:
    """Yield each skill's name with its data or None. The name of a set, such as `ioi`, stands for its members."""
    if isinstance(named, str):
        named = [named]
    entries = named.items() if isinstance(named, Mapping) else map(_parsed, named)
    for name, data in entries:
        if name in _SETS and (data is None or name not in SKILLS):
            for member in _SETS[name]:
                yield member, data
        else:
            yield name, data


def _parsed(entry: str) -> tuple[str, str | None]:
    """Split `SKILL=FILE`. A file alone gives a skill named after it."""
    if entry not in SKILLS and entry not in _SETS and os.path.isfile(entry):  # noqa: PTH113 - Path's may raise
        return Path(entry).stem, entry
    name, equals, file = entry.partition("=")
    if equals and not (name and file):
        raise InputError(f"{entry!r} should be SKILL or SKILL=FILE.")
    return name, file or None
