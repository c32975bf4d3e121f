"""Running text, for skills that are found in any prose."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from wirework.data.decode import MAX_HELD_BYTES, check_size, read_pieces, whole_lines
from wirework.data.example import Example
from wirework.data.load import load_task
from wirework.data.published import KNOWN_COLUMNS
from wirework.data.readers import PROSE, SUFFIXES, data_files, existing_path, read_tables, suffix
from wirework.data.readers.prose import as_written, passages_of
from wirework.data.record import Record, column_names
from wirework.data.texts import text_of
from wirework.errors import InputError

_TABLES = frozenset(SUFFIXES) - {".txt"}
_UNREAD = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".htm", ".html", ".xls", ".ods", ".zip")


def read_corpus(data: Any, columns: Mapping[str, str] | None = None, encoding: str | None = None) -> list[str]:
    """Return the passages of a text file, a table, a folder of either, or a list of strings or rows.

    A passage is a line, so no sample spans two. Of a table, the `text` column is read, or else each row as a task's.
    """
    columns = column_names(columns)
    name = os.fspath(data) if isinstance(data, str | os.PathLike) else "the corpus"
    texts: Iterable[str]
    if isinstance(data, list | tuple) and all(isinstance(text, str) for text in data):
        texts = data
    elif not isinstance(data, str | os.PathLike):
        texts = _of_table(list(data) if isinstance(data, Iterator) else data, columns, encoding)
    else:
        texts = (text for file in _files(name) for text in _of_file(file, columns, encoding))
    passages, size = [], 0
    for text in texts:
        passages += passages_of(text)
        size += len(text)
        check_size(name, size, MAX_HELD_BYTES)
    if not passages:
        raise InputError(f"{name}: has no text.")
    return passages


def read_records(data: Any, known: Collection[str], encoding: str | None = None) -> Iterator[Record]:
    """Return the rows of any data, with no meaning given to their columns."""
    return (record for table in read_tables(data, known, encoding) for record in table.records)


def _files(name: str) -> list[Path]:
    path = existing_path(name)
    if path is None:
        raise InputError(f"{name}: no such file or folder.")
    return data_files(path, (*_TABLES, *PROSE)) if path.is_dir() else [path]


def _of_file(path: Path, columns: Mapping[str, str], encoding: str | None) -> Iterable[str]:
    if suffix(path) in _TABLES:
        return _of_table(path, columns, encoding)
    if suffix(path) in _UNREAD:
        raise InputError(f"{path}: {suffix(path)} files are not read. Save it as plain text.")
    return as_written(whole_lines(read_pieces(path, encoding), path))


def _of_table(data: Any, columns: Mapping[str, str], encoding: str | None) -> Iterable[str]:
    column = columns.get("text", "text")
    rest = read_records(data, KNOWN_COLUMNS | set(columns.values()) | {column}, encoding)
    first = list(islice(rest, 1))
    if not first or "text" in columns or column in first[0].fields:
        return as_written(text_of(record, column) for record in chain(first, rest))
    of_tasks = {ours: theirs for ours, theirs in columns.items() if ours in KNOWN_COLUMNS}
    return map(_prose_of, load_task(data, columns=of_tasks, encoding=encoding).examples)


def _prose_of(row: Example) -> str:
    if row.passage and any(row.passage):
        start, stop = row.passage
        return row.prompt[start:stop]
    return row.text or row.prompt
