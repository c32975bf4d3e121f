"""JSON and JSON Lines, a row at a time. Either may have the other's suffix."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from wirework.data.decode import MAX_HELD_BYTES, PIECE, check_size, take
from wirework.data.record import MAX_DEPTH, Number, Record, column_name
from wirework.errors import InputError

MAX_VALUES = 10_000_000
"""Within one JSON value. Parsed, it can take fifty times the memory of its text."""

_GAP = re.compile(r"(?:[\s\ufeff,]+|//[^\n]*)*")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_ADVICE = "Save it as JSON Lines, with one row to a line."


def read_json(pieces: Iterator[str], path: Path, known: Collection[str]) -> Iterator[Record]:
    values = _Values(pieces, path)
    if values.passes("["):
        yield from _of_list(values, path)
        return
    where, first = values.where(), values.next()
    if values.at_end() and (document := _document(first, known)):
        header, parts = document
        for part, rows in parts.items():
            for number, row in enumerate(rows, 1):
                yield Record.of_row(row, f"{path}, {part}row {number}", header)
        return
    yield Record.of_row(first, where)
    while not values.at_end():
        where = values.where()
        yield Record.of_row(values.next(), where)


def _of_list(values: "_Values", path: Path) -> Iterator[Record]:
    number = 0
    while not values.passes("]"):
        if values.at_end():
            raise InputError(f"{values.where()}: is not valid JSON (the list of rows is never closed).")
        number += 1
        yield Record.of_row(values.next(), f"{path}, row {number}")
    if not values.at_end():
        raise InputError(f"{values.where()}: has more after the list of rows. A row needs named fields.")


class _Values:
    """The JSON values in a stream of text, of which little more than the present one is held."""

    def __init__(self, pieces: Iterator[str], path: Path) -> None:
        self.pieces, self.path = pieces, path
        self.text, self.position, self.line = "", 0, 1
        # Numbers stay text, so that 1.50 is not turned into 1.5.
        self.decoder = json.JSONDecoder(
            parse_int=Number, parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=_without_repeats
        )

    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    def at_end(self) -> bool:
        """Move on to whatever comes next, and return whether that is nothing."""
        while gap := _GAP.match(self.text, self.position):
            self._move_to(gap.end())
            if self.position < len(self.text) or not self._read_more():
                break
        return self.position == len(self.text)

    def passes(self, bracket: str) -> bool:
        """Move past this bracket, if it comes next."""
        if self.at_end() or self.text[self.position] != bracket:
            return False
        self._move_to(self.position + 1)
        return True

    def next(self) -> Any:
        while True:
            try:
                value, end = self.decoder.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                may_go_on = self.text.find("\n", error.pos) < 0  # no token spans lines, so only the last can be cut
                if not (may_go_on and self._read_more()):
                    raise self._invalid(error) from None
            except RecursionError:
                raise InputError(f"{self.where()}: is nested deeper than the limit of {MAX_DEPTH} levels.") from None
            except InputError as error:
                raise InputError(f"{self.where()}: {error}") from None
            else:
                self._move_to(end)
                return value

    def _move_to(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def _read_more(self) -> bool:
        """Double what is held of the present value, and return whether the file had any more."""
        held = self.text[self.position :]
        more = take(self.pieces, max(len(held), PIECE))
        if not more:
            return False
        self.text, self.position = "".join([held, *more]), 0
        check_size(self.where(), len(held), MAX_HELD_BYTES // 2, _ADVICE)
        if _count_values(self.text) > MAX_VALUES and _count_values(_STRING.sub("", self.text)) > MAX_VALUES:
            raise InputError(f"{self.where()}: holds more than the limit of {MAX_VALUES:,} values. {_ADVICE}")
        return True

    def _invalid(self, error: json.JSONDecodeError) -> InputError:
        line = self.line + self.text.count("\n", self.position, error.pos)
        begun = f", in the value begun on line {self.line}" if line != self.line else ""
        found = self.text[error.pos : error.pos + 30].partition("\n")[0]
        cause = f"{error.msg.removesuffix(' at')} at {repr(found) if found else 'the end'}{begun}"
        return InputError(f"{self.path}, line {line}: is not valid JSON ({cause}).")


def _count_values(text: str) -> int:
    """Return an upper bound on the number of values, which is close once the strings are taken out."""
    return sum(map(text.count, "[{,"))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key, value) != value:
            raise InputError(f"an object gives {key[:80]!r} two different values.")
    return fields


def _pandas_rows(value: dict[str, Any]) -> list[Any]:
    """Return the rows of a frame that pandas wrote column by column, as it does by default, or else none."""
    columns = list(value.values())
    if len(columns) < 2 or not all(isinstance(column, dict) for column in columns):
        return []
    numbers = columns[0].keys()
    if any(column.keys() != numbers for column in columns) or not all(map(str.isdigit, numbers)):
        return []
    return [{name: column[number] for name, column in value.items()} for number in numbers]


def _holds_rows(value: Any, known: Collection[str]) -> bool:
    """Return whether this is a list of rows, as opposed to a row's own list of messages."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    names = set(map(column_name, value[0]))
    return not names.isdisjoint(known) and names.isdisjoint(("role", "from", "sentence", "label"))


def _document(value: Any, known: Collection[str]) -> tuple[dict[str, Any], dict[str, list[Any]]] | None:
    """Return a whole file's header and its lists of rows; None where the value is itself one row."""
    if not isinstance(value, dict):
        return None
    if list(value) == ["prompts"] and isinstance(value["prompts"], list):
        return {}, {"": value["prompts"]}
    if rows := _pandas_rows(value):
        return {}, {"": rows}
    if any(column_name(key) in known and not _holds_rows(item, known) for key, item in value.items()):
        return None
    data = value.get("data")
    if isinstance(data, dict):  # StereoSet
        parts = {f"{kind} ": data.get(kind) for kind in ("intrasentence", "intersentence")}
        return value, {kind: rows for kind, rows in parts.items() if isinstance(rows, list)}
    if len(value) > 1 and all(_holds_rows([item], known) for item in value.values()):  # rows under their ids
        return {}, {"": list(value.values())}
    # BIG-bench has `examples`, and auto-circuit `prompts`.
    lists = [rows for rows in value.values() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
    return (value, {"": lists[0]}) if len(lists) == 1 else None
