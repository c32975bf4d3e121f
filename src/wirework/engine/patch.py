"""Run the model with each edge mixed between its own value (weight 1) and its ablated one (weight 0).

A receiver reads the stream plus, for each sender, (1 - weight) * (ablated output - own output).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.batch import Live, pack
from wirework.engine.budget import NotFiniteError, batches, each_batch
from wirework.engine.metrics import Measure, Readout
from wirework.engine.passes import counterfactual_states, run, run_recorded, run_still, tap_states
from wirework.engine.private import project, replace_projections, wire_components
from wirework.engine.record import mean_states
from wirework.engine.shifts import Scratch, Shifts
from wirework.engine.team import ALONE, Team
from wirework.errors import choose
from wirework.model.hooks import Hooks, probing
from wirework.model.masks import masked
from wirework.model.model import Model
from wirework.model.weights import HeadWeights, head_weights
from wirework.progress import Progress, silent

ABLATIONS: dict[str, Live] = {"interchange": "differing", "mean": "all", "zero": "all"}
"""Only interchange leaves a shared prefix as it was."""
TILE_BYTES = {"cpu": 8e6}
"""The most that a layer's private inputs may take at once. On a CPU, small tiles stay in cache."""


class Patch:
    """One batch, ready to be run under any edge weights. Its clean and ablated states are kept.

    Under a fixed ablation, `clean=False` saves the untouched model's pass. Then no run can be compared with that
    pass, and every run starts at the first layer.
    """

    def __init__(
        self,
        model: Model,
        weights: list[HeadWeights],
        pairs: Sequence[Pair],
        fixed: list[Tensor] | None,
        scratch: Scratch,
        clean: bool = True,
    ) -> None:
        self.model, self.weights, self._scratch = model, weights, scratch
        self.batch = batch = pack(pairs, model.graph.width, model.device, "all" if fixed else "differing")
        self._streams: list[Tensor] = []
        # A token with no partner keeps its own value.
        self._movable = torch.zeros(len(batch.owners), 1, dtype=model.dtype, device=model.device)
        self._movable[batch.live.real if fixed else batch.paired] = 1
        self.clean: Readout | None = None
        if fixed and not clean:
            self._prefix, self._ablated = None, fixed
            return
        with torch.no_grad(), probing(model), Hooks() as hooks:
            self._prefix, still = run_still(model, weights, batch)
            for reader in model.readers:
                hooks.before(reader, self._streams.append)
            stream, self._states = run_recorded(model, weights, batch.live, self._prefix, batch.answers.reads)
        self.clean = Readout(model, batch.answers, stream)
        self._ablated = fixed or [
            own.index_copy(0, batch.paired.to(own.device), other)
            for own, other in zip(self._states, counterfactual_states(batch, still, self._states), strict=True)
        ]

    @property
    def nbytes(self) -> int:
        """Roughly the memory that the batch holds between runs, with the logits that KL would make."""
        if self.clean is None:
            return 0
        cached = (
            [tensor for both in self._prefix.stored.values() for tensor in both] if self._prefix is not None else []
        )
        logits = 2 * len(self.clean.stream) * self.model.config.vocab_size * self.model.exact_dtype.itemsize
        return logits + sum(tensor.nbytes for tensor in (*self._streams, *self._states, *self._ablated, *cached))

    def __call__(self, edge_weights: Tensor, changed: bool = False) -> Readout:
        """Run the batch, differentiably in the edge weights (E,).

        `changed` says that the model's own weights were masked after the batch was prepared. That is right under
        zero ablation alone, which takes nothing from an earlier pass.
        """
        model, graph = self.model, self.model.graph
        cut = 1 - edge_weights.to(model.device, model.dtype)
        tracked = torch.is_grad_enabled() and cut.requires_grad
        cuts = _by_layer(model, cut)
        # Layers before the first cut would only repeat the clean run.
        touched = (index for index, blocks in enumerate(cuts) if any(block.any() for block in blocks))
        first = 0 if tracked or changed or self.clean is None else next(touched, graph.layers)
        weights = head_weights(model, masked=tracked) if changed else self.weights
        with torch.set_grad_enabled(tracked), probing(model), Hooks() as hooks:
            shifts = self._shifts(weights, first, Scratch() if tracked else self._scratch)
            for layer in model.layers[:first]:
                hooks.put(vars(layer.block), "forward", lambda stream, *_, **__: stream)
            if first:
                hooks.before(model.readers[first], lambda _: self._streams[first])
            private: dict[int, dict[str, Tensor]] = {}
            if not first:  # the input is seen before the first layer's receivers read it
                hooks.before(model.layers[0].block, lambda stream: shifts.see(0, stream.flatten(0, 1)))
            for index, layer in list(enumerate(model.layers))[first:]:
                wired = tracked or cuts[index][0].any()
                if not graph.of_components:
                    if wired:
                        _patch_heads(hooks, model, index, shifts, cuts[index][0])
                    hooks.before(layer.mlp_norm or layer.mlp, partial(shifts.read_one, cuts[index][1]))
                elif wired:
                    read = partial(shifts.read, cuts[index][0])
                    private[index] = wire_components(hooks, model, index, weights[index], read)
            tap_states(hooks, model, weights, lambda n, state: shifts.see(n, state) if n else None, private)
            if not graph.of_components:
                hooks.before(model.final_norm, partial(shifts.read_one, cuts[-1][0]))
            stream = run(model, self.batch.live, self._prefix, self.batch.answers.reads)
        return Readout(model, self.batch.answers, stream, self.clean)

    def _shifts(self, weights: list[HeadWeights], first: int, scratch: Scratch) -> Shifts:
        """With the senders before layer `first` filled in, unless the last pass left them so."""
        shifts = Shifts(self.model, weights, self._ablated, self._movable, scratch)
        known = scratch.clean if scratch.owner is self._movable else 0
        scratch.owner, scratch.clean = self._movable, 0
        if first:
            for number in range(known, 2 * first + 1):
                shifts.see(number, self._states[number])
            scratch.clean = 2 * first + 1
        return shifts


