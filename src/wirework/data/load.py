"""From whatever the user calls their data to a task."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain, islice
from random import Random
from typing import Any

from wirework.data.decode import MAX_HELD_BYTES, check_size, has_lookalikes
from wirework.data.example import Example, Task
from wirework.data.generated import DEFAULT_ROWS, TASKS, generate
from wirework.data.odd_rows import NothingToScoreError, notes_of_unread, read_each
from wirework.data.published import KNOWN_COLUMNS, ROWS_TO_RECOGNISE, recognise, verdicts
from wirework.data.published.vendors import in_common_form
from wirework.data.readers import Table, existing_path, is_hub_name, read_tables
from wirework.data.readers.prose import passages_of
from wirework.data.record import MAX_ROWS, Line, Record, column_names
from wirework.data.spool import sampled
from wirework.data.texts import is_plain_text, text_of
from wirework.errors import InputError, option, warn

Data = str | os.PathLike[str] | Task | Iterable[Any]
"""A path, a built-in task's or hub data set's name, dicts, a pandas frame, a `datasets.Dataset` or a task."""


def load_task(
    data: Data,
    *,
    limit: int | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Task:
    """Read and check every row, and keep a seeded sample of `limit` of them, in their order. No other is held.

    `columns` maps our names to the data's own, such as `{"answer": "meta.gold"}`.
    """
    columns = column_names(columns)
    _require_valid(data, limit, columns)
    if isinstance(data, Task):
        return replace(data, examples=_sample(data.examples, data.name, limit, seed))
    if isinstance(data, str) and data in TASKS:
        return _task(data, generate(data, limit or DEFAULT_ROWS, seed), limit, seed, [])
    tables = read_tables(data, KNOWN_COLUMNS | set(columns.values()), encoding)
    first = next(tables)
    notes: list[str] = []
    examples = _examples(chain([first], tables), columns, notes, NothingToScoreError)
    return _task(_name(data, first), examples, limit, seed, notes)


def load_training_rows(
    data: Data, *, limit: int, seed: int = 0, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Task | list[str]:
    """Return a sample of what a model was trained on: a task, or else plain texts.

    The training has taken place, so a few rows that cannot be read are left out with a note, and stop nothing.
    """
    if isinstance(data, Task) or (isinstance(data, str) and data in TASKS):
        return load_task(data, limit=limit, seed=seed, columns=columns)
    columns = column_names(columns)
    _require_valid(data, limit, {ours: theirs for ours, theirs in columns.items() if ours != "text"})
    rest = read_tables(data, KNOWN_COLUMNS | {"text", *columns.values()}, encoding, may_be_prose=True)
    first = next(rest)
    top = list(islice(first.records, 1))
    tables = chain([first._replace(records=chain(top, first.records))], rest)
    name = _name(data, first)
    if top and is_plain_text(row := top[0].renamed(columns)) and not row.spelling("answer"):
        records = (record.renamed(columns) for table in tables for record in table.records)
        if texts := sampled(_texts(records), limit, seed):
            return texts
        raise InputError(f"{name}: has no text.")
    notes: list[str] = []
    return _task(name, _examples(tables, columns, notes, InputError), limit, seed, notes)


def _require_valid(data: Data, limit: int | None, columns: Mapping[str, str]) -> None:
    if limit is not None and not 1 <= limit <= MAX_ROWS:
        raise InputError(f"{option('limit')} must be between 1 and {MAX_ROWS:,}, not {limit}.")
    if unknown := sorted(columns.keys() - KNOWN_COLUMNS - set("abcd")):
        raise InputError(
            f"Our name comes first, as in {option('columns', {'prompt': 'text'})}, and {unknown[0]!r} is not one of "
            "ours: prompt, answer, counterfactual, wrong, choices."
        )
    if isinstance(data, str) and data in TASKS:
        if columns:
            raise InputError(
                f"{data} is a built-in task, so {option('columns')} does not apply. For a path, write ./{data}"
            )
    elif isinstance(data, str | os.PathLike) and not (existing_path(name := os.fspath(data)) or is_hub_name(name)):
        nearest = get_close_matches(name, TASKS, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(f"{name}: no such file or folder.{hint} The built-in tasks are: {', '.join(TASKS)}.")


def _name(data: Data, first: Table) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else first.name


def _texts(records: Iterable[Record]) -> Iterator[str]:
    """Yield each row's text whole, and the passages of a file of prose."""
    for record in records:
        text = text_of(record)
        if isinstance(record, Line):
            yield from passages_of(text)
        elif text.strip():
            yield text


def _examples(
    tables: Iterable[Table], columns: Mapping[str, str], notes: list[str], excused: type[InputError]
) -> Iterator[Example]:
    for table in tables:
        for row in _understood(table, columns, notes, excused):
            yield replace(row, columns={"file": table.file, **row.columns}) if table.file else row


def _understood(
    table: Table, columns: Mapping[str, str], notes: list[str], excused: type[InputError]
) -> Iterator[Example]:
    """Return the rows of one table. `notes` is told of any that are left out."""
    rest = (in_common_form(record.renamed(columns)) for record in table.records)
    first = list(islice(rest, ROWS_TO_RECOGNISE))
    if not first:
        raise InputError(f"{table.name}: has no rows of data.")
    read, records = recognise(first), chain(first, rest)
    if column := verdicts.column_of(first, columns.values()):
        return verdicts.accepted(records, read, column, table.name, notes, excused)
    return read_each(read, records, notes, excused)


def _task(name: str, examples: Iterable[Example], limit: int | None, seed: int, notes: list[str]) -> Task:
    """Return the task of a sample of the rows. `notes` may grow while they are read."""
    kept = _sample(examples, name, limit, seed)
    notes += notes_of_unread(Counter(part for row in kept for part in row.unread), len(kept), name)
    for note in notes:
        warn(note)
    _warn_of_lookalikes(kept)
    return Task(name, kept, tuple(notes))


def _sample(examples: Iterable[Example], name: str, limit: int | None, seed: int) -> tuple[Example, ...]:
    """Return the rows that draw the lowest random tickets, so that a larger limit keeps a smaller one's rows."""
    random = Random(f"sample {seed}")
    advice = f"Take a sample of it, as with {option('limit', 1000)}."
    kept: list[tuple[float, int, Example]] = []  # a heap, with the highest ticket on top
    size = 0
    for position, row in enumerate(examples):
        heapq.heappush(kept, (-random.random(), position, row))
        size += _size(row)
        if limit is not None and len(kept) > limit:
            size -= _size(heapq.heappop(kept)[2])
        check_size(name, size, MAX_HELD_BYTES, advice)
        if len(kept) > MAX_ROWS:
            raise InputError(f"{name}: has more than the limit of {MAX_ROWS:,} rows. {advice}")
    return tuple(row for _, _, row in sorted(kept, key=lambda entry: entry[1]))


def _size(row: Example) -> int:
    return len(row.prompt) + sum(map(len, (*row.answers, *row.wrong, *row.columns.values())))


def _warn_of_lookalikes(rows: Sequence[Example]) -> None:
    """Warn of pasted text that looks right and tokenises differently. Published sets are left as they are."""
    for row in rows:
        typed = "" if row.text else " ".join([row.prompt, *row.answers])
        if has_lookalikes(typed):
            warn(
                f"{row.where}: has a no-break space, an invisible character or a separate accent, as later "
                "rows may. It is kept as typed, and gives other tokens than the plain form."
            )
            return
