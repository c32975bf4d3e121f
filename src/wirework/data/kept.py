"""Copy a file of rows without some of them, in its own format. The others are copied, and not written anew."""

import codecs
import gzip
import io
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path

from wirework.data.decode import MAX_HELD_BYTES, check_size, open_bytes
from wirework.data.load import Data
from wirework.data.numbered import training_tables
from wirework.data.readers import existing_path, suffix
from wirework.data.readers.extras import require
from wirework.data.record import Record
from wirework.errors import InputError, option
from wirework.store.atomic import replacing

_ORDERS = {  # under these names a byte-order mark is read and written as a character, and so stays as it was
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_GAP = re.compile(r"[\s,]*")
_MARK = "\ufeff"


class KeptFile:
    """Where the kept rows go. What cannot be written is refused at once, before the work that picks the rows."""

    def __init__(self, data: Data, out: Path, columns: Mapping[str, str] | None, encoding: str | None) -> None:
        source = existing_path(os.fspath(data)) if isinstance(data, str | os.PathLike) else None
        flag = option("write_kept")
        if source is None or source.is_dir():
            raise InputError(f"{flag} copies one file, and the rows of {option('task')} are not in one.")
        if out.exists() and (out.is_dir() or out.samefile(source)):
            raise InputError(f"{flag} needs the name of a new file, and {out} is a folder or the rows themselves.")
        if suffix(out) != suffix(source):
            raise InputError(f"{flag} keeps the format of {source.name}, so {out.name} needs the same ending.")
        self.source, self.out, self._columns, self._encoding = source, out, columns, encoding
        self._copy = self._way_to_copy()

    def write(self, dropped: Collection[int]) -> None:
        """Write every row but those at these positions. A file that is there may stay only if it is just that."""
        dropped = set(dropped)
        if self.out.exists():
            if not self._holds_kept(self.out, dropped):
                raise InputError(f"{self.out} exists and holds other rows, so it is left alone. Give another name.")
            return
        with replacing(self.out) as temporary:
            named = temporary.with_name(f"{temporary.name}.{self.source.name}")  # by which it is read again
            try:
                self._copy(named, dropped)
                if not self._holds_kept(named, dropped):
                    raise InputError(f"The rows of {self.source} cannot be cut apart. Save them as JSON Lines.")
                named.replace(temporary)
            finally:
                named.unlink(missing_ok=True)

    def _way_to_copy(self) -> Callable[[Path, set[int]], None]:
        if suffix(self.source) == ".parquet":
            return self._copy_parquet
        if _line_of(next(self._records(self.source))):
            return self._copy_lines
        if suffix(self.source) not in (".xlsx", ".xlsm") and next(self._lines()).lstrip(_MARK).lstrip()[:1] == "[":
            return self._copy_list
        raise InputError(
            f"{option('write_kept')} copies JSON Lines, a JSON list, a text table or Parquet, and {self.source} is "
            "none of those. Save the rows as one."
        )

    def _copy_lines(self, path: Path, dropped: set[int]) -> None:
        """A row's lines run up to the next row's first."""
        starts = ((_line_of(record), number in dropped) for number, record in enumerate(self._records(self.source)))

        def kept() -> Iterator[str]:
            start, is_dropped = next(starts, None), False
            for number, line in enumerate(self._lines(), 1):
                if start and start[0] == number:
                    is_dropped = start[1]
                    start = next(starts, None)
                if not is_dropped:
                    yield line
                elif number == 1 and line.startswith(_MARK):
                    yield _MARK

        self._write_text(path, kept())

    def _copy_list(self, path: Path, dropped: set[int]) -> None:
        check_size(self.source, self.source.stat().st_size, MAX_HELD_BYTES, "Save it as JSON Lines.")
        text, decoder = "".join(self._lines()), json.JSONDecoder()
        end = text.index("[") + 1
        opening, gaps, rows = text[:end], [], []
        while (gap := _GAP.match(text, end)) and text[gap.end()] != "]":
            try:
                end = decoder.raw_decode(text, gap.end())[1]
            except ValueError as error:
                raise InputError(f"The rows of {self.source} cannot be cut apart. Save them as JSON Lines.") from error
            gaps.append(gap[0])
            rows.append(text[gap.end() : end])
        kept = (row for number, row in enumerate(rows) if number not in dropped)
        self._write_text(path, iter([opening, *map(str.__add__, gaps, kept), text[end:]]))

    def _copy_parquet(self, path: Path, dropped: set[int]) -> None:
        parquet, first = require("pyarrow.parquet", self.source), 0
        with parquet.ParquetFile(self.source) as file, parquet.ParquetWriter(path, file.schema_arrow) as writer:
            for batch in file.iter_batches():
                writer.write_batch(batch.filter([first + place not in dropped for place in range(len(batch))]))
                first += len(batch)

    def _holds_kept(self, path: Path, dropped: set[int]) -> bool:
        kept = (record for number, record in enumerate(self._records(self.source)) if number not in dropped)
        both = zip_longest(kept, self._records(path))
        return all(one and other and repr(one.fields) == repr(other.fields) for one, other in both)

    def _records(self, path: Path) -> Iterator[Record]:
        return next(training_tables(path, self._columns, self._encoding)).records

    def _codec(self) -> str:
        with open_bytes(self.source) as content:
            start = content.peek(4)
        return next((name for mark, name in _ORDERS.items() if start.startswith(mark)), self._encoding or "utf-8")

    def _lines(self) -> Iterator[str]:
        with open_bytes(self.source) as content:
            yield from io.TextIOWrapper(content, self._codec(), newline="")

    def _write_text(self, path: Path, pieces: Iterator[str]) -> None:
        opened = gzip.open if self.out.suffix.lower() == ".gz" else open
        with opened(path, "wt", encoding=self._codec(), newline="") as file:
            file.writelines(pieces)


def _line_of(record: Record) -> int | None:
    line = re.search(r", line (\d+)\Z", record.where)
    return int(line[1]) if line else None
