"""Edge attribution: score(e) = (e(x') - e(x)) . dL/de(x), summed over positions. Positive helps."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from wirework.data.tokens import Pair
from wirework.engine.batch import Batch, Live, lenders_places, pack
from wirework.engine.budget import NotFiniteError, each_batch
from wirework.engine.metrics import Metric, Readout
from wirework.engine.passes import (
    counterfactual_states,
    run,
    run_recorded,
    run_still,
    sender_rows,
    write_outputs,
)
from wirework.engine.receivers import ComponentReceivers, Receivers
from wirework.engine.tables import Grouping, count_groups, require_room, rows_per_batch
from wirework.engine.team import ALONE, Team
from wirework.errors import InputError, choose
from wirework.model.hooks import Hooks, probing
from wirework.model.model import Model
from wirework.model.weights import HeadWeights, head_weights
from wirework.progress import Progress, silent
from wirework.store.arrays import Arrays
from wirework.store.resume import NOWHERE, Resume

IG_STEPS = 5
TILE_BYTES = {"cpu": 30e6}
"""The most that every sender's output may take at once. On a CPU, small tiles stay in cache."""


@dataclass(frozen=True)
class Scored:
    groups: Tensor  # (G,)
    sums: Tensor  # (G, E)
    losses: Tensor  # (P,) of the untouched model
    correct: Tensor  # (P,)


def choose_steps(method: str, metric: Metric, steps: int = IG_STEPS) -> int:
    """How many points between the counterfactual and the prompt a method takes gradients at."""
    if steps < 1:
        raise InputError(f"EAP-IG needs at least one step, and was given {steps}.")
    if method == "eap" and steps != IG_STEPS:
        raise InputError("eap takes no steps. Leave them out, or use eap-ig.")
    steps = choose({"eap": 0, "eap-ig": steps}, method, "attribution method")
    if metric.name == "kl" and not steps:
        raise InputError(
            "eap cannot use kl: the divergence from the model's own output has zero gradient at that "
            "output, so every score would be zero. Use eap-ig, or another metric."
        )
    return steps


def live_for(steps: int) -> Live:
    """With a single live pass, moving tokens to the still one costs as much in padding as it saves."""
    return "paired" if steps else "differing"


def attribute(
    model: Model,
    pairs: Sequence[Pair],
    metric: Metric,
    *,
    steps: int = 0,
    group: Grouping = lambda pair: 0,
    budget: int | None = None,
    differentiable: bool = False,
    progress: Progress = silent,
    resume: Resume = NOWHERE,
    team: Team = ALONE,
) -> Scored:
    """Each group's summed scores, on the CPU. With `differentiable`, they carry gradients to the weights.

    A team shares out the chunks. Every process gets the whole result, and the leader alone keeps the state.
    """
    count, edges, dtype = count_groups(pairs, group), model.graph.size, model.exact_dtype
    team.each(lambda: require_room(pairs, group, edges, dtype.itemsize))
    state = {name: torch.from_numpy(array) for name, array in team.lead(resume.load).items()} or {
        "sums": torch.zeros(count, edges, dtype=dtype),
        "losses": torch.zeros(0, dtype=dtype),
        "correct": torch.zeros(0, dtype=torch.bool),
    }
    done, resume = len(state["losses"]), resume if team.leads else NOWHERE
    progress("Scoring edges", done, len(pairs))
    saved: Arrays = {}
    with resume.saving() as keep:
        for _, part in scored_batches(model, pairs[done:], metric, steps, group, budget, differentiable, team):
            # The table is too large to copy, so it is withdrawn from the saver while it changes.
            saved.clear()
            state["sums"].index_add_(0, part.groups, part.sums)
            state["losses"] = torch.cat([state["losses"], part.losses])
            state["correct"] = torch.cat([state["correct"], part.correct])
            del part
            saved = {name: value.detach().numpy() for name, value in state.items()}
            keep(saved)
            progress("Scoring edges", len(state["losses"]), len(pairs))
    return Scored(torch.arange(count), **state)


def scored_batches(
    model: Model,
    pairs: Sequence[Pair],
    metric: Metric,
    steps: int = 0,
    group: Grouping = lambda pair: 0,
    budget: int | None = None,
    differentiable: bool = False,
    team: Team = ALONE,
) -> Iterator[tuple[list[Pair], Scored]]:
    """As `attribute`, a batch at a time, for callers that cannot hold every group."""
    weights = head_weights(model, differentiable)

    def job(part: list[Pair]) -> Scored:
        # The fused attention kernels have no second derivative.
        kernel = sdpa_kernel(SDPBackend.MATH) if differentiable else nullcontext()
        with (
            torch.inference_mode(False),
            probing(model, differentiable),
            torch.set_grad_enabled(differentiable),
            kernel,
        ):
            batch = pack(part, model.graph.width, model.device, live_for(steps))
            differences, receivers, losses, correct = _measure(model, weights, batch, metric, steps)
            if group:
                of_token = torch.tensor([group(pair) for pair in part], device=model.device)[batch.owners]
            else:  # an answer's tokens count with the prompt's last
                positions = batch.live.positions.flatten()
                of_token = (positions[batch.ends][batch.owners] - positions).clamp(min=0)
            groups, members = of_token[batch.paired].unique(return_inverse=True)
            sums = _edge_sums(model, weights, differences, receivers, members, len(groups)).div_(max(steps, 1))
        if not (sums.sum().isfinite() and losses.isfinite().all()):
            raise NotFiniteError
        return Scored(groups.cpu(), sums.cpu(), losses.cpu(), correct.cpu())

    most_rows = rows_per_batch(pairs, group, model.graph.size * model.exact_dtype.itemsize)
    return each_batch(model, metric.fit(pairs), job, budget, team=team, most_rows=most_rows)


