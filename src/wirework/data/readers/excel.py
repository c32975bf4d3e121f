"""Excel workbooks."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from wirework.data.decode import MAX_HELD_BYTES, check_size, open_bytes
from wirework.data.readers.extras import refusing, require
from wirework.data.readers.grid import HEAD, Cells, filled, find_header, records
from wirework.data.record import Record, UnreadableCell
from wirework.errors import InputError, warn


def read_excel(path: Path, known: Collection[str]) -> Iterator[Record]:
    """Read the first sheet whose header looks most like ours."""
    openpyxl = require("openpyxl", path)
    with open_bytes(path) as content, refusing(f"{path}: is not a whole Excel workbook."):
        check_size(path, sum(part.file_size for part in zipfile.ZipFile(content).infolist()), MAX_HELD_BYTES)
        with closing(openpyxl.load_workbook(content, read_only=True, data_only=True)) as book:
            heads = {sheet: list(islice(filled(_rows(sheet, path)), HEAD)) for sheet in book.worksheets}
            sheets = [sheet for sheet, head in heads.items() if head]
            if not sheets:
                raise InputError(f"{path}: the workbook is empty.")
            chosen = max(
                sheets, key=lambda sheet: (find_header(heads[sheet], known)[1], sheet.sheet_state == "visible")
            )
            if others := [sheet.title for sheet in sheets if sheet is not chosen]:
                warn(f"{path}: the sheet {chosen.title!r} was read, and not: {', '.join(others)}.")
            width = max(len(cells) for _, cells in heads[chosen])
            yield from records(_rows(chosen, path, width), path, known)


def _rows(sheet: Any, path: Path, width: int = 0) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some programs state too small a size, which would cut rows off
    for number, cells in enumerate(sheet.iter_rows(), 1):
        padding = [""] * (width - len(cells))
        yield f"{path}, row {number}", [*map(_text, cells), *padding]


def _text(cell: Any) -> str:
    """Return a cell's value as text. One that the sheet may show otherwise can only serve to group rows by."""
    value = cell.value
    if cell.data_type == "e":
        return UnreadableCell.of(value, f"is the spreadsheet error {value}. Correct its formula, or remove the row.")
    if value is None or isinstance(value, str):
        from openpyxl.utils.escape import unescape

        return unescape(value or "").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    # A sheet keeps 15 digits, so it shows 0.1 + 0.2 as 0.3.
    text = f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
    code = cell.number_format.lower().replace("\\", "")
    is_date = code == "yyyy-mm-dd" and ":" not in text
    if code in ("general", "@") or is_date or (code == "0" and isinstance(value, int)):
        return text
    return UnreadableCell.of(
        text,
        f"holds {text} in the format {cell.number_format}, so the sheet may show other text. "
        'Save the sheet as "CSV UTF-8", which keeps each cell as it is shown.',
    )
