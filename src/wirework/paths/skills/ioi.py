"""The five steps of indirect object identification (Wang et al. 2022), each read where it happens.

In `When Mary and John went to the store, John gave a drink to`, John is the subject, first at S1 and again at S2.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from wirework.data.generated import ioi
from wirework.errors import InputError
from wirework.paths.samples import Sample, SampleSource


@dataclass(frozen=True)
class Sentence:
    before: str
    between: str
    after: str
    """The text before S1, between S1 and S2, and after S2."""
    subject: str
    receiver: str
    stranger: str
    where: str

    def to_second(self, first: str, second: str) -> str:
        return f"{self.before}{first}{self.between}{second}"

    @property
    def whole(self) -> str:
        return self.to_second(self.subject, self.subject) + self.after


def duplicate_token(source: SampleSource) -> Iterator[Sample]:
    """Up to S2, against the same with a stranger at S1."""
    for s in _sentences(source):
        original, background = s.to_second(s.subject, s.subject), s.to_second(s.stranger, s.subject)
        yield source.sample(original, background, s.after.split()[:1], s.where)


def previous_token(source: SampleSource) -> Iterator[Sample]:
    """S1 and the word after it, against S1."""
    for s in _sentences(source):
        following, *rest = s.between.split()
        yield source.sample(f" {s.subject} {following}", f" {s.subject}", rest[:1], s.where)


def induction(source: SampleSource) -> Iterator[Sample]:
    """Up to S2, against S1 moved next to S2: still a duplicate, but with no word after it to look up."""
    for s in _sentences(source):
        original, background = s.to_second(s.subject, s.subject), s.to_second(s.stranger, f"{s.subject} {s.subject}")
        yield source.sample(original, background, s.after.split()[:1], s.where)


def inhibition(source: SampleSource) -> Iterator[Sample]:
    """The whole sentence, against a stranger at S2: there are names to move, and none to hold back."""
    for s in _sentences(source):
        yield source.sample(s.whole, s.to_second(s.subject, s.stranger) + s.after, [s.receiver], s.where)


def name_mover(source: SampleSource) -> Iterator[Sample]:
    """The whole sentence, against one with no name in it."""
    for s in _sentences(source):
        nameless = re.sub(rf"\b{re.escape(s.receiver)}\b", "you", s.to_second("I", "someone") + s.after)
        yield source.sample(s.whole, nameless, [s.receiver], s.where)


def _sentences(source: SampleSource) -> Iterator[Sentence]:
    for row in source.rows(ioi.draw):
        subject, receiver = "".join(row.wrong[:1]).strip(), row.answers[0].strip()
        parts = re.split(rf"\b{re.escape(subject)}\b", row.prompt) if subject else []
        if len(parts) != 3 or not all(part.strip() for part in parts[1:]) or receiver not in row.prompt:
            raise InputError(
                f"{row.where}: for ioi, the prompt should name the answer once and the wrong answer twice, "
                "like 'When Mary and John went out, John gave a book to'."
            )
        stranger = source.random.choice([name for name in ioi.NAMES.split() if name not in row.prompt])
        yield Sentence(parts[0], parts[1], parts[2], subject, receiver, stranger, row.where)
