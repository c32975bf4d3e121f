"""The engine's operations, for those who build on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.api.stored import CircuitLike, as_found, graph_for, with_model
from wirework.circuit.circuit import Scores, complement_of
from wirework.circuit.graph import Graph
from wirework.data.load import Data
from wirework.engine import attribute as scoring
from wirework.engine import check as checking
from wirework.engine import patch as patching
from wirework.engine.doubts import saturation
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.options import Options
from wirework.engine.probe import prepare
from wirework.engine.tables import Grouping, require_room
from wirework.errors import InputError, choose, warn
from wirework.model.load import Source, load_model
from wirework.model.masks import stored_masks
from wirework.progress import bars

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
    method: str = "eap",
    metric: str | MetricFunction = "nll",
    steps: int = scoring.IG_STEPS,
    per: str = "set",
    **options: Any,
) -> EdgeScores:
    """Every edge's score for the whole `set`, or per `chunk`, `example` or `position`."""
    common, loss, group = Options.of(options), choose_metric(metric), choose(GROUPINGS, per, "grouping")
    steps = scoring.choose_steps(method, loss, steps)
    probe = prepare(model, data, loss, common)
    if graph := graph_for(common.source(model), common.family, common.graph):  # before the weights load
        require_room(probe.pairs, group, graph.size)
    pairs, loaded = probe.pairs, common.model(model, probe.encoder.tokenizer)
    with bars(common.progress) as progress:
        scored = scoring.attribute(
            loaded, pairs, loss, steps=steps, group=group, budget=common.batch_tokens, progress=progress
        )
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
    metric: str | MetricFunction = "nll",
    ablation: str | None = None,
    complement: bool = False,
    **options: Any,
) -> Tensor:
    """Each row's loss with only a circuit's edges kept, or only its complement's.

    The complement of a list of heads is the model without those heads.
    The ablation and the way of tokenising are the circuit's own unless given.
    In place of a circuit, give a weight per edge: 1 keeps it, 0 cuts it, and the losses are differentiable.
    """
    if not isinstance(circuit, Tensor):
        given = Options.of(options)
        circuit = with_model(circuit, given.source(model), given.family)
        options, ablation = as_found(circuit, data) | options, ablation or circuit.made.get("ablation")
    elif circuit.ndim != 1 or not circuit.isfinite().all():
        raise InputError(f"Give one finite weight for each edge, in one dimension. These have shape {circuit.shape}.")
    ablation = ablation or "interchange"
    common, loss = Options.of(options), choose_metric(metric)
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
    with bars(common.progress) as progress:
        (losses,) = patching.patch(
            loaded,
            loss.fit(probe.pairs),
            [weights],
            loss.loss,
            masks=[masks],
            ablation=ablation,
            budget=common.batch_tokens,
            progress=progress,
        )
    return losses[torch.tensor([pair.row for pair in probe.pairs]).argsort()]


def check(model: Source, **options: Any) -> checking.Check:
    """Test, on random tokens, that wirework reads this model exactly."""
    common = Options.of(options)
    loaded = load_model(
        common.source(model), common.tokenizer, common.device, common.dtype, common.family, common.graph
    )
    return checking.check(loaded, common.seed)
