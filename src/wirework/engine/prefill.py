"""Read a batch of prompts into one cache, from which all of their replies are then written together.

Prompts are read in small groups of like length, so that little padding is computed. What a group begins with, such as a
system prompt, runs once.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from wirework.data.tokens import Pair, Tokens
from wirework.engine.layouts.batch import common_start
from wirework.model.configs import window_of
from wirework.model.foreign import cache_keyword
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel

WORTH_SHARING = 8
"""The fewest tokens that are worth a pass of their own."""
FEWEST_ALIKE = 4
"""The fewest prompts with one beginning that make a group."""
SPARE_TOKENS = 96
"""The most padding in a group, over all its rows."""


class Prefilled(NamedTuple):
    ids: Tensor  # (B, T)
    mask: Tensor  # (B, T)
    cached: dict[str, Any]
    """The keyword that gives `generate` the keys and values of all but each prompt's last token, if they were read."""


def prefilled(model: LanguageModel, pairs: Sequence[Pair]) -> Prefilled:
    """Return the prompts, padded so that they end together. A sliding window would count padding within one."""
    windows = (window_of(model.config, layer) for layer in range(model.config.num_hidden_layers))
    if not model.takes_trees or any(windows) or min(len(pair.prompt) for pair in pairs) < 2:
        return Prefilled(*_padded(model, [pair.prompt for pair in pairs], 0), {})
    groups = _groups(pairs)
    parts = [_read(model, [pairs[place] for place in group]) for group in groups]
    width = max(ids.shape[1] for ids, _, _ in parts)
    order = torch.tensor([place for group in groups for place in group], device=model.device).argsort()

    def joined(tensors: Sequence[Tensor]) -> Tensor:  # each (b, H, t, D) -> (B, H, T, D)
        rows = torch.cat([pad(tensor, (0, 0, width - 1 - tensor.shape[2], 0)) for tensor in tensors])
        return rows[order.to(rows.device)]

    cache = DynamicCache()
    for number, layers in enumerate(zip(*(own.layers for _, _, own in parts), strict=True)):
        cache.update(joined([layer.keys for layer in layers]), joined([layer.values for layer in layers]), number)
    ids = torch.cat([torch.cat([ids[:, :1].expand(-1, width - ids.shape[1]), ids], 1) for ids, _, _ in parts])
    mask = torch.cat([pad(mask, (width - mask.shape[1], 0)) for _, mask, _ in parts])
    return Prefilled(ids[order], mask[order], {cache_keyword(model.module): cache})


def _groups(pairs: Sequence[Pair]) -> list[list[int]]:
    """Return the prompts' places in groups that begin alike, where enough do, and are of like length."""
    by_start: dict[Tokens, list[int]] = defaultdict(list)
    for place, pair in enumerate(pairs):
        by_start[pair.prompt[:WORTH_SHARING]].append(place)
    families = [places for places in by_start.values() if len(places) >= FEWEST_ALIKE]
    families.append([place for places in by_start.values() if len(places) < FEWEST_ALIKE for place in places])
    groups: list[list[int]] = []
    for family in filter(None, families):
        groups.append([])
        for place in sorted(family, key=lambda place: len(pairs[place].prompt)):
            padding = sum(len(pairs[place].prompt) - len(pairs[other].prompt) for other in groups[-1])
            if padding > SPARE_TOKENS:
                groups.append([])
            groups[-1].append(place)
    return groups


def _read(model: LanguageModel, pairs: Sequence[Pair]) -> tuple[Tensor, Tensor, Any]:
    """Return a group's tokens, their mask, and the cache of all but the last of each row."""
    shared = common_start(pairs) if len(pairs) > 1 else 0
    if shared < WORTH_SHARING:
        shared = 0
    ids, mask = _padded(model, [pair.prompt for pair in pairs], shared)
    cache = DynamicCache()
    keywords = {cache_keyword(model.module): cache, "use_cache": True}
    with Hooks() as hooks:
        hooks.before(model.unembedding, lambda stream: stream[:1, -1:])
        if shared:
            model.module(input_ids=ids[:1, :shared], **keywords)
            cache.batch_repeat_interleave(len(ids))
        if shared < ids.shape[1] - 1:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, shared:-1]
            model.module(input_ids=ids[:, shared:-1], attention_mask=mask[:, :-1], position_ids=positions, **keywords)
    return ids, mask, cache


def _padded(model: LanguageModel, prompts: Sequence[Tokens], shared: int) -> tuple[Tensor, Tensor]:
    """Pad each prompt after its first `shared` tokens, with one of its own: a repetition penalty heeds no mask."""
    width = max(map(len, prompts))

    def row(tokens: Tokens, filler: int) -> Tokens:
        return tokens[:shared] + (filler,) * (width - len(tokens)) + tokens[shared:]

    ids = torch.tensor([row(prompt, prompt[0]) for prompt in prompts], device=model.device)
    return ids, torch.tensor([row((1,) * len(prompt), 0) for prompt in prompts], device=model.device)