def _by_layer(model: Model, values: Tensor) -> list[list[Tensor]]:
    """Edges as tables of receivers by senders: per layer its heads' and its MLP's, or its components'; the logits'."""
    graph = model.graph
    own = [graph.per_layer] if graph.of_components else [3 * model.heads, 1]
    counts = own * graph.layers + [1]
    reach = graph.reach[torch.tensor([0, *counts[:-1]]).cumsum(0).numpy()].tolist()
    parts = values.split([count * senders for count, senders in zip(counts, reach, strict=True)])
    blocks = [part.view(count, senders) for part, count, senders in zip(parts, counts, reach, strict=True)]
    if graph.of_components:  # a column for the input, which is never cut
        blocks = [torch.nn.functional.pad(block, (1, 0)) for block in blocks]
    return [blocks[start : start + len(own)] for start in range(0, len(blocks), len(own))]


def _patch_heads(hooks: Hooks, model: Model, index: int, shifts: Shifts, cut: Tensor) -> None:
    """Give each head's q, k and v its own input."""
    norm, set_projections = model.layers[index].attention_norm, replace_projections(hooks, model, index)
    size, which = len(shifts.movable), None
    if not torch.is_grad_enabled():
        each = len(cut) * model.graph.width * model.dtype.itemsize
        tiles = -(-size // max(int(TILE_BYTES.get(model.device.type, 1e9) / each), 64))
        size = -(-size // tiles)
        # In a small circuit most receivers have no edge, and read the same.
        if len((distinct := cut.unique(dim=0, return_inverse=True))[0]) <= len(cut) // 2:
            cut, which = distinct

    def projected(stream: Tensor, start: int) -> Tensor:
        inputs = shifts.read(cut, stream, slice(start, start + size))
        inputs = norm.forward(inputs) if norm else inputs
        inputs = inputs if which is None else inputs.index_select(0, which.to(inputs.device))
        return project(model, shifts.weights[index], inputs)

    def start(stream: Tensor) -> None:
        set_projections(torch.cat([projected(stream, start) for start in range(0, len(shifts.movable), size)], 1))

    hooks.before(model.layers[index].block, start)


def patches(
    model: Model, pairs: Sequence[Pair], ablation: str = "interchange", budget: int | None = None
) -> Iterator[Patch]:
    """The pairs as batches, each ready to be run many times."""
    prepare = preparer(model, pairs, ablation, budget)
    return map(prepare, batches(model, pairs, budget, ABLATIONS[ablation]))


def patch(
    model: Model,
    pairs: Sequence[Pair],
    edge_weights: Sequence[Tensor],
    measure: Measure,
    *,
    masks: Sequence[Mapping[str, Tensor]] = (),
    ablation: str = "interchange",
    budget: int | None = None,
    progress: Progress = silent,
    team: Team = ALONE,
) -> Tensor:
    """A measure (P, ...) of every pair under each set of weights, in flat memory. -> (sets, P, ...)

    `masks`, if given, has for each set its masks over the model's own weights. They hold in every pass of that set:
    the shared prefix, the counterfactual and the mean too. Only KL's reference stays the untouched model.
    """
    prepare, done = preparer(model, pairs, ablation, budget), 0
    prepare_masked = {}
    for number, own in enumerate(masks):
        if own:
            with masked(model, own):
                prepare_masked[number] = preparer(model, pairs, ablation, budget)

    def job(part: list[Pair]) -> Tensor:
        prepared, values = prepare(part), []
        for number, weights in enumerate(edge_weights):
            progress(
                "Patching edges",
                done * len(edge_weights) + number * len(part),
                len(pairs) * len(edge_weights),
            )
            with torch.set_grad_enabled(torch.is_grad_enabled() and weights.requires_grad):
                if number in prepare_masked:
                    with masked(model, masks[number]):
                        out = replace(prepare_masked[number](part)(weights), clean=prepared.clean)
                else:
                    out = prepared(weights)
                values.append(measure(out))
            if not values[-1].isfinite().all():
                raise NotFiniteError
        return torch.stack(values)

    results = []
    for part, values in each_batch(model, pairs, job, budget, ABLATIONS[ablation], team):
        results.append(values.cpu())
        done += len(part)
    progress("Patching edges", done * len(edge_weights), done * len(edge_weights))
    return torch.cat(results, 1)


def preparer(
    model: Model, pairs: Sequence[Pair], ablation: str, budget: int | None, clean: bool = True
) -> Callable[[list[Pair]], Patch]:
    """A function that makes any of these pairs into a batch. `clean` is as for `Patch`."""
    choose(ABLATIONS, ablation, "ablation")
    weights, fixed = head_weights(model), None
    if ablation == "mean":
        fixed = mean_states(model, pairs, budget)
    elif ablation == "zero":
        fixed = [torch.zeros(())] * (2 * model.graph.layers + 1)
    return partial(Patch, model, weights, fixed=fixed, scratch=Scratch(), clean=clean)
