"""Real training files hold a few rows that cannot be used. Those are left out by name, as are unused parts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from wirework.errors import InputError, option

Row = TypeVar("Row")
T = TypeVar("T")

MOST_NAMED = 5
_ENOUGH_TO_GIVE_UP = 100


class NothingToScoreError(InputError):
    """A row is well formed, but teaches no reply: a conversation that the assistant never answers, say."""


def read_each(
    read: Callable[[Row], T], rows: Iterable[Row], notes: list[str], excused: type[InputError] = NothingToScoreError
) -> Iterator[T]:
    """Yield each row as it is read, but for those with an `excused` error, which `notes` is told of at the end.

    If no row is left, or most are faulty, the rows are not what they were taken for, and are refused.
    """
    kept = left_out = faulty = 0
    named: list[InputError] = []
    first_fault = None
    for row in rows:
        try:
            found = read(row)
        except excused as error:
            left_out += 1
            named = [*named, error][:MOST_NAMED]
            if not isinstance(error, NothingToScoreError):
                faulty, first_fault = faulty + 1, first_fault or error
            if faulty > max(kept, _ENOUGH_TO_GIVE_UP):
                break
        else:
            kept += 1
            yield found
    if first_fault and faulty > kept:
        raise first_fault
    if named and not kept:
        raise named[0]
    if named:
        causes = " ".join(map(str, named))
        more = f" And {left_out - len(named):,} more." if left_out > len(named) else ""
        notes.append(f"Rows left out: {left_out:,} of {left_out + kept:,}. {causes}{more}")


def notes_of_unread(unread: Counter[str], rows: int, name: str) -> list[str]:
    """Return a note on the parts that the model does not see, given the number of rows that have each."""
    if not unread:
        return []
    parts = ", ".join(f"{part[:80]} ({count:,})" for part, count in unread.most_common(30))
    note = f"{name}: the model does not see these parts, in this many of the {rows:,} rows: {parts}."
    if {"a", "b", "c", "d"} <= unread.keys():
        note += f" To list the options under each prompt, give {option('columns', {'question': 'prompt'})}"
    return [note]
