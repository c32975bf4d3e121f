"""Writes that leave either the old file or the whole new one."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from wirework.errors import InputError

RANDOM_DIGITS = 8


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file to fill, which takes the place of `path` if the block ends well."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:RANDOM_DIGITS]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.touch()
            mode = temporary.stat().st_mode
            yield temporary
            temporary.chmod(mode)  # safetensors makes a file that only its owner can read
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    except SafetensorError as error:
        raise InputError(f"Cannot write {path}: {error}.") from error


def delete_half_written(folder: Path) -> None:
    """Delete the temporary files that a killed process left in a folder, to which no other is writing."""
    for path in folder.glob(f".*.{'[0-9a-f]' * RANDOM_DIGITS}.tmp"):
        path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")
