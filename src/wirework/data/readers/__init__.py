"""Files as streams of records: one module per format. Readers know nothing of what the columns mean."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from wirework.data.decode import read_pieces, take, whole_lines
from wirework.data.readers import frames
from wirework.data.readers.delimited import is_table, read_delimited
from wirework.data.readers.excel import read_excel
from wirework.data.readers.json_rows import read_json
from wirework.data.readers.prose import read_prose
from wirework.data.record import Record
from wirework.errors import InputError, warn

_JSON = (".json", ".jsonl", ".ndjson")
_EXCEL = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON, ".parquet", *_EXCEL)
PROSE = (".txt", ".md", ".tokens", ".raw")


class Table(NamedTuple):
    """The rows of one file or data set. They can be gone through once."""

    name: str
    records: Iterator[Record]
    file: str = ""
    """The file's own name, if it is one of a folder's."""


def read_tables(
    data: Any, known: Collection[str], encoding: str | None = None, may_be_prose: bool = False
) -> Iterator[Table]:
    """Yield the tables of a file, a folder, a hub data set or rows in memory. `read_file` has the other arguments."""
    if not isinstance(data, str | os.PathLike):
        yield _in_memory(data)
        return
    name = os.fspath(data)
    path = existing_path(name)
    if path is None:
        if not is_hub_name(name):
            raise InputError(f"{name}: no such file or folder.")
        yield Table(name, frames.read_hub(name))
    elif not path.is_dir():
        yield Table(name, read_file(path, known, encoding, may_be_prose))
    elif frames.is_saved_dataset(path):
        yield Table(name, frames.read_saved_dataset(path))
    else:
        for file in data_files(path):
            yield Table(str(file), read_file(file, known, encoding, may_be_prose), file.name)


def read_file(
    path: Path, known: Collection[str], encoding: str | None = None, may_be_prose: bool = False
) -> Iterator[Record]:
    """Return a file's rows. The `known` column names tell a table's header from a title above it.

    If it `may_be_prose`, a text file that is no table gives a row for each line.
    """
    kind = suffix(path)
    if kind == ".parquet":
        return frames.read_parquet(path)
    if kind in _EXCEL:
        return read_excel(path, known)
    if kind in (".xls", ".ods", ".numbers", ".zip", ".pkl", ".pt", ".arrow"):
        raise InputError(f"{path}: {kind} files are not read. Save it as one of: {', '.join(SUFFIXES)}.")
    rest = read_pieces(path, encoding)
    first = _unfenced(take(rest))
    start, pieces = "".join(first), chain(first, rest)
    if not start.strip():
        raise InputError(f"{path}: the file is empty.")
    if kind in _JSON or re.match(r'\s*(\[\s*)?\{\s*"', start):
        return read_json(pieces, path, known)
    lines = whole_lines(pieces, path)
    if may_be_prose and kind in PROSE and not (kind == ".txt" and is_table(start, known)):
        return read_prose(lines, path, as_typed=kind == ".txt")
    return read_delimited(lines, path, known)


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def existing_path(name: str) -> Path | None:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises on an unknown user
    return path if name and os.path.exists(path) else None  # noqa: PTH110 - Path's own raises on an overlong name


def is_hub_name(name: str) -> bool:
    match = re.fullmatch(r"(\w[\w.-]{0,95})/([\w.-]+)(:[^:/]+){0,2}", name)
    return bool(match and not Path(match[1]).exists() and suffix(Path(match[2])) not in (*SUFFIXES, *PROSE))


def data_files(folder: Path, suffixes: Collection[str] = SUFFIXES) -> list[Path]:
    """Return the data files directly in a folder, by name."""
    try:
        entries = [path for path in sorted(folder.iterdir()) if not _is_clutter(path)]
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}).") from error
    files = [path for path in entries if path.is_file() and suffix(path) in suffixes]
    others = ", ".join(path.name for path in entries if path not in files)[:300]
    if not files:
        raise InputError(f"{folder}: has no data file directly in it. It holds: {others or 'nothing'}.")
    if others:
        warn(f"{folder}: only the data files directly in it were read, not: {others}.")
    return files


def _unfenced(lines: list[str]) -> list[str]:
    """Return a short file without the code fence of a copy from Markdown. Lines keep their numbers."""
    fences = [place for place, line in enumerate(lines) if line.startswith("```")]
    if len(fences) == 2 and fences[0] == 0 and "".join(lines[fences[1] :]).strip() == "```":
        return ["\n", *lines[1 : fences[1]]]
    return lines


def _in_memory(data: Any) -> Table:
    if hasattr(data, "with_format"):
        return Table("dataset", frames.read_dataset(data, "dataset"))
    if hasattr(data, "iterrows"):
        return Table("frame", frames.read_frame(data, "frame"))
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(
            "Data should be a path, a built-in task's name, a list of dicts, a pandas frame or a Dataset, "
            f"not {type(data).__name__}."
        )
    return Table("rows", frames.read_rows(data, "rows"))


def _is_clutter(path: Path) -> bool:
    return path.name.lower().startswith((".", "~$", "readme", "license", "licence"))
