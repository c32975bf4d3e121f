"""Greedy generation, for any language model."""

from collections.abc import Callable, Collection, Sequence
from itertools import takewhile

import torch
from torch import Tensor
from transformers import GenerationConfig

from wirework.data.tokens import Pair, Tokens
from wirework.engine.budget import each_batch
from wirework.model.configs import context_of
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import DEFAULT, Runtime


def generate(
    model: LanguageModel,
    pairs: Sequence[Pair],
    tokens: int,
    runtime: Runtime = DEFAULT,
    first: Callable[[int, Tensor], None] = lambda row, logits: None,
    among: Collection[Tokens] = (),
) -> list[str]:
    """Return each prompt's greedy continuation, whatever sampling the model's own settings ask for.

    `first` is shown each prompt's place, and the logits of its first new token. With `among`, each
    continuation is one of those, chosen greedily token by token.
    """
    if not pairs:
        return []
    following: dict[Tokens, set[int]] = {}
    for answer in among:
        for length, token in enumerate(answer):
            following.setdefault(answer[:length], set()).add(token)
    ends = _end_tokens(model)
    padding = min(ends, default=0)

    def job(part: list[Pair]) -> list[str]:
        width = max(len(pair.prompt) for pair in part)
        ids = torch.tensor([(0,) * (width - len(pair.prompt)) + pair.prompt for pair in part], device=model.device)
        mask = torch.arange(width, 0, -1) <= torch.tensor([[len(pair.prompt)] for pair in part])
        settings = GenerationConfig(
            max_new_tokens=max(min(tokens, context_of(model.config) + 1 - width), 1),
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            use_cache=True,
            eos_token_id=sorted(ends) or None,
            pad_token_id=padding,
        )

        def process(so_far: Tensor, logits: Tensor) -> Tensor:
            if so_far.shape[1] == width:
                for pair, own in zip(part, logits, strict=True):
                    first(pair.chunk, own)
            if not among:
                return logits
            allowed = torch.zeros_like(logits, dtype=torch.bool)
            for row, written in enumerate(so_far[:, width:].tolist()):
                allowed[row, list(following.get(tuple(written), {padding}))] = True
            return logits.masked_fill(~allowed, -torch.inf)

        with torch.no_grad(), eval_mode(model):
            written = model.module.generate(
                ids, attention_mask=mask.to(ids), generation_config=settings, logits_processor=[process]
            )
        replies = [list(takewhile(lambda token: token not in ends, row)) for row in written[:, width:].tolist()]
        return [model.tokenizer.decode(reply) for reply in replies]

    order = sorted(range(len(pairs)), key=lambda row: len(pairs[row].prompt))  # like lengths need little padding
    prompts = [Pair(pairs[row].prompt, ((0,),), chunk=row, where=pairs[row].where) for row in order]
    texts = [text for _, part in each_batch(model, prompts, job, runtime, "all") for text in part]
    return [text for _, text in sorted(zip(order, texts, strict=True))]


def _end_tokens(model: LanguageModel) -> set[int]:
    stated = model.module.generation_config.eos_token_id
    ends = [model.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
    return {token for token in ends if token is not None}
