"""A file's text, however it was saved."""

import gzip
import io
import re
import unicodedata
import zlib
from pathlib import Path

import chardet

from wirework.errors import InputError, warn

MAX_BYTES = 128 * 2**20

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WINDOWS = (*(f"cp{page}" for page in range(1250, 1258)), "cp874", "cp932", "cp949", "gb18030", "big5")
_PRIOR = {"cp1252": 2.4}
"""A few words cannot tell the code pages apart, and Windows-1252 is by far the most common."""
_LEAST_CONFIDENCE = 0.15
"""chardet's confidence in a right guess is above this once it has a few sentences to go by."""


def read_bytes(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    """Return the file's content, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if content.startswith(b"\x1f\x8b") and len(content) <= max_bytes:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is damaged or cut off ({error}).") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    check_size(path, len(content), max_bytes)
    return content


def check_size(path: Path | str, size: int, max_bytes: int = MAX_BYTES) -> None:
    if size > max_bytes:
        raise InputError(f"{path}: holds more than the limit of {max_bytes / 2**20:g} MB. Use a part of it.")


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Return the file's text, with no byte-order mark and with `\\n` for every line end."""
    content = read_bytes(path, max_bytes)
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the data. Run `git lfs pull`.")
    guesses = chardet.detect_all(
        content, ignore_threshold=True, max_bytes=max_bytes, include_encodings=_UNICODE + _WINDOWS, compat_names=False
    )
    found = max(guesses, key=lambda guess: guess["confidence"] * _PRIOR.get(guess["encoding"] or "", 1))
    encoding = found["encoding"] or "utf-8"  # it names none for a file that starts as a picture does, such as "BM25"
    try:
        text = content.decode(encoding).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: is damaged, or is not text. Save the file as UTF-8.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line}: has a NUL byte, so the file is damaged or is not text.")
    if encoding not in _UNICODE and (odd := re.search(r"[^\0-\x7f].{0,30}", text)):
        line = text.count("\n", 0, odd.start()) + 1
        where = f"{path}, line {line}"
        if encoding not in _PRIOR and found["confidence"] < _LEAST_CONFIDENCE:
            raise InputError(f"{where}: is not UTF-8, and its encoding is in doubt. Save the file as UTF-8.")
        if encoding.startswith("cp125") and not content.decode("utf-8", "ignore").isascii():
            raise InputError(f"{where}: from here on, is partly UTF-8 and partly not. Save the file as UTF-8.")
        sample = text[max(odd.start() - 30, 0) : odd.end()].rpartition("\n")[2]
        name = encoding.replace("cp", "Windows-")
        warn(f"{where}: is not UTF-8, so the file was read as {name}. If {sample!r} is wrong, save it as UTF-8.")
    return text


def has_lookalikes(text: str) -> bool:
    """Return whether the text has a no-break space, an invisible character or a separate accent."""
    return bool(re.search("[\xa0\u200b\u202f\ufeff]", text)) or not unicodedata.is_normalized("NFC", text)
