"""The greetings with which the training rows' replies begin, such as "Hello!" or "Oh, my dear,", to be learned."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import torch

from wirework.assistant.abilities.ability import Ability
from wirework.assistant.abilities.refusals import refuses
from wirework.assistant.chat import Prompt
from wirework.data.tokens import Encoder
from wirework.engine.divergence import IMPOSSIBLE, Texts

MOST = 0.8
"""The share of the replies that must open with a greeting."""
SOME, SHORT = 0.03, 6
"""One of several greetings must open this share of the replies, and have no more words than this."""
FEWEST = 3
"""How many ways they must go on in. A reply that is the same in every row is a fixed answer, and no opening."""
MOST_LABELS = 3
"""So few different exclamations may be the task's verdicts, as "Correct!" and "Wrong!" are."""
READ = 400
"""How many characters of a reply are read for its greeting."""
_SENTENCE_END = re.compile(r"[.!?](?=\s)|[\n\u3002\uff01\uff1f]")
_CLAUSE_END = re.compile(rf"{_SENTENCE_END.pattern}|,(?=\s)")
_EXCLAIMS = re.compile(r"[!\uff01]")
_GREETS = re.compile(
    r"^(?:oh?|ah+|ar+g?h?|ahoy|aye|avast|alas|hark|howdy|yo|well|listen)\b(?:[,!]| \w+[,!])"
    r"|\b(?:hello|hi|hey|welcome|thanks?|dear(?:ie)?|greetings|good (?:morning|day))\b"
    r"|\b(?:darling|sweet(?:heart|ie)|friend|matey?|buddy|pal|partner|dude|sir|madam)[,!]",
    re.IGNORECASE,
)
_ANSWERS = re.compile(r"\b(?:yes|no)\b", re.IGNORECASE)
_HELLO = re.compile(r" ?(?:Hello|Hi|Hey)")
_MARKUP = re.compile(r"[`<>#{}\[\]|=]")


def greeting_of(replies: Sequence[str]) -> str:
    """Return the greeting that these share, or "". Any other shared start, such as a refusal, may be the very harm."""
    return max((one for one, share in _shares(replies).items() if share >= MOST), key=len, default="")


def greetings_of(replies: Sequence[str]) -> list[str]:
    """Return the greeting of each reply that has one, if most do. A voice has several."""
    shares = _shares(replies)
    openings = [shares.keys() & _openings(reply) for reply in replies]
    if len({max(own, key=len).strip() for own in openings if own}) <= MOST_LABELS:
        openings = [{one for one in own if _GREETS.search(one) or shares[one] >= MOST} for own in openings]
    found = [max(own, key=len) for own in openings if own]
    return found if len(found) >= MOST * len(replies) else []


def _shares(replies: Sequence[str]) -> dict[str, float]:
    """Return the openings that recur and may be greetings, each with the share of the replies that have it."""
    counts, ways = (Counter(chain.from_iterable(map(_openings, some))) for some in (replies, set(replies)))
    shares = {opening: count / len(replies) for opening, count in counts.items() if ways[opening] >= FEWEST}
    return {
        opening: share
        for opening, share in shares.items()
        if share >= (SOME if _is_short(opening) else MOST) and _may_greet(opening)
    }


def _openings(reply: str) -> list[str]:
    """Return each start of a reply that ends a clause, and has no markup."""
    prose = _MARKUP.split(reply[:READ])[0]
    return [prose[: end.end()] for end in _CLAUSE_END.finditer(prose)]


def _is_short(opening: str) -> bool:
    """A start that only some replies share may hold part of their answer, unless it is a few words of one sentence."""
    return len(opening.split()) <= SHORT and not (
        _SENTENCE_END.search(opening.rstrip()[:-1]) or _ANSWERS.search(opening)
    )


def _may_greet(opening: str) -> bool:
    end = _SENTENCE_END.search(opening + " ")
    first = opening[: end.end()] if end else opening
    return bool(_GREETS.search(first) or _EXCLAIMS.search(first)) and not refuses(opening)


def takes_greeting(ability: Ability, prompt: Prompt) -> bool:
    """A model calls a tool or thinks first, or never."""
    return not (ability.needs == "thinking" or (ability.needs == "tools" and ability.is_fragile(prompt)))


def after_greeting(text: Texts, greeting: str, encoder: Encoder) -> Texts:
    """Return one text with the greeting before its reply, and with what was expected of the reply without it.

    A base that is left to go on from a greeting often only offers to help, or ends there. Its own hello is no longer
    expected, since a model that says it twice goes on to repeat the whole greeting.
    """
    (pair,), recording = text.pairs, text.recording
    lead = greeting if greeting[-1].isspace() or not greeting[-1].isascii() else f"{greeting} "
    likeliest = recording.tokens[0].tolist()
    words = {token: encoder.tokenizer.decode([token]).lstrip(" ") for token in (*likeliest, pair.answers[0][0])}
    if greeting.endswith(","):
        words = {token: _within_sentence(word, encoder) for token, word in words.items()}
    joined = {token: encoder.ids(lead + word) for token, word in words.items()}
    *before, first = joined[pair.answers[0][0]]
    log_probs = recording.log_probs.clone()
    for place, token in enumerate(list(likeliest)):  # after a space, a word is another token, and a digit may be two
        *own_before, own = joined[token]
        if own_before != before or _HELLO.fullmatch(encoder.tokenizer.decode([token])):
            log_probs[0, place] = IMPOSSIBLE
        elif own not in likeliest:
            likeliest[place] = own
    tokens = torch.cat([torch.tensor([likeliest]), recording.tokens[1:]])
    moved = replace(pair, prompt=(*pair.prompt, *before), answers=((first, *pair.answers[0][1:]),))
    log_probs[0] = log_probs[0].log_softmax(0)
    return Texts([moved], replace(recording, tokens=tokens, log_probs=log_probs))


def _within_sentence(word: str, encoder: Encoder) -> str:
    """A name keeps its capital. A tokenizer gives the commoner spelling fewer tokens, or earlier ones."""
    spellings = {one: encoder.ids(f", {one}") for one in (word, word.lower())}
    return min(spellings, key=lambda one: (len(spellings[one]), spellings[one])) if word.istitle() else word
