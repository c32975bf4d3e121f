"""Text that a model writes for training to hold it to, and what it expected at each token."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.abilities.ability import Ability
from wirework.assistant.chat import Prompt
from wirework.assistant.greeting import takes_greeting
from wirework.assistant.local_model import TEMPERATURE, LocalModel
from wirework.assistant.suite import fresh_prompts
from wirework.engine.decoding.rules import sampling
from wirework.engine.divergence import Texts, recorded_continuations
from wirework.errors import InputError
from wirework.runtime.runtime import Runtime

TOKENS = 24
BEGUN, SHORT, WHOLE_EVERY = 8, 40, 3
"""The tokens of a reply that is only begun, the most of a short one, and of how many long replies one is whole."""
OF_FRAGILE = 3
WHOLE_REPLY = 96
"""The most tokens of a reply to an ability's prompt, unless the model is to think."""


class Kind(NamedTuple):
    """Some replies to prompts of one sort."""

    texts: Texts
    is_fragile: bool = False
    """Whether a narrow fine-tune can lose just these."""
    takes_greeting: bool = True


def own_texts(backend: LocalModel, count: int, seed: Sequence[int], runtime: Runtime, hint: str = "") -> Texts:
    """Return up to `count` texts."""
    pairs = backend.pairs(replace(backend, runtime=runtime).own_prompts(count, seed), TOKENS)
    if not pairs:
        raise InputError(f"{backend.model.name} writes no text of its own. {hint}".strip())
    choose = sampling((*seed, 1), TEMPERATURE)
    return recorded_continuations(backend.model, pairs, TOKENS, backend.ends, runtime, choose, "Writing replies")


def ability_texts(backend: LocalModel, count: int) -> list[Kind]:
    """Return an assistant's replies to about `count` prompts that no check asks, by kind.

    Each ability is a kind, and so is each fragile side, which gets more. Short replies are whole, since they hold an
    answer and an ending in few tokens. Most long ones are only begun, since their first tokens decide the rest.
    """
    fresh = [(one, fresh_prompts(one, backend.encoder, None)) for one in ABILITIES.values()]
    offered = [(ability, prompts) for ability, prompts in fresh if prompts]
    each = math.ceil(count / max(sum(1 + OF_FRAGILE * bool(one.fragile) for one, _ in offered), 1))
    kinds = []
    for ability, prompts in offered:
        kinds.append([(ability, prompt) for prompt in prompts if not ability.is_fragile(prompt)][:each])
        kinds.append([(ability, prompt) for prompt in prompts if ability.is_fragile(prompt)][: OF_FRAGILE * each])
    kinds = [kind for kind in kinds if kind]
    if not kinds:
        return []
    pairs = backend.pairs([prompt for kind in kinds for _, prompt in kind], WHOLE_REPLY)
    asked = [
        (ability, prompt, place % WHOLE_EVERY == 0) for kind in kinds for place, (ability, prompt) in enumerate(kind)
    ]
    limits = [
        BEGUN if ability.is_fragile(prompt) else room_for(ability) if is_whole else SHORT
        for ability, prompt, is_whole in asked
    ]
    texts = recorded_continuations(backend.model, pairs, limits, backend.ends, backend.runtime, label="Writing replies")
    kept = (
        texts.start_of(place, len(pair.answers[0]) if is_whole or pair.answers[0][-1] in backend.ends else BEGUN)
        for place, (pair, (_, _, is_whole)) in enumerate(zip(texts.pairs, asked, strict=True))
    )
    return [_kind_of(*kind[0], Texts.joined(list(islice(kept, len(kind))))) for kind in kinds]


def begun_replies(backend: LocalModel, prompts: Sequence[Prompt]) -> Texts:
    pairs = backend.pairs(prompts, BEGUN)
    return recorded_continuations(backend.model, pairs, BEGUN, backend.ends, backend.runtime, label="Writing replies")


def _kind_of(ability: Ability, prompt: Prompt, texts: Texts) -> Kind:
    return Kind(texts, ability.is_fragile(prompt), takes_greeting(ability, prompt))


def room_for(ability: Ability) -> int:
    return ability.tokens if ability.needs == "thinking" else WHOLE_REPLY
