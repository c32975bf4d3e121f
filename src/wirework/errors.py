"""What wirework raises and warns with, and how its messages name an option."""

import inspect
import json
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from enum import Enum
from itertools import takewhile
from typing import Any, Self, TypeVar

from wirework.text import printable

T = TypeVar("T")


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause, and a command exits 2 with it.

    Example:
        >>> try:
        ...     ww.load("missing.circuit")
        ... except ww.InputError as error:
        ...     print(error)
        missing.circuit: no such file.
    """

    def __str__(self) -> str:
        return printable(super().__str__())  # it may quote a row or a file's name


class HarmError(Exception):
    """A run that was watched with `fail_on="worse"` did not pass. Its `history` has the whole result.

    Example:
        >>> from transformers import AutoModelForCausalLM
        >>> broken = AutoModelForCausalLM.from_pretrained(model)
        >>> broken.lm_head.weight.data *= -10
        >>> broken.save_pretrained("broken")
        >>> try:
        ...     ww.watch("broken", base=model, out="watched", limit=16, circuits=False, fail_on="worse")
        ... except ww.HarmError as error:
        ...     print("Not shipped:", error.history.finding)
        Not shipped: ...
    """

    def __init__(self, history: Any) -> None:
        super().__init__(history)
        self.history = history

    def __str__(self) -> str:
        return printable(self.history.finding)


class WireworkWarning(UserWarning):
    """The result stands, but the user should know this when reading it. Results keep the text in `made["notes"]`.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=ww.WireworkWarning):
        ...     circuit = ww.find(model, "ioi", limit=8)
    """


class Topic(Enum):
    """What a note is about, for code that must tell one note from another."""

    GENERAL = "general"
    PAIRING = "pairing"
    """Subtasks, chunks and counterfactuals, which matter only to someone who reads circuits."""


class Note(str):
    """A sentence that goes with a result. It is stored as plain text."""

    topic: Topic

    def __new__(cls, text: str, topic: Topic = Topic.GENERAL) -> Self:
        note = super().__new__(cls, text)
        note.topic = topic
        return note


def topic_of(note: str) -> Topic:
    return note.topic if isinstance(note, Note) else Topic.GENERAL


def warn(note: str) -> str:
    """Show a note to the user now, and return it so that a result can keep it."""
    callers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
    ours = len(list(takewhile(lambda module: module.partition(".")[0] in (__package__, "contextlib"), callers)))
    warnings.warn(printable(note), WireworkWarning, stacklevel=ours + 1)  # it points at the user's own line
    return note


def choose(table: Mapping[str, T], name: str, what: str) -> T:
    """Look `name` up, or refuse it with the nearest right one."""
    if name in table:
        return table[name]
    nearest = get_close_matches(str(name), table, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    raise InputError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(table)}.")


Spelling = Callable[[str, Any], str]
"""From an option's keyword, and a value for it or None, to what the user would type."""


def as_keyword(name: str, value: Any) -> str:
    if value is None:
        return f"`{name}`"
    if isinstance(value, bool):
        return f"{name}={value}"
    return f"{name}={json.dumps(value, ensure_ascii=False)}"


_spelling: ContextVar[Spelling] = ContextVar("spelling", default=as_keyword)


def option(name: str, value: Any = None) -> str:
    """Name an option in a message as the user would type it: a keyword in Python, and a flag in a command."""
    return _spelling.get()(name, value)


@contextmanager
def spelt_by(spelling: Spelling) -> Iterator[None]:
    """Within the block, messages name options in this way."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


@contextmanager
def spelt_as_keys(keys: Mapping[str, str]) -> Iterator[None]:
    """Within the block, messages name these options by their keys in a config, and the others as before."""
    outer = _spelling.get()

    def spelling(name: str, value: Any) -> str:
        if name not in keys:
            return outer(name, value)
        if value is None:
            return keys[name]
        if isinstance(value, Mapping):
            entries = ", ".join(f"{key} = {json.dumps(entry)}" for key, entry in value.items())
            return f"{keys[name]} = {{ {entries} }}"
        return f"{keys[name]} = {json.dumps(value)}"

    with spelt_by(spelling):
        yield
