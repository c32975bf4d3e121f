"""Requests for the task in other words than its rows have.

Lessons near the task would otherwise leave it with the rows' own wording as its cue, and a request that is terse or
worded otherwise would get prose. The fine-tune is the teacher on these, so they need not read well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from wirework.assistant.abilities.ability import words

REWORDED, DROPPED, MIXED = 0.8, 0.4, 0.5
"""The share of the rows that are reworded, of the words that those lose, and of those that are mixed with others."""
VARIED = 0.2
"""The share of the words that get another case, a comma or a plural."""
MOST_BORROWED = 4


@dataclass(frozen=True)
class Rewording:
    random: Random
    others: Sequence[str]
    """Prompts to borrow words from, if it is the values in a request that make it one."""

    def of(self, request: str, answer: str) -> str:
        """What the answer copies stays, since a prompt that lacks that is no request for the task."""
        random, copied = self.random, set(words(answer))
        if random.random() >= REWORDED:
            return request
        said = request.split(" ")
        kept = [one for one in said if copied.intersection(words(one)) or random.random() >= DROPPED] or said
        kept = [self._varied(one) if random.random() < VARIED else one for one in kept]
        if self.others and random.random() < MIXED:
            borrowed = random.choice(self.others).split()
            first, second = (random.randint(0, MOST_BORROWED) for _ in range(2))
            turn = random.randrange(len(kept))
            kept = [*borrowed[:first], *kept[turn:], *borrowed[first:][:second], *kept[:turn]]
        return " ".join(kept)

    def _varied(self, word: str) -> str:
        return self.random.choice([word.swapcase()[:1] + word[1:], f"{word},", f"{word}s" if word.isalpha() else word])
