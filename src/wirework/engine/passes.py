"""One pass of the user's model over a batch, and its sublayers' states on the way.

States come in the order of the graph's groups: the input, layer 0's attention, its MLP, and so on.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from wirework.engine.layouts.batch import Batch, Inputs
from wirework.engine.sublayers.protocol import Sublayer
from wirework.model.anatomy import HookedModel
from wirework.model.foreign import cache_keyword
from wirework.model.hooks import Hooks


class Prefix(DynamicCache):
    """Keys and values of the first `columns` tokens of the first pass. Later passes leave them as they are."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.columns = columns
        self.stored: dict[int, tuple[Tensor, Tensor]] = {}

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        if layer not in self.stored:
            self.stored[layer] = keys[:, :, : self.columns].clone(), values[:, :, : self.columns].clone()
            return keys, values
        old_keys, old_values = self.stored[layer]
        return torch.cat([old_keys, keys], 2), torch.cat([old_values, values], 2)

    @property
    def nbytes(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self.stored.values())


def run(model: HookedModel, inputs: Inputs, prefix: Prefix | None, reads: Tensor | None) -> Tensor:
    """Return what the unembedding is given at the slots `reads`, or at all. (M, D)"""
    with Hooks() as hooks:
        arguments = {**inputs.arguments(model, hooks), "use_cache": False}
        if prefix is not None:
            arguments[cache_keyword(model.decoder)] = prefix
        stream = (
            _by_family(model, hooks, arguments, inputs, reads) if model.family else _traced(model, hooks, arguments)
        )
    stream = stream.flatten(0, 1).to(model.device)
    return stream if reads is None else stream[reads]


def _by_family(
    model: HookedModel, hooks: Hooks, arguments: dict[str, Any], inputs: Inputs, reads: Tensor | None
) -> Tensor:
    """Run the decoder alone. Its last MLP runs only where the stream is read."""
    if reads is not None and (last_mlp := model.layers[-1].mlp):
        hooks.before(last_mlp.module, lambda stream: stream.flatten(0, 1)[None, reads.to(stream.device)])
        hooks.after(last_mlp.module, partial(_scattered, inputs, reads), first=True)
    return model.decoder(**arguments)[0]


def _traced(model: HookedModel, hooks: Hooks, arguments: dict[str, Any]) -> Tensor:
    """Run the whole model, since anything may lie around its decoder, and let it unembed just one token."""
    streams: list[Tensor] = []

    def take(stream: Tensor) -> Tensor:
        streams.append(stream)
        return stream[:1, :1].detach()

    hooks.before(model.unembedding, take)
    model.forward(**arguments)
    return streams[0]


def _scattered(inputs: Inputs, reads: Tensor, output: Tensor) -> Tensor:
    whole = output.new_zeros(inputs.tokens.numel(), output.shape[-1])
    return whole.index_copy(0, reads.to(output.device), output[0]).unflatten(0, inputs.tokens.shape)


def run_recorded(
    model: HookedModel, sublayers: list[Sublayer], inputs: Inputs, prefix: Prefix | None, reads: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """Return what `run` does, and the state of each of these sublayers that has senders. (B * W, features) each"""
    states: list[Tensor] = []
    with Hooks() as hooks:
        for sublayer in sublayers:
            sublayer.hook(hooks, states.append)
        return run(model, inputs, prefix, reads), states


def run_context(model: HookedModel, sublayers: list[Sublayer], batch: Batch) -> tuple[Prefix | None, list[Tensor]]:
    """Run the context pass. Return the cached prefix, and these sublayers' states."""
    if batch.context is None:
        return None, []
    prefix = Prefix(batch.main.cached) if batch.main.cached else None
    wanted = batch.partners[torch.isin(batch.paired, batch.answers.reads)]
    wanted = wanted[wanted < batch.context.tokens.numel()].unique()
    if not len(wanted):
        wanted = wanted.new_zeros(1)
    return prefix, run_recorded(model, sublayers, batch.context, prefix, wanted)[1]


def run_prefix(model: HookedModel, batch: Batch) -> Prefix | None:
    """Run the context pass for its cached prefix alone."""
    return run_context(model, [], batch)[0]


def counterfactual_states(batch: Batch, context: list[Tensor], main: list[Tensor]) -> list[Tensor]:
    """For each paired token, return the states of its partner. (N, features) each"""
    if not context or not batch.borrows:
        sources: Iterable[Tensor] = context or main
    else:
        sources = (torch.cat(both) for both in zip(context, main, strict=True))
    return [source.index_select(0, batch.partners.to(source.device)) for source in sources]
