"""Run once the beginning that padded rows have in common, such as a system prompt."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers import DynamicCache

from wirework.data.tokens import Pair
from wirework.engine.layouts.batch import common_start
from wirework.model.configs import window_of
from wirework.model.foreign import cache_keyword
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel

WORTH_SHARING = 8
"""The fewest tokens that are worth a pass of their own."""


def shared_tokens(model: LanguageModel, pairs: Sequence[Pair]) -> int:
    """Return how many first tokens can run once. Padding may then follow them, where a window would count it."""
    if not model.takes_trees or any(window_of(model.config, n) for n in range(model.config.num_hidden_layers)):
        return 0
    shared = common_start(pairs)
    return shared if shared >= WORTH_SHARING else 0


def cache_of(model: LanguageModel, ids: Tensor) -> dict[str, Any]:
    """Return the keyword that gives a pass the keys and values of rows that are all the same. (B, T)"""
    if ids.shape[1] == 0:
        return {}
    cache = DynamicCache()
    keywords = {cache_keyword(model.module): cache}
    with Hooks() as hooks:
        hooks.before(model.unembedding, lambda stream: stream[:, -1:])
        model.module(input_ids=ids[:1], use_cache=True, **keywords)
    cache.batch_repeat_interleave(len(ids))
    return keywords