def _measure(
    model: Model, weights: list[HeadWeights], batch: Batch, metric: Metric, steps: int
) -> tuple[list[Tensor], Receivers | ComponentReceivers, Tensor, Tensor]:
    """Every sender's difference and every receiver's gradient; the clean run's losses and successes."""
    differentiable, reads = torch.is_grad_enabled(), batch.answers.reads
    prefix, still = run_still(model, weights, batch)
    receivers = (ComponentReceivers if model.graph.of_components else Receivers)(model, weights, batch.paired)
    # How far toward the counterfactual each further pass moves the input. With none, the clean pass serves.
    shares = [1 - step / steps for step in range(steps)] or [0] * model.graph.of_components

    # The first step is at the counterfactuals. In a mirrored batch, the clean pass holds them all already.
    mirrored = batch.mirrored and isinstance(receivers, Receivers) and not differentiable
    tapped = mirrored or not shares

    with Hooks() as hooks, torch.set_grad_enabled(differentiable or tapped):
        if tapped:
            hooks.before(model.layers[0].block, _tracked)
            receivers.tap(hooks)
        stream, live = run_recorded(model, weights, batch.live, prefix, reads)
        clean = Readout(model, batch.answers, stream.detach() if mirrored else stream, None, differentiable)
        losses = metric.loss(clean)
    differences = [
        other.to(model.exact_dtype) - own[batch.paired.to(own.device)]
        for other, own in zip(counterfactual_states(batch, still, live), live, strict=True)
    ]
    embedded = live[0]
    del still, live
    if mirrored:
        assert isinstance(receivers, Receivers)
        slots, lent_reads = lenders_places(batch)
        with torch.enable_grad():
            loss = metric.loss(Readout(model, batch.answers, stream[lent_reads], clean))
        receivers.add(_total(loss), differentiable, slots)
        shares = shares[1:]
    elif not shares:
        receivers.add(_total(losses), differentiable)

    for share in shares:
        shift = share * differences[0].to(embedded)
        mixed = embedded.index_add(0, batch.paired, shift).unflatten(0, batch.live.tokens.shape)
        with Hooks() as hooks, torch.enable_grad():
            hooks.before(model.layers[0].block, lambda _, mixed=mixed: _tracked(mixed))  # type: ignore[misc]
            receivers.tap(hooks)
            stream = run(model, batch.live, prefix, reads)
            loss = metric.loss(Readout(model, batch.answers, stream, clean, differentiable))
        receivers.add(_total(loss), differentiable)
    return differences, receivers, losses.detach(), clean.correct


def _tracked(stream: Tensor) -> Tensor:
    return stream if stream.requires_grad else stream.detach().requires_grad_()


def _total(losses: Tensor) -> Tensor:
    with torch.enable_grad():
        return losses.sum()


def tile_tokens(model: Model, device: torch.device) -> int:
    """The most tokens whose senders and receivers are multiplied at once."""
    each = len(model.graph.senders) * model.graph.width * model.exact_dtype.itemsize
    return max(int(TILE_BYTES.get(device.type, 1e9) / each), 48)  # with fewer, reading the weights costs most


def _edge_sums(
    model: Model,
    weights: list[HeadWeights],
    differences: list[Tensor],
    receivers: Receivers | ComponentReceivers,
    members: Tensor,
    groups: int,
) -> Tensor:
    """Every sender's difference against every receiver's gradient, a tile of tokens at a time. (G, E)"""
    graph, (tokens, width) = model.graph, differences[0].shape
    tiles = -(-tokens // tile_tokens(model, model.device))
    size = -(-tokens // tiles)
    sums = differences[0].new_zeros(groups, graph.size)
    space = None
    for start in range(0, tokens, size):
        tile = slice(start, min(start + size, tokens))
        count = tile.stop - start
        if space is None or torch.is_grad_enabled():
            space = sums.new_empty(len(graph.senders) * size * width)
        senders = space[: len(graph.senders) * count * width].view(-1, count, width)  # (S, n, D)
        for number, difference in enumerate(differences):
            write_outputs(senders[sender_rows(model, number)], weights, number, difference[tile])
        first = 0
        for part in receivers.dots(senders.permute(1, 2, 0), tile):  # a layer at a time: (n, E) can be gigabytes
            sums[:, first : first + part.shape[1]].index_add_(0, members[tile], part)
            first += part.shape[1]
    return sums
