"""Run a circuit, its complement and random ones like it, and MIB's curves (Mueller et al. 2025)."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.circuit import Circuit, Scores, complement_of, first_of, is_ranked, provenance, strongest_first
from wirework.circuit.graph import Mask
from wirework.data.example import Task
from wirework.data.generated import DEFAULT_ROWS, TASKS
from wirework.data.load import Data, load_task
from wirework.data.tokens import Pair
from wirework.discovery.evaluation import Evaluation
from wirework.discovery.faithfulness import ratio_interval, require_gap
from wirework.discovery.resampling import RESAMPLE, classes_of, resample, with_partners
from wirework.discovery.search import Search
from wirework.engine.diagnostics import chance, diagnose_task
from wirework.engine.metrics import Metric, Readout, kl
from wirework.errors import option, warn
from wirework.inputs.options import Options
from wirework.model.masks import stored_masks

SHARES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0]
DRAWS = 3


def is_built_in(data: Data) -> bool:
    """Whether the data is a task that makes as many rows as are asked for."""
    return isinstance(data, str) and data in TASKS


def own_ablation(circuit: Circuit) -> str:
    """The ablation that the circuit was found under."""
    made = provenance(circuit)
    return RESAMPLE if made.agree_on else made.ablation


def agreed_column(circuit: Circuit) -> str:
    return provenance(circuit).agree_on or "answer"


def rows_to_resample(circuit: Circuit, data: Data, options: Options) -> tuple[Task, bool | None, list[str]]:
    """As `unseen_rows`, with any note. The limit is applied last, so that every row keeps one that agrees with it."""
    pool = max(options.limit or 0, DEFAULT_ROWS) if is_built_in(data) else None
    task, held_out = unseen_rows(circuit, data, replace(options, limit=pool))
    task, notes = with_partners(task, agreed_column(circuit), options.limit, options.seed)
    return task, held_out, notes


def unseen_rows(circuit: Circuit, data: Data, options: Options) -> tuple[Task, bool | None]:
    """The rows that the circuit was not found on, and whether there were any."""
    if "seen" not in circuit.extras:
        return options.task(data), None
    seen = set(circuit.extras["seen"].tolist())
    if is_built_in(data):
        options = replace(options, limit=(limit := options.limit or DEFAULT_ROWS))
        whole = replace(options, limit=limit + len(seen)).task(data)
    else:
        whole = replace(options, limit=None).task(data)
    fresh = tuple(row for row in whole.examples if row.mark not in seen)
    held_out = len(fresh) > 1
    if not held_out:
        warn(
            "The circuit was found on these same rows, which flatters it. Evaluate on others, or find with "
            f"{option('limit')}."
        )
    task = replace(whole, examples=fresh) if held_out else whole
    return load_task(task, limit=options.limit, seed=options.seed), held_out


def evaluate(
    search: Search,
    circuit: Circuit,
    ablation: str,
    exact: Sequence[int],
    exact_metric: Metric,
    held_out: bool | None,
    notes: list[str],
) -> Evaluation:
    graph, random = circuit.graph, np.random.default_rng(search.seed)
    everything, sizes = np.ones(graph.size, bool), [int(share * graph.size) for share in SHARES]
    shuffles = [random.permutation(graph.size) for _ in range(DRAWS)]
    orders = {rank: [strongest_first(circuit.scores, rank)] for rank in ("signed", "magnitude")} | {"random": shuffles}
    orders = orders if is_ranked(circuit) else {}
    alike = [first_of(order, len(circuit), graph.size) for order in shuffles]
    rest = complement_of(circuit)
    # Each name has one mask, or several to average over.
    wanted: dict[Any, list[Mask]] = {
        "circuit": [circuit.kept],
        "random": alike,
        "complement": [rest],
        "random complement": [~first_of(order, int((~rest).sum()), graph.size) for order in shuffles],
        "full": [everything],
        "empty": [~everything],
    }
    runs = list(wanted)
    for rank, own in orders.items():
        wanted |= {(rank, size): [graph.trim(first_of(order, size, graph.size)) for order in own] for size in sizes}
    wanted |= {edge: [np.arange(graph.size) != edge] for edge in exact}

    # Each name gets (4, P) figures: the loss, KL, success and the exact metric.
    pairs = search.probe.pairs
    if ablation == RESAMPLE:
        resampled = resample(search, pairs, classes_of(search.probe.task, agreed_column(circuit), search.seed))
        rows = _run(search, resampled.pairs, circuit, wanted, "interchange", exact_metric)
        full = resampled.original  # the whole graph recovers it only if the column decides the answer
    else:
        rows = _run(search, pairs, circuit, wanted, ablation, exact_metric)
        full = rows["full"][0]
    empty = rows["empty"][0]
    notes = [*notes, *require_gap(full.mean(), empty.mean(), search.metric.name)]
    notes += diagnose_task(search.model, pairs, torch.from_numpy(rows["full"][2]), None)

    def figures(name: Any) -> dict[str, float]:
        loss, divergence, accuracy, _ = rows[name].mean(1).tolist()
        faithfulness = float((loss - empty.mean()) / (full - empty).mean())
        edges = float(np.mean([mask.sum() for mask in wanted[name]]))
        return {
            "edges": edges,
            "faithfulness": faithfulness,
            "kl": divergence,
            "accuracy": accuracy,
            "loss": loss,
        }

    points = {rank: [figures((rank, size)) for size in sizes] for rank in orders}
    curves = {rank: {key: [point[key] for point in own] for key in own[0]} for rank, own in points.items()}

    def area(rank: str, height: Callable[[Scores], Scores]) -> float | None:
        return float(np.trapezoid(height(np.array(curves[rank]["faithfulness"])), SHARES)) if curves else None

    how = {"ablation": ablation}
    if ablation == RESAMPLE:
        how["agree_on"] = agreed_column(circuit)
    if exact:
        how["exact_metric"] = exact_metric.name
    return Evaluation(
        circuit=circuit,
        rows=len(full),
        held_out=held_out,
        faithfulness=figures("circuit")["faithfulness"],
        interval=ratio_interval(rows["circuit"][0] - empty, full - empty),
        cpr=area("signed", np.positive),
        cmd=area("magnitude", lambda f: abs(1 - f)),
        random_cpr=area("random", np.positive),
        random_cmd=area("random", lambda f: abs(1 - f)),
        runs={name: figures(name) for name in runs},
        curves=curves,
        shares=SHARES,
        exact=[
            {
                "edge": graph.edge_name(e),
                "score": float(circuit.scores[e]),
                "exact": float((rows[e][3] - rows["full"][3]).mean()),
            }
            for e in exact
        ],
        made=search.probe.made(search.model, notes, **how),
        chance=chance(pairs),
    )


def _run(
    search: Search, pairs: Sequence[Pair], circuit: Circuit, wanted: dict[Any, list[Mask]], ablation: str, more: Metric
) -> dict[Any, Scores]:
    """Run each distinct mask once. Masks over weights belong to the circuit's own run alone."""
    on_weights = stored_masks(search.model, circuit.extras)

    def key(name: Any, mask: Mask) -> tuple[bytes, bool]:
        return np.packbits(mask).tobytes(), name == "circuit" and bool(on_weights)

    def measure(out: Readout) -> Tensor:
        loss = search.metric.loss(out)
        return torch.stack([loss, kl(out), out.correct.to(loss), more.loss(out)], 1)

    distinct = {key(name, mask): mask for name, masks in wanted.items() for mask in masks}
    masks = [on_weights if own else {} for _, own in distinct]
    values = search.patch(pairs, list(distinct.values()), measure, masks=masks, ablation=ablation)
    found = dict(zip(distinct, values.double().mT.numpy(), strict=True))
    return {name: np.mean([found[key(name, mask)] for mask in masks], 0) for name, masks in wanted.items()}
