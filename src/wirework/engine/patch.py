"""Run the model with each edge mixed between its own value (weight 1) and its ablated one (weight 0).

A receiver reads the stream plus, for each sender, (1 - weight) * (ablated output - own output).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.budget import NotFiniteError, each_shared_batch
from wirework.engine.differences import Cut, Differences, Workspace, cuts_of
from wirework.engine.layouts import lay_out
from wirework.engine.layouts.batch import Span
from wirework.engine.metrics import Measure, Readout
from wirework.engine.passes import counterfactual_states, run, run_context, run_recorded
from wirework.engine.record import mean_states
from wirework.engine.sublayers import read_sublayers
from wirework.engine.sublayers.protocol import Sublayer
from wirework.errors import choose
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
from wirework.model.masks import masked
from wirework.model.modes import hooked_mode
from wirework.runtime.runtime import DEFAULT, Runtime

ABLATIONS: dict[str, Span] = {"interchange": "differing", "mean": "all", "zero": "all"}
"""The tokens that each ablation can change. Only interchange leaves a shared prefix as it was."""
LARGER_BATCH = 2
"""With no gradients, a patched token holds about half as much, so a CPU's batch is this many times the usual."""


class Patch:
    """One batch, ready to be run under any edge weights. Its clean and ablated states are kept.

    `fixed` has the ablated states under mean or zero ablation. There, `clean=False` saves the untouched model's
    pass. Then no run can be compared with that pass, and every run starts at the first layer.
    """

    def __init__(
        self,
        model: HookedModel,
        sublayers: list[Sublayer],
        pairs: Sequence[Pair],
        fixed: list[Tensor] | None,
        workspace: Workspace,
        clean: bool = True,
    ) -> None:
        self.model, self.sublayers, self._workspace = model, sublayers, workspace
        self.batch = batch = lay_out(model, pairs, "all" if fixed else "differing")
        self._streams: list[Tensor] = []
        # A token with no partner keeps its own value.
        self._movable = torch.zeros(len(batch.owners), 1, dtype=model.dtype, device=model.device)
        self._movable[batch.main.real if fixed else batch.paired] = 1
        self.clean: Readout | None = None
        if fixed and not clean:
            self._prefix, self._ablated = None, fixed
            return
        with torch.no_grad(), hooked_mode(model), Hooks() as hooks:
            self._prefix, context = run_context(model, sublayers, batch)
            for reader in model.readers:
                hooks.before(reader, self._streams.append)
            stream, self._states = run_recorded(model, sublayers, batch.main, self._prefix, batch.answers.reads)
        self.clean = Readout(model, batch.answers, stream)
        self._ablated = fixed or [
            own.index_copy(0, batch.paired.to(own.device), other)
            for own, other in zip(self._states, counterfactual_states(batch, context, self._states), strict=True)
        ]

    @property
    def nbytes(self) -> int:
        """Roughly the memory that the batch holds between runs, with the logits that KL would make."""
        if self.clean is None:
            return 0
        cached = 0 if self._prefix is None else self._prefix.nbytes
        logits = 2 * len(self.clean.stream) * self.model.config.vocab_size * self.model.exact_dtype.itemsize
        return cached + logits + sum(tensor.nbytes for tensor in (*self._streams, *self._states, *self._ablated))

    def __call__(self, edge_weights: Tensor, changed: bool = False) -> Readout:
        """Run the batch, differentiably in the edge weights (E,).

        `changed` says that the model's own weights were masked after the batch was prepared. That is right under
        zero ablation alone, which takes nothing from an earlier pass.
        """
        model, groups = self.model, self.model.graph.groups
        tracked = torch.is_grad_enabled() and edge_weights.requires_grad
        cuts = cuts_of(model.graph, edge_weights, self._movable)
        first = 0  # layers before the first cut would only repeat the clean run, and are skipped
        if model.plan.skips_layers and not (tracked or changed or self.clean is None):
            first = groups[min(cuts)].layer if cuts else model.graph.layers
        sublayers = read_sublayers(model, masked=tracked) if changed else self.sublayers
        skipped = sum(group.layer < first for group in groups) if first else 0

        with torch.set_grad_enabled(tracked), hooked_mode(model), Hooks() as hooks:
            differences = self._differences(sublayers, cuts, skipped, Workspace() if tracked else self._workspace)
            if first:
                for layer in model.layers[:first]:
                    hooks.attribute(layer.block, "forward", lambda stream, *_, **__: stream)
                hooks.replace_input(model.readers[first], self._streams[first])
            for number in range(skipped, len(groups)):
                sublayers[number].hook(hooks, partial(differences.see, number), differences.inputs(number))
            stream = run(model, self.batch.main, self._prefix, self.batch.answers.reads)
        return Readout(model, self.batch.answers, stream, self.clean)

    def _differences(
        self, sublayers: list[Sublayer], cuts: dict[int, Cut], skipped: int, workspace: Workspace
    ) -> Differences:
        """Return the table with the skipped sublayers filled in, unless the last pass left them so."""
        graph, movable = self.model.graph, self._movable
        table = workspace.table(movable, len(movable), len(graph.senders), graph.width)
        differences = Differences(sublayers, self._ablated, movable, table, cuts)
        known = workspace.clean if workspace.owner is movable else 0
        workspace.owner, workspace.clean = movable, 0
        for number in range(known, skipped):
            differences.see(number, self._states[number])
        workspace.clean = skipped
        return differences


