"""The five steps of indirect object identification (Wang et al. 2022), each read where it happens.

In `When Mary and John went to the store, John gave a drink to`, John is the subject, first at S1 and again at S2.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from wirework.data.generated import ioi
from wirework.errors import InputError
from wirework.papers.skill_paths.samples import Sample, SampleSource


@dataclass(frozen=True)
class Sentence:
    before: str
    between: str
    after: str
    """The text before S1, between S1 and S2, and after S2."""
    subject: str
    recipient: str
    stranger: str
    where: str

    def to_second(self, first: str, second: str) -> str:
        """Return the text up to S2, with these names at S1 and S2."""
        return f"{self.before}{first}{self.between}{second}"

    @property
    def whole(self) -> str:
        return self.to_second(self.subject, self.subject) + self.after


def duplicate_token(source: SampleSource) -> Iterator[Sample]:
    """Yield each sentence up to S2, against that text with a stranger at S1."""
    for sentence in _sentences(source):
        original = sentence.to_second(sentence.subject, sentence.subject)
        background = sentence.to_second(sentence.stranger, sentence.subject)
        yield source.sample(original, background, sentence.after.split()[:1], sentence.where)


def previous_token(source: SampleSource) -> Iterator[Sample]:
    """Yield S1 and the word after it, against S1 alone."""
    for sentence in _sentences(source):
        following, *rest = sentence.between.split()
        yield source.sample(f" {sentence.subject} {following}", f" {sentence.subject}", rest[:1], sentence.where)


def induction(source: SampleSource) -> Iterator[Sample]:
    """Yield each sentence up to S2, against S1 moved next to S2: a duplicate with no word after it to look up."""
    for sentence in _sentences(source):
        original = sentence.to_second(sentence.subject, sentence.subject)
        background = sentence.to_second(sentence.stranger, f"{sentence.subject} {sentence.subject}")
        yield source.sample(original, background, sentence.after.split()[:1], sentence.where)


def inhibition(source: SampleSource) -> Iterator[Sample]:
    """Yield each whole sentence, against a stranger at S2: there are names to move, and none to hold back."""
    for sentence in _sentences(source):
        background = sentence.to_second(sentence.subject, sentence.stranger) + sentence.after
        yield source.sample(sentence.whole, background, [sentence.recipient], sentence.where)


def name_mover(source: SampleSource) -> Iterator[Sample]:
    """Yield each whole sentence, against one with no name in it."""
    for sentence in _sentences(source):
        without_subject = sentence.to_second("I", "someone") + sentence.after
        nameless = re.sub(rf"\b{re.escape(sentence.recipient)}\b", "you", without_subject)
        yield source.sample(sentence.whole, nameless, [sentence.recipient], sentence.where)


def _sentences(source: SampleSource) -> Iterator[Sentence]:
    for row in source.rows(ioi.draw):
        subject = row.wrong[0].strip() if row.wrong else ""
        recipient = row.answers[0].strip()
        parts = re.split(rf"\b{re.escape(subject)}\b", row.prompt) if subject else []
        if len(parts) != 3 or not all(part.strip() for part in parts[1:]) or recipient not in row.prompt:
            raise InputError(
                f"{row.where}: for ioi, the prompt should name the answer once and the wrong answer twice, "
                "like 'When Mary and John went out, John gave a book to'."
            )
        stranger = source.random.choice([name for name in ioi.NAMES.split() if name not in row.prompt])
        yield Sentence(parts[0], parts[1], parts[2], subject, recipient, stranger, row.where)
