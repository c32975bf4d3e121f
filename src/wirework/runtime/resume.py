"""The state of unfinished work, so that the same command carries on from it."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wirework.errors import InputError
from wirework.store.arrays import Arrays, read_arrays, write_arrays
from wirework.store.earlier import as_first_released

FORMAT = 1
SAVE_SECONDS = 10


@dataclass(frozen=True)
class Resume:
    """Where one job's unfinished state lives. Without a path, nothing is kept."""

    path: Path | None = None
    key: str = ""
    earlier_key: str = ""
    """What release 0.1.0 would have saved the same work under."""

    @classmethod
    def of(cls, path: Path, settings: dict[str, Any]) -> "Resume":
        """Keep the state in this file. State that was saved there under other settings is never picked up."""
        return cls(path, _key(settings), _key(as_first_released(settings)))

    @classmethod
    def beside(cls, out: Path, settings: dict[str, Any]) -> "Resume":
        """Keep the state beside the one file that is the job's result."""
        return cls.of(out.with_name(f".{out.name}.partial"), settings)

    def stage(self, name: str) -> "Resume":
        """Return the place of one part of the job, beside the other parts'."""
        return replace(self, path=self.path and self.path.with_name(f"{self.path.name}.{name}"))

    def load(self) -> Arrays:
        if self.path is None:
            return {}
        try:
            header, arrays = read_arrays(self.path, "resume", FORMAT)
        except InputError:  # absent or unreadable: the work is done again, and nothing is lost
            return {}
        return arrays if header.get("key") in (self.key, self.earlier_key) else {}

    @contextmanager
    def saving(self) -> Iterator[Callable[[Arrays], None]]:
        """Yield a function to hand each consistent state to, which must not change afterwards.

        The newest is written every few seconds, and when the block ends, by Ctrl-C too.
        """
        newest: Arrays = {}
        written = time.monotonic()

        def flush() -> None:
            nonlocal written
            if self.path and newest:
                write_arrays(self.path, "resume", FORMAT, {"key": self.key}, newest)
            written = time.monotonic()

        def keep(state: Arrays) -> None:
            nonlocal newest
            newest = state
            if time.monotonic() - written >= SAVE_SECONDS:
                flush()

        try:
            yield keep
        finally:
            flush()

    def clear(self) -> None:
        """Delete the state, and every stage's, once the result is safely written."""
        if self.path and self.path.parent.is_dir():
            for file in self.path.parent.iterdir():
                if file == self.path or file.name.startswith(f"{self.path.name}."):
                    file.unlink()


def _key(settings: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


NOWHERE = Resume()