def patch(
    model: HookedModel,
    pairs: Sequence[Pair],
    edge_weights: Sequence[Tensor],
    measure: Measure,
    runtime: Runtime = DEFAULT,
    *,
    masks: Sequence[Mapping[str, Tensor]] = (),
    ablation: str = "interchange",
) -> Tensor:
    """Return a measure (P, ...) of every pair under each set of weights, in flat memory. -> (sets, P, ...)

    `masks`, if given, has for each set its masks over the model's own weights. They hold in every pass of that set:
    the shared prefix, the counterfactual and the mean too. Only KL's reference stays the untouched model.
    """
    prepare, prepare_masked = preparer(model, pairs, ablation, runtime), {}
    for number, own in enumerate(masks):
        if own:
            with masked(model, own):
                prepare_masked[number] = preparer(model, pairs, ablation, runtime)
    done, total = 0, len(pairs) * len(edge_weights)

    def job(part: list[Pair]) -> Tensor:
        prepared, values = prepare(part), []
        for number, weights in enumerate(edge_weights):
            runtime.progress("Patching edges", done + number * len(part), total)
            with torch.set_grad_enabled(torch.is_grad_enabled() and weights.requires_grad):
                if number in prepare_masked:
                    with masked(model, masks[number]):
                        out = replace(prepare_masked[number](part)(weights), clean=prepared.clean)
                else:
                    out = prepared(weights)
                values.append(measure(out))
        found = torch.stack(values).cpu()
        if not found.isfinite().all():
            raise NotFiniteError
        return found

    results = []
    is_tracked = torch.is_grad_enabled() and any(weights.requires_grad for weights in edge_weights)
    times = 1 if is_tracked else LARGER_BATCH
    for part, values in each_shared_batch(model, pairs, job, runtime, ABLATIONS[ablation], times=times):
        results.append(values)
        done += len(part) * len(edge_weights)
    runtime.progress("Patching edges", total, total)
    return torch.cat(results, 1)


def preparer(
    model: HookedModel, pairs: Sequence[Pair], ablation: str, runtime: Runtime = DEFAULT, clean: bool = True
) -> Callable[[list[Pair]], Patch]:
    """Return a function that makes any of these pairs into a batch. `clean` is as for `Patch`."""
    choose(ABLATIONS, ablation, "ablation")
    sublayers, fixed = read_sublayers(model), None
    if ablation == "mean":
        fixed = mean_states(model, pairs, runtime)
    elif ablation == "zero":
        fixed = [torch.zeros(()) for _ in sublayers[:-1]]
    return partial(Patch, model, sublayers, fixed=fixed, workspace=Workspace(), clean=clean)
