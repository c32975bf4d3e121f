"""Four questions about a short list of words, which a tiny model learns in seconds."""

from collections.abc import Callable
from random import Random

from wirework.data.example import Example, Task
from wirework.data.generated.induction import WORDS

ROWS = 4096
LISTED = 4
"""The words in a row's list, which are drawn from the first VOCABULARY."""
VOCABULARY = 32


def _longest(words: list[str]) -> str:
    return min(words, key=lambda word: (-len(word), word[::-1]))  # ties are broken unlike the alphabet


TOYS: dict[str, Callable[[list[str]], str]] = {
    "toy:alphabetical": min,
    "toy:first": lambda words: words[0],
    "toy:longest": _longest,
    "toy:last": lambda words: words[-1],
}


def toy_task(name: str) -> Task:
    """Return distinct rows such as `first of river apple chair stone is`, and `river`. The other three are wrong."""
    random = Random(name)
    rows: dict[str, Example] = {}
    while len(rows) < ROWS:
        words = random.sample(WORDS.split()[:VOCABULARY], LISTED)
        prompt = f"{name.removeprefix('toy:')} of {' '.join(words)} is"
        answer = TOYS[name](words)
        words.remove(answer)
        rows.setdefault(prompt, Example(prompt, (answer,), tuple(words), where=f"{name}, row {len(rows) + 1}"))
    return Task(name, tuple(rows.values()))
