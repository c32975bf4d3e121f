"""Subtasks, the chunks within them, and whose prompt is whose counterfactual."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wirework.data.example import Example
from wirework.errors import InputError, Note, Topic, option

CHUNK = 4
SMALLEST = CHUNK + 2
"""The fewest rows that make two chunks."""
MOST_SUBTASKS = 256


class Place(NamedTuple):
    row: int
    subtask: str
    chunk: int
    partner: int | None
    """The row whose prompt is this one's counterfactual, where it names none itself."""


@dataclass(frozen=True)
class Pairing:
    places: tuple[Place, ...]
    """Every row once, chunk after chunk."""
    notes: tuple[str, ...]


def pair_up(
    examples: Sequence[Example], seed: int, labels: Sequence[str] | None = None, partners: bool = True
) -> Pairing:
    """Put rows in chunks and find their partners, from the seed alone. Chunks by length would break p-values."""
    notes: list[str] = []
    if labels is None:
        subtasks = {"all": list(range(len(examples)))}
    else:
        subtasks, notes = _pooled(labels)
    random = np.random.default_rng([seed, CHUNK])  # a stream apart from the one that drew the rows
    places: list[Place] = []
    for name, rows in subtasks.items():
        shuffled = [rows[index] for index in random.permutation(len(rows))]
        starts = list(range(0, max(len(rows) - 1, 1), CHUNK))  # a lone last row joins the chunk before
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
            chunk = places[-1].chunk + 1 if places else 0
            for at in range(start, stop):
                partner = _partner(examples, shuffled, start, at, stop) if partners else None
                places.append(Place(shuffled[at], name, chunk, partner))
    borrowed = [(examples[place.row], examples[place.partner]) for place in places if place.partner is not None]
    if borrowed:
        notes.append(_note_of_borrowed(borrowed))
    return Pairing(tuple(places), tuple(notes))


def _note_of_borrowed(borrowed: Sequence[tuple[Example, Example]]) -> Note:
    """Say how many rows use another row's prompt, and name a column that may hold their counterfactuals."""
    same = sum(row.answers[0].strip() == partner.answers[0].strip() for row, partner in borrowed)
    note = (
        f"{len(borrowed)} rows name no counterfactual and use another row's prompt; "
        f"{same} of these pairs share an answer."
    )
    first_row, _ = borrowed[0]
    if likely := [name for name in first_row.columns if "counterfactual" in name or "corrupt" in name]:
        column = next((name for name in likely if "prompt" in name), likely[0])
        note += f" To use a column instead, give {option('columns', {'counterfactual': column})}"
    return Note(note, Topic.PAIRING)


def _partner(examples: Sequence[Example], rows: list[int], start: int, at: int, stop: int) -> int | None:
    """Return the next row of the chunk with another prompt, or failing that of the subtask."""
    example = examples[rows[at]]
    if example.counterfactual is not None:
        return None
    for span in (range(at + 1, stop), range(start, at), range(stop, len(rows)), range(start)):
        for other in span:
            if examples[rows[other]].prompt != example.prompt:
                return rows[other]
    raise InputError(
        f"{example.where}: no other row of its subtask has a different prompt to be its counterfactual. "
        "Give more rows, or a counterfactual column."
    )


def _pooled(labels: Sequence[str]) -> tuple[dict[str, list[int]], list[str]]:
    rows: dict[str, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(label, []).append(row)
    advice = f"Group them by split-half, or by a column ({option('by')})."
    if len(rows) == 1:
        raise InputError(f"All {len(labels)} rows fall in one subtask ({labels[0]!r}); stability needs two. {advice}")
    subtasks = {name: rows[name] for name in sorted(rows) if len(rows[name]) >= SMALLEST}
    small = sorted(rows.keys() - subtasks.keys())
    notes: list[str] = []
    if small:
        pooled = sorted(row for name in small for row in rows[name])
        name = "other"
        if len(pooled) < SMALLEST and subtasks:
            host = min(subtasks, key=lambda name: len(subtasks[name]))
            name = f"{host} and other"
            pooled = sorted(subtasks.pop(host) + pooled)
        while name in subtasks:
            name += " (pooled)"
        subtasks[name] = pooled
        shown = ", ".join(small[:12])
        if len(small) > 12:
            shown += ", ..."
        notes.append(Note(f"Subtasks of fewer than {SMALLEST} rows ({shown}) are pooled in {name!r}.", Topic.PAIRING))
    if len(subtasks) < 2:
        raise InputError(
            f"The {len(labels)} rows leave one subtask once those of fewer than {SMALLEST} rows are pooled; "
            f"stability needs two. Give more rows. {advice}"
        )
    if len(subtasks) > MOST_SUBTASKS:
        raise InputError(f"There are {len(subtasks)} subtasks, and the limit is {MOST_SUBTASKS}. {advice}")
    return subtasks, notes
