"""Induction: `... A B ... A`, against the same with the first `A` replaced."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress

from wirework.data.generated import induction
from wirework.data.tokens import Tokens
from wirework.paths.samples import Sample, SampleSource

NEAREST, FARTHEST = 3, 24
"""How many tokens apart the two `A`s may be."""
COMMON = 20


def draw(source: SampleSource) -> Iterator[Sample]:
    if source.data is None:
        for row in source.rows(induction.draw):
            yield source.sample(row.prompt, row.counterfactual or "", row.answers)
        return
    passages = list(zip(source.passages, source.words, strict=True))
    counts = Counter(token for tokens, words in passages for token in compress(tokens, words))
    # After "of", a model says "the" without looking back, so the commonest words are neither A nor B.
    rare = [token for token, _ in counts.most_common()[min(COMMON, len(counts) // 20) :]]
    allowed = set(rare)
    # Repeats that the corpus completes come first, as the model is far likelier to complete them too.
    for completed in (True, False):
        repeats = {
            pair: text
            for tokens, words in passages
            for pair, text in _repeats(tokens, words, completed)
            if allowed.issuperset(pair)
        }
        for (a, b), text in source.random.sample(list(repeats.items()), len(repeats)):
            if strangers := [token for token in source.random.choices(rare, k=50) if token not in text]:
                first = text.index(a)
                yield source.of_tokens(text, (*text[:first], strangers[0], *text[first + 1 :]), b)


def _repeats(tokens: Tokens, words: list[bool], completed: bool) -> Iterator[tuple[Tokens, Tokens]]:
    """Each `A B` whose `A` soon comes again, with the text from just before the first `A` to the second."""
    last: dict[int, int] = {}
    for second, a in enumerate(tokens):
        first, last[a] = last.get(a, -FARTHEST - 1), second
        if NEAREST <= second - first <= FARTHEST and words[first] and words[first + 1] and words[second]:
            pair, text = tokens[first : first + 2], tokens[max(first - 1, 0) : second + 1]
            if (tokens[second : second + 2] == pair and words[second + 1]) == completed and text.count(a) == 2:
                yield pair, text
