"""Find a circuit, and evaluate one."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

from wirework.api.runs import running
from wirework.api.stored import CircuitLike, as_found, graph_for, with_model
from wirework.circuit.circuit import Circuit, provenance
from wirework.data.load import Data
from wirework.discovery import evaluate as evaluator
from wirework.discovery.evaluation import Evaluation, write_evaluation
from wirework.discovery.methods import METHODS, SETTINGS, Method
from wirework.discovery.resampling import RESAMPLE, require_partners
from wirework.discovery.search import Search
from wirework.discovery.settings import MethodName, MethodSettings
from wirework.engine.metrics import METRICS, Metric, MetricFunction, choose_metric
from wirework.engine.patch import ABLATIONS
from wirework.errors import InputError, choose, option, warn
from wirework.inputs.declared import CommonOptions, MetricName, PathLike
from wirework.inputs.options import Options, warn_of_ignored
from wirework.inputs.probe import Probe, prepare
from wirework.model.load import Source, name_of, recorded_source
from wirework.runtime.resume import NOWHERE, Resume
from wirework.store.earlier import same_weights
from wirework.store.outputs import require_replaceable


class FindOptions(CommonOptions, MethodSettings, total=False):
    """The common options, and the settings of the methods."""


def find(
    model: Source,
    data: Data,
    *,
    method: MethodName = "eap",
    metric: MetricName | MetricFunction | None = None,
    trim: bool = False,
    out: PathLike | None = None,
    **options: Unpack[FindOptions],
) -> Circuit:
    """Score every edge, and keep those that the method chooses.

    `options` holds the method's own settings, such as `edges` or `faithfulness`, beside the common ones.
    With `out`, the circuit is saved there, and a stopped search resumes.
    """
    chosen = choose(METHODS, method, "method")
    common = Options.of({name: value for name, value in options.items() if name not in SETTINGS})
    given = {name: value for name, value in options.items() if name in SETTINGS and value is not None}
    settings = chosen.settings(given, choose_metric(metric or chosen.metric))
    if not given.keys() & {"edges", "faithfulness"}:
        warn_of_ignored(given, ["rank"], "a search that keeps every edge")
    processes = common.launch().processes
    if processes.size > 1 and not chosen.shared:
        raise InputError(f"{method} takes one step after another, so it runs in one process. Launch only one.")
    if out is not None:
        processes.on_main(lambda: require_replaceable(Path(out), "circuit"))
    if not evaluator.is_built_in(data):
        data = common.task(data)  # which may be an iterator, and is read once
    probe, loss = _prepared(chosen, model, data, metric, common)
    if column := settings.get("agree_on"):
        require_partners(
            probe.task, column, common.seed, f"Give more rows, or another column with {option('agree_on')}."
        )
    loaded, resume = common.model(model, probe.encoder.tokenizer), NOWHERE
    if out is not None and probe.resumable:
        about = {**loaded.identity(), "method": method}
        revised = {"recipe": 2} if chosen.first_release else {}
        resume = Resume.beside(Path(out), {**probe.settings, **about, **settings, **revised})
        if (first := chosen.first_release) and resume.path and resume.path.exists() and not resume.load():
            first_probe, first_loss = _prepared(first, model, data, metric, common)
            first_settings = first.settings(given, first_loss)
            begun = Resume.beside(Path(out), {**first_probe.settings, **about, **first_settings})
            if begun.load():
                warn(note := f"This search was begun by wirework 0.1.0, and is finished with its recipe for {method}.")
                probe = replace(first_probe, notes=[*first_probe.notes, note])
                chosen, loss, settings, resume = first, first_loss, first_settings, begun
    with common.running() as runtime:
        search = Search(loaded, probe, loss, common.seed, runtime.resuming(resume))
        if method not in ("eap", "eap-ig"):  # which see the same in their own pass
            search = replace(search, probe=replace(probe, notes=[*probe.notes, *search.diagnose()]))
        circuit = chosen(search, settings)
    if trim:
        circuit = circuit.trim()
    if out is not None and processes.is_main:
        circuit.save(out)
        resume.clear()
    return circuit


def _prepared(
    method: Method, model: Source, data: Data, metric: MetricName | MetricFunction | None, options: Options
) -> tuple[Probe, Metric]:
    """Make the rows ready, with the method's own number of rows and metric where none is given."""
    if evaluator.is_built_in(data) and options.limit is None:
        options = replace(options, limit=method.rows)
    task = options.task(data)
    if metric is None and all(row.wrong for row in task.examples):
        metric = method.contrast_metric
    loss = choose_metric(metric or method.metric)
    probe = prepare(model, task, loss, options)
    return replace(probe, pairs=loss.fit(probe.pairs)), loss  # so that accuracy and chance are of the same answers


