"""A user's prompts without answers, or plain text."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from wirework.data.corpus import is_prose_file, read_corpus, read_records
from wirework.data.decode import read_text
from wirework.data.everyday import Prompt, pattern_of
from wirework.data.published import KNOWN_COLUMNS, chat, recognise
from wirework.data.published.messages import MessageReader, is_messages
from wirework.data.readers import suffix
from wirework.data.record import Record, column_name
from wirework.errors import InputError

YOURS = "yours"
"""The kind of a prompt whose row names none."""
PROSE_WORDS = 60
"""Lines that are mostly longer than this are paragraphs, and not prompts."""
OPENING_WORDS = 16
CHECKABLE_WORDS = 3
"""A longer answer could be put in other words, so a reply is not checked against it."""
_NO_ANSWER = "\0"


def read_prompts(data: Any, columns: Mapping[str, str] | None = None) -> list[Prompt]:
    """Return the prompts in a file of one to a line, a list of strings, or rows. Plain text gives its openings."""
    data = list(data) if isinstance(data, Iterator) else data
    name = os.fspath(data) if isinstance(data, str | os.PathLike) else "The prompts"
    lines = _lines(data) or _texts(data, columns)
    if lines is None:
        found = _of_rows(_records(data, columns))
    elif _are_paragraphs(lines):
        openings = (" ".join(text.split()[:OPENING_WORDS])[: 10 * OPENING_WORDS] for text in read_corpus(lines))
        found = [Prompt(opening, YOURS, is_opening=True, where=name) for opening in dict.fromkeys(openings)]
    else:
        found = [
            Prompt(line.strip(), YOURS, where=f"{name}, line {n}") for n, line in enumerate(lines, 1) if line.strip()
        ]
    if not found:
        raise InputError(f"{name}: there is no prompt in it.")
    return found


def read_plain_text(data: Any, columns: Mapping[str, str] | None = None) -> list[str]:
    """Return the passages of text that has no answers. Rows with answers, such as lines with tabs, give none."""
    if lines := _lines(data):
        has_answers = all("\t" in line for line in lines if line.strip())
        return [] if has_answers and not _are_paragraphs(lines) else read_corpus(lines)
    texts = _texts(data, columns, may_have_answers=False)
    return read_corpus(texts) if texts else []


def _are_paragraphs(lines: Sequence[str]) -> bool:
    return median([len(line.split()) for line in lines if line.strip()] or [0]) > PROSE_WORDS


def _texts(data: Any, columns: Mapping[str, str] | None, may_have_answers: bool = True) -> list[str] | None:
    """Return the passages of a file of prose, or a `text` column that stands in the place of prompts."""
    if isinstance(data, str | os.PathLike) and is_prose_file(Path(data)):
        return read_corpus(data)
    records = _records(data, columns)
    if not records or "text" not in records[0].fields or records[0].spelling("prompt"):
        return None
    if chat.is_conversation(records[0]) or (records[0].spelling("answer") and not may_have_answers):
        return None
    return [record.peek("text") for record in records]


def _lines(data: Any) -> Sequence[str] | None:
    """Return the texts of a `.txt` file, or of a list of strings in memory or in JSON. Rows give None."""
    if isinstance(data, str | os.PathLike) and (path := Path(data).expanduser()).is_file():
        if suffix(path) == ".txt":
            return read_text(path).split("\n")
        if suffix(path) == ".json":
            with suppress(ValueError, RecursionError):  # the reader of rows says what is wrong
                data = json.loads(read_text(path))
            if isinstance(data, dict) and list(data) == ["prompts"]:
                data = data["prompts"]
    if isinstance(data, list | tuple) and all(isinstance(text, str) for text in data):
        return data
    return None


def _records(data: Any, columns: Mapping[str, str] | None) -> list[Record]:
    names = {column_name(ours): column_name(theirs) for ours, theirs in (columns or {}).items()}
    records = read_records(data, KNOWN_COLUMNS | {"text", "kind", *names.values()})
    return [record.renamed(names) for record in records]


def _of_rows(records: Sequence[Record]) -> list[Prompt]:
    """Read rows as a task's are read, with a stand-in for any answer that they lack."""
    rows = [_answered(record) for record in records]
    read = recognise(rows[:100])
    prompts = []
    for record in rows:
        row = read(record)
        is_checkable = _NO_ANSWER not in row.answers and all(len(a.split()) <= CHECKABLE_WORDS for a in row.answers)
        pattern = pattern_of(row.answers) if is_checkable else ""
        kind = record.peek("kind").strip() or YOURS
        prompts.append(Prompt(row.prompt, kind, pattern, conversation=row.conversation, where=row.where))
    return prompts


def _answered(row: Record) -> Record:
    if any(is_messages(row.structure(name)) for name in chat.LISTS):
        has_answer = chat.opening(MessageReader(row))[0][-1]["role"] == "assistant"
        return row if has_answer else replace(row, fields={**row.fields, "answer": _NO_ANSWER})
    if len(row.fields) == 1 and not row.spelling("prompt"):
        (name,) = row.fields
        raise InputError(f"{row.where}: has only the column {name[:80]!r}. Head a column of prompts with 'prompt'.")
    column = row.spelling("answer") or "answer"
    if not row.spelling("prompt") or row.fields.get(column) not in (None, "") or "chosen" in row.fields:
        return row
    return replace(row, fields={**row.fields, column: _NO_ANSWER})
