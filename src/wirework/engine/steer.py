"""Run the model with a head set to a value, or with a vector added to its stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.budget import each_batch
from wirework.engine.layouts import lay_out
from wirework.engine.layouts.batch import Answers, Batch
from wirework.engine.layouts.packing import PackedInputs
from wirework.engine.metrics import Measure, Readout
from wirework.engine.passes import run, run_prefix
from wirework.errors import InputError
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
from wirework.model.modes import hooked_mode
from wirework.runtime.runtime import DEFAULT, Runtime

TOKENS = 384
"""Changes are tried side by side until a pass has this many tokens. Fewer, and reading the weights costs most."""


@dataclass(frozen=True)
class SetHead:
    """Sets a head's output, before its projection, at the prompt's last token."""

    layer: int
    head: int
    value: Tensor  # (Z,)


@dataclass(frozen=True)
class AddVector:
    """Adds a vector to the stream as it leaves a layer, from the prompt's last token on."""

    layer: int
    vector: Tensor  # (D,)


Change = SetHead | AddVector | None


def steer(
    model: HookedModel,
    pairs: Sequence[Pair],
    changes: Sequence[Change],
    measure: Measure,
    runtime: Runtime = DEFAULT,
    label: str = "Steering",
) -> Tensor:
    """Return a measure of every pair under each change alone. What precedes a prompt's last token runs once.

    -> (changes, P, ...)
    """

    def job(batch: Batch, done: int) -> Tensor:
        together, values = max(TOKENS // batch.main.tokens.numel(), 1), list[Tensor]()
        with torch.no_grad(), hooked_mode(model):
            prefix, outputs = run_prefix(model, batch), list[Any]()
            with Hooks() as hooks:
                for layer in model.layers:
                    hooks.after(layer.block, outputs.append)
                run(model, batch.main, prefix, batch.answers.reads)
            for start in range(0, len(changes), together):
                some = changes[start : start + together]
                inputs, answers, slots = _side_by_side(batch, len(some))
                lowest = min(change.layer if change else len(outputs) - 1 for change in some)
                known = _repeating(outputs[lowest - 1], len(some))
                with Hooks() as hooks:
                    for layer in model.layers[:lowest]:  # no change reaches these
                        hooks.attribute(layer.block, "forward", known)
                    for change, own in zip(some, slots, strict=True):
                        if isinstance(change, SetHead):
                            hooks.before(model.heads_of(change.layer).out, partial(_set, change, own[batch.ends]))
                        elif change:
                            hooks.before(model.readers[change.layer + 1], partial(_add, change, own))
                    stream = run(model, inputs, prefix, answers.reads)
                values.append(measure(Readout(model, answers, stream)).unflatten(0, (len(some), -1)).cpu())
                tried = done * len(changes) + (start + len(some)) * len(batch.ends)
                runtime.progress(label, tried, len(changes) * len(pairs))
        return torch.cat(values)

    return _over_last_tokens(model, pairs, job, runtime)


def estimate_heads(
    model: HookedModel, pairs: Sequence[Pair], values: Tensor, measure: Measure, runtime: Runtime = DEFAULT
) -> Tensor:
    """Return, to first order, what `steer` gives for no change and then for each head set to its value.

    It takes one backward pass. `values` is (L, H, Z). -> (1 + L * H, P)
    """

    def job(batch: Batch, done: int) -> Tensor:
        attended = list[Tensor]()
        with torch.no_grad(), hooked_mode(model):
            prefix = run_prefix(model, batch)
            with Hooks() as hooks, torch.enable_grad():
                hooks.before(model.layers[0].block, lambda stream: stream.detach().requires_grad_())
                for _, heads in model.attention:
                    hooks.before(heads.out, attended.append)
                untouched = measure(Readout(model, batch.answers, run(model, batch.main, prefix, batch.answers.reads)))
                slopes = torch.autograd.grad(untouched.sum(), attended)

        def at_ends(layers: Sequence[Tensor]) -> Tensor:  # -> (P, L, H, Z)
            ends = [own.detach().flatten(0, 1)[batch.ends.to(own.device)].to("cpu", values.dtype) for own in layers]
            return torch.stack(ends, 1).unflatten(2, (model.heads, -1))

        changes = ((values - at_ends(attended)) * at_ends(slopes)).sum(-1).flatten(1).T
        runtime.progress("Screening heads", done + len(batch.ends), len(pairs))
        return untouched.detach().cpu() + torch.cat([torch.zeros_like(changes[:1]), changes])

    with torch.inference_mode(False):
        return _over_last_tokens(model, pairs, job, runtime)


def _over_last_tokens(
    model: HookedModel, pairs: Sequence[Pair], job: Callable[[Batch, int], Tensor], runtime: Runtime
) -> Tensor:
    """Run a job on each batch, given the number of pairs done so far, and resume after a stop. -> (sets, P, ...)"""
    if not model.takes_trees:
        raise InputError(f"Function vectors need plain attention in every layer, which {model.name} does not have.")
    found = [torch.from_numpy(measures) for measures in runtime.resume.load().values()]

    def done() -> int:
        return sum(measures.shape[1] for measures in found)

    def on_batch(part: list[Pair]) -> Tensor:
        return job(lay_out(model, part, "last"), done())

    with runtime.resume.saving() as keep:
        for _, measures in each_batch(model, pairs[done() :], on_batch, runtime, "last"):
            found.append(measures)
            keep({"measures": torch.cat(found, 1).numpy()})
    return torch.cat(found, 1)


def holding(model: HookedModel, heads: Sequence[SetHead]) -> Hooks:
    """Until the block ends, these heads give their value at every token of every pass, in training too."""

    def held(change: SetHead, attended: Tensor) -> Tensor:
        place = torch.tensor([change.head], device=attended.device)
        value = change.value.to(attended).expand(*attended.shape[:-1], 1, -1)
        return attended.unflatten(-1, (model.heads, -1)).index_copy(-2, place, value).flatten(-2)

    hooks = Hooks()
    for change in heads:
        hooks.before(model.heads_of(change.layer).out, partial(held, change))
    return hooks


def adding(model: HookedModel, change: AddVector) -> Hooks:
    """Until the block ends, the vector is added at the last token of every pass."""

    def added(stream: Tensor) -> Tensor:
        return torch.cat([stream[:, :-1], stream[:, -1:] + change.vector.to(stream)], 1)

    hooks = Hooks()
    hooks.before(model.readers[change.layer + 1], added)
    return hooks


def _set(change: SetHead, slots: Tensor, attended: Tensor) -> Tensor:
    heads = attended.reshape(attended.shape[0] * attended.shape[1], -1, len(change.value)).clone()
    heads[slots.to(heads.device), change.head] = change.value.to(heads)
    return heads.view(attended.shape)


def _add(change: AddVector, slots: Tensor, stream: Tensor) -> Tensor:
    added = change.vector.to(stream).expand(len(slots), -1)
    return stream.flatten(0, 1).index_add(0, slots.to(stream.device), added).view(stream.shape)


def _repeating(output: Any, copies: int) -> Callable[..., Any]:
    """Return a forward pass for a block that only repeats what it gave before."""
    repeated = (output[0] if isinstance(output, tuple) else output).repeat(1, copies, 1)
    return lambda *_, **__: (repeated, *output[1:]) if isinstance(output, tuple) else repeated


def _side_by_side(batch: Batch, copies: int) -> tuple[PackedInputs, Answers, Tensor]:
    """Copy the main pass so that the copies see the same prefix and not one another. Slots are (copies, B * W)."""
    main, answers = batch.main, batch.answers
    assert isinstance(main, PackedInputs)
    count, width = main.tokens.shape
    cached = main.cached
    copy = torch.arange(copies, device=main.tokens.device)[:, None]
    slots = torch.arange(count * copies * width).to(copy).view(count, copies, width).transpose(0, 1).flatten(1)
    own = copy.repeat_interleave(width)
    among = main.visible[..., cached:].repeat(1, copies, copies) & (own[:, None] == own)
    inputs = PackedInputs(
        tokens=main.tokens.repeat(1, copies),
        positions=main.positions.repeat(1, copies),
        visible=torch.cat([main.visible[..., :cached].repeat(1, copies, 1), among], -1),
        seen_positions=torch.cat([main.seen_positions[:, :cached], main.positions.repeat(1, copies)], 1),
        real=main.real.view(count, width).repeat(1, copies).flatten(),
    )
    repeated = replace(
        answers,
        reads=slots[:, answers.reads].flatten(),
        read=(answers.read + copy * len(answers.reads)).flatten(),
        token=answers.token.repeat(copies),
        answer=(answers.answer + copy * answers.lengths.numel()).flatten(),
        lengths=answers.lengths.repeat(copies, 1),
        right=answers.right.repeat(copies, 1),
    )
    return inputs, repeated, slots
