"""Word problems from symbolic templates, with computed solutions, and two ways to hold some out."""

import operator
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from random import Random

from wirework.data.example import Example
from wirework.data.generated.ioi import NAMES
from wirework.data.generated.word_templates import TEMPLATES
from wirework.errors import InputError

SMALLEST_NUMBER, LARGEST_NUMBER = 2, 99
HELD_OUT = 3
"""One name and one number in this many belong to validation."""
HELD_OUT_COMBINATIONS = 5
"""Or else one combination of numbers in this many does."""
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
LARGEST = 9999
_PATIENCE = 2000


Allowed = Callable[[frozenset[int]], bool]
"""Whether a question may have these numbers."""


def split(
    train_rows: int, validation_rows: int, seed: int, largest: int = LARGEST_NUMBER
) -> tuple[list[Example], list[Example]]:
    """Return training and validation rows, where validation has names and numbers of its own."""
    random = Random(f"word-problems {seed}")
    names = random.sample(NAMES.split(), len(NAMES.split()))
    numbers = list(range(SMALLEST_NUMBER, largest + 1))
    held_names = names[::HELD_OUT]
    held_numbers = numbers[seed % HELD_OUT :: HELD_OUT]  # evenly spread, so that both sets have numbers that divide
    train_names = [name for name in names if name not in held_names]
    train_numbers = [number for number in numbers if number not in held_numbers]
    validation = _rows(validation_rows, held_names, held_numbers, random)
    return _rows(train_rows, train_names, train_numbers, random), validation


def split_combinations(
    train_rows: int, validation_rows: int, seed: int, largest: int = LARGEST_NUMBER
) -> tuple[list[Example], list[Example]]:
    """Return training and validation rows that share every name and number.

    No training question has a validation question's numbers, in any order.
    """
    random = Random(f"word-problem combinations {seed}")
    names = NAMES.split()
    numbers = range(SMALLEST_NUMBER, largest + 1)

    def is_held_out(own: frozenset[int]) -> bool:
        return zlib.crc32(f"{seed} {sorted(own)}".encode()) % HELD_OUT_COMBINATIONS == 0

    validation = _rows(validation_rows, names, numbers, random, is_held_out)
    return _rows(train_rows, names, numbers, random, lambda own: not is_held_out(own)), validation


def _rows(
    count: int, names: Sequence[str], numbers: Sequence[int], random: Random, allowed: Allowed = lambda own: True
) -> list[Example]:
    """Draw `count` distinct questions. The templates take turns until they run dry."""
    rows: dict[str, Example] = {}
    turns = deque(range(len(TEMPLATES)))
    while len(rows) < count:
        if not turns or len(numbers) < 4:  # each draw takes four numbers
            raise InputError(f"These numbers give too few word problems for {count:,} rows. Allow larger numbers.")
        template = turns.popleft()
        draws = (_draw(template, names, numbers, random, allowed) for _ in range(_PATIENCE))
        if row := next((row for row in draws if row and row.prompt not in rows), None):
            rows[row.prompt] = replace(row, where=f"word-problems, row {len(rows) + 1}")
            turns.append(template)
    return list(rows.values())


def _draw(
    template: int, names: Sequence[str], numbers: Sequence[int], random: Random, allowed: Allowed
) -> Example | None:
    """Draw one problem, or None if its numbers are not allowed or some step is not a positive whole number."""
    question, steps = TEMPLATES[template]
    values = dict(zip("abcd", random.sample(numbers, 4), strict=True))
    people = dict(zip("PQ", random.sample(names, 2), strict=True))
    if not allowed(frozenset(value for name, value in values.items() if f"{{{name}}}" in question)):
        return None
    lines = []
    for result, step in zip("xyz", steps.split("; "), strict=False):
        left, sign, right, unit = step.split(maxsplit=3)
        value = OPERATORS[sign](Fraction(values[left]), values[right])
        if value.denominator != 1 or not 0 < value <= LARGEST:
            return None
        values[result] = int(value)
        lines.append(f"{values[left]} {sign} {values[right]} = {value} {unit}.")
    text = question.format(**values, **people)
    columns = {"id": str(template), "final": str(value)}
    solution = "\n".join([*lines, f"#### {value}"])
    return Example(f"Question: {text}\nAnswer:", (solution,), text=text, passage=(0, 0), columns=columns)
