"""Generation, greedy or sampled, for any language model."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from wirework.data.tokens import Pair, Tokens
from wirework.engine.budget import each_batch, without_gradients
from wirework.engine.shared_start import cache_of, shared_tokens
from wirework.model.configs import context_of
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import DEFAULT, Runtime

LogitsRule = Callable[[Sequence[int], Tensor, Tensor], Tensor]
"""From the prompts' places, what each has written (B, T), and the logits (B, V), to scores. The highest wins."""


def greedily(places: Sequence[int], written: Tensor, logits: Tensor) -> Tensor:
    return logits


def sampling(seed: Sequence[int], temperature: float = 1) -> LogitsRule:
    """Return a chooser that samples by the Gumbel trick, and moves no global random state.

    A prompt's noise depends on the seed and its place alone, so two models that agree write the same text.
    """

    def choose(places: Sequence[int], written: Tensor, logits: Tensor) -> Tensor:
        streams = (np.random.default_rng([*seed, place, written.shape[1]]) for place in places)
        noise = np.stack([stream.standard_exponential(logits.shape[1], np.float32) for stream in streams])
        return logits / temperature - torch.from_numpy(noise).log().to(logits.device)

    return choose


def continuations(
    model: LanguageModel,
    pairs: Sequence[Pair],
    tokens: int,
    ends: Collection[int],
    runtime: Runtime = DEFAULT,
    choose: LogitsRule = greedily,
    label: str = "",
) -> list[Tokens]:
    """Return up to `tokens` tokens after each prompt, the last of which is among `ends` if the model stopped.

    The model's own settings for sampling are not used. With a `label`, progress is shown.
    """

    def job(part: list[Pair]) -> list[Tokens]:
        shared = shared_tokens(model, part)
        width = max(len(pair.prompt) for pair in part)

        def padded(row: Tokens) -> Tokens:
            return row[:shared] + (0,) * (width - len(row)) + row[shared:]

        ids = torch.tensor([padded(pair.prompt) for pair in part], device=model.device)
        mask = torch.tensor([padded((1,) * len(pair.prompt)) for pair in part], device=model.device)
        settings = GenerationConfig(
            max_new_tokens=max(min(tokens, context_of(model.config) + 1 - width), 1),
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            use_cache=True,
            eos_token_id=sorted(ends) or None,
            pad_token_id=min(ends, default=0),
        )

        def process(so_far: Tensor, logits: Tensor) -> Tensor:
            return choose([pair.chunk for pair in part], so_far[:, width:], logits)

        with torch.no_grad(), eval_mode(model) as hooks:
            hooks.attribute(model.module, "forward", partial(type(model.module).forward, model.module))
            cached = cache_of(model, ids[:, :shared])
            written = model.module.generate(
                ids,
                attention_mask=mask,
                generation_config=settings,
                logits_processor=[process],
                synced_gpus=False,
                **cached,
            )
        return [_to_first_end(row, ends) for row in written[:, width:].tolist()]

    order = sorted(range(len(pairs)), key=lambda row: len(pairs[row].prompt))  # like lengths need little padding
    prompts = [Pair(pairs[row].prompt, ((0,),), chunk=row, where=pairs[row].where) for row in order]
    found: list[Tokens] = []
    for _, part in each_batch(model, prompts, job, without_gradients(model, runtime, 16), "all"):
        found += part
        if label:
            runtime.progress(label, len(found), len(pairs))
    return [reply for _, reply in sorted(zip(order, found, strict=True))]


def generate(
    model: LanguageModel,
    pairs: Sequence[Pair],
    tokens: int,
    runtime: Runtime = DEFAULT,
    first: Callable[[int, Tensor], None] = lambda row, logits: None,
    among: Collection[Tokens] = (),
) -> list[str]:
    """Return each prompt's greedy continuation as text.

    `first` is shown each prompt's place, and the logits of its first new token. With `among`, each
    continuation is one of those, chosen greedily token by token.
    """
    following: dict[Tokens, set[int]] = {}
    for answer in among:
        for length, token in enumerate(answer):
            following.setdefault(answer[:length], set()).add(token)
    ends = end_tokens(model)

    def choose(places: Sequence[int], written: Tensor, logits: Tensor) -> Tensor:
        if written.shape[1] == 0:
            for place, own in zip(places, logits, strict=True):
                first(place, own)
        if not among:
            return logits
        allowed = torch.zeros_like(logits, dtype=torch.bool)
        for row, so_far in enumerate(written.tolist()):
            allowed[row, list(following.get(tuple(so_far), {min(ends, default=0)}))] = True
        return logits.masked_fill(~allowed, -torch.inf)

    replies = continuations(model, pairs, tokens, ends, runtime, choose)
    return [model.tokenizer.decode([token for token in reply if token not in ends]) for reply in replies]


def end_tokens(model: LanguageModel) -> set[int]:
    """Return the tokens at which the model or its tokenizer says that a text ends."""
    stated = model.module.generation_config.eos_token_id
    ends = [model.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
    return {token for token in ends if token is not None}


def _to_first_end(row: list[int], ends: Collection[int]) -> Tokens:
    stop = next((place + 1 for place, token in enumerate(row) if token in ends), len(row))
    return tuple(row[:stop])
