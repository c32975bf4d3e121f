"""Text that a model writes for training to hold it to, and what it expected at each token."""

import math
from collections.abc import Sequence
from dataclasses import replace

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.abilities.ability import Ability
from wirework.assistant.abilities.stopping import ending_fault
from wirework.assistant.backend import Question
from wirework.assistant.local_model import TEMPERATURE, LocalModel
from wirework.assistant.suite import fresh_prompts
from wirework.engine.decoding.rules import sampling
from wirework.engine.divergence import Texts, recorded, recorded_continuations
from wirework.errors import InputError
from wirework.runtime.runtime import Runtime

TOKENS = 24
WHOLE_REPLY = 96
"""The most tokens of a reply to an ability's prompt, unless the model is to think."""


def own_texts(backend: LocalModel, count: int, seed: Sequence[int], runtime: Runtime, hint: str = "") -> Texts:
    """Return up to `count` texts."""
    pairs = backend.pairs(replace(backend, runtime=runtime).own_prompts(count, seed), TOKENS)
    if not pairs:
        raise InputError(f"{backend.model.name} writes no text of its own. {hint}".strip())
    choose = sampling((*seed, 1), TEMPERATURE)
    replies, recording = recorded_continuations(
        backend.model, pairs, TOKENS, backend.ends, runtime, choose, "Writing replies"
    )
    return Texts([replace(pair, answers=(reply,)) for pair, reply in zip(pairs, replies, strict=True)], recording)


def ability_texts(backend: LocalModel, count: int) -> list[Texts]:
    """Return an assistant's sound replies to about `count` prompts, of every ability alike, that no check asks."""
    each = math.ceil(count / len(ABILITIES))
    asked = [(one, prompt) for one in ABILITIES.values() for prompt in fresh_prompts(one, backend.encoder, each)]
    replies = backend.replies([Question(prompt, room_for(one), place) for place, (one, prompt) in enumerate(asked)])
    sound = [
        replace(backend.pairs([prompt], WHOLE_REPLY)[0], answers=(reply.ids,))
        for (ability, prompt), reply in zip(asked, replies, strict=True)
        if ability.grade(prompt, reply) is None and ending_fault(prompt, reply) is None
    ][:count]
    return [recorded(backend.model, sound, backend.runtime)] if sound else []


def room_for(ability: Ability) -> int:
    return ability.tokens if ability.needs == "thinking" else WHOLE_REPLY
