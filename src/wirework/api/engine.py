"""The engine's operations, for those who build on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from wirework.api.stored import CircuitLike, as_found, edges_of, with_model
from wirework.circuit.circuit import Scores, complement_of, provenance
from wirework.circuit.graph import Graph
from wirework.data.load import Data
from wirework.data.tokens import Pair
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
    """Every edge's score for each group of rows, or for each position. `attribute` returns one.

    Attributes:
        scores: The means over rows. (G, E)
        groups: For each line of `scores`, its rows' numbers, or its position counted back from the prompt's end.
        graph: The model's senders, receivers and edges.

    Example:
        >>> result = ww.attribute(model, "addition", limit=2, per="example")
        >>> result.groups, result.edges[0]
        ([[0], [1]], 'input->a0.h0<q>')
    """

    scores: Scores
    groups: Sequence[Any]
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
    method: ScoreName = "eap-ig",
    metric: MetricName | MetricFunction = "nll",
    steps: int = IG_STEPS,
    per: Literal["set", "chunk", "example", "position"] | str = "set",
    **options: Unpack[CommonOptions],
) -> EdgeScores:
    """Score every edge, for all rows together or for each chunk, example or position.

    Args:
        model: A hub name, a folder, or a loaded `transformers` model.
        data: A file or folder of rows, a built-in task's name, or rows in memory.
        method: `eap` or `eap-ig`.
        metric: `nll`, `logit-diff`, `prob-diff`, `choice`, `kl`, or a function that gives a loss.
        steps: The steps of `eap-ig`.
        per: What each line of scores is for: the whole `set`, a `chunk`, an `example` or a `position`.
        **options: The common options, such as `limit`, `seed` and `device`.

    Returns:
        The `scores`, as a table of `groups` by `edges`. A positive score helps.

    Example:
        >>> result = ww.attribute(model, "addition", limit=4, per="example")
        >>> result.scores.shape == (4, result.graph.size)
        True
    """
    common = Options.of(options)
    loss = choose_metric(metric)
    group = choose(GROUPINGS, per, "grouping")
    steps = Score.for_metric(loss, method, steps).ig_steps
    probe = prepare(model, data, loss, common)
    if graph := common.stated_graph(model):  # before the weights load
        require_room(probe.pairs, group, graph.size)
    loaded = common.model(model, probe.encoder.tokenizer)
    with common.alone("attribute").running() as runtime:
        scored = scoring.attribute(loaded, probe.pairs, loss, runtime, steps=steps, group=group)
    saturation(loss, steps, scored.losses)
    if group is None:
        return _means_by_position(scored.sums.numpy(), probe.pairs, loaded.graph)
    return _means_by_group(scored.sums.numpy(), probe.pairs, group, loaded.graph)


def _means_by_position(sums: Scores, pairs: Sequence[Pair], graph: Graph) -> EdgeScores:
    """Average the sums, and put the prompt's last position last. They change in place, since a copy may not fit."""
    lengths = {len(pair.prompt) for pair in pairs}
    if len(lengths) > 1:
        warn(f"The prompts have {len(lengths)} different lengths, so a position may mix unlike tokens.")
    for line in range(len(sums) // 2):
        sums[[line, -1 - line]] = sums[[-1 - line, line]]
    sums /= len(pairs)
    return EdgeScores(sums, range(-len(sums), 0), graph)


def _means_by_group(sums: Scores, pairs: Sequence[Pair], group: Callable[[Pair], int], graph: Graph) -> EdgeScores:
    """Average each group's sums over its rows. They change in place, since a copy may not fit."""
    rows: list[list[int]] = [[] for _ in sums]
    for pair in sorted(pairs, key=attrgetter("row")):
        rows[group(pair)].append(pair.row)
    sums /= np.array([[len(members)] for members in rows], sums.dtype)
    return EdgeScores(sums, rows, graph)


def patch(
    model: Source,
    data: Data,
    circuit: CircuitLike | Tensor | None = None,
    *,
    cut: CircuitLike | None = None,
    metric: MetricName | MetricFunction = "nll",
    ablation: Literal["interchange", "mean", "zero"] | str | None = None,
    complement: bool = False,
    **options: Unpack[CommonOptions],
) -> Tensor:
    """Run the model with only a circuit's edges kept, or with some heads or edges cut, and return each row's loss.

    Rows are tokenised as they were when the circuit was found, unless the options say otherwise.

    Args:
        model: A hub name, a folder, or a loaded `transformers` model.
        data: A file or folder of rows, a built-in task's name, or rows in memory.
        circuit: A circuit, its file, or a list of heads. It may instead be a tensor with a weight for each edge:
            1 keeps the edge, 0 cuts it, and the losses are differentiable in the weights.
        cut: Heads, MLPs or edges to cut, by name, from the circuit or else from the whole model. With neither, the
            whole model runs.
        metric: `nll`, `logit-diff`, `prob-diff`, `choice`, `kl`, or a function that gives a loss.
        ablation: What a cut edge carries: `interchange`, `mean` or `zero`. By default it is the circuit's own.
        complement: Whether to keep the other edges instead. For a list of heads, that is the model without them.
        **options: The common options, such as `limit`, `seed` and `device`.

    Returns:
        A loss for each row, in the rows' order.

    Example:
        >>> ww.patch(model, "addition", ["0.1", "1.0"], limit=4).shape
        torch.Size([4])
        >>> rise = ww.patch(model, "addition", cut="a1.h0", limit=4) - ww.patch(model, "addition", limit=4)
    """
    common = Options.of(options)
    if circuit is not None and not isinstance(circuit, Tensor):
        circuit = with_model(circuit, common.source(model), common.family)
        common = Options.of({**as_found(circuit, data), **options})
        ablation = ablation or provenance(circuit).ablation
    elif circuit is not None and (circuit.ndim != 1 or not circuit.isfinite().all()):
        raise InputError(f"Give one finite weight for each edge, in one dimension. These have shape {circuit.shape}.")
    ablation = ablation or "interchange"
    loss = choose_metric(metric)
    choose(patching.ABLATIONS, ablation, "ablation")
    probe = prepare(model, data, loss, common)
    loaded = common.model(model, probe.encoder.tokenizer)
    masks = {}
    if circuit is None:
        circuit = torch.ones(loaded.graph.size)
    if isinstance(circuit, Tensor):
        weights = circuit.to(loaded.exact_dtype)
        if complement:
            weights = 1 - weights
    elif complement:
        weights = torch.from_numpy(complement_of(circuit)).float()
    else:
        weights = torch.from_numpy(circuit.kept).float()
        masks = stored_masks(loaded, circuit.extras)
    if weights.shape != (loaded.graph.size,):
        raise InputError(f"{loaded.name} has {loaded.graph.size:,} edges, and the circuit has {weights.numel():,}.")
    if cut is not None:
        weights = weights * torch.from_numpy(~edges_of(cut, loaded.graph, to_cut=True)).to(weights)
    with common.alone("patch").running() as runtime:
        pairs = loss.fit(probe.pairs)
        (losses,) = patching.patch(loaded, pairs, [weights], loss.loss, runtime, masks=[masks], ablation=ablation)
    in_row_order = torch.tensor([pair.row for pair in probe.pairs]).argsort()
    return losses[in_row_order]


def check(model: Source, **options: Unpack[CommonOptions]) -> checking.Check:
    """Test, on random tokens, that wirework reads this model exactly.

    Args:
        model: A hub name, a folder, or a loaded `transformers` model.
        **options: The common options, such as `family`, `graph` and `dtype`. Those about rows are ignored, with a
            warning.

    Returns:
        Whether it `passed`, and each of the `checks` with its error and its tolerance.

    Example:
        >>> ww.check(model).passed
        True
    """
    common = Options.of(options)
    warn_of_ignored(options, ("limit", "columns", "encoding", "bos", "chat", "max_tokens", "batch_tokens"), "check")
    return checking.check(common.unchecked_model(model), common.seed)
