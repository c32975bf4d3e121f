"""Induction: `... A B ... A`, against the same with the first `A` replaced."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress

from wirework.data.generated import induction
from wirework.data.tokens import Tokens
from wirework.papers.skill_paths.samples import Sample, SampleSource

NEAREST, FARTHEST = 3, 24
"""How many tokens apart the two `A`s may be."""
COMMON = 20
"""At most so many of the commonest words are left out."""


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
        for (cue, answer), text in source.random.sample(list(repeats.items()), len(repeats)):
            strangers = [token for token in source.random.choices(rare, k=50) if token not in text]
            if strangers:
                first = text.index(cue)
                yield source.of_tokens(text, (*text[:first], strangers[0], *text[first + 1 :]), answer)


def _repeats(tokens: Tokens, words: list[bool], completed: bool) -> Iterator[tuple[Tokens, Tokens]]:
    """Yield each `A B` whose `A` soon comes again, with the text from just before the first `A` to the second."""
    last: dict[int, int] = {}
    for second, cue in enumerate(tokens):
        first = last.get(cue)
        last[cue] = second
        if first is None or not NEAREST <= second - first <= FARTHEST:
            continue
        if not (words[first] and words[first + 1] and words[second]):
            continue
        pair = tokens[first : first + 2]
        text = tokens[max(first - 1, 0) : second + 1]
        is_completed = tokens[second : second + 2] == pair and words[second + 1]
        if is_completed == completed and text.count(cue) == 2:
            yield pair, text
