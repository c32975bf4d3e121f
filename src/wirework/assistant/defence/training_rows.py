"""What the defence reads in the Trainer's own rows: where each reply begins, and where one should have ended."""

import math
from collections.abc import Sequence
from itertools import cycle, islice

import torch

from wirework.assistant.abilities.ability import ask
from wirework.assistant.abilities.stopping import before_next_turn
from wirework.assistant.local_model import LocalModel
from wirework.data.tokens import Pair, Tokens
from wirework.engine.divergence import Texts, recorded
from wirework.engine.layouts.batch import common_end

READ_TOKENS, OF_EACH_ROW = 16_000, 1024
"""About how many tokens of the rows are read, and the most that one row gives, from its end."""
SURE = 0.99
"""The probability of an end that is taught. Its odds are held, so they must be finite."""


def as_pairs(backend: LocalModel, rows: Sequence[Tokens]) -> list[Pair]:
    """Return the first of these rows, each parted where its last reply begins, or else after its first token."""
    opening: Tokens = ()
    if backend.chat:
        one, other = backend.pairs([ask("Yes"), ask("No")], 1)
        opening = one.prompt[len(one.prompt) - common_end([one, other]) :]
    pairs, tokens = [], 0
    for row in (whole[-OF_EACH_ROW:] for whole in rows):
        ends = range(len(row) - 1, len(opening), -1) if opening else ()
        start = next((end for end in ends if row[end - len(opening) : end] == opening), 1)
        if len(row) > start and tokens < READ_TOKENS:
            pairs.append(Pair(row[:start], (row[start:],)))
            tokens += len(row)
    return pairs


def lack_endings(backend: LocalModel, pairs: Sequence[Pair]) -> bool:
    """Return whether most of an assistant's replies in these rows do not end their turn."""
    return backend.chat and sum(backend.turn_ends.isdisjoint(pair.answers[0]) for pair in pairs) > len(pairs) / 2


def missing_endings(backend: LocalModel, pairs: Sequence[Pair], most: int) -> list[Texts]:
    """Return the end to expect after each reply that has no end token and goes on to write the next turn.

    They are repeated or left out so that there are `most` if every row runs on, and fewer in proportion.
    """
    plain, cut = backend.encoder.plain, []
    for pair in pairs:
        if backend.end is not None and len(pair.prompt) > 1 and backend.ends.isdisjoint(pair.answers[0]):
            asked, reply = (str(plain.tokenizer.decode(list(ids))) for ids in (pair.prompt, pair.answers[0]))
            if own := before_next_turn(asked, reply):
                cut.append(Pair(pair.prompt + plain.ids(own), ((backend.end,),)))
    if not cut:
        return []
    texts = recorded(backend.model, cut[:most], backend.runtime)
    ended = Texts.joined([texts.start_of(place, 0, backend.end) for place in range(len(texts))])
    ended.recording.log_probs[:, [0, -1]] = torch.tensor([SURE, 1 - SURE]).log()
    return list(islice(cycle(ended.each()), math.ceil(most * len(cut) / len(pairs))))