def evaluate(
    circuit: CircuitLike,
    data: Data,
    *,
    model: Source | None = None,
    metric: MetricName | MetricFunction | None = None,
    ablation: Literal["interchange", "mean", "zero", "resample"] | str | None = None,
    exact: int | Sequence[str] = 0,
    out: PathLike | None = None,
    **options: Unpack[CommonOptions],
) -> Evaluation:
    """Run a circuit on rows that it was not found on, beside random circuits of its size.

    The model, the ablation and the way of tokenising are the circuit's own unless given. The metric is
    `logit-diff` where every row has a wrong answer, and `nll` otherwise; under `resample` it is the circuit's own.
    `exact` names edges, or counts the strongest, to cut one at a time.
    """
    given = Options.of(options)
    found = with_model(circuit, None if model is None else given.source(model), given.family)
    made = provenance(found)
    source = given.source(recorded_source(made) if model is None else model)
    common = Options.of({**as_found(found, data), **options})
    if (graph := graph_for(source, common.family, common.graph)) != found.graph:
        raise InputError(f"The circuit is on {found.graph}, but {name_of(source)} has {graph}.")
    ablation = ablation or evaluator.own_ablation(found)
    choose(dict.fromkeys([*ABLATIONS, RESAMPLE]), ablation, "ablation")
    if isinstance(exact, int) and exact < 0:
        raise InputError(f"exact cannot be negative, and is {exact}.")
    names = [edge.name for edge in found.edges(exact)] if isinstance(exact, int) else exact
    names = [names] if isinstance(names, str) else names
    edges = [found.graph.edge_index(name) for name in names]

    notes: list[str] = []
    if ablation == RESAMPLE:
        task, held_out, notes = evaluator.rows_to_resample(found, data, common)
    else:
        task, held_out = evaluator.unseen_rows(found, data, common)
    if len(task.examples) < 2:
        raise InputError("One row gives no interval. Evaluate on more.")
    contrasted = all(row.wrong for row in task.examples)
    own = METRICS.get(made.metric or "")
    if own and own.needs_wrong and not contrasted:
        own = None
    if ablation == RESAMPLE:
        loss = choose_metric(metric or (own.name if own and own.name != "kl" else "nll"))
        if loss.name == "kl":
            raise InputError("Resampling scores other rows' prompts against this row's answer, which kl ignores.")
    else:
        loss = choose_metric(metric or ("logit-diff" if contrasted else "nll"))
    exact_metric = own if own and edges else loss  # exact scores are set beside estimates of the same loss
    probe = prepare(source, task, loss, common)
    digest = hashlib.sha256(found.scores.tobytes() + found.kept.tobytes()).hexdigest()[:16]
    with running("evaluate", source, probe, common, {"circuit": digest, "ablation": ablation}, out) as run:
        if not same_weights(made.model_fingerprint, run.model.fingerprint()):
            warn(note := "The model's weights, or their precision, differ from those the circuit was found on.")
            notes.append(note)
        search = Search(run.model, probe, loss, common.seed, run.runtime)
        result = evaluator.evaluate(search, found, ablation, edges, exact_metric, held_out, notes)
        run.folder.finish(result, write_evaluation)
    return result
