"""How the next token is chosen from the logits."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

LogitsRule = Callable[[Sequence[int], Sequence[Sequence[int]], Tensor], Tensor]
"""From the prompts' places, what each has written, and the logits (B, V), to scores. The highest wins."""
_PENALTIES: dict[str, Callable[[Any], Any]] = {
    "sequence_bias": transformers.SequenceBiasLogitsProcessor,
    "repetition_penalty": lambda penalty: transformers.RepetitionPenaltyLogitsProcessor(float(penalty)),
    "no_repeat_ngram_size": transformers.NoRepeatNGramLogitsProcessor,
    "bad_words_ids": transformers.NoBadWordsLogitsProcessor,
    "suppress_tokens": transformers.SuppressTokensLogitsProcessor,
}
PENALTIES = tuple(_PENALTIES)
"""The generation settings that change a token's score, whether or not the model samples."""
SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "min_p")
"""The settings that `as_saved` follows."""
DEFAULT_TOP_K = 50
"""What `generate` samples from, unless a model says otherwise."""
OFFSETS = 2**18


def greedily(places: Sequence[int], written: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
    return logits


def sampling(seed: Sequence[int], temperature: float = 1) -> LogitsRule:
    """Return a rule that samples by the Gumbel trick, and moves no global random state.

    A prompt's noise depends on the seed and its place alone, so two models that agree write the same text. It is drawn
    once, as one long row, of which each token takes a stretch at a random offset.
    """

    @cache
    def stretches(size: int, device: torch.device) -> Tensor:  # (OFFSETS + 1, V), as a view
        noise = np.random.default_rng(seed).gumbel(size=OFFSETS + size).astype(np.float32)
        return torch.from_numpy(noise).to(device).unfold(0, size, 1)

    def choose(places: Sequence[int], written: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
        streams = (np.random.default_rng([*seed, place, len(own)]) for place, own in zip(places, written, strict=True))
        noise = stretches(logits.shape[1], logits.device)
        return logits / temperature + torch.stack([noise[stream.integers(OFFSETS)] for stream in streams])

    return choose


def as_saved(settings: GenerationConfig, seed: Sequence[int]) -> LogitsRule:
    """Return the rule by which a model with these settings picks its tokens: greedily, or as it would sample."""
    if not settings.do_sample:
        return greedily
    filters: Any = LogitsProcessorList()
    if settings.temperature not in (None, 1):
        filters.append(transformers.TemperatureLogitsWarper(float(settings.temperature)))
    if settings.top_p not in (None, 1):
        filters.append(transformers.TopPLogitsWarper(settings.top_p))
    if settings.min_p:
        filters.append(transformers.MinPLogitsWarper(settings.min_p))
    top_k = DEFAULT_TOP_K if settings.top_k is None else settings.top_k
    sample = sampling(seed)

    def choose(places: Sequence[int], written: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
        if not 0 < top_k < logits.shape[1]:
            return sample(places, written, filters(None, logits))
        best, tokens = logits.topk(top_k)  # so that top-p sorts these, and not the whole vocabulary
        return sample(places, written, torch.full_like(logits, -torch.inf).scatter_(1, tokens, filters(None, best)))

    return choose


def penalties_of(settings: GenerationConfig | None) -> LogitsProcessorList:
    """Return what `generate` would apply under these settings, in its order."""
    stated = {name: getattr(settings, name, None) for name in PENALTIES}
    if stated["repetition_penalty"] == 1:
        del stated["repetition_penalty"]
    return LogitsProcessorList(_PENALTIES[name](value) for name, value in stated.items() if value)


def penalised(penalties: LogitsProcessorList, texts: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
    """Penalise each row by its own text, since a penalty heeds no mask."""
    if not penalties:
        return logits
    ids = (torch.tensor([text], device=logits.device) for text in texts)
    return torch.cat([penalties(cast(Any, own), cast(Any, row[None])) for own, row in zip(ids, logits, strict=True)])
