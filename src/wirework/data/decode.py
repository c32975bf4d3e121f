"""A file's bytes and its text, as streams. Text is UTF-8, unless its byte-order mark or the user says otherwise."""

import codecs
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wirework.errors import InputError, option

MAX_BYTES = 256 * 2**30
"""Of a file that is read row by row, once it is unpacked."""
MAX_HELD_BYTES = 2 * 2**30
"""Of what has to be in memory all at once."""
MAX_LINE = 64 * 2**20
PIECE = 2**20

_MARKS = {  # UTF-32's first, since it begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_SAVE = "Save the file as UTF-8"


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Open a file, and unpack it on the way if it is gzipped."""
    try:
        with path.open("rb") as file:
            content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            if content.peek(64).startswith(b"version https://git-lfs"):
                raise InputError(f"{path}: is a Git LFS pointer, not the data. Run `git lfs pull`.")
            yield content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is damaged or cut off ({error}).") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error


def read_pieces(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield the lines of a file of data, each ending in `\\n`. A very long line comes in several pieces."""
    advice = f'{_SAVE} (in Excel, as "CSV UTF-8"), or name its encoding, as in {option("encoding", "cp1252")}.'
    return _decoded(path, encoding, MAX_BYTES, advice)


def read_text(path: Path, max_bytes: int) -> str:
    """Return the whole text of a file whose encoding the user cannot name, such as a config."""
    return "".join(_decoded(path, None, max_bytes, f"{_SAVE}."))


def whole_lines(pieces: Iterable[str], path: Path) -> Iterator[str]:
    line, number = "", 1
    for piece in pieces:
        line += piece
        check_size(f"{path}, line {number}", len(line), MAX_LINE)
        if line.endswith("\n"):
            yield line
            line, number = "", number + 1
    if line:
        yield line


def take(pieces: Iterator[str], characters: int = PIECE) -> list[str]:
    """Return the next pieces or lines, until they hold this many characters."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        characters -= len(piece)
        if characters <= 0:
            break
    return taken


def check_size(where: Path | str, size: int, limit: int, advice: str = "Use a part of it.") -> None:
    if size > limit:
        shown = f"{limit / 2**30:g} GB" if limit >= 2**30 else f"{limit / 2**20:g} MB"
        raise InputError(f"{where}: holds more than the limit of {shown}. {advice}")


def has_lookalikes(text: str) -> bool:
    """Return whether the text has a no-break space, an invisible character or a separate accent."""
    return bool(re.search("[\xa0\u200b\u202f\ufeff]", text)) or not unicodedata.is_normalized("NFC", text)


def require_known_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"{option('encoding')} takes the name of a text encoding, such as cp1252, shift_jis or utf-16-le, "
            f"and {encoding!r} is not one."
        ) from None


def _decoded(path: Path, encoding: str | None, max_bytes: int, advice: str) -> Iterator[str]:
    with open_bytes(path) as content:
        marked = next((name for mark, name in _MARKS.items() if content.peek(4).startswith(mark)), None)
        encoding = marked or encoding or "utf-8"
        require_known_encoding(encoding)
        line, size = 1, 0
        try:
            with io.TextIOWrapper(content, encoding) as text:
                while piece := text.readline(PIECE):
                    if "\0" in piece:  # as in UTF-16 without its mark, which may well be valid UTF-8
                        raise InputError(f"{path}, line {line}: has a NUL, so is not {encoding.upper()} text. {advice}")
                    if "\x1b$B" in piece:  # which is valid UTF-8 too
                        raise InputError(f"{path}, line {line}: is ISO-2022-JP, and not {encoding.upper()}. {advice}")
                    yield piece.lstrip("\ufeff")  # files that were joined each bring their mark
                    line, size = line + piece.endswith("\n"), size + len(piece)
                    check_size(path, size, max_bytes)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # the decoder runs some lines ahead
                line += error.object.count(b"\n", 0, error.start)
            raise InputError(f"{path}, line {line}: is not {encoding.upper()} text. {advice}") from None
