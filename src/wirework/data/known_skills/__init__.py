"""Rows for an assistant's skills whose circuits can be read, since each has one right answer and a wrong one."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from random import Random
from typing import Any

from wirework.data.conversation import Conversation
from wirework.data.example import Example, Task

SKILLS = ("facts", "sums")
"""Each explains the ability of the same name."""


def skill(kind: str, count: int, seed: int) -> Task:
    """Return prompts of one kind as a task. The reply is begun for the model, up to the answer."""
    examples = []
    for number, row in enumerate(_shuffled(kind, seed)[:count], 1):
        conversation = replace(Conversation.of(row["prompt"], None), lead=row["lead"])
        answers, wrong = (row["answers"][0],), (row["wrong"],)
        examples.append(
            Example(row["prompt"], answers, wrong, conversation=conversation, where=f"{kind}, row {number}")
        )
    return Task(kind, tuple(examples))


def _shuffled(kind: str, seed: int) -> list[Mapping[str, Any]]:
    rows = _rows()[kind]
    return Random(f"{kind} {seed}").sample(rows, len(rows))


@cache
def _rows() -> dict[str, list[Mapping[str, Any]]]:
    return tomllib.loads((files(__name__) / "rows.toml").read_text(encoding="utf-8"))
