"""A skill's samples, and what they are drawn from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, zip_longest
from random import Random
from typing import Any

from wirework.data.corpus import read_corpus
from wirework.data.example import Example
from wirework.data.load import load_task
from wirework.data.tokens import Encoder, Tokens
from wirework.papers.skill_paths import prose

GROUP = 10
"""How many samples one circuit is pruned on."""
GENERATED = 20_000
SENTENCES, CHARACTERS = 1_000, 4_000_000
"""How much prose is generated, and how much of a corpus is tokenised."""
NOT_OF_TASKS = ("text", "original", "background")
"""The columns of a corpus or of the user's own skill, which a task does not have."""


@dataclass(frozen=True)
class Sample:
    original: Tokens
    background: Tokens
    """A text like it, in which the skill cannot apply."""
    answers: tuple[Tokens, ...] = ()
    """What the skill would say next, if that is known."""
    where: str = ""


@dataclass
class SampleSource:
    """The user's data for one skill, or None for its built-in source, with the means to read it."""

    name: str
    data: Any
    encoder: Encoder
    """It never shortens a text, since that could cut the skill out of it."""
    max_tokens: int
    random: Random
    columns: Mapping[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    encoding: str | None = None

    def rows(self, draw: Callable[[Random], Example]) -> Iterator[Example]:
        """Return the rows of a task in a seeded order, or without one, rows from `draw`."""
        if self.data is None:
            return (draw(self.random) for _ in range(GENERATED))
        columns = {ours: theirs for ours, theirs in self.columns.items() if ours not in NOT_OF_TASKS}
        rows = load_task(self.data, columns=columns, encoding=self.encoding).examples
        return iter(self.random.sample(rows, len(rows)))

    @cached_property
    def passages(self) -> list[Tokens]:
        """Passages of the corpus in a seeded order. Each starts with a space, as a word within a text does."""
        if self.data is None:
            texts = [prose.sentence(self.random) for _ in range(SENTENCES)]
        else:
            texts = read_corpus(self.data, self.columns, self.encoding)
        self.random.shuffle(texts)
        starts = accumulate(map(len, texts), initial=0)
        used = [text[: CHARACTERS - start] for text, start in zip(texts, starts, strict=False) if start < CHARACTERS]
        if used != texts:
            self.notes.append(f"{self.name}: samples come from {CHARACTERS:,} characters of the corpus, at random.")
        return [self.encoder.ids(f" {text}") for text in used]

    @cached_property
    def words(self) -> list[list[bool]]:
        """Which tokens of each passage are whole words. Where none is, as with bytes, any token of letters will do."""
        decode = self.encoder.tokenizer.decode
        anchor = self.encoder.ids("a")[-1]
        skip = len(decode([anchor]))  # alone, a token may lose its leading space
        spelt = {token: decode([anchor, token])[skip:] for token in set().union(*self.passages)}
        lettered = {token for token, text in spelt.items() if text.strip().isalpha()}
        joined = {token for token, text in spelt.items() if text[:1].isalpha()}
        first_pieces = lettered - joined
        whole = [
            [token in first_pieces and after not in joined for token, after in zip_longest(tokens, tokens[1:])]
            for tokens in self.passages
        ]
        if any(map(any, whole)):
            return whole
        return [[token in lettered for token in tokens] for tokens in self.passages]

    def sample(self, original: str, background: str, answers: Sequence[str] = (), where: str = "") -> Sample:
        """Return the sample of these texts, tokenised."""
        where = where or self.name
        own = self.encoder.alone(Example(original, tuple(answers) or ("x",), where=where))
        other = self.encoder.alone(Example(background, ("x",), where=where))
        return Sample(own.prompt, other.prompt, own.answers if answers else (), where)

    def of_tokens(self, original: Tokens, background: Tokens, answer: int) -> Sample:
        """Return the sample of these tokens, after any start token."""
        start = self.encoder.start
        return Sample(start + original, start + background, ((answer,),), self.name)


def in_groups(texts: Sequence[Tokens]) -> list[Sequence[Tokens]]:
    return [texts[start : start + GROUP] for start in range(0, len(texts), GROUP)]
