"""Which subtask each row belongs to."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from random import Random

from wirework.data.example import Example
from wirework.data.record import column_name
from wirework.errors import InputError, choose

By = str | Callable[[dict[str, str]], object]
"""A rule's name, a column's name, or a function of the row."""

EMPTY = "(empty)"


def labels(examples: Sequence[Example], by: By, seed: int) -> list[str]:
    """Return one label per row."""
    if not examples:
        return []
    if callable(by):
        return [_label(_call(by, row)) for row in examples]
    if by in _RULES:
        return _RULES[by](examples, seed)
    rows = [_as_dict(row) for row in examples]
    names = {column_name(name): name for row in rows for name in row}
    rules = {} if by.startswith("column:") else {rule: rule for rule in _RULES}
    name = choose(rules | names, column_name(by.removeprefix("column:")), "column or rule to group by")
    if name not in names.values():
        return _RULES[name](examples, seed)
    return [_label(row.get(name, "")) for row in rows]


def _first_letter(examples: Sequence[Example], seed: int) -> list[str]:
    """Label each row by its first letter or digit. Quotes and brackets are passed over."""
    texts = (unicodedata.normalize("NFC", row.text or row.prompt) for row in examples)
    return [next((letter.casefold() for letter in text if letter.isalnum()), "(none)") for text in texts]


def _length(examples: Sequence[Example], seed: int) -> list[str]:
    """Label rows by quartile of length in characters. Equal lengths stay together, so there may be fewer than four."""
    lengths = [len(row.text or row.prompt) for row in examples]
    ordered = sorted(lengths)
    quartile_of = {}
    members: dict[int, list[int]] = {}
    for length in set(lengths):
        # A run of ties goes where its middle falls.
        middle = (bisect_left(ordered, length) + bisect_right(ordered, length)) / 2
        quartile_of[length] = int(4 * middle // len(ordered))
        members.setdefault(quartile_of[length], []).append(length)
    names = {quartile: f"{min(own)} to {max(own)} characters" for quartile, own in members.items()}
    return [names[quartile_of[length]] for length in lengths]


def _split_half(examples: Sequence[Example], seed: int) -> list[str]:
    halves = [f"half {index % 2 + 1}" for index in range(len(examples))]
    Random(f"split-half {seed}").shuffle(halves)
    return halves


_RULES = {"first-letter": _first_letter, "length": _length, "split-half": _split_half}


def _as_dict(row: Example) -> dict[str, str]:
    return {**row.columns, "prompt": row.prompt, "answer": row.answers[0]}


def _call(function: Callable[[dict[str, str]], object], row: Example) -> object:
    fields = _as_dict(row)
    try:
        return function(fields)
    except KeyError as error:
        raise InputError(
            f"{row.where}: the grouping function looked up {error}. The row has: {', '.join(fields)}."
        ) from error


def _label(value: object) -> str:
    return unicodedata.normalize("NFC", str(value)).strip() or EMPTY
