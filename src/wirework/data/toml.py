"""A TOML file, however it was saved."""

import tomllib
from pathlib import Path
from typing import Any

from wirework.data.decode import read_text
from wirework.errors import InputError

MAX_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_BYTES)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = ""
        if any(mark in text for mark in "\u201c\u201d\u2018\u2019\xa0"):
            hint = " It has curly quotes or no-break spaces: retype them as plain ones."
        elif _is_toml(text.replace("\\", "/")):
            hint = " Put a path with backslashes in single quotes."
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
