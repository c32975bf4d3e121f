"""Excel workbooks."""

import io
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from wirework.data.decode import check_size, read_bytes
from wirework.data.readers.cell_formats import shown
from wirework.data.readers.extras import refusing, require
from wirework.data.readers.grid import HEAD, Line, filled, find_header, records
from wirework.data.record import ErrorCell, Record
from wirework.errors import InputError, warn


def read_excel(path: Path, known: Collection[str]) -> Iterator[Record]:
    """Read the first sheet whose header looks most like ours."""
    openpyxl = require("openpyxl", path)
    content = io.BytesIO(read_bytes(path))
    with refusing(f"{path}: is not a whole Excel workbook."):
        check_size(path, sum(part.file_size for part in zipfile.ZipFile(content).infolist()))
        with closing(openpyxl.load_workbook(content, read_only=True, data_only=True)) as book:
            heads = {sheet: list(islice(filled(_lines(sheet, path)), HEAD)) for sheet in book.worksheets}
            sheets = [sheet for sheet, head in heads.items() if head]
            if not sheets:
                raise InputError(f"{path}: the workbook is empty.")
            chosen = max(
                sheets, key=lambda sheet: (find_header(heads[sheet], known)[1], sheet.sheet_state == "visible")
            )
            if others := [sheet.title for sheet in sheets if sheet is not chosen]:
                warn(f"{path}: the sheet {chosen.title!r} was read, and not: {', '.join(others)}.")
            width = max(len(cells) for _, cells in heads[chosen])
            unfollowed: dict[str, str] = {}
            yield from records(_lines(chosen, path, width, unfollowed), path, known)
            if unfollowed:
                examples = "; ".join(islice(unfollowed.values(), 5))
                warn(f"{path}: some cells were read by value, not as the sheet shows them: {examples}.")


def _lines(sheet: Any, path: Path, width: int = 0, unfollowed: dict[str, str] | None = None) -> Iterator[Line]:
    """Yield the sheet's rows as text. `unfollowed` gets an example of each number format that could not be followed."""
    sheet.reset_dimensions()  # some programs state too small a size, which would cut rows off
    for number, cells in enumerate(sheet.iter_rows(), 1):
        texts = []
        for cell in cells:
            text, faithful = shown(cell.value, cell.number_format or "General")
            if not faithful and unfollowed is not None:
                unfollowed.setdefault(cell.number_format, f"{cell.coordinate} ({cell.number_format}) as {text}")
            if cell.data_type == "e":
                text = ErrorCell(text)
            texts.append(text)
        padding = [""] * (width - len(cells))
        yield f"{path}, row {number}", texts + padding
