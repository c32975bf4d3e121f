"""Rows of cells, from a text table or a sheet, as records under their header."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NoReturn

from wirework.data.record import PLAIN_TEXT, MissingColumnError, Record, column_name
from wirework.errors import InputError, option, warn

Cells = tuple[str, Sequence[str]]
"""Where a row is, and its cells."""

HEAD = 30  # rows searched for the header
_LONGEST_NAME = 1000
_MMLU = ("question", "a", "b", "c", "d", "answer")


def filled(lines: Iterable[Cells]) -> Iterator[Cells]:
    return (line for line in lines if any(cell.strip() for cell in line[1]))


def find_header(head: Sequence[Cells], known: Collection[str]) -> tuple[int, int]:
    """Return the header's position, and how many known names it has (counting up to two)."""
    if is_by_position(known):
        return 0, 0
    names = [{column_name(cell) for cell in cells if len(cell) < _LONGEST_NAME} for _, cells in head]
    counts = [min(2, len(own.intersection(known))) for own in names]
    if 2 in counts:
        return counts.index(2), 2
    # With fewer names to go by, only rows of one cell can be taken for a title.
    position = next((at for at, (_, cells) in enumerate(head) if sum(map(bool, cells)) > 1), 0)
    if head and not counts[position] and 1 in counts[:position]:  # one column, beside a pandas index
        position = counts.index(1)
    return position, counts[position] if head else 0


def is_by_position(known: Collection[str]) -> bool:
    """Return whether the user named a column by its position, as `#1`, which says that the table has no header."""
    return any(re.fullmatch(r"#\d+", name) for name in known)


def mmlu_start(head: Sequence[Cells]) -> int | None:
    """Return where MMLU's rows begin, if these are they. It has no header: a question, four options and a letter."""
    rows = [_trimmed(cells) for _, cells in head]
    start = next((at for at, cells in enumerate(rows) if sum(map(bool, cells)) > 2), 0)
    fits = [len(cells) == 6 and cells[5].strip() in tuple("ABCD") for cells in rows[start:]]
    return start if fits and fits[0] and 2 * sum(fits) > len(fits) else None


def records(lines: Iterable[Cells], path: Path, known: Collection[str]) -> Iterator[Record]:
    rest = filled(lines)
    head = list(islice(rest, HEAD))
    if not head:
        return
    names: Sequence[str]
    shared = {}
    top = mmlu_start(head)
    if is_by_position(known):
        top, body = 0, head
        names = [f"#{position}" for position in range(1, len(head[0][1]) + 1)]
    elif top is not None:
        names = _MMLU
        body = head[top:]
        if named := re.match(r"(.+)_(dev|val|test)\.", path.name):
            shared["subject"] = named[1]
    else:
        top, recognised = find_header(head, known)
        if not recognised:
            _refuse_without_header(*head[top])
        names = _names(*head[top])
        body = head[top + 1 :]
    if top:
        warn(f"{head[top][0]}: the table starts here, and the text above was taken for a title.")
    for where, cells in chain(body, rest):
        if len(cells) < len(names) or len(_trimmed(cells)) > len(names):
            advice = " Quote any text that holds the separator." if len(cells) > len(names) else ""
            raise InputError(f"{where}: has {len(cells)} cells, where {len(names)} are expected.{advice}")
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        if all(len(cell) < _LONGEST_NAME and column_name(cell) == name for name, cell in row.items()):
            warn(f"{where}: repeats the header, and was passed over.")
        else:
            yield Record(row | shared, where)


def _refuse_without_header(where: str, cells: Sequence[str]) -> NoReturn:
    found = [cell[:40] for cell in cells[:20]]
    advice = (
        f"Add one, or name your columns with {option('columns', {'prompt': 'NAME'})}, or with no header give their "
        f"positions: {option('columns', {'prompt': '#1', 'answer': '#2'})}."
    )
    if len(cells) == 2 and cells[1].strip() in ("0", "1"):
        advice += f" For reviews labelled 0 and 1, give {option('columns', {'sentence': '#1', 'polarity': '#2'})}."
    else:
        advice += f" {PLAIN_TEXT}"
    message = f"{where}: should be a header naming the prompt and the answer, and is: {', '.join(found)}."
    raise MissingColumnError(f"{message} {advice}", where, found)


def _names(where: str, cells: Sequence[str]) -> list[str]:
    """Return a header's column names. An unnamed column, such as a pandas index, gets "" and is not read."""
    names = [re.sub(r"^unnamed:_\d+$", "", column_name(cell)) for cell in _trimmed(cells)]
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise InputError(f"{where}: two columns are named {name!r}.")
        seen.add(name)
    return names


def _trimmed(cells: Sequence[str]) -> Sequence[str]:
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]
