"""Run a circuit, its complement and random ones like it, and MIB's curves (Mueller et al. 2025)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.circuit import Circuit, Scores, complement_of, first_of, is_ranked, strongest_first
from wirework.circuit.graph import Indices, Mask
from wirework.data.tokens import Pair
from wirework.discovery.evaluation import Evaluation
from wirework.discovery.faithfulness import gap_notes, ratio_interval
from wirework.discovery.resampling import RESAMPLE, agreed_column, classes_of, resample
from wirework.discovery.search import Search
from wirework.engine.diagnostics import chance, diagnose_task
from wirework.engine.metrics import Metric, Readout, kl
from wirework.errors import warn
from wirework.inputs.probe import Probe
from wirework.model.masks import stored_masks

SHARES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0]
"""The sizes along a curve, as shares of the graph's edges."""
DRAWS = 3
"""A random run is the mean of so many draws."""

Runs = dict[Any, list[Mask]]
"""The masks of each run, which are averaged over. A run's key is its name, a (ranking, size), or an edge to cut."""
Curve = dict[str, list[float]]


class Measured(NamedTuple):
    """What one run gives on each row. (P,) each"""

    loss: Scores
    kl: Scores
    correct: Scores
    exact_loss: Scores


def evaluate(
    search: Search,
    circuit: Circuit,
    ablation: str,
    exact: Sequence[int],
    exact_metric: Metric,
    held_out: bool | None,
    notes: Sequence[str],
    recorded: Mapping[str, Any],
    for_curves: Probe | None,
) -> Evaluation:
    """Run the circuit and its controls on the search's rows, and cut each of the `exact` edges alone.

    `recorded` joins the result's `made`. With `for_curves`, the curves are run on those rows instead.
    """
    graph, pairs = circuit.graph, search.probe.pairs
    random = np.random.default_rng(search.seed)
    shuffles = [random.permutation(graph.size) for _ in range(DRAWS)]
    sizes = [int(share * graph.size) for share in SHARES]
    controls = _controls(circuit, shuffles)
    rankings = _rankings(circuit, shuffles)
    points: Runs = {}
    for rank, orders in rankings.items():
        for size in sizes:
            points[rank, size] = [graph.trim(first_of(order, size, graph.size)) for order in orders]
    cuts: Runs = {edge: [np.arange(graph.size) != edge] for edge in exact}

    settings = {"ablation": ablation, **recorded}
    if ablation == RESAMPLE:
        settings["agree_on"] = agreed_column(circuit)
    if exact:
        settings["exact_metric"] = exact_metric.name
    runs = controls | cuts if for_curves else controls | points | cuts
    measured, full = _run(search, circuit, runs, ablation, exact_metric)
    empty = measured["empty"].loss
    notes = [*notes, *gap_notes(full.mean(), empty.mean(), search.metric.name)]
    notes += diagnose_task(search.model, pairs, torch.from_numpy(measured["full"].correct), None)
    if rankings and circuit.made.get("edits"):
        notes.append(warn("The curves, CPR and CMD rank all edges by their scores, so the edits do not show in them."))

    figures = {key: _figures(measured[key], masks, full, empty) for key, masks in runs.items()}
    if for_curves:
        settings["rows_of_curves"] = len(for_curves.pairs)
        ends: Runs = {name: controls[name] for name in ("full", "empty")}
        along, whole = _run(replace(search, probe=for_curves), circuit, ends | points, ablation, exact_metric)
        figures |= {key: _figures(along[key], masks, whole, along["empty"].loss) for key, masks in points.items()}
    curves = {rank: _curve([figures[rank, size] for size in sizes]) for rank in rankings}
    return Evaluation(
        circuit=circuit,
        rows=len(full),
        held_out=held_out,
        faithfulness=figures["circuit"]["faithfulness"],
        interval=ratio_interval(measured["circuit"].loss - empty, full - empty),
        cpr=_cpr(curves.get("signed")),
        cmd=_cmd(curves.get("magnitude")),
        random_cpr=_cpr(curves.get("random")),
        random_cmd=_cmd(curves.get("random")),
        runs={name: figures[name] for name in controls},
        curves=curves,
        shares=SHARES,
        exact=[
            {
                "edge": graph.edge_name(edge),
                "score": float(circuit.scores[edge]),
                "exact": float((measured[edge].exact_loss - measured["full"].exact_loss).mean()),
            }
            for edge in exact
        ],
        made=search.probe.made(search.model, notes, **settings),
        chance=chance(pairs),
    )


