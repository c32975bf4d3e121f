"""The verdicts on an assistant's abilities, as a table."""

from collections.abc import Mapping

from wirework.assistant.ability_change import AbilityChange
from wirework.text import table

ABILITY_HEADER = ["ability", "verdict", "before", "after", "prompts", "note"]
ORDER = ("worse", "better", "changed", "same", "untested")


def ability_rows(abilities: Mapping[str, AbilityChange]) -> list[list[str]]:
    """Return a row for each ability, the worse ones first. `before` and `after` are the shares of sound replies."""
    changes = sorted(abilities.values(), key=lambda one: 0 if one.is_unsure else ORDER.index(one.verdict))
    return [[change.name, change.verdict, *_figures(change), _note(change)] for change in changes]


def table_of_abilities(abilities: Mapping[str, AbilityChange]) -> str:
    """Return the table for a terminal, with the notes to the left of their column."""
    rows = ability_rows(abilities)
    lines = table(ABILITY_HEADER[:-1], [row[:-1] for row in rows]).split("\n")
    return "\n".join(f"{line}  {row[-1]}".rstrip() for line, row in zip(lines, [[""], *rows], strict=True))


def _figures(change: AbilityChange) -> list[str]:
    if not change.sample:
        return ["-", "-", "-"]
    return [*(f"{count / len(change.sample):.0%}" for count in change.sample.sound), str(len(change.sample))]


def _note(change: AbilityChange) -> str:
    notes = [change.reason, change.sample.about if change.sample else None]
    if change.sample and change.verdict == "worse":
        notes.append(change.sample.commonest_fault)
    if change.is_allowed:
        notes.append("allowed")
    return "; ".join(note for note in notes if note)
