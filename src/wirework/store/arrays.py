"""Named arrays under a versioned JSON header, in one safetensors file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from wirework.errors import InputError
from wirework.store.atomic import replacing

Arrays = dict[str, NDArray[Any]]


def write_arrays(path: Path, kind: str, version: int, header: dict[str, Any], arrays: Arrays) -> None:
    stamped = json.dumps({"kind": kind, "format": version, **header})
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with replacing(path) as temporary:
        # straight to the file: building its bytes first would copy the arrays twice
        save_file(contiguous, temporary, metadata={"wirework": stamped})


def read_arrays(path: Path, kind: str, version: int) -> tuple[dict[str, Any], Arrays]:
    if path.is_dir():
        raise InputError(f"{path}: a folder, not a file.")
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["wirework"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is cut off, damaged or not a {kind} file ({error}).") from error
    require_format(path, header, kind, version)
    return header, arrays


def kind_of(path: Path) -> str | None:
    """Return what a file says it holds, if it is one of ours."""
    try:
        with safe_open(path, "numpy") as file:
            return json.loads((file.metadata() or {})["wirework"])["kind"]
    except (SafetensorError, OSError, ValueError, TypeError, KeyError, RecursionError):
        return None


def require_format(path: Path, header: Any, kind: str, version: int) -> None:
    if not isinstance(header, dict) or header.get("kind") != kind or type(header.get("format")) is not int:
        raise InputError(f"{path} is not a {kind} file.")
    if header["format"] > version:
        raise InputError(f"{path} has format {header['format']}, and this wirework reads up to {version}. Upgrade it.")
