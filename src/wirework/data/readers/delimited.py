"""Text tables, with whichever separator."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from wirework.data.readers.grid import HEAD, Line, filled, find_header, mmlu_start, records
from wirework.data.record import MAX_ROWS, MAX_VALUES, Record
from wirework.errors import InputError, warn

_SEPARATORS = ",\t;|"
_SENTIMENT_FILES = ("amazon_cells_labelled", "imdb_labelled", "yelp_labelled")


def read_delimited(text: str, path: Path, known: Collection[str]) -> Iterator[Record]:
    if path.name.lower().startswith(_SENTIMENT_FILES) and re.match(r"\s*+.*\t[01][ \t]*$", text, re.MULTILINE):
        return _labelled_sentences(text, path)
    text = re.sub(r'\A"?sep=."?(?=\n)', "", text)  # Excel's hint; the header tells us the same
    heads = {separator: _head(text, path, separator) for separator in _SEPARATORS}

    def evidence(separator: str) -> tuple[bool, int, int]:
        head = heads[separator]
        position, names = find_header(head, known)
        width = len(head[position][1]) if head else 0
        return mmlu_start(head) is not None, names, width

    separator = max(_SEPARATORS, key=evidence)
    head = heads[separator]
    dialect: dict[str, Any] = {"delimiter": separator}
    if head:
        # Only where the first row has a space after every separator is that space not part of a value.
        top = mmlu_start(head)
        if top is None:
            top, _ = find_header(head, known)
        _, cells = head[top]
        dialect["skipinitialspace"] = all(cell.startswith(" ") for cell in cells[1:] if cell)
    if separator == "\t" and _has_bare_quotes(text, path):
        warn(f"{path}: its quotes do not follow CSV's rules, so each was read as part of the text.")
        dialect["quoting"] = csv.QUOTE_NONE
    _check_limits(text, path, separator, quoted="quoting" not in dialect)
    return records(_lines(text, path, **dialect), path, known)


def _check_limits(text: str, path: Path, separator: str, quoted: bool) -> None:
    """Refuse a table with too many rows or values. Separators and line breaks in a quoted cell do not count."""
    if quoted and (text.count("\n") > MAX_ROWS or text.count(separator) + text.count("\n") > MAX_VALUES):
        text = re.sub(rf'"(?<![^\n {separator}]")(?:[^"]++|"")*+"', "", text)
    if text.count("\n") > MAX_ROWS + 1:
        raise InputError(f"{path}: has more than the limit of {MAX_ROWS:,} rows. Use a part of it.")
    if text.count(separator) + text.count("\n") > MAX_VALUES:
        raise InputError(f"{path}: holds more than the limit of {MAX_VALUES:,} values. Use a part of it.")


def _lines(text: str, path: Path, **dialect: Any) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), strict=True, **dialect)
    start = 1
    while True:
        usual = csv.field_size_limit(len(text))  # the limit is the whole process's, so it is lifted a row at a time
        try:
            cells = next(reader, None)
        except csv.Error as error:
            cause = 'a quote is not closed, or has text after it. Inside quoted text, write " as "".'
            raise InputError(f"{path}, line {start}: {cause}") from error
        finally:
            csv.field_size_limit(usual)
        if cells is None:
            return
        yield f"{path}, line {start}", cells
        start = reader.line_num + 1


def _head(text: str, path: Path, separator: str) -> list[Line]:
    """Return the first rows, as far as they can be read with this separator."""
    head: list[Line] = []
    with suppress(InputError):
        head.extend(islice(filled(_lines(text[: 2**20], path, delimiter=separator)), HEAD))
    return head


def _has_bare_quotes(text: str, path: Path) -> bool:
    """Return whether a tab-separated file was written with no quoting. Read as quoted, it fails or merges rows."""
    if '"' not in text:
        return False
    tabs = [line.count("\t") for line in text.split("\n") if line.strip()]
    try:
        quoted = sum(1 for _ in filled(_lines(text, path, delimiter="\t")))
    except InputError:
        return True
    return len(set(tabs)) == 1 and quoted < len(tabs) and not re.search(r"^\t+$", text, re.MULTILINE)


def _labelled_sentences(text: str, path: Path) -> Iterator[Record]:
    """Read the Sentiment Labelled Sentences, which have no header or quoting: a sentence, a tab, and 0 or 1."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            sentence, _, label = line.rstrip().rpartition("\t")
            polarity = {"0": "negative", "1": "positive"}.get(label.strip(), label)
            yield Record({"sentence": sentence, "label": polarity}, f"{path}, line {number}")
