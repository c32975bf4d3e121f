"""The values that a task's answers copy from its prompts, such as a day or a number.

Where every row has some, a text that lacks them cannot be a request for the task, however near its subject is. Where a
row may have none, as in sorting tickets or finding names, any text on that subject may be one.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from wirework.assistant.abilities.ability import words

NUMBER = "0"
"""Stands for every number."""
COPIED, FIXED = 0.8, 0.9
"""A value is copied in this share of the rows whose prompt has it, and is in fewer than this share of the answers."""
ODD_ROWS = 0.05
"""The share of the rows that may have fewer values than a request needs."""
_DIGITS = re.compile(r"\d+")
_NUMBER = re.compile(r"\d+(?:[.:]\d+)?")


@dataclass(frozen=True)
class Values:
    known: Collection[str]
    needed: int
    """How many of them a request has."""

    @classmethod
    def of(cls, asked: Sequence[str], answers: Sequence[str]) -> "Values":
        """A value must be in two rows, so that a row is counted as a new request would be."""
        in_prompts, in_answers = (
            Counter(term for text in own for term in set(_terms(text))) for own in (asked, answers)
        )
        copied = Counter(term for text, answer in zip(asked, answers, strict=True) for term in _copied(text, answer))
        known = {
            term
            for term, count in copied.items()
            if count >= max(COPIED * in_prompts[term], 2) and (term == NUMBER or in_answers[term] < FIXED * len(asked))
        }
        counts = sorted(_count(text, known) for text in asked)
        return cls(known, counts[int(ODD_ROWS * len(counts))])

    def count(self, text: str) -> int:
        return _count(text, self.known)

    def rule_out(self, text: str) -> bool:
        """Return whether a text has at most half of the values that a request has."""
        return self.needed > 0 and self.count(text) <= self.needed // 2


def _copied(text: str, answer: str) -> set[str]:
    terms = set(_terms(text)) & set(_terms(answer))
    if set(_DIGITS.findall(text)).isdisjoint(_DIGITS.findall(answer)):
        terms.discard(NUMBER)
    return terms


def _count(text: str, known: Collection[str]) -> int:
    return sum(term in known for term in _terms(text))


def _terms(text: str) -> list[str]:
    return words(_NUMBER.sub(f" {NUMBER} ", text))
