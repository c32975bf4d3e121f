"""The engine's operations, for those who build on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from wirework.api.stored import CircuitLike, as_found, graph_for, with_model
from wirework.circuit.circuit import Scores, complement_of, provenance
from wirework.circuit.graph import Graph
from wirework.data.load import Data
from wirework.engine import attribute as scoring
from wirework.engine import check as checking
from wirework.engine import patch as patching
from wirework.engine.diagnostics import saturation
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.score import IG_STEPS, Score
from wirework.engine.tables import Grouping, require_room
from wirework.errors import InputError, choose, warn
from wirework.inputs.declared import CommonOptions, MetricName, ScoreName
from wirework.inputs.options import Options, warn_of_ignored
from wirework.inputs.probe import prepare
from wirework.model.load import Source
from wirework.model.masks import stored_masks

GROUPINGS: dict[str, Grouping] = {
    "set": lambda pair: 0,
    "chunk": attrgetter("chunk"),
    "example": attrgetter("row"),
    "position": None,
}


@dataclass(frozen=True, eq=False, repr=False)
class EdgeScores:
    scores: Scores
    """Means over rows. (G, E)"""
    groups: Sequence[Any]
    """For each line of `scores`, its rows' numbers, or its position counted back from the prompt's end."""
    graph: Graph

    @property
    def edges(self) -> list[str]:
        """The name of each column of `scores`."""
        return [self.graph.edge_name(edge) for edge in range(self.graph.size)]

    def __repr__(self) -> str:
        return f"EdgeScores({len(self.groups):,} groups by {self.graph.size:,} edges)"


def attribute(
    model: Source,
    data: Data,
    *,
    method: ScoreName = "eap",
    metric: MetricName | MetricFunction = "nll",
    steps: int = IG_STEPS,
    per: Literal["set", "chunk", "example", "position"] | str = "set",
    **options: Unpack[CommonOptions],
) -> EdgeScores:
    """Every edge's score for the whole `set`, or per `chunk`, `example` or `position`."""
    common, loss, group = Options.of(options), choose_metric(metric), choose(GROUPINGS, per, "grouping")
    steps = Score.for_metric(loss, method, steps).ig_steps
    probe = prepare(model, data, loss, common)
    if graph := graph_for(common.source(model), common.family, common.graph):  # before the weights load
        require_room(probe.pairs, group, graph.size)
    pairs, loaded = probe.pairs, common.model(model, probe.encoder.tokenizer)
    with common.alone().running() as runtime:
        scored = scoring.attribute(loaded, pairs, loss, runtime, steps=steps, group=group)
    saturation(loss, steps, scored.losses)
    sums = scored.sums.numpy()  # changed in place from here on, since a copy may not fit
    if group is None:
        if len(lengths := Counter(len(pair.prompt) for pair in pairs)) > 1:
            warn(f"The prompts have {len(lengths)} different lengths, so a position may mix unlike tokens.")
        for line in range(len(sums) // 2):
            sums[[line, -1 - line]] = sums[[-1 - line, line]]
        sums /= len(pairs)
        return EdgeScores(sums, range(-len(sums), 0), loaded.graph)
    rows: list[list[int]] = [[] for _ in sums]
    for pair in sorted(pairs, key=attrgetter("row")):
        rows[group(pair)].append(pair.row)
    sums /= np.array([[len(own)] for own in rows], sums.dtype)
    return EdgeScores(sums, rows, loaded.graph)


def patch(
    model: Source,
    data: Data,
    circuit: CircuitLike | Tensor,
    *,
    metric: MetricName | MetricFunction = "nll",
    ablation: Literal["interchange", "mean", "zero"] | str | None = None,
    complement: bool = False,
    **options: Unpack[CommonOptions],
) -> Tensor:
    """Each row's loss with only a circuit's edges kept, or only its complement's.

    The complement of a list of heads is the model without those heads.
    The ablation and the way of tokenising are the circuit's own unless given.
    In place of a circuit, give a weight per edge: 1 keeps it, 0 cuts it, and the losses are differentiable.
    """
    common = Options.of(options)
    if not isinstance(circuit, Tensor):
        circuit = with_model(circuit, common.source(model), common.family)
        common = Options.of({**as_found(circuit, data), **options})
        ablation = ablation or provenance(circuit).ablation
    elif circuit.ndim != 1 or not circuit.isfinite().all():
        raise InputError(f"Give one finite weight for each edge, in one dimension. These have shape {circuit.shape}.")
    ablation = ablation or "interchange"
    loss = choose_metric(metric)
    choose(patching.ABLATIONS, ablation, "ablation")
    probe = prepare(model, data, loss, common)
    loaded, masks = common.model(model, probe.encoder.tokenizer), {}
    if isinstance(circuit, Tensor):
        weights = circuit.to(loaded.exact_dtype)
        weights = 1 - weights if complement else weights
    else:
        weights = torch.from_numpy(complement_of(circuit) if complement else circuit.kept).float()
        masks = {} if complement else stored_masks(loaded, circuit.extras)
    if weights.shape != (loaded.graph.size,):
        raise InputError(f"{loaded.name} has {loaded.graph.size:,} edges, and the circuit has {weights.numel():,}.")
    with common.alone().running() as runtime:
        pairs = loss.fit(probe.pairs)
        (losses,) = patching.patch(loaded, pairs, [weights], loss.loss, runtime, masks=[masks], ablation=ablation)
    return losses[torch.tensor([pair.row for pair in probe.pairs]).argsort()]


def check(model: Source, **options: Unpack[CommonOptions]) -> checking.Check:
    """Test, on random tokens, that wirework reads this model exactly."""
    common = Options.of(options)
    warn_of_ignored(options, ("limit", "columns", "bos", "chat", "max_tokens", "batch_tokens"), "check")
    return checking.check(common.unchecked_model(model), common.seed)
