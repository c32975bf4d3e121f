"""Files as records: one module per format. Readers know nothing of what the columns mean."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from wirework.data.decode import read_text
from wirework.data.readers.delimited import read_delimited
from wirework.data.readers.excel import read_excel
from wirework.data.readers.frames import read_dataset, read_frame, read_parquet, read_rows
from wirework.data.readers.json_rows import read_json
from wirework.data.record import Record
from wirework.errors import InputError, warn

_JSON = (".json", ".jsonl", ".ndjson")
_EXCEL = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON, ".parquet", *_EXCEL)


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, known: Collection[str]) -> Iterator[Record]:
    """Return a file's rows. The `known` column names tell a table's header from a title above it."""
    kind = suffix(path)
    if kind == ".parquet":
        return read_parquet(path)
    if kind in _EXCEL:
        return read_excel(path, known)
    if kind in (".xls", ".ods", ".numbers", ".zip", ".pkl", ".pt", ".arrow"):
        raise InputError(f"{path}: {kind} files are not read. Save it as one of: {', '.join(SUFFIXES)}.")
    text = _unfenced(read_text(path))
    if not text.strip():
        raise InputError(f"{path}: the file is empty.")
    if kind in _JSON or re.match(r'\s*(\[\s*)?\{\s*"', text):
        return read_json(text, path, known)
    return read_delimited(text, path, known)


def read_memory(data: Any) -> tuple[str, Iterator[Record]]:
    """Return a name for rows that are already in memory, and the rows."""
    if hasattr(data, "with_format"):
        return "dataset", read_dataset(data, "dataset")
    if hasattr(data, "iterrows"):
        return "frame", read_frame(data, "frame")
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(
            "Data should be a path, a built-in task's name, a list of dicts, a pandas frame or a Dataset, "
            f"not {type(data).__name__}."
        )
    return "rows", read_rows(data, "rows")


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


def _is_clutter(path: Path) -> bool:
    return path.name.lower().startswith((".", "~$", "readme", "license", "licence"))


def _unfenced(text: str) -> str:
    """Return the text without the code fence of a copy from Markdown. Lines keep their numbers."""
    if text.startswith("```") and text.rstrip().endswith("\n```"):
        return text[text.index("\n") :].rstrip().removesuffix("```")
    return text
