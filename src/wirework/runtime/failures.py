"""Errors that are recorded, or only shown, so that the work around them goes on."""

from collections.abc import Callable
from typing import TypeVar

from wirework.errors import InputError, warn

T = TypeVar("T")


def survive(what: str, job: Callable[[], T]) -> T | None:
    """Run a job, and only warn if it fails: a full disk must not end the user's training."""
    try:
        return job()
    except Exception as error:
        warn(f"wirework could not {what}: {cause_of(error)}")
        return None


def cause_of(error: Exception) -> str:
    """Return a short account of an error, with its type unless it is one of wirework's own messages."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return text[:300]
