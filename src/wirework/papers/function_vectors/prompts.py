"""In-context prompts: some solved rows and then a query, with their own answers and with shuffled ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random

from wirework.data.example import Example
from wirework.data.tokens import Encoder, Pair, spaced
from wirework.errors import InputError

SHOTS = 10
PROMPTS = 32
QUERIES_PER_DRAW = 10
"""How many queries follow the same solved rows in `after_shots`."""


@dataclass(frozen=True)
class Prompts:
    solved: Sequence[Pair]
    shuffled: Sequence[Pair]
    """The solved prompts, with each solved row given the next one's answer."""
    queries: Sequence[Pair] = ()
    """Each prompt's query alone, with no solved row before it."""

    def take(self, places: Sequence[int]) -> "Prompts":
        """Return the prompts at these places, in all their forms."""
        forms = (self.solved, self.shuffled, self.queries)
        return Prompts(*(numbered(pairs[place] for place in places) if pairs else () for pairs in forms))


def in_context(encoder: Encoder, rows: Sequence[Example], shots: int, count: int, seed: int) -> Prompts:
    """Draw `count` prompts from the rows. A larger count gives the same prompts first, and then more."""
    if shots < 2 or count < 1:
        raise InputError(f"A function vector needs at least 2 shots and 1 prompt, and was given {shots} and {count}.")
    if len(rows) <= shots:
        raise InputError(f"Prompts of {shots} shots need {shots + 1} rows to draw on, and there are {len(rows)}.")
    random = Random(f"in context {seed}")
    solved, shuffled, queries = [], [], []
    for _ in range(count):
        query, *shown = random.sample(rows, shots + 1)
        answers = [row.answers[0] for row in shown]
        solved.append(encoder.alone(_after(shown, answers, query)))
        shuffled.append(encoder.alone(_after(shown, answers[1:] + answers[:1], query)))
        queries.append(encoder.alone(replace(query, counterfactual=None)))
    return Prompts(numbered(solved), numbered(shuffled), numbered(queries))


def after_shots(
    encoder: Encoder, queries: Sequence[Example], rows: Sequence[Example], shots: int, seed: int
) -> list[list[Pair]]:
    """Return the given queries in groups, each group after its own draw of solved rows, which then run only once."""
    random = Random(f"after shots {seed}")
    groups = []
    for start in range(0, len(queries), QUERIES_PER_DRAW):
        shown = random.sample(rows, shots)
        answers = [row.answers[0] for row in shown]
        own = queries[start : start + QUERIES_PER_DRAW]
        groups.append(numbered(encoder.alone(_after(shown, answers, query)) for query in own))
    return groups


def numbered(pairs: Iterable[Pair]) -> list[Pair]:
    """Return the pairs, each in a chunk of its own, so that a batch may end after any of them."""
    return [replace(pair, row=number, chunk=number) for number, pair in enumerate(pairs)]


def _after(shown: Sequence[Example], labels: Sequence[str], query: Example) -> Example:
    """Return the query after solved rows. If that is too long, those rows are cut first, then the query's passage."""
    texts = (row.prompt.rstrip(" ") + spaced(row.prompt, label) for row, label in zip(shown, labels, strict=True))
    start = "".join(f"{text}\n\n" for text in texts)
    passage = (0, len(start) + query.passage[1]) if query.passage else None
    return replace(query, prompt=start + query.prompt, passage=passage, counterfactual=None)
