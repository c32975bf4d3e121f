"""The pieces that a result's chapter is made of. Each names a template, and holds its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from wirework.pages.inline import inline_svg
from wirework.pages.plots.canvas import Canvas
from wirework.pages.readout import readout_panels
from wirework.text import printable

MADE = {
    "model": "Model",
    "adapter": "Adapter",
    "base": "Base model",
    "model_fingerprint": "Model fingerprint",
    "data": "Data",
    "data_fingerprint": "Data fingerprint",
    "rows": "Rows",
    "graph": "Graph",
    "method": "Method",
    "metric": "Metric",
    "by": "Subtasks by",
    "kernel": "Kernel",
    "rank": "Edges ranked by",
    "top": "Strongest edges",
    "faithfulness": "Faithfulness asked for",
    "faithfulness_reached": "Faithfulness reached",
    "seed": "Seed",
    "bos": "BOS token",
    "dtype": "Precision",
    "unjudged": "Probes that only explain",
}
SHOWN_REPLIES = 6


class Exchange(NamedTuple):
    """A prompt, a remark on it, and each model's reply in runs that are marked or not."""

    prompt: str
    remark: str
    replies: Sequence[Sequence[tuple[str, bool]]]
    kind: str
    faults: Sequence[str]


@dataclass(frozen=True)
class Section:
    template: str
    title: str
    lead: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Chapter:
    """One result on the page. Its notes show beside the finding."""

    title: str
    finding: str
    notes: Sequence[str]
    sections: Sequence[Section]


class Fact(NamedTuple):
    name: str
    value: str
    meaning: str


def facts_section(facts: Sequence[Fact], title: str = "") -> Section:
    """Return a section of a few numbers, each explained in a line."""
    return Section("facts.html", title, "", {"facts": facts})


def table_section(title: str, lead: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Section:
    return Section("table.html", title, lead, {"header": header, "rows": rows})


def words_section(
    title: str, lead: str, header: Sequence[str], rows: Sequence[Sequence[str | Sequence[str]]]
) -> Section:
    """Return a wide table of text. A cell that is a list holds nodes' names, which can be clicked."""
    return Section("table.html", title, lead, {"kind": "words", "header": header, "rows": rows})


def replies_section(title: str, lead: str, names: Sequence[str], rows: Sequence[Exchange]) -> Section:
    """Return replies side by side under `names`. A few show at first, and they filter by kind and by fault."""
    kinds, faults = sorted({row.kind for row in rows}), sorted({fault for row in rows for fault in row.faults})
    values = {"names": names, "rows": rows, "shown": SHOWN_REPLIES, "kinds": kinds, "faults": faults}
    return Section("replies.html", title, lead, values)


def text_section(title: str, text: str) -> Section:
    return Section("text.html", title if text else "", "", {"text": text})


def line_section(title: str, lead: str, line: str) -> Section:
    """Return a section with a command or a line of code to copy."""
    return Section("line.html", title, lead, {"line": line})


def figure_section(title: str, lead: str, figure: Canvas, description: str) -> Section:
    """Return a section with a figure. `description` stands in for it where it cannot be seen."""
    picture = inline_svg(figure, printable(description))
    return Section("figure.html", title, lead, {"picture": picture, "panels": readout_panels(figure)})


def made_section(columns: Mapping[str, Mapping[str, Any]]) -> Section:
    """Return the section on how one result was made, or several side by side under their names."""
    present = dict.fromkeys(key for made in columns.values() for key in made if key != "notes")
    keys = [key for key in MADE if key in present] + [key for key in present if key not in MADE]
    rows = []
    for key in keys:
        name = MADE.get(key, key.replace("_", " ").capitalize())
        rows.append([name, *(_words(made.get(key, "")) for made in columns.values())])
    lead = "" if rows else "Nothing was recorded."
    return Section("made.html", "How it was made", lead, {"names": list(columns), "rows": rows})


def title_of(what: str, made: Mapping[str, Any]) -> str:
    words = {"model": "of", "data": "on"}
    return what + "".join(f" {word} {made[key]}" for key, word in words.items() if made.get(key))


def notes_of(made: Mapping[str, Any]) -> list[str]:
    notes = made.get("notes") or []
    if isinstance(notes, list | tuple):
        return [str(note) for note in notes]
    return [str(notes)]


def _words(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:z.4g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {_words(item)}" for key, item in value.items())
    return (", ".join(map(_words, value)) or "none") if isinstance(value, list | tuple) else str(value)
