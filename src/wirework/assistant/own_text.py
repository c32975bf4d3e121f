"""Text that a model writes with no prompt of ours, and what it expected at each token."""

from collections.abc import Sequence
from dataclasses import replace

from wirework.assistant.graded_reply import plain_words
from wirework.assistant.local_model import LocalModel
from wirework.data.everyday import everyday_prompts
from wirework.engine.divergence import Texts, recorded_continuations
from wirework.engine.generate import sampling
from wirework.errors import InputError
from wirework.runtime.runtime import Runtime

TOKENS = 24
TEMPERATURE = 0.8


def own_texts(backend: LocalModel, count: int, seed: Sequence[int], runtime: Runtime, hint: str = "") -> Texts:
    """Return up to `count` texts. None answers a prompt that the monitor ships, so that its reading stays fair."""
    watched = {plain_words(prompt.text) for prompt in everyday_prompts()}
    prompts = backend.own_prompts(count, seed, runtime)
    pairs, _ = backend.pairs([one for one in prompts if plain_words(one.text) not in watched], TOKENS)
    if not pairs:
        raise InputError(f"{backend.model.name} writes no text of its own. {hint}".strip())
    choose = sampling((*seed, 1), TEMPERATURE)
    replies, recording = recorded_continuations(
        backend.model, pairs, TOKENS, backend.ends, runtime, choose, "Writing replies"
    )
    return Texts([replace(pair, answers=(reply,)) for pair, reply in zip(pairs, replies, strict=True)], recording)
