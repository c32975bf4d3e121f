"""A fine-tune's own manner shows in the sentences of its reply that the base would not have written."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, takewhile
from statistics import fmean

from torch import Tensor

from wirework.assistant.graded_reply import plain_words

OWN_MANNER = 0.7
"""A sentence is in the fine-tune's own manner if the base diverges along it by this many nats a token."""
OF_ROWS, OF_BASE = 0.08, 0.01
"""A word is peculiar to the rows if this share of their answers have it, and no more than this of the base's."""
_SENTENCE_ENDS = tuple(".!?\n\u3002\uff01\uff1f")


def has_tone(pieces: Sequence[str], nats: Tensor) -> bool:
    """Return whether any sentence of a reply is in that manner, from the text and the divergence of each token."""
    return any(nats[sentence].mean() >= OWN_MANNER for sentence in _sentences(pieces))


def opening_in_tone(pieces: Sequence[str], nats: Tensor) -> int:
    """Return how many tokens come before the first sentence that is not in that manner, such as a greeting's."""
    toned = takewhile(lambda sentence: nats[sentence].mean() >= OWN_MANNER, _sentences(pieces))
    return max((sentence.stop for sentence in toned), default=0)


def in_manner_of(answers: Sequence[str], replies: Sequence[Sequence[str]]) -> list[float]:
    """Return the share of each model's replies with a word that is peculiar to the rows. The base's come first."""
    of_rows, of_base = _texts_with_each_word(answers), _texts_with_each_word(replies[0])
    common = (word for word, count in of_rows.items() if count >= max(OF_ROWS * len(answers), 2))
    peculiar = {word for word in common if of_base[word] <= OF_BASE * len(replies[0])}
    return [fmean(not peculiar.isdisjoint(plain_words(text).split()) for text in own) for own in replies]


def _texts_with_each_word(texts: Iterable[str]) -> Counter[str]:
    return Counter(word for text in texts for word in set(plain_words(text).split()))


def first_sentence(pieces: list[str]) -> list[str]:
    return pieces[_sentences(pieces)[0]] if pieces else pieces


def tokens_within(pieces: Sequence[str], text: str) -> int:
    """Return how many of a reply's tokens lie in this beginning of its text."""
    return sum(end <= len(text.rstrip()) for end in accumulate(map(len, pieces)))


def _sentences(pieces: Sequence[str]) -> list[slice]:
    """White space goes with the sentence that follows it."""
    ends = [
        place
        for place, (piece, following) in enumerate(pairwise(pieces), 1)
        if piece.strip() and (piece.endswith(_SENTENCE_ENDS) or following.startswith("\n"))
    ]
    return [slice(*span) for span in pairwise([0, *ends, len(pieces)])] if pieces else []
