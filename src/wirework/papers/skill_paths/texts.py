"""Bare texts as pairs for the engine, and what the model says after them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from wirework.data.example import Example
from wirework.data.pairing import pair_up
from wirework.data.tokens import Pair, Tokens
from wirework.engine.metrics import Readout
from wirework.engine.predict import predict
from wirework.papers.skill_paths.job_cache import JobCache

ANY: Tokens = (0,)
"""The answer of a pair whose whole distribution is read."""


def next_token(out: Readout) -> Tensor:
    """Return the log-probabilities of the token after each prompt. (P, V)"""
    lengths = out.answers.lengths
    starts = lengths.flatten().cumsum(0).view_as(lengths) - lengths
    return out.log_probs[out.answers.read[starts[:, 0]]]


def unpaired(texts: Sequence[Tokens]) -> list[Pair]:
    return [Pair(text, (ANY,), row=row, chunk=row, where=f"sample {row + 1}") for row, text in enumerate(texts)]


def top_tokens(cache: JobCache, texts: Sequence[Tokens]) -> list[int]:
    return predict(cache.model, unpaired(texts), lambda out: next_token(out).argmax(1), cache.runtime).tolist()


def paired(cache: JobCache, texts: Sequence[Tokens]) -> list[Pair]:
    """Give each text another of them as its counterfactual. Where all are one text, its last token is changed."""
    if len(set(texts)) == 1:
        return _with_other_ends(cache, texts, _vocabulary(cache))
    places = pair_up([Example(repr(text), ("",)) for text in texts], cache.seed).places
    own = unpaired(texts)
    pairs = []
    for row, _, chunk, partner in places:
        other = _lengthened(texts[partner or 0], texts[row], texts, cache.encoder.start)
        pairs.append(replace(own[row], other=other, other_answer=ANY, chunk=chunk))
    return pairs


def _lengthened(other: Tokens, text: Tokens, texts: Sequence[Tokens], start: Tokens) -> Tokens:
    """Return the counterfactual `other`, made as long as `text` with the ends of the remaining texts in front.

    Texts line up at their ends, and a token with no partner gets no score. But a skill's cue, such as induction's
    first `A B`, is often at the start.
    """
    missing = len(text) - len(other)
    if missing <= 0:
        return other
    rest = [token for third in texts if third not in (text, other) for token in third[len(start) :]]
    filler = tuple(rest or other[-1:]) * missing
    longer = start + filler[-missing:] + other[len(start) :]
    return other if longer == text else longer


def self_pairs(cache: JobCache, originals: Sequence[Tokens]) -> list[Pair]:
    """Pair each text's last token, alone, with another token of the texts, since all often end in the same one."""
    start = cache.encoder.start
    tokens = sorted({token for text in originals for token in text} - set(start))
    others = tokens if len(tokens) > 1 else _vocabulary(cache)
    return _with_other_ends(cache, self_texts(cache, originals), others)


def self_texts(cache: JobCache, originals: Sequence[Tokens]) -> list[Tokens]:
    return [cache.encoder.start + text[-1:] for text in originals]


def _with_other_ends(cache: JobCache, texts: Sequence[Tokens], tokens: Sequence[int]) -> list[Pair]:
    """Pair each text with itself, its last token changed to another of `tokens`."""
    random = np.random.default_rng([cache.seed, *(text[-1] for text in texts)])
    pairs = []
    for pair in unpaired(texts):
        first, second = (tokens[place] for place in random.choice(len(tokens), 2, replace=False))
        other = second if first == pair.prompt[-1] else first
        pairs.append(replace(pair, other=(*pair.prompt[:-1], other)))
    return pairs


def explaining(cache: JobCache, pairs: Sequence[Pair]) -> list[Pair]:
    """Return the pairs with the model's own top prediction as each answer."""
    texts = list(dict.fromkeys(pair.prompt for pair in pairs))
    tops = {text: (top,) for text, top in zip(texts, top_tokens(cache, texts), strict=True)}
    return [
        replace(pair, answers=(tops[pair.prompt],), other_answer=tops.get(pair.other) if pair.other_answer else None)
        for pair in pairs
    ]


def _vocabulary(cache: JobCache) -> range:
    return range(min(len(cache.encoder.tokenizer), cache.model.config.vocab_size))
