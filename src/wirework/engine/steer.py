"""Run the model with a head set to a value, or with a vector added to its stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wirework.data.tokens import Pair
from wirework.engine.batch import Answers, Batch, pack
from wirework.engine.budget import each_batch
from wirework.engine.lanes import Lanes
from wirework.engine.metrics import Readout
from wirework.engine.passes import run, run_still
from wirework.model.hooks import Hooks, probing
from wirework.model.model import Model
from wirework.model.weights import head_weights
from wirework.progress import Progress, silent
from wirework.store.resume import NOWHERE, Resume

TOKENS = 384
"""Changes are tried side by side until a pass has this many tokens. Fewer, and reading the weights costs most."""


@dataclass(frozen=True)
class SetHead:
    """At the prompt's last token."""

    layer: int
    head: int
    value: Tensor  # (Z,)


@dataclass(frozen=True)
class AddVector:
    """To the stream as it leaves a layer, from the prompt's last token on."""

    layer: int
    vector: Tensor  # (D,)


Change = SetHead | AddVector | None


def steer(
    model: Model,
    pairs: Sequence[Pair],
    changes: Sequence[Change],
    measure: Callable[[Readout], Tensor],
    budget: int | None = None,
    progress: Progress = silent,
    resume: Resume = NOWHERE,
    label: str = "Steering",
) -> Tensor:
    """A measure of every pair under each change alone. What precedes a prompt's last token runs once.

    -> (C, P, ...)
    """
    weights, found = head_weights(model), [torch.from_numpy(done) for done in resume.load().values()]

    def job(part: list[Pair]) -> Tensor:
        batch, values = pack(part, model.graph.width, model.device, "last"), []
        together = max(TOKENS // batch.live.tokens.numel(), 1)
        with torch.no_grad(), probing(model):
            prefix, outputs = run_still(model, weights, batch)[0], list[Any]()
            with Hooks() as hooks:
                for layer in model.layers:
                    hooks.after(layer.block, outputs.append)
                run(model, batch.live, prefix, batch.answers.reads)
            for start in range(0, len(changes), together):
                some = changes[start : start + together]
                lanes, answers, slots = _side_by_side(batch, len(some))
                lowest = min(change.layer if change else len(outputs) - 1 for change in some)
                known = _giving(outputs[lowest - 1], len(some))
                with Hooks() as hooks:
                    for layer in model.layers[:lowest]:  # no change reaches these
                        hooks.put(vars(layer.block), "forward", known)
                    for change, own in zip(some, slots, strict=True):
                        if isinstance(change, SetHead):
                            hooks.before(model.layers[change.layer].out, partial(_set, change, own[batch.ends]))
                        elif change:
                            hooks.before(reader_after(model, change.layer), partial(_add, change, own))
                    stream = run(model, lanes, prefix, answers.reads)
                values.append(measure(Readout(model, answers, stream)).unflatten(0, (len(some), -1)).cpu())
                done = sum(own.shape[0] * own.shape[1] for own in found + values)
                progress(label, done, len(changes) * len(pairs))
        return torch.cat(values)

    with resume.saving() as keep:
        for _, part in each_batch(model, pairs[found[0].shape[1] if found else 0 :], job, budget, "last"):
            found.append(part)
            keep({"measures": torch.cat(found, 1).numpy()})
    return torch.cat(found, 1)


def estimate_heads(
    model: Model,
    pairs: Sequence[Pair],
    values: Tensor,
    measure: Callable[[Readout], Tensor],
    budget: int | None = None,
    progress: Progress = silent,
    resume: Resume = NOWHERE,
) -> Tensor:
    """To first order, what `steer` gives for no change and then for each head set to its value, in one backward pass.

    `values` is (L, H, Z). -> (1 + L * H, P)
    """
    weights, found = head_weights(model), [torch.from_numpy(done) for done in resume.load().values()]

    def job(part: list[Pair]) -> Tensor:
        attended = list[Tensor]()
        with torch.inference_mode(False), torch.no_grad(), probing(model):
            batch = pack(part, model.graph.width, model.device, "last")
            prefix = run_still(model, weights, batch)[0]
            with Hooks() as hooks, torch.enable_grad():
                hooks.before(model.layers[0].block, lambda stream: stream.detach().requires_grad_())
                for layer in model.layers:
                    hooks.before(layer.out, attended.append)
                untouched = measure(Readout(model, batch.answers, run(model, batch.live, prefix, batch.answers.reads)))
                slopes = torch.autograd.grad(untouched.sum(), attended)

        def at_ends(layers: Sequence[Tensor]) -> Tensor:  # -> (P, L, H, Z)
            ends = [own.detach().flatten(0, 1)[batch.ends.to(own.device)].to("cpu", values.dtype) for own in layers]
            return torch.stack(ends, 1).unflatten(2, (model.heads, -1))

        changes = ((values - at_ends(attended)) * at_ends(slopes)).sum(-1).flatten(1).T
        return untouched.detach().cpu() + torch.cat([torch.zeros_like(changes[:1]), changes])

    with resume.saving() as keep:
        for _, part in each_batch(model, pairs[found[0].shape[1] if found else 0 :], job, budget, "last"):
            found.append(part)
            keep({"measures": torch.cat(found, 1).numpy()})
            progress("Screening heads", sum(own.shape[1] for own in found), len(pairs))
    return torch.cat(found, 1)


def holding(model: Model, heads: Sequence[SetHead]) -> Hooks:
    """Until the block ends, these heads give their value at every token of every pass, in training too."""

    def held(change: SetHead, attended: Tensor) -> Tensor:
        place = torch.tensor([change.head], device=attended.device)
        value = change.value.to(attended).expand(*attended.shape[:-1], 1, -1)
        return attended.unflatten(-1, (model.heads, -1)).index_copy(-2, place, value).flatten(-2)

    hooks = Hooks()
    for change in heads:
        hooks.before(model.layers[change.layer].out, partial(held, change))
    return hooks


def adding(model: Model, change: AddVector) -> Hooks:
    """Until the block ends, the vector is added at the last token of every pass."""

    def added(stream: Tensor) -> Tensor:
        return torch.cat([stream[:, :-1], stream[:, -1:] + change.vector.to(stream)], 1)

    hooks = Hooks()
    hooks.before(reader_after(model, change.layer), added)
    return hooks


def reader_after(model: Model, layer: int) -> nn.Module:
    return model.layers[layer + 1].block if layer + 1 < len(model.layers) else model.final_norm


def _set(change: SetHead, slots: Tensor, attended: Tensor) -> Tensor:
    heads = attended.reshape(attended.shape[0] * attended.shape[1], -1, len(change.value)).clone()
    heads[slots.to(heads.device), change.head] = change.value.to(heads)
    return heads.view(attended.shape)


def _add(change: AddVector, slots: Tensor, stream: Tensor) -> Tensor:
    added = change.vector.to(stream).expand(len(slots), -1)
    return stream.flatten(0, 1).index_add(0, slots.to(stream.device), added).view(stream.shape)


def _giving(output: Any, copies: int) -> Callable[..., Any]:
    """A block's forward pass that only repeats what it gave before."""
    repeated = (output[0] if isinstance(output, tuple) else output).repeat(1, copies, 1)
    return lambda *_, **__: (repeated, *output[1:]) if isinstance(output, tuple) else repeated


def _side_by_side(batch: Batch, copies: int) -> tuple[Lanes, Answers, Tensor]:
    """Copies of the live pass that see the same prefix and not one another, and each one's slots. (copies, B * W)"""
    live, answers = batch.live, batch.answers
    count, width = live.tokens.shape
    cached = live.visible.shape[-1] - width
    copy = torch.arange(copies, device=live.tokens.device)[:, None]
    slots = torch.arange(count * copies * width).to(copy).view(count, copies, width).transpose(0, 1).flatten(1)
    own = copy.repeat_interleave(width)
    among = live.visible[..., cached:].repeat(1, copies, copies) & (own[:, None] == own)
    lanes = Lanes(
        tokens=live.tokens.repeat(1, copies),
        positions=live.positions.repeat(1, copies),
        visible=torch.cat([live.visible[..., :cached].repeat(1, copies, 1), among], -1),
        seen_positions=torch.cat([live.seen_positions[:, :cached], live.positions.repeat(1, copies)], 1),
        real=live.real.view(count, width).repeat(1, copies).flatten(),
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
    return lanes, repeated, slots
