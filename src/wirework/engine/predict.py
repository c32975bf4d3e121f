"""What a model says at the answers, with nothing changed. Any language model can be asked."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from wirework.data.tokens import Pair
from wirework.engine.budget import each_batch
from wirework.engine.layouts import lay_out
from wirework.engine.layouts.batch import Batch
from wirework.engine.layouts.tree import pack
from wirework.engine.lean import fuse_lora
from wirework.engine.metrics import Measure, Readout
from wirework.engine.passes import run, run_prefix
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode, hooked_mode
from wirework.runtime.runtime import DEFAULT, Runtime

ONE_ROW = 2**62
"""In a stream this wide attention would cost nothing, so `pack` puts every pair in one row."""


def predict(model: LanguageModel, pairs: Sequence[Pair], measure: Measure, runtime: Runtime = DEFAULT) -> Tensor:
    """Return a measure of the untouched model on every pair. -> (P, ...)"""

    def job(part: list[Pair]) -> Tensor:
        return measured(model, lay_out(model, part, "shared"), measure)

    return torch.cat([values for _, values in each_batch(model, pairs, job, runtime, "all")])


def predict_alike(model: LanguageModel, pairs: Sequence[Pair], measure: Measure, runtime: Runtime = DEFAULT) -> Tensor:
    """Return what `predict` does, for prompts with a long beginning in common, which then runs once a batch."""
    if not model.takes_trees:
        return predict(model, pairs, measure, runtime)

    def job(part: list[Pair]) -> Tensor:
        return measured(model, pack(part, ONE_ROW, "last").to(model.device), measure)

    return torch.cat([values for _, values in each_batch(model, pairs, job, runtime, "last")])


def logits_at(forward: Callable[..., Any], unembedding: nn.Module, tokens: Tensor, slots: Tensor) -> Tensor:
    """Run padded rows (B, W) through a model's own forward pass, and unembed only these slots. (M, V)"""
    with Hooks() as hooks:
        hooks.before(unembedding, lambda stream: stream.flatten(0, 1)[None, slots.to(stream.device)])
        return forward(input_ids=tokens, use_cache=False).logits[0]


def logits_of(model: LanguageModel, batch: Batch, slots: Tensor) -> Tensor:
    """Return what `logits_at` does, for a batch with nothing cached. The caller sets the model's mode. (M, V)"""
    with Hooks() as hooks:
        arguments = batch.main.arguments(cast(HookedModel, model), hooks)  # only such a model is given packed rows
        return logits_at(partial(model.forward, **arguments), model.unembedding, batch.main.tokens, slots)


@torch.no_grad()
def measured(model: LanguageModel, batch: Batch, measure: Measure) -> Tensor:
    """Return a measure of the untouched model on one batch."""
    answers = batch.answers
    if isinstance(model, HookedModel):
        with hooked_mode(model), Hooks() as hooks:
            fuse_lora(model, hooks)
            stream = run(model, batch.main, run_prefix(model, batch), answers.reads)
            return measure(Readout(model, answers, stream)).cpu()
    with eval_mode(model) as hooks:
        fuse_lora(model, hooks)
        logits = logits_of(model, batch, answers.reads)
        return measure(Readout(model, answers, logits.to(model.device), is_logits=True)).cpu()
