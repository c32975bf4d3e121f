"""JSON and JSON Lines. Either may have the other's suffix."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from wirework.data.record import MAX_DEPTH, MAX_VALUES, Number, Record, column_name
from wirework.errors import InputError

_GAP = re.compile(r"(?:[\s\ufeff,]+|//[^\n]*)*")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')


def read_json(text: str, path: Path, known: Collection[str]) -> Iterator[Record]:
    if _count_values(text) > MAX_VALUES and _count_values(_STRING.sub("", text)) > MAX_VALUES:
        raise InputError(f"{path}: holds more than the limit of {MAX_VALUES:,} values. Use a part of it.")
    values = _values(text, path)
    head = list(islice(values, 2))
    if len(head) == 1 and (document := _document(head[0][1], known)):
        header, parts = document
        for part, rows in parts.items():
            for number, row in enumerate(rows, 1):
                yield Record.of(row, f"{path}, {part}row {number}", header)
    else:
        for where, row in chain(head, values):
            yield Record.of(row, where)


def _count_values(text: str) -> int:
    """Return an upper bound on the number of values, which is close once the strings are taken out."""
    return sum(map(text.count, "[{,\n"))


def _values(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each top-level value. Numbers stay text, so that 1.50 is not turned into 1.5."""
    decoder = json.JSONDecoder(
        parse_int=Number, parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=_without_repeats
    )
    line = 1
    start = 0
    following = _past_gap(text, 0)
    while following < len(text):
        line += text.count("\n", start, following)
        start = following
        where = f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            begun = f", in the value begun on line {line}" if error.lineno != line else ""
            raise InputError(
                f"{path}, line {error.lineno}: is not valid JSON ({error.msg}: column {error.colno}{begun})."
            ) from error
        except RecursionError:
            raise InputError(f"{where}: is nested deeper than the limit of {MAX_DEPTH} levels.") from None
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        yield where, value
        following = _past_gap(text, end)


def _past_gap(text: str, position: int) -> int:
    """Return where the spaces, commas and comments from this position end."""
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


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
    if isinstance(value, list):
        return {}, {"": value}
    if not isinstance(value, dict):
        return None
    if rows := _pandas_rows(value):
        return {}, {"": rows}
    if any(column_name(key) in known and not _holds_rows(item, known) for key, item in value.items()):
        return None
    data = value.get("data")
    if isinstance(data, dict):  # StereoSet
        parts = {f"{kind} ": data.get(kind) for kind in ("intrasentence", "intersentence")}
        return value, {kind: rows for kind, rows in parts.items() if isinstance(rows, list)}
    # BIG-bench has `examples`, and auto-circuit `prompts`.
    lists = [rows for rows in value.values() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
    return (value, {"": lists[0]}) if len(lists) == 1 else None
