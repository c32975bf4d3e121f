"""A user's prompts, which need no answers."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from statistics import median
from typing import Any

from wirework.data.example import Example
from wirework.data.odd_rows import notes_of_unread, read_each
from wirework.data.published import KNOWN_COLUMNS, ROWS_TO_RECOGNISE, chat, recognise
from wirework.data.published.messages import MessageReader, is_messages
from wirework.data.published.vendors import in_common_form
from wirework.data.readers import Table, read_tables
from wirework.data.readers.prose import passages_of
from wirework.data.record import MAX_ROWS, Record, column_names
from wirework.data.spool import sampled
from wirework.data.texts import is_plain_text, text_of
from wirework.errors import InputError, option, warn

YOURS = "yours"
"""The kind of a prompt whose row names none."""
PROSE_WORDS = 60
"""Texts that are mostly longer than this are paragraphs, and not prompts."""
TEXTS_TO_JUDGE = 10_000
OPENING_WORDS = 16
_NO_ANSWER = "\0"


@dataclass(frozen=True)
class PromptRow:
    example: Example
    """The row, which has no answers if the user gave none."""
    kind: str = YOURS
    is_opening: bool = False
    """Whether it is plain text to go on from, even for an assistant."""


def read_prompts(
    data: Any,
    columns: Mapping[str, str] | None = None,
    *,
    encoding: str | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> list[PromptRow]:
    """Return the prompts in a file of one to a line, a list of strings, or rows. Plain text gives its openings.

    With a `limit`, a seeded sample of them is kept, in their order.
    """
    name = os.fspath(data) if isinstance(data, str | os.PathLike) else "The prompts"
    columns = column_names(columns)
    tables = read_tables(data, KNOWN_COLUMNS | {"text", "kind", *columns.values()}, encoding, may_be_prose=True)
    prompts = (prompt for table in tables for prompt in _of_table(table, columns))
    found = list(islice(prompts, MAX_ROWS + 1)) if limit is None else sampled(prompts, limit, seed, in_order=True)
    if not found:
        raise InputError(f"{name}: there is no prompt in it.")
    if len(found) > MAX_ROWS:
        raise InputError(f"{name}: has more than the limit of {MAX_ROWS:,} rows. Take a sample with {option('limit')}.")
    return found


def _of_table(table: Table, columns: Mapping[str, str]) -> Iterator[PromptRow]:
    rest = (in_common_form(record.renamed(columns)) for record in table.records)
    first = list(islice(rest, 1))
    rows = chain(first, rest)
    return _of_texts(rows) if first and is_plain_text(first[0]) else _of_rows(rows, table.name)


def _of_texts(rows: Iterable[Record]) -> Iterator[PromptRow]:
    rest = (PromptRow(Example(text, (), where=row.where)) for row in rows if (text := text_of(row).strip()))
    first = list(islice(rest, TEXTS_TO_JUDGE))
    are_paragraphs = median([len(prompt.example.prompt.split()) for prompt in first] or [0]) > PROSE_WORDS
    return _openings(chain(first, rest)) if are_paragraphs else chain(first, rest)


def _openings(paragraphs: Iterable[PromptRow]) -> Iterator[PromptRow]:
    """Yield the first words of each passage, unless another began with them."""
    seen: set[str] = set()
    for paragraph in paragraphs:
        for passage in passages_of(paragraph.example.prompt):
            opening = " ".join(passage.split()[:OPENING_WORDS])[: 10 * OPENING_WORDS]
            if opening not in seen:
                yield PromptRow(replace(paragraph.example, prompt=opening), is_opening=True)
            if len(seen) < MAX_ROWS:  # beyond that, a sample is unlikely to draw one twice
                seen.add(opening)


def _of_rows(rows: Iterable[Record], name: str) -> Iterator[PromptRow]:
    """Read rows as a task's are read, with a stand-in for any answer that they lack."""
    rest = map(_answered, rows)
    first = list(islice(rest, ROWS_TO_RECOGNISE))
    read = recognise(first)
    notes: list[str] = []
    unread: Counter[str] = Counter()
    count = 0
    for record, row in read_each(lambda record: (record, read(record)), chain(first, rest), notes):
        answers = tuple(answer for answer in row.answers if answer != _NO_ANSWER)
        yield PromptRow(replace(row, answers=answers), record.peek("kind").strip() or YOURS)
        unread.update(row.unread)
        count += 1
    for note in notes + notes_of_unread(unread, count, name):
        warn(note)


def _answered(row: Record) -> Record:
    if "chosen" in row.fields:
        return row
    if any(is_messages(row.structure(name)) for name in chat.LISTS):
        has_answer = chat.opening(MessageReader(row))[0][-1]["role"] == "assistant"
        return row if has_answer else replace(row, fields={**row.fields, "answer": _NO_ANSWER})
    is_asking = bool(row.spelling("prompt")) or "instruction" in row.fields
    if len(row.fields) == 1 and not is_asking and row.fields.keys().isdisjoint(chat.LISTS):
        (name,) = row.fields
        raise InputError(f"{row.where}: has only the column {name[:80]!r}. Head a column of prompts with 'prompt'.")
    column = row.spelling("answer") or "answer"
    if not is_asking or row.fields.get(column) not in (None, ""):
        return row
    return replace(row, fields={**row.fields, column: _NO_ANSWER})
