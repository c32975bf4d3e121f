"""Rows that must wait for the end of their file. They wait on disk, so that memory stays flat."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from random import Random
from typing import Generic, Self, TypeVar

from wirework.errors import InputError

T = TypeVar("T")


class Spool(Generic[T]):
    """A list that grows at its end, and whose items can also be found by a number that they were filed under."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # a nameless one is private, and is deleted when it is closed
        self._run = self._database.execute
        self._run("CREATE TABLE items (place INTEGER PRIMARY KEY, key INTEGER, item BLOB)")
        self._run("CREATE INDEX keys ON items (key)")
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._database.close()
        if isinstance(error, sqlite3.OperationalError):
            raise InputError(f"The rows cannot wait in a temporary file ({error}). Set TMPDIR to a larger disk.")

    def add(self, item: T, key: int = 0) -> None:
        self._run("INSERT INTO items VALUES (?, ?, ?)", (self._count, key, pickle.dumps(item)))
        self._count += 1

    def under(self, key: int) -> list[T]:
        found = self._run("SELECT item FROM items WHERE key = ? ORDER BY place", (key,))
        return [pickle.loads(item) for (item,) in found]

    def has(self, key: int) -> bool:
        return self._run("SELECT 1 FROM items WHERE key = ?", (key,)).fetchone() is not None

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: int) -> T:
        (item,) = self._run("SELECT item FROM items WHERE place = ?", (place,)).fetchone()
        return pickle.loads(item)

    def __iter__(self) -> Iterator[T]:
        return (self[place] for place in range(self._count))


def sampled(items: Iterable[T], limit: int, seed: int, in_order: bool = False) -> list[T]:
    """Return what `Random(seed).sample` draws from a list of the items, or all of them if there are too few."""
    with Spool[T]() as waiting:
        for item in items:
            waiting.add(item)
        places = Random(seed).sample(range(len(waiting)), min(limit, len(waiting)))
        return [waiting[place] for place in (sorted(places) if in_order else places)]
