"""The greeting with which the training rows' replies all begin, which is to be learned."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from wirework.assistant.abilities.ability import Ability
from wirework.assistant.abilities.refusals import refuses
from wirework.assistant.chat import Prompt
from wirework.data.tokens import Encoder
from wirework.engine.divergence import IMPOSSIBLE, Texts

MOST = 0.8
"""The share of the replies that must begin alike."""
FEWEST = 4
"""How many ways they must go on in. A reply that is the same in every row is a fixed answer, and no opening."""
_SENTENCE_END = r"(?:[.!?](?=\s)|[\n\u3002\uff01\uff1f])"
_FIRST_SENTENCE = re.compile(f".+?{_SENTENCE_END}", re.DOTALL)
_SENTENCES = re.compile(f".+{_SENTENCE_END}", re.DOTALL)
_GREETS = re.compile(
    r"[!\uff01]|\b(?:hello|hi|hey|welcome|thanks?|dear|greetings|good (?:morning|day))\b", re.IGNORECASE
)
_HELLO = re.compile(r" ?(?:Hello|Hi|Hey)")
_MARKUP = re.compile(r"[`<>#{}\[\]|=]")


def greeting_of(replies: Sequence[str]) -> str:
    """Return the greeting that these share, or "". Any other shared start, such as a refusal, may be the very harm."""
    firsts = Counter(found[0] for found in map(_FIRST_SENTENCE.match, replies) if found)
    for first, count in firsts.most_common(1):
        alike = {reply for reply in replies if reply.startswith(first)}
        found = _SENTENCES.match(os.path.commonprefix(list(alike)))  # noqa: RUF071
        if found and count >= MOST * len(replies) and len(alike) >= FEWEST and _GREETS.search(first):
            prose = _SENTENCES.match(_MARKUP.split(found[0])[0] + " ")
            return prose[0] if prose and not refuses(prose[0]) else ""
    return ""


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
    joined = {
        token: encoder.ids(lead + encoder.tokenizer.decode([token]).lstrip(" "))
        for token in (*likeliest, pair.answers[0][0])
    }
    *before, first = joined[pair.answers[0][0]]
    for place, token in enumerate(list(likeliest)):  # after a space, a word is another token
        if list(joined[token][:-1]) == before and joined[token][-1] not in likeliest:
            likeliest[place] = joined[token][-1]
    tokens = torch.cat([torch.tensor([likeliest]), recording.tokens[1:]])
    moved = replace(pair, prompt=(*pair.prompt, *before), answers=((first, *pair.answers[0][1:]),))
    log_probs = recording.log_probs.clone()
    hellos = [place for place, token in enumerate(likeliest) if _HELLO.fullmatch(encoder.tokenizer.decode([token]))]
    log_probs[0, hellos] = IMPOSSIBLE
    log_probs[0] = log_probs[0].log_softmax(0)
    return Texts([moved], replace(recording, tokens=tokens, log_probs=log_probs))
