"""One row of a task, and a task."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from wirework.data.conversation import Conversation


@dataclass(frozen=True)
class Example:
    prompt: str
    answers: tuple[str, ...]
    """Every right answer, as typed. The first is the one to train on."""
    wrong: tuple[str, ...] = ()
    """The wrong answers: the row's own, or else its other choices."""
    counterfactual: str | None = None
    choices: tuple[str, ...] = ()
    text: str = ""
    """The row's own words, without our template. Empty means the prompt."""
    passage: tuple[int, int] | None = None
    """The characters of the prompt that may be cut, from their start, to fit. None means any."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The row's other columns, to group by."""
    where: str = ""
    """The file and row, for messages."""
    conversation: Conversation | None = None
    """The messages that the prompt writes out, for a chat template."""
    unread: tuple[str, ...] = ()
    """The parts of the row that look meant for the model, and that it does not see."""

    @property
    def mark(self) -> int:
        """A hash of the prompt, by which a circuit remembers the rows it was found on."""
        digest = hashlib.sha256(self.prompt.encode(errors="replace")).digest()
        return int.from_bytes(digest[:8], signed=True)


@dataclass(frozen=True)
class Task:
    name: str
    examples: tuple[Example, ...]
    notes: tuple[str, ...] = ()
    """What was left out in reading the rows."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with what the model would see, and not with how the file was saved."""
        digest = hashlib.sha256()
        for row in self.examples:
            digest.update(json.dumps([row.prompt, row.answers, row.wrong, row.counterfactual]).encode())
        return digest.hexdigest()[:16]
