"""Built-in tasks. Each is a function that draws one example."""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from wirework.data.example import Example
from wirework.data.generated import addition, copying, facts, grammar, greater_than, induction, ioi
from wirework.errors import InputError

TASKS: dict[str, Callable[[Random], Example]] = {
    "ioi": ioi.draw,
    "greater-than": greater_than.draw,
    "induction": induction.draw,
    "addition": addition.draw,
    "facts": facts.draw,
    "grammar": grammar.draw,
    "copying": copying.draw,
}

DEFAULT_ROWS = 128
_PATIENCE = 100_000  # repeats in a row, after which a task has no new prompt to give


def generate(name: str, count: int, seed: int) -> list[Example]:
    """Draw examples with distinct prompts. A larger count extends a smaller one."""
    random = Random(f"{name} {seed}")
    rows: dict[str, Example] = {}
    repeats = 0
    while len(rows) < count:
        row = TASKS[name](random)
        if row.prompt in rows:
            repeats += 1
        else:
            rows[row.prompt] = replace(row, passage=(0, 0), where=f"{name}, row {len(rows) + 1}")
            repeats = 0
        if repeats > _PATIENCE:
            raise InputError(f"{name} has only {len(rows):,} distinct prompts, fewer than the {count:,} asked for.")
    return list(rows.values())
