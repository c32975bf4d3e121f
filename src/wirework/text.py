"""Keep users' text as text wherever it is written."""

import html
import re
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import set_cell_size
from rich.console import Console
from rich.text import Text

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey. Line breaks stay."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def on_one_line(text: str) -> str:
    """Spell out line breaks, as well as the characters that a terminal would obey."""
    return printable(text).replace("\n", "\\n")


def listed(names: Sequence[str]) -> str:
    """Return names as a phrase, such as `a, b and c`."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def side_by_side(left: str, right: str, width: int) -> list[str]:
    """Return two texts as the lines of two columns, each `width` cells of a terminal wide."""

    def lines(text: str) -> list[str]:
        line = Text(on_one_line(text))
        return [part.plain.rstrip() for part in line.wrap(Console(), width, overflow="fold")]

    both = zip_longest(lines(left), lines(right), fillvalue="")
    return [f"{set_cell_size(first, width)} | {second}".rstrip() for first, second in both]


def table(header: list[str], rows: list[list[str]]) -> str:
    """Return a table as aligned text, with the first column to the left and the others to the right."""
    lines = [[on_one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = [[first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in lines]
    return "\n".join("  ".join(cells).rstrip() for cells in aligned)


def html_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table as HTML for a notebook, under a caption."""

    def line(tag: str, cells: Sequence[str]) -> str:
        escaped = "".join(f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in cells)
        return f"<tr>{escaped}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<p>{html.escape(printable(caption))}</p><table>{line('th', header)}{body}</table>"


class ShownAsText:
    """A result that a notebook shows just as it prints."""

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