def _controls(circuit: Circuit, shuffles: Sequence[Indices]) -> Runs:
    """Return the circuit's own run, and those that it is set beside."""
    size = circuit.graph.size
    complement = complement_of(circuit)
    return {
        "circuit": [circuit.kept],
        "random": [first_of(order, len(circuit), size) for order in shuffles],
        "complement": [complement],
        "random complement": [~first_of(order, int((~complement).sum()), size) for order in shuffles],
        "full": [np.ones(size, bool)],
        "empty": [np.zeros(size, bool)],
    }


def _rankings(circuit: Circuit, shuffles: Sequence[Indices]) -> dict[str, Sequence[Indices]]:
    """Return the orders of edges that each curve follows. A list of heads has no curves."""
    if not is_ranked(circuit):
        return {}
    return {
        "signed": [strongest_first(circuit.scores, "signed")],
        "magnitude": [strongest_first(circuit.scores, "magnitude")],
        "random": shuffles,
    }


def _run(
    search: Search, circuit: Circuit, runs: Runs, ablation: str, exact_metric: Metric
) -> tuple[dict[Any, Measured], Scores]:
    """Return what each run gives on the search's rows, and the loss on each that a faithful circuit would have."""
    pairs = search.probe.pairs
    if ablation != RESAMPLE:
        measured = _measure(search, pairs, circuit, runs, ablation, exact_metric)
        return measured, measured["full"].loss
    resampled = resample(search, pairs, classes_of(search.probe.task, agreed_column(circuit), search.seed))
    measured = _measure(search, resampled.pairs, circuit, runs, "interchange", exact_metric)
    return measured, resampled.original  # the whole graph recovers it only if the column decides the answer


def _measure(
    search: Search, pairs: Sequence[Pair], circuit: Circuit, runs: Runs, ablation: str, exact_metric: Metric
) -> dict[Any, Measured]:
    """Run each distinct mask once. Masks over weights belong to the circuit's own run alone."""
    on_weights = stored_masks(search.model, circuit.extras)

    def identity(key: Any, mask: Mask) -> tuple[bytes, bool]:
        return np.packbits(mask).tobytes(), key == "circuit" and bool(on_weights)

    def measure(out: Readout) -> Tensor:
        loss = search.metric.loss(out)
        return torch.stack([loss, kl(out), out.correct.to(loss), exact_metric.loss(out)], 1)

    distinct = {identity(key, mask): mask for key, masks in runs.items() for mask in masks}
    weight_masks = [on_weights if masks_weights else {} for _, masks_weights in distinct]
    values = search.patch(pairs, list(distinct.values()), measure, masks=weight_masks, ablation=ablation)
    found = dict(zip(distinct, values.double().mT.numpy(), strict=True))  # (4, P) each
    return {key: Measured(*np.mean([found[identity(key, mask)] for mask in masks], 0)) for key, masks in runs.items()}


def _figures(measured: Measured, masks: Sequence[Mask], full: Scores, empty: Scores) -> dict[str, float]:
    return {
        "edges": float(np.mean([mask.sum() for mask in masks])),
        "faithfulness": float((measured.loss.mean() - empty.mean()) / (full - empty).mean()),
        "kl": float(measured.kl.mean()),
        "accuracy": float(measured.correct.mean()),
        "loss": float(measured.loss.mean()),
    }


def _curve(points: Sequence[Mapping[str, float]]) -> Curve:
    return {figure: [point[figure] for point in points] for figure in points[0]}


def _cpr(curve: Curve | None) -> float | None:
    """Return the area under the curve of faithfulness."""
    if curve is None:
        return None
    return float(np.trapezoid(curve["faithfulness"], SHARES))


def _cmd(curve: Curve | None) -> float | None:
    """Return the area between the curve of faithfulness and 1."""
    if curve is None:
        return None
    return float(np.trapezoid(np.abs(1 - np.array(curve["faithfulness"])), SHARES))
