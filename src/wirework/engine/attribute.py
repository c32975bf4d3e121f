"""Edge attribution: score(e) = (e(x') - e(x)) . dL/de(x), summed over positions. Positive helps."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from wirework.data.tokens import Pair
from wirework.engine.budget import NotFiniteError, each_shared_batch
from wirework.engine.edge_sums import ReceiverGradients, Segments
from wirework.engine.layouts import lay_out_on_host
from wirework.engine.layouts.batch import Batch, Span
from wirework.engine.metrics import Metric, Readout
from wirework.engine.passes import counterfactual_states, run, run_context, run_recorded
from wirework.engine.sublayers import read_sublayers
from wirework.engine.sublayers.protocol import Sublayer
from wirework.engine.tables import Grouping, count_groups, require_room, rows_per_batch
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
from wirework.model.modes import hooked_mode
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.store.arrays import Arrays


@dataclass(frozen=True)
class Scored:
    groups: Tensor  # (G,)
    sums: Tensor  # (G, E)
    losses: Tensor  # (P,) of the untouched model
    correct: Tensor  # (P,)


def span_for(steps: int) -> Span:
    """With a single main pass, moving more tokens to the context pass costs as much in padding as it saves."""
    return "paired" if steps else "differing"


def attribute(
    model: HookedModel,
    pairs: Sequence[Pair],
    metric: Metric,
    runtime: Runtime = DEFAULT,
    *,
    steps: int = 0,
    group: Grouping = lambda pair: 0,
    differentiable: bool = False,
) -> Scored:
    """Return each group's summed scores, on the CPU. With `differentiable`, they carry gradients to the weights.

    `steps` are those of EAP-IG, and zero is plain EAP. Every process of the runtime gets the whole result.
    """
    count, edges, dtype = count_groups(pairs, group), model.graph.size, model.exact_dtype
    runtime.processes.on_each(lambda: require_room(pairs, group, edges, dtype.itemsize))
    if begun := runtime.processes.on_main(runtime.resume.load):
        state = {name: torch.from_numpy(array) for name, array in begun.items()}
    else:
        state = {
            "sums": torch.zeros(count, edges, dtype=dtype),
            "losses": torch.zeros(0, dtype=dtype),
            "correct": torch.zeros(0, dtype=torch.bool),
        }
    done = len(state["losses"])
    runtime.progress("Scoring edges", done, len(pairs))
    saved: Arrays = {}
    with runtime.resume.saving() as keep:
        for _, part in scored_batches(model, pairs[done:], metric, runtime, steps, group, differentiable):
            saved.clear()  # the table is too large to copy, so it is withdrawn from the saver while it changes
            state["sums"].index_add_(0, part.groups, part.sums)
            state["losses"] = torch.cat([state["losses"], part.losses])
            state["correct"] = torch.cat([state["correct"], part.correct])
            del part
            saved = {name: value.detach().numpy() for name, value in state.items()}
            keep(saved)
            runtime.progress("Scoring edges", len(state["losses"]), len(pairs))
    return Scored(torch.arange(count), **state)


def scored_batches(
    model: HookedModel,
    pairs: Sequence[Pair],
    metric: Metric,
    runtime: Runtime = DEFAULT,
    steps: int = 0,
    group: Grouping = lambda pair: 0,
    differentiable: bool = False,
) -> Iterator[tuple[list[Pair], Scored]]:
    """Score as `attribute` does, a batch at a time, for callers that cannot hold every group."""
    sublayers = read_sublayers(model, differentiable)

    def job(part: list[Pair]) -> Scored:
        # The fused attention kernels have no second derivative.
        kernel = sdpa_kernel(SDPBackend.MATH) if differentiable else nullcontext()
        with (
            torch.inference_mode(False),
            hooked_mode(model, differentiable),
            torch.set_grad_enabled(differentiable),
            kernel,
        ):
            batch = lay_out_on_host(model, part, span_for(steps))
            segments = Segments.of(_token_groups(batch, part, group)[batch.paired])
            batch = batch.reordered(segments.tokens, segments.real).to(model.device)
            differences, gradients, losses, correct = _run_passes(model, sublayers, batch, metric, steps)
            sums = gradients.edge_sums(differences, segments).div_(max(steps, 1))
        scored = Scored(segments.groups, sums.cpu(), losses.cpu(), correct.cpu())
        if not (scored.sums.sum().isfinite() and scored.losses.isfinite().all()):
            raise NotFiniteError
        return scored

    most_rows = rows_per_batch(pairs, group, model.graph.size * model.exact_dtype.itemsize)
    return each_shared_batch(model, metric.fit(pairs), job, runtime, most_rows=most_rows)


def _token_groups(batch: Batch, pairs: list[Pair], group: Grouping) -> Tensor:
    """Return the group of each main slot. By position, an answer's tokens count with the prompt's last."""
    if group:
        return torch.tensor([group(pair) for pair in pairs])[batch.owners]
    positions = batch.main.positions.flatten()
    return (positions[batch.ends][batch.owners] - positions).clamp(min=0)


def _run_passes(
    model: HookedModel, sublayers: list[Sublayer], batch: Batch, metric: Metric, steps: int
) -> tuple[list[Tensor], ReceiverGradients, Tensor, Tensor]:
    """Return every sender's difference and every receiver's gradient, and the clean run's losses and successes."""
    differentiable, reads, first_block = torch.is_grad_enabled(), batch.answers.reads, model.layers[0].block
    prefix, context = run_context(model, sublayers, batch)
    gradients = ReceiverGradients(model, sublayers, batch.paired)

    # Each gradient is taken with the input moved this share of the way to the counterfactual. The clean pass can
    # give the first of them: for plain EAP, and in a mirrored batch, where it holds every counterfactual already.
    shares = [1 - step / steps for step in range(steps)] if steps else [0.0]
    passive = all(sublayer.taps_passively for sublayer in sublayers)
    mirrored = passive and batch.mirrored and not differentiable
    clean_pass_serves = mirrored or (passive and not steps)

    with Hooks() as hooks, torch.set_grad_enabled(differentiable or clean_pass_serves):
        if clean_pass_serves:
            hooks.before(first_block, _tracked)
            gradients.tap(hooks)
        stream, main = run_recorded(model, sublayers, batch.main, prefix, reads)
        clean = Readout(model, batch.answers, stream.detach() if mirrored else stream, None, differentiable)
        losses = metric.loss(clean)
    differences = [
        other.to(model.exact_dtype).sub_(own.index_select(0, batch.paired.to(own.device)))
        for other, own in zip(counterfactual_states(batch, context, main), main, strict=True)
    ]
    embedded = main[0]
    del context, main
    if mirrored:
        slots, mirrored_reads = batch.mirror()
        with torch.enable_grad():
            mirrored_losses = metric.loss(Readout(model, batch.answers, stream[mirrored_reads], clean))
        gradients.add(mirrored_losses, differentiable, slots)
    elif clean_pass_serves:
        gradients.add(losses, differentiable)

    for share in shares[1:] if clean_pass_serves else shares:
        shift = share * differences[0].to(embedded)
        mixed = embedded.index_add(0, batch.paired, shift).unflatten(0, batch.main.tokens.shape)
        with Hooks() as hooks, torch.enable_grad():
            hooks.replace_input(first_block, _tracked(mixed))
            gradients.tap(hooks)
            stream = run(model, batch.main, prefix, reads)
            moved_losses = metric.loss(Readout(model, batch.answers, stream, clean, differentiable))
        gradients.add(moved_losses, differentiable)
    return differences, gradients, losses.detach(), clean.correct


def _tracked(stream: Tensor) -> Tensor:
    return stream if stream.requires_grad else stream.detach().requires_grad_()
