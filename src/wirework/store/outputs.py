"""An output file may replace only an earlier one of its own kind. Others are refused before the work starts."""

import os
from pathlib import Path

from wirework.errors import InputError
from wirework.store.arrays import kind_of

HEAD_BYTES = 4096


def require_replaceable(path: Path, kind: str) -> None:
    """Refuse a path that a circuit or a vector, as `kind` says, must not be written to."""
    if path.suffix.lower() in (".json", ".txt", ".pt", ".pth", ".pkl"):
        raise InputError(f"{path} would not open as a {kind} with that ending. Name it {path.stem}.{kind}.")
    if _holds_something(path) and path.suffix != f".{kind}" and kind_of(path) != kind:
        raise InputError(f"{path} exists and is not a {kind}, so it is left alone. Give another name.")
    if path.exists() and any((folder / "run.json").exists() for folder in path.absolute().parents[:2]):
        raise InputError(f"{path} belongs to a run, so it is left alone. Give another name.")


def require_marked(path: Path, mark: bytes, *inputs: object) -> None:
    """Refuse to write a page or an export over an input, or over a file that lacks `mark` near its start."""
    if not _holds_something(path):
        return
    files = [Path(source) for source in inputs if isinstance(source, str | os.PathLike)]
    if any(file.exists() and path.samefile(file) for file in files):
        raise InputError(f"{path} is the input too, so it is left alone. Give another name.")
    with path.open("rb") as file:
        if mark not in file.read(HEAD_BYTES):
            raise InputError(f"{path} exists and is another kind of file, so it is left alone. Give another name.")


def _holds_something(path: Path) -> bool:
    """Return whether the path is a file with content, and refuse it if it cannot be written."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Give a file name.")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a folder that can be written to.")
    return path.is_file() and path.stat().st_size > 0
