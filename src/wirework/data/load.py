"""From whatever the user calls their data to a task."""

import heapq
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from random import Random
from typing import Any

from wirework.data.decode import MAX_BYTES, check_size, has_lookalikes
from wirework.data.example import Example, Task
from wirework.data.generated import DEFAULT_ROWS, TASKS, generate
from wirework.data.published import KNOWN_COLUMNS, preferences, recognise, verdicts
from wirework.data.readers import SUFFIXES, data_files, frames, read_file, read_memory, suffix
from wirework.data.record import MAX_ROWS, Record, column_name
from wirework.errors import InputError, option, warn

Data = str | os.PathLike[str] | Task | Iterable[Any]
"""A path, a built-in task's or hub data set's name, dicts, a pandas frame, a `datasets.Dataset` or a task."""

_ROWS_TO_RECOGNISE = 100


def load_task(data: Data, *, limit: int | None = None, seed: int = 0, columns: Mapping[str, str] | None = None) -> Task:
    """Read and check every row, then keep a seeded sample of `limit` of them, in their order.

    `columns` maps our names to the data's own, such as `{"answer": "meta.gold"}`.
    """
    if limit is not None and not 1 <= limit <= MAX_ROWS:
        raise InputError(f"{option('limit')} must be between 1 and {MAX_ROWS:,}, not {limit}.")
    columns = {column_name(ours): column_name(theirs) for ours, theirs in (columns or {}).items()}
    if unknown := sorted(columns.keys() - KNOWN_COLUMNS - set("abcd")):
        raise InputError(
            f"Our name comes first, as in {option('columns', {'prompt': 'text'})}, and {unknown[0]!r} is not one of "
            "ours: prompt, answer, counterfactual, wrong, choices."
        )
    examples: Iterable[Example]
    notes: list[str] = []
    if isinstance(data, Task):
        name, examples = data.name, data.examples
    elif isinstance(data, str) and data in TASKS:
        if columns:
            raise InputError(
                f"{data} is a built-in task, so {option('columns')} does not apply. For a path, write ./{data}"
            )
        name, examples = data, generate(data, limit or DEFAULT_ROWS, seed)
    elif isinstance(data, str | os.PathLike):
        name = os.fspath(data)
        examples = _from_name(name, columns, notes)
    else:
        name, records = read_memory(data)
        examples = _understood(records, name, columns, notes)
    kept = _sample(examples, name, limit, seed)
    if isinstance(data, Task):
        return replace(data, examples=kept)
    notes += _notes_of_unread(kept, name)
    for note in notes:
        warn(note)
    task = Task(name, kept, tuple(notes))
    _warn_of_lookalikes(task)
    return task


def _notes_of_unread(rows: Sequence[Example], name: str) -> list[str]:
    unread = Counter(part for row in rows for part in row.unread)
    if not unread:
        return []
    parts = ", ".join(f"{part[:80]} ({count:,})" for part, count in unread.most_common(30))
    note = f"{name}: the model does not see these parts, in this many of the {len(rows):,} rows: {parts}."
    if {"a", "b", "c", "d"} <= unread.keys():
        note += f" To list the options under each prompt, give {option('columns', {'question': 'prompt'})}"
    return [note]


def _from_name(name: str, columns: Mapping[str, str], notes: list[str]) -> Iterator[Example]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown user
    known: Collection[str] = KNOWN_COLUMNS | set(columns.values())
    if not name or not os.path.exists(path):  # noqa: PTH110 - Path's own raises on an overlong name
        if not _is_hub_name(name):
            raise InputError(_not_found(name))
        yield from _understood(frames.read_hub(name), name, columns, notes)
    elif not path.is_dir():
        yield from _understood(read_file(path, known), name, columns, notes)
    elif frames.is_saved_dataset(path):
        yield from _understood(frames.read_saved_dataset(path), name, columns, notes)
    else:
        for file in data_files(path):
            for row in _understood(read_file(file, known), str(file), columns, notes):
                yield replace(row, columns={"file": file.name, **row.columns})


def _is_hub_name(name: str) -> bool:
    match = re.fullmatch(r"(\w[\w.-]{0,95})/([\w.-]+)(:[^:/]+){0,2}", name)
    return bool(match and not Path(match[1]).exists() and suffix(Path(match[2])) not in SUFFIXES)


def _not_found(name: str) -> str:
    nearest = get_close_matches(name, TASKS, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"{name}: no such file or folder.{hint} The built-in tasks are: {', '.join(TASKS)}."


def _understood(
    records: Iterator[Record], name: str, columns: Mapping[str, str], notes: list[str]
) -> Iterator[Example]:
    """Return the rows of one file. `notes` is told of any that are left out."""
    if columns:
        records = (record.renamed(columns) for record in records)
    first = list(islice(records, _ROWS_TO_RECOGNISE))
    if not first:
        raise InputError(f"{name}: has no rows of data.")
    read = recognise(first)
    records = chain(first, records)
    if column := verdicts.column_of(first, columns.values()):
        return verdicts.accepted(records, read, column, name, notes)
    if read is preferences.preference:
        return preferences.decided(records, name, notes)
    return map(read, records)


def _sample(examples: Iterable[Example], name: str, limit: int | None, seed: int) -> tuple[Example, ...]:
    """Return the rows that draw the lowest random tickets, so that a larger limit keeps a smaller one's rows."""
    random = Random(f"sample {seed}")

    def tickets() -> Iterator[tuple[float, int, Example]]:
        size = 0  # a template or a packed format can unfold far beyond the file's size
        for position, row in enumerate(examples):
            size += len(row.prompt) + sum(map(len, (*row.answers, *row.columns.values())))
            check_size(name, size, 4 * MAX_BYTES)
            if position == MAX_ROWS:
                raise InputError(f"{name}: has more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
            yield random.random(), position, row

    kept = tickets() if limit is None else sorted(heapq.nsmallest(limit, tickets()), key=lambda ticket: ticket[1])
    return tuple(row for _, _, row in kept)


def _warn_of_lookalikes(task: Task) -> None:
    """Warn of pasted text that looks right and tokenises differently. Published sets are left as they are."""
    for row in task.examples:
        typed = "" if row.text else " ".join([row.prompt, *row.answers])
        if has_lookalikes(typed):
            warn(
                f"{row.where}: has a no-break space, an invisible character or a separate accent, as later "
                "rows may. It is kept as typed, and gives other tokens than the plain form."
            )
            return
