"""Every row of a training file, in order and with its position, for work that names rows. None is held."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, count, islice

from wirework.data.example import Example, Task
from wirework.data.load import Data
from wirework.data.published import KNOWN_COLUMNS, ROWS_TO_RECOGNISE, recognise, verdicts
from wirework.data.published.vendors import in_common_form
from wirework.data.readers import Table, read_tables
from wirework.data.record import Record, column_names
from wirework.data.texts import is_plain_text, text_of
from wirework.errors import InputError


@dataclass(frozen=True)
class NumberedRow:
    number: int
    """Its position among all the rows, from 0."""
    where: str
    content: Example | str | InputError
    """A string is plain text. An error says why the row teaches nothing that can be read."""


def training_tables(data: Data, columns: Mapping[str, str] | None, encoding: str | None) -> Iterator[Table]:
    return read_tables(data, KNOWN_COLUMNS | {"text", *column_names(columns).values()}, encoding, may_be_prose=True)


def numbered_rows(data: Data, columns: Mapping[str, str] | None, encoding: str | None) -> Iterator[NumberedRow]:
    if isinstance(data, Task):
        yield from (NumberedRow(number, row.where, row) for number, row in enumerate(data.examples))
        return
    numbers, names = count(), column_names(columns)
    for table in training_tables(data, columns, encoding):
        rest = (record.renamed(names) for record in table.records)
        first = list(islice(rest, ROWS_TO_RECOGNISE))
        if not first:
            continue
        read = _reader(first, names)
        for record in chain(first, rest):
            try:
                content: Example | str | InputError = read(record)
            except InputError as error:
                content = error
            yield NumberedRow(next(numbers), record.where, content)


def _reader(first: list[Record], names: Mapping[str, str]) -> Callable[[Record], Example | str]:
    if is_plain_text(first[0]) and not first[0].spelling("answer"):
        return text_of
    first = list(map(in_common_form, first))
    read, column = recognise(first), verdicts.column_of(first, names.values())

    def wanted(record: Record) -> Example:
        if column is None:
            return read(in_common_form(record))
        is_wanted, example = verdicts.judged(read, column, in_common_form(record))
        return example if is_wanted else record.leave_out(f"its {column} is false, so it teaches no reply.")

    return wanted
