"""A repaired model's folder gets uploaded, so it holds none of the user's paths, and no row of the task."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from wirework.assistant.graded_reply import WORD, GradedReply
from wirework.assistant.repair.result import FROM_ROWS, Repair
from wirework.data.example import Example

RECITED = 4
"""A reply recites a row where it has this many of its words in a run."""
WITHHELD = "[from your rows]"


def public_name(name: str) -> str:
    """Return a hub name or a built-in task as it is, and of a local path its last part."""
    path = Path(name).expanduser()
    return path.resolve().name if os.path.exists(path) else name  # noqa: PTH110 - Path's own raises on an overlong name


def without_paths(value: Any, given: Iterable[object]) -> Any:
    """Return plain values with each of the paths among `given`, however it is spelt, cut to its last part."""
    names = [os.fspath(one) for one in given if isinstance(one, str | os.PathLike)]
    public: dict[str, str] = {}
    for name in names:
        if public_name(name) != name:
            public |= dict.fromkeys([name, str(Path(name)), str(Path(name).expanduser().resolve())], public_name(name))
    public.pop(".", None)
    paths = re.compile("|".join(map(re.escape, sorted(public, key=len, reverse=True))))

    def cut(part: Any) -> Any:
        if isinstance(part, str):
            return paths.sub(lambda match: public[match[0]], part)
        if isinstance(part, Mapping):
            return {key: cut(entry) for key, entry in part.items()}
        return [cut(entry) for entry in part] if isinstance(part, list) else part

    return cut(value) if public else value


def for_publishing(repair: Repair, rows: Iterable[object] = ()) -> Repair:
    """Return the repair with only the grades of its replies to prompts that hold words of the rows.

    A fine-tune also recites its rows to other prompts, so that is cut from each reply that the base did not give.
    """
    of_base = {reply.text for reply in repair.snapshots[0].replies}
    said = {reply.text for one in repair.snapshots[1:] for reply in one.replies if reply.text} - of_base
    runs = {run for text in said for run, _, _ in _runs(text or "")}
    recited = {run for row in rows for text in _texts(row) for run, _, _ in _runs(text) if run in runs}

    def public(reply: GradedReply) -> GradedReply:
        if reply.ability in FROM_ROWS:
            return replace(reply, prompt="", text=None)
        return replace(reply, text=_without(recited, reply.text)) if reply.text and reply.text in said else reply

    snapshots = [replace(one, replies=tuple(map(public, one.replies))) for one in repair.snapshots]
    return replace(repair, snapshots=snapshots)


def _texts(row: object) -> list[str]:
    if isinstance(row, Example):
        return [row.prompt, *row.answers]
    return [row] if isinstance(row, str) else []


def _runs(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield each run of words, with where it starts and ends. A shorter text is one run."""
    found = list(WORD.finditer(text))
    for place in range(max(len(found) - RECITED + 1, bool(found))):
        run = found[place : place + RECITED]
        yield " ".join(word[0] for word in run).casefold(), run[0].start(), run[-1].end()


def _without(recited: Collection[str], text: str) -> str:
    cut = {place for run, start, end in _runs(text) if run in recited for place in range(start, end)}
    parts = groupby(enumerate(text), lambda entry: entry[0] in cut)
    return "".join(WITHHELD if is_cut else "".join(letter for _, letter in part) for is_cut, part in parts)
