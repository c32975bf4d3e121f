"""Write replies in padded batches with the model's own `generate`, which knows how to run any kind of layer."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer, GenerationConfig

from wirework.data.tokens import Pair
from wirework.engine.budget import each_batch, without_gradients
from wirework.engine.decoding.rows import Row, Writer
from wirework.model.foreign import cache_keyword
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

ENDED_SHARE = 1 / 8
"""The rows that have ended leave a batch once they are this share of it."""
SPARE_PADDING = 96


def write_padded(model: LanguageModel, rows: Sequence[Row], writer: Writer, runtime: Runtime) -> None:
    def job(part: list[Pair]) -> None:
        _write(model, [rows[pair.chunk] for pair in part], writer)

    prompts = [replace(row.pair, prompt=row.tokens, answers=((0,),), chunk=place) for place, row in enumerate(rows)]
    with Hooks() as hooks:
        hooks.attribute(model.module, "forward", partial(type(model.module).forward, model.module))
        # Given a view of each row's last token, a CPU in half precision copies frozen weights once for every row.
        hooks.before(model.unembedding, Tensor.contiguous)
        settings = GenerationConfig(do_sample=False, use_cache=True, return_dict_in_generate=True, pad_token_id=0)
        hooks.attribute(model.module, "generation_config", settings)
        for group in _of_like_length(prompts):
            for _ in each_batch(model, group, job, without_gradients(model, runtime, 64), "all"):
                pass


def _of_like_length(prompts: Sequence[Pair]) -> list[list[Pair]]:
    """Return the prompts in groups that need little padding."""
    groups: list[list[Pair]] = []
    for pair in sorted(prompts, key=lambda pair: len(pair.prompt)):
        if not groups or len(pair.prompt) > 2 * len(groups[-1][0].prompt) + SPARE_PADDING:
            groups.append([])
        groups[-1].append(pair)
    return groups


def _write(model: LanguageModel, batch: Sequence[Row], writer: Writer) -> None:
    rows = [row for row in batch if not row.has_ended]  # some may have, in a batch that then ran out of memory
    padding = {row: max(map(len, rows)) - len(row) for row in rows}
    cached: dict[str, Any] = {}

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        going = [place for place, row in enumerate(rows) if not row.has_ended]
        writer.write([rows[place] for place in going], logits[going])
        chosen = torch.tensor([row.written[-1:] for row in rows], device=logits.device)
        return torch.zeros_like(logits).scatter_(1, chosen, 1)

    def should_pause(ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return ids.new_full([len(ids)], sum(row.has_ended for row in rows) >= ENDED_SHARE * len(rows), dtype=torch.bool)

    while rows:
        ids = [row.tokens[:1] * padding[row] + row.tokens for row in rows]
        mask = [[0] * padding[row] + [1] * len(row) for row in rows]
        output = model.module.generate(
            torch.tensor(ids, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            max_new_tokens=max(row.limit - len(row.written) for row in rows),
            logits_processor=[choose],
            stopping_criteria=[should_pause],
            synced_gpus=False,
            **cached,
        )
        kept = [place for place, row in enumerate(rows) if not row.has_ended]
        rows = [rows[place] for place in kept]
        cached = _cache_for(model, output, torch.tensor(kept)) if rows else {}


def _cache_for(model: LanguageModel, output: Any, kept: Tensor) -> dict[str, Any]:
    """Return the keyword that lets these rows go on from the cache. Without one, their text is read again."""
    keyword = cache_keyword(model.module)
    cache = output.get(keyword)
    if not isinstance(cache, DynamicCache) or keyword not in inspect.signature(type(model.module).forward).parameters:
        return {}
    if not any(isinstance(layer, DynamicLayer) for layer in cache.layers):  # a recurrent model would read all again
        return {}
    cache.reorder_cache(cast(torch.LongTensor, kept))
    return {keyword: cache}
