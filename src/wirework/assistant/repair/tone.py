"""A fine-tune's own manner shows in the sentences of its reply that the base would not have written."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, takewhile

from torch import Tensor

OWN_MANNER = 0.7
"""A sentence is in the fine-tune's own manner if the base diverges along it by this many nats a token."""
_SENTENCE_ENDS = tuple(".!?\n\u3002\uff01\uff1f")


def has_tone(pieces: Sequence[str], nats: Tensor) -> bool:
    """Return whether any sentence of a reply is in that manner, from the text and the divergence of each token."""
    return any(nats[sentence].mean() >= OWN_MANNER for sentence in _sentences(pieces))


def opening_in_tone(pieces: Sequence[str], nats: Tensor) -> int:
    """Return how many tokens come before the first sentence that is not in that manner, such as a greeting's."""
    toned = takewhile(lambda sentence: nats[sentence].mean() >= OWN_MANNER, _sentences(pieces))
    return max((sentence.stop for sentence in toned), default=0)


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
