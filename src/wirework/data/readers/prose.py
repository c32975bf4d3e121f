"""Running text, a line at a time."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from wirework.data.decode import take
from wirework.data.record import Line, Record


def read_prose(lines: Iterator[str], path: Path, as_typed: bool) -> Iterator[Record]:
    """Yield a row for each line, `as_typed`, or else for each passage as its author wrote it."""
    for number, line in enumerate(lines if as_typed else as_written(lines), 1):
        for text in [line.strip()] if as_typed else passages_of(line):
            yield Line({"text": text}, f"{path}, line {number}")


def passages_of(text: str) -> list[str]:
    """Return the parts of a text between its line breaks and tabs, with one space between words."""
    return [" ".join(part.split()) for part in re.split("[\n\t]", text) if part.strip()]


def as_written(texts: Iterable[str]) -> Iterator[str]:
    """Return the texts, with WikiText's spacing undone if the first of them have it."""
    rest = iter(texts)
    first = take(rest)
    start = "\n".join(first)
    if " , " in start and re.search(r" @[-.,]@ |^ ?= .* = ?$| <unk> ", start, re.MULTILINE):
        return map(_without_wikitext_spacing, chain(first, rest))
    return chain(first, rest)


def _without_wikitext_spacing(text: str) -> str:
    """A heading is no prose, and a word that was blanked out ends a passage."""
    text = re.sub(r"^ ?= .* = ?$|<unk>", "\n", text, flags=re.MULTILINE)
    text = re.sub(r" @([-.,])@ ", r"\1", text)
    text = re.sub(r'" ([^"\n]*) "', r'"\1"', text)
    return re.sub(r" (?=[,.;:!?)%\]]|'s\b)|(?<=[(\[$]) ", "", text)
