"""A verdict as Markdown, for a pull request or a model card. It names no path, and shows no prompt and no reply."""

import re
from collections.abc import Sequence

from wirework.assistant.ability_table import ABILITY_HEADER, ability_rows
from wirework.assistant.causes import Cause
from wirework.assistant.diff import Diff
from wirework.assistant.sentences import details, headline, of_task
from wirework.text import on_one_line

FILE = "summary.md"


def as_markdown(passed: bool, change: Diff, causes: Sequence[Cause]) -> str:
    lines = [f"### wirework: {'passes' if passed else 'does not pass'}", "", _escaped(headline(change)), ""]
    if change.abilities:
        rows = [[name.capitalize() for name in ABILITY_HEADER], *ability_rows(change.abilities)]
        header, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
        lines += [header, "|---|---|--:|--:|--:|---|", *body, ""]
    points = [*(f"{cause.text} {cause.fix}" for cause in causes), *details(change), of_task(change)]
    return "\n".join([*lines, *(f"- {_escaped(point)}" for point in points if point)]).rstrip() + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#@$!]|:(?=//)", r"\\\g<0>", on_one_line(text))
