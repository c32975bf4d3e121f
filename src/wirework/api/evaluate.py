"""Evaluate a circuit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

from wirework.api.runs import running
from wirework.api.stored import CircuitLike, as_found, digest_of, require_graph, with_source
from wirework.circuit.circuit import Circuit, provenance
from wirework.circuit.size import needs_size
from wirework.data.load import Data
from wirework.discovery.evaluate import evaluate as run_circuit
from wirework.discovery.evaluation import Evaluation, write_evaluation
from wirework.discovery.held_out import rows_to_resample, unseen_rows
from wirework.discovery.resampling import RESAMPLE
from wirework.discovery.search import Search
from wirework.discovery.sizing import smallest_faithful
from wirework.engine.metrics import METRICS, Metric, MetricFunction, choose_metric
from wirework.engine.patch import ABLATIONS
from wirework.errors import InputError, choose, option, warn
from wirework.inputs.declared import CommonOptions, MetricName, PathLike
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.model.load import Source
from wirework.store.earlier import same_weights

ENOUGH_TO_RESAMPLE = 32


def evaluate(
    circuit: CircuitLike,
    data: Data,
    *,
    model: Source | None = None,
    edges: int | None = None,
    metric: MetricName | MetricFunction | None = None,
    ablation: Literal["interchange", "mean", "zero", "resample"] | str | None = None,
    exact: int | Sequence[str] = 0,
    out: PathLike | None = None,
    **options: Unpack[CommonOptions],
) -> Evaluation:
    """Run a circuit on rows that it was not found on, beside random circuits of its size.

    If the circuit keeps every edge and no size is given, this runs the smallest one that is faithful: the fewest of
    its strongest edges that give 0.85 of the model's effect, on other rows than those reported where there are enough.

    Args:
        circuit: A circuit, its file, an `eap-json` file, or a list of heads, which needs its `model`.
        data: A built-in task's name, a file, or rows. Those that the circuit was found on are left out.
        model: The model to run. By default it is the one that the circuit was found on.
        edges: How many of the strongest edges to keep.
        metric: By default `logit-diff` where every row has a wrong answer, and `nll` otherwise. Under `resample`
            the default is the circuit's own.
        ablation: What a cut edge carries: `interchange`, `mean`, `zero` or `resample`. By default, the circuit's own.
        exact: The names of edges to cut one at a time, or how many of the strongest.
        out: A folder for the result and its page.
        **options: The common options. The way of tokenising is the circuit's own unless given.

    Returns:
        The faithfulness with its interval, the controls, and the curves of faithfulness by size.

    Example:
        >>> circuit = ww.find(model, "ioi", edges=20, limit=8)
        >>> result = ww.evaluate(circuit, "ioi", limit=8)
        >>> result.rows, result.held_out
        (8, True)
    """
    found, source = with_source(circuit, model, Options.of(options))
    if edges is not None:
        found = found.top(edges)
    common = Options.of({**as_found(found, data), **options})
    require_graph(found, common.stated_graph(source), source)
    ablation = ablation or _own_ablation(found)
    choose(dict.fromkeys([*ABLATIONS, RESAMPLE]), ablation, "ablation")
    to_cut = _edges_to_cut(found, exact)

    choose_rows = rows_to_resample if ablation == RESAMPLE else unseen_rows
    rows = choose_rows(found, data, common, needs_size(found))
    if len(rows.task.examples) < 2:
        raise InputError("One row gives no interval. Evaluate on more.")
    loss, own_loss = _metrics(found, rows.contrasted, ablation, metric)
    exact_metric = own_loss if to_cut else loss  # exact scores are set beside estimates of the same loss
    probe = prepare(source, rows.task, loss, common)
    sizing = rows.sizing and prepare(source, rows.sizing, loss, replace(common, limit=None), quiet=True)
    for_curves = prepare(source, rows.for_curves, loss, common, quiet=True) if rows.for_curves else None

    with running("evaluate", source, probe, common, {"circuit": digest_of(found), "ablation": ablation}, out) as run:
        require_graph(found, run.model.graph, source)
        notes = list(rows.notes)
        if ablation == RESAMPLE and len(rows.task.examples) < ENOUGH_TO_RESAMPLE:
            few = f"Under {ENOUGH_TO_RESAMPLE} rows give resampling little to draw from, so the interval is too narrow."
            notes.append(warn(few))
        if not same_weights(provenance(found).model_fingerprint, run.model.fingerprint()):
            notes.append(warn("The model's weights, or their precision, differ from those the circuit was found on."))
        search = Search(run.model, probe, loss, common.seed, run.runtime)
        recorded: dict[str, Any] = {}
        if sizing:
            found, recorded = smallest_faithful(replace(search, probe=sizing), found, ablation, rows.sized_on_others)
        result = run_circuit(search, found, ablation, to_cut, exact_metric, rows.held_out, notes, recorded, for_curves)
        run.folder.finish(result, write_evaluation)
    return result


def _own_ablation(circuit: Circuit) -> str:
    """Return the ablation that the circuit was found under."""
    made = provenance(circuit)
    return RESAMPLE if made.agree_on else made.ablation


def _edges_to_cut(circuit: Circuit, exact: int | Sequence[str]) -> list[int]:
    if isinstance(exact, int):
        if exact < 0:
            raise InputError(f"{option('exact')} cannot be negative, and is {exact}.")
        exact = [edge.name for edge in circuit.edges(exact)]
    elif isinstance(exact, str):
        exact = [exact]
    return [circuit.graph.edge_index(name) for name in exact]


def _metrics(
    circuit: Circuit, contrasted: bool, ablation: str, given: MetricName | MetricFunction | None
) -> tuple[Metric, Metric]:
    """Return the metric to evaluate by, and then the circuit's own, or the first again if the rows do not allow it."""
    own = METRICS.get(provenance(circuit).metric or "")
    if own and own.needs_wrong and not contrasted:
        own = None
    if ablation == RESAMPLE:
        default = own.name if own and own.name != "kl" else "nll"
    else:
        default = "logit-diff" if contrasted else "nll"
    loss = choose_metric(given or default)
    if ablation == RESAMPLE and loss.name == "kl":
        raise InputError("Resampling scores other rows' prompts against this row's answer, which kl ignores.")
    return loss, own or loss
