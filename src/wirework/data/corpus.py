"""Running text, for skills that are found in any prose."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from wirework.data.decode import read_text
from wirework.data.example import Example
from wirework.data.load import load_task
from wirework.data.published import KNOWN_COLUMNS
from wirework.data.readers import SUFFIXES, data_files, read_file, read_memory, suffix
from wirework.data.record import Record, column_name
from wirework.errors import InputError

_TABLES = frozenset(SUFFIXES) - {".txt"}
_PROSE = (".txt", ".md", ".tokens", ".raw")
_UNREAD = (".pdf", ".doc", ".docx", ".odt", ".rtf", ".htm", ".html", ".xls", ".ods", ".zip")


def read_corpus(data: Any, columns: Mapping[str, str] | None = None) -> list[str]:
    """Return the passages of a text file, a table, a folder of either, or a list of strings or rows.

    A passage is a line, so no sample spans two. Of a table, the `text` column is read, or else each row as a task's.
    """
    columns = {column_name(ours): column_name(theirs) for ours, theirs in (columns or {}).items()}
    name = os.fspath(data) if isinstance(data, str | os.PathLike) else "the corpus"
    texts: Iterable[str]
    if isinstance(data, list | tuple) and all(isinstance(text, str) for text in data):
        texts = data
    elif not isinstance(data, str | os.PathLike):
        texts = _of_table(data, columns)
    else:
        texts = (text for file in _files(name) for text in _of_file(file, columns))
    passages = [" ".join(line.split()) for text in texts for line in re.split("[\n\t]", text)]
    if not any(passages):
        raise InputError(f"{name}: has no text.")
    return [passage for passage in passages if passage]


def read_records(data: Any, known: Collection[str]) -> Iterator[Record]:
    """Return the rows of a file or of data in memory, with no meaning given to their columns."""
    if isinstance(data, str | os.PathLike):
        return (record for file in _files(os.fspath(data)) for record in read_file(file, known))
    return read_memory(data)[1]


def is_prose_file(path: Path) -> bool:
    return suffix(path) in _PROSE


def _files(name: str) -> list[Path]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown user
    if not name or not os.path.exists(path):  # noqa: PTH110 - Path's own raises on an overlong name
        raise InputError(f"{name}: no such file or folder.")
    return data_files(path, (*_TABLES, *_PROSE)) if path.is_dir() else [path]


def _of_file(path: Path, columns: Mapping[str, str]) -> Iterable[str]:
    if suffix(path) in _TABLES:
        return _of_table(path, columns)
    if suffix(path) in _UNREAD:
        raise InputError(f"{path}: {suffix(path)} files are not read. Save it as plain text.")
    return [_as_written(read_text(path))]


def _of_table(data: Any, columns: Mapping[str, str]) -> list[str]:
    column = columns.get("text", "text")
    data = list(data) if isinstance(data, Iterator) else data
    records = list(read_records(data, KNOWN_COLUMNS | set(columns.values()) | {column}))
    if not records or "text" in columns or column in records[0].fields:
        # Hub corpora keep the blank lines between paragraphs as empty rows.
        return [_as_written("\n".join("".join(_cell(record, column)) for record in records))]
    rows = load_task(data, columns={ours: theirs for ours, theirs in columns.items() if ours in KNOWN_COLUMNS}).examples
    return [_prose_of(row) for row in rows]


def _prose_of(row: Example) -> str:
    if row.passage and any(row.passage):
        start, stop = row.passage
        return row.prompt[start:stop]
    return row.text or row.prompt


def _cell(record: Record, column: str) -> tuple[str, ...]:
    return record.texts(column) if column in record.fields else record.missing(column)


def _as_written(text: str) -> str:
    """Undo WikiText's spacing. A heading is no prose, and a word that it blanked out ends a passage."""
    if not re.search(r" @[-.,]@ |^ ?= .* = ?$| <unk> ", text, re.MULTILINE) or " , " not in text:
        return text
    text = re.sub(r"^ ?= .* = ?$|<unk>", "\n", text, flags=re.MULTILINE)
    text = re.sub(r" @([-.,])@ ", r"\1", text)
    text = re.sub(r'" ([^"\n]*) "', r'"\1"', text)
    return re.sub(r" (?=[,.;:!?)%\]]|'s\b)|(?<=[(\[$]) ", "", text)
