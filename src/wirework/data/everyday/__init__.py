"""Ordinary prompts for an assistant, and the skills among them whose answers are known."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from random import Random
from typing import Any

from wirework.data.conversation import Conversation
from wirework.data.example import Example, Task

SKILLS = ("facts", "sums")
"""The kinds whose every prompt has a right answer and a wrong one."""


@dataclass(frozen=True)
class Prompt:
    """Something to reply to."""

    text: str
    kind: str
    pattern: str = ""
    """A regular expression that a right reply holds, if a reply can be checked."""
    is_opening: bool = False
    """Whether it is plain text to go on from, even for an assistant."""
    conversation: Conversation | None = None
    where: str = ""

    def is_right(self, reply: str) -> bool | None:
        return bool(re.search(self.pattern, reply)) if self.pattern else None


def pattern_of(answers: list[str] | tuple[str, ...]) -> str:
    """Return a pattern for any of these answers, as whole words or numbers, however the rest is worded."""
    either = "|".join(re.escape(answer.strip().rstrip(".") or answer) for answer in answers)
    return rf"(?i)(?<![a-z\d])(?<!\d[.,])(?:{either})(?![a-z\d]|[.,]\d)"


def everyday_prompts(count: int | None = None, seed: int = 0) -> list[Prompt]:
    """Return a seeded sample of the prompts, in which each kind has its share. A larger one holds a smaller."""
    ranked = []
    for kind in _rows():
        rows = _shuffled(kind, seed)
        for place, row in enumerate(rows):
            pattern = pattern_of(row["answers"]) if "answers" in row else row.get("pattern", "")
            ranked.append((place / len(rows), Prompt(row["prompt"], kind, pattern, where=f"A prompt of {kind}")))
    kept = [prompt for _, prompt in sorted(ranked, key=lambda entry: entry[0])[:count]]
    return sorted(kept, key=lambda prompt: list(_rows()).index(prompt.kind))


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
    kinds = tomllib.loads((files(__name__) / "prompts.toml").read_text(encoding="utf-8"))
    return {kind: [{"prompt": row} if isinstance(row, str) else row for row in rows] for kind, rows in kinds.items()}
