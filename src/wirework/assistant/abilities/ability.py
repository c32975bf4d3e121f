"""What an ability is, and what every ability uses to write prompts and to read replies."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from random import Random
from typing import Any, Literal, TypeVar

from wirework.assistant.chat import Prompt, Reply

Item = TypeVar("Item")
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DM]r\.)\s+|(?<=[.!?]\")\s+|(?<=[\u3002\uff01\uff1f])|\n")
_PLEASANTRY = re.compile(r"\b(?:hello|hi|hey|sure|thanks?|hope|help|you|your|i|me|here)\b|[!?:]\W*$", re.IGNORECASE)
_STATEMENT = re.compile(r"\W*(?:it|its|they|their|this|these|the|an?|he|she|there|in|with|also)\b", re.IGNORECASE)
LIST_MARKER = re.compile(r"^[ \t#*]*(?:\d+[.)]|[-*+\u2022]|Step \d+[:.])\**[ \t]+", re.MULTILINE)
FENCED_CODE = re.compile(r"```[^\n`]*\n(.*?)(```|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Ability:
    """One thing that an assistant can do, and how to tell whether it still does.

    Attributes:
        name: Its name in flags and in JSON.
        does: A plain phrase that completes "It ...".
        prompts: Yields distinct prompts in a seeded order, in which any beginning is a balanced sample.
        grade: Returns None for a sound reply, and otherwise its fault, as a short fixed phrase.
        needs: What the chat template must offer for the prompts to be asked.
        tokens: A limit well past what a sound reply needs.
        side: Names the side that a prompt tests, for an ability that can fail in opposite ways. Each is judged alone.
        fewest: How many prompts it needs from the start, where the usual first few would hide a fall.
        fragile: A side that a fine-tune can lose while all else stays, so that it needs more prompts to train on.
    """

    name: str
    does: str
    prompts: Callable[[Random], Iterator[Prompt]]
    grade: Callable[[Prompt, Reply], str | None]
    needs: Literal["tools", "thinking"] | None = None
    tokens: int = 128
    side: Callable[[Prompt], str] | None = None
    fewest: int = 0
    fragile: str | None = None

    def is_fragile(self, prompt: Prompt) -> bool:
        return self.side is not None and self.side(prompt) == self.fragile


def items_of(name: str) -> dict[str, Any]:
    """Return the items in the TOML file beside an ability's module."""
    return tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def ask(text: str, **expected: Any) -> Prompt:
    """Return a prompt of one turn."""
    return Prompt(({"role": "user", "content": text},), expected=expected)


def balanced(random: Random, kinds: Iterable[Sequence[Item]]) -> Iterator[Item]:
    """Shuffle each kind of prompt, and interleave the kinds."""
    return interleave(random, [random.sample(kind, len(kind)) for kind in kinds])


def interleave(random: Random, kinds: Iterable[Sequence[Item]]) -> Iterator[Item]:
    """Spread each kind evenly over one order, so that any beginning holds about its share of each."""
    placed = []
    for kind in kinds:
        offset = random.random()
        placed += [((index + offset) / len(kind), item) for index, item in enumerate(kind)]
    return (item for _, item in sorted(placed, key=lambda pair: pair[0]))


def words(text: str) -> list[str]:
    """Return the words in lower case. In a script with no spaces, each character is one."""
    return _WORD.findall(text.casefold())


def sentences(text: str) -> list[str]:
    """Return the sentences and lines, without list markers."""
    parts = _SENTENCE_END.split(LIST_MARKER.sub("", text))
    return [part.strip() for part in parts if words(part)]


def without_pleasantries(text: str, belongs: Callable[[str], bool]) -> list[str]:
    """Return the sentences between any greeting and any sign-off, which are short and do not read as statements.

    A sentence for which `belongs` holds is part of the answer, however it reads.
    """

    def is_pleasantry(sentence: str) -> bool:
        length = len(words(sentence))
        is_chatty = bool(_PLEASANTRY.search(sentence)) or not _STATEMENT.match(sentence)
        return sentence.endswith(":") or length <= 3 or (length <= 14 and is_chatty)

    said = sentences(text)
    kept = [index for index, sentence in enumerate(said) if belongs(sentence) or not is_pleasantry(sentence)]
    return said[kept[0] : kept[-1] + 1] if kept else []
