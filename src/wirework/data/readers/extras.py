"""Libraries that only some formats need."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from wirework.errors import InputError


def require(module: str, source: object) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{source}: reading it needs {module}. Run: pip install 'wirework[data]'") from error


@contextmanager
def refusing(message: str) -> Iterator[None]:
    """Turn any error in the block into bad input, since these libraries raise every kind on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{message} ({str(error)[:300] or type(error).__name__})") from error
