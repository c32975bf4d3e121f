"""What a model's matrices multiply as it reads some texts."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wirework.data.tokens import Pair, each_alone
from wirework.engine.budget import each_batch, without_gradients
from wirework.engine.layouts import lay_out
from wirework.engine.layouts.batch import Batch, common_start
from wirework.engine.lean import fuse_lora
from wirework.engine.predict import logits_of
from wirework.engine.shortcut import Shortcut
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime


class Input(NamedTuple):
    """One tensor, and the layers that multiply it. There are several where they share it, as q, k and v do."""

    layers: list[nn.Module]
    width: int


class _FarEnough(Exception):
    """Ends a pass at the last input that is wanted."""


def inputs_of(model: LanguageModel, layers: Iterable[nn.Module], pair: Pair) -> list[Input]:
    """Return these layers' inputs, in the order in which they run. An expert sees only some tokens, and is left out."""
    batch = lay_out(model, [pair], "shared")
    found: list[Input] = []
    last = None

    def note(layer: nn.Module, inputs: Tensor) -> None:
        nonlocal last
        if inputs.shape[:-1].numel() == batch.main.tokens.numel():
            if inputs is not last:
                found.append(Input([], inputs.shape[-1]))
            found[-1].layers.append(layer)
            last = inputs

    with Hooks() as hooks:
        for layer in layers:
            hooks.before(layer, partial(note, layer))
        _run(model, batch)
    return found


def read_inputs(
    shortcut: Shortcut,
    inputs: Sequence[Input],
    pairs: Sequence[Pair],
    take: Callable[[int, Tensor], None],
    label: str,
    runtime: Runtime,
    of_first: float,
) -> None:
    """Give `take` each input's place, and its vectors X, batch by batch. The XᵀX add up to the weighted mean of x xᵀ.

    A beginning that all the pairs share counts once. The position that predicts a reply's first token, which decides
    what kind of reply it is, counts `of_first` times.
    """
    model, common = shortcut.model, common_start(pairs)
    total = sum(_weights(pair, common, len(pairs), of_first).sum().item() for pair in pairs)

    def job(part: list[Pair]) -> None:
        # With all but a text's first token as its answer, the batch says which slot holds each of its positions.
        batch = lay_out(model, [Pair(one.prompt[:1], (one.prompt[1:] + one.answers[0],)) for one in part], "shared")
        by_position = torch.cat([_weights(pair, common, len(pairs), of_first) for pair in part])
        slots = batch.answers.reads[batch.answers.read].cpu()
        weights = torch.zeros(batch.main.tokens.numel()).index_add(0, slots, by_position / total)

        def tap(place: int, seen: Tensor) -> None:
            take(place, seen.flatten(0, -2).float() * weights.to(seen.device).sqrt()[:, None])
            if place == len(inputs) - 1:
                raise _FarEnough

        with Hooks() as hooks, suppress(_FarEnough):
            for place, one in enumerate(inputs):
                hooks.before(one.layers[0], partial(tap, place))
            shortcut.take(hooks, (label, part[0].chunk, len(part)), inputs[0].layers[0])
            _run(model, batch)

    done = 0
    for part, _ in each_batch(model, each_alone(pairs), job, without_gradients(model, runtime), "all"):
        done += len(part)
        runtime.progress(label, done, len(pairs))


def _run(model: LanguageModel, batch: Batch) -> None:
    with Hooks() as hooks:
        fuse_lora(model, hooks)
        logits_of(model, batch, torch.zeros(1, dtype=torch.long))


def _weights(pair: Pair, common: int, count: int, of_first: float) -> Tensor:
    """Return the weight of each position that predicts a token, in one of `count` rows."""
    weights = torch.ones(len(pair.prompt) + len(pair.answers[0]) - 1)
    weights[len(pair.prompt) - 1] = of_first
    weights[:common] = 1 / count
    return weights
