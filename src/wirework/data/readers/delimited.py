"""Text tables, with whichever separator."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any

from wirework.data.decode import MAX_LINE, take
from wirework.data.readers.grid import HEAD, Cells, filled, find_header, is_by_position, mmlu_start, records
from wirework.data.record import Record
from wirework.errors import InputError, warn

_SEPARATORS = ",\t;|"
_ROWS_TO_JUDGE_QUOTES = 5000


def read_delimited(lines: Iterator[str], path: Path, known: Collection[str]) -> Iterator[Record]:
    first = take(lines)
    if re.fullmatch(r'"?sep=."?\n', first[0]):  # Excel's hint; the header tells us the same
        first[0] = "\n"
    heads = {separator: _head(first, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda separator: _evidence(heads[separator], known))
    head = heads[separator]
    top = mmlu_start(head)
    if top is None:
        top, _ = find_header(head, known)
    cells = head[top][1] if head else []
    # Only where the first row has a space after every separator is that space not part of a value.
    dialect = {"delimiter": separator, "skipinitialspace": all(cell.startswith(" ") for cell in cells[1:] if cell)}
    lines = chain(first, lines)
    rows = _tabbed_rows(lines, path, len(cells), dialect) if separator == "\t" else _rows(lines, path, 1, dialect)
    return records(rows, path, known)


def is_table(start: str, known: Collection[str]) -> bool:
    """Return whether a text that starts like this is a table: it has a header of ours, or a tab within every line."""
    lines = [line for line in io.StringIO(start) if line.strip()]
    has_header = any(find_header(_head(lines[:1], separator), known)[1] > 1 for separator in _SEPARATORS)
    return has_header or is_by_position(known) or all("\t" in line.strip() for line in lines[:-1] or lines)


def _evidence(head: list[Cells], known: Collection[str]) -> tuple[bool, int, bool, int]:
    """Return how like a table these rows are. With no header to go by, all should have the same number of cells."""
    position, names = find_header(head, known)
    width = len(head[position][1]) if head else 0
    is_even = not names and width > 1 and all(len(cells) == width for _, cells in head)
    return mmlu_start(head) is not None, names, is_even, width


def _head(lines: list[str], separator: str) -> list[Cells]:
    rows = _parsed(csv.reader(lines, delimiter=separator))
    return list(islice(filled(("", cells) for cells in rows), HEAD))


def _rows(lines: Iterable[str], path: Path, first_line: int, dialect: dict[str, Any]) -> Iterator[Cells]:
    reader = csv.reader(lines, strict=True, **dialect)
    line = first_line
    try:
        for cells in _parsed(reader):
            yield f"{path}, line {line}", cells
            line = first_line + reader.line_num
    except csv.Error as error:
        cause = 'a quote is not closed, or has text after it. Inside quoted text, write " as "".'
        raise InputError(f"{path}, line {line}: {cause}") from error


def _parsed(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """Yield a reader's rows, with long cells allowed. That limit is the process's, so it is lifted a row at a time."""
    while True:
        usual = csv.field_size_limit(MAX_LINE)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(usual)
        if cells is None:
            return
        yield cells


def _tabbed_rows(lines: Iterator[str], path: Path, width: int, dialect: dict[str, Any]) -> Iterator[Cells]:
    """Many programs write tabs with no quoting. That makes no difference until a cell begins with a quote."""
    for number, line in enumerate(lines, 1):
        if re.search(r'(^|\t) *"', line):
            ahead, rest = tee(chain([line], lines))
            if _has_bare_quotes(ahead, width):
                warn(f"{path}: its quotes do not follow CSV's rules, so each was read as part of the text.")
                dialect = {**dialect, "quoting": csv.QUOTE_NONE}
            del ahead  # or every later line would be kept for it
            yield from _rows(rest, path, number, dialect)
            return
        yield from _rows([line], path, number, dialect)


def _has_bare_quotes(lines: Iterator[str], width: int) -> bool:
    """Return whether reading these lines as quoted fails, or merges some that are each a whole row."""
    lines, same_lines = tee(lines)
    reader = csv.reader(lines, delimiter="\t", strict=True)
    try:
        rows = sum(1 for cells in islice(_parsed(reader), _ROWS_TO_JUDGE_QUOTES) if cells)
    except csv.Error:
        return True
    read = [line for line in islice(same_lines, reader.line_num) if line != "\n"]
    return rows < len(read) and all(line.strip() and line.count("\t") == width - 1 for line in read)
