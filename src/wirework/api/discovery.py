"""Find a circuit, and evaluate one."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from wirework.api.runs import running
from wirework.api.stored import CircuitLike, PathLike, as_found, graph_for, with_model
from wirework.circuit.circuit import Circuit
from wirework.data.load import Data
from wirework.discovery import evaluate as evaluator
from wirework.discovery.evaluation import Evaluation, write_evaluation
from wirework.discovery.methods import METHODS, SETTINGS
from wirework.discovery.resampling import RESAMPLE, require_partners
from wirework.discovery.search import Search
from wirework.engine.metrics import METRICS, MetricFunction, choose_metric
from wirework.engine.options import Options
from wirework.engine.patch import ABLATIONS
from wirework.engine.probe import identity, prepare
from wirework.errors import InputError, choose, warn
from wirework.model.load import Source, name_of, recorded_source
from wirework.progress import bars
from wirework.store.earlier import same_weights
from wirework.store.outputs import require_replaceable
from wirework.store.resume import NOWHERE, Resume


def find(
    model: Source,
    data: Data,
    *,
    method: str = "eap",
    metric: str | MetricFunction | None = None,
    trim: bool = False,
    out: PathLike | None = None,
    **options: Any,
) -> Circuit:
    """Score every edge, and keep those that the method chooses.

    `options` holds the method's own settings, such as `edges` or `faithfulness`, beside the common ones.
    With `out`, the circuit is saved there, and a stopped search resumes.
    """
    chosen = choose(METHODS, method, "method")
    common = Options.of({name: value for name, value in options.items() if name not in SETTINGS})
    loss = choose_metric(metric or chosen.metric)
    settings = chosen.settings({k: v for k, v in options.items() if k in SETTINGS and v is not None}, loss)
    team = common.team()
    if team.size > 1 and not chosen.shared:
        raise InputError(f"{method} takes one step after another, so it runs in one process. Launch only one.")
    if out is not None:
        team.lead(lambda: require_replaceable(Path(out), "circuit"))
    probe = prepare(model, data, loss, common)
    probe = replace(probe, pairs=loss.fit(probe.pairs))  # so that accuracy and its chance are of the same answers
    if column := settings.get("agree_on"):
        require_partners(probe.task, column, common.seed, "Give more rows, or another column with --agree-on.")
    loaded, resume = common.model(model, probe.encoder.tokenizer), NOWHERE
    if out is not None and probe.resumable:
        resume = Resume.beside(Path(out), {**probe.settings, **identity(loaded), **settings, "method": method})
    with bars(common.progress and team.leads) as progress:
        search = Search(loaded, probe, loss, common.seed, common.batch_tokens, progress, resume, team)
        if method not in ("eap", "eap-ig"):  # which see the same in their own pass
            search = replace(search, probe=replace(probe, notes=[*probe.notes, *search.doubts()]))
        circuit = chosen(search, settings)
    if trim:
        circuit = circuit.trim()
    if out is not None and team.leads:
        circuit.save(out)
        resume.clear()
    return circuit


def evaluate(
    circuit: CircuitLike,
    data: Data,
    *,
    model: Source | None = None,
    metric: str | MetricFunction | None = None,
    ablation: str | None = None,
    exact: int | Sequence[str] = 0,
    out: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """Run a circuit on rows that it was not found on, beside random circuits of its size.

    The model, the ablation and the way of tokenising are the circuit's own unless given. The metric is
    `logit-diff` where every row has a wrong answer, and `nll` otherwise; under `resample` it is the circuit's own.
    `exact` names edges, or counts the strongest, to cut one at a time.
    """
    given = Options.of(options)
    found = with_model(circuit, None if model is None else given.source(model), given.family)
    source = given.source(recorded_source(found.made) if model is None else model)
    common = Options.of(as_found(found, data) | options)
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
    own = METRICS.get(found.made.get("metric", ""))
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
        if not same_weights(found.made.get("model_fingerprint"), run.model.fingerprint()):
            warn(note := "The model's weights, or their precision, differ from those the circuit was found on.")
            notes.append(note)
        search = Search(run.model, probe, loss, common.seed, common.batch_tokens, run.progress, team=run.team)
        result = evaluator.evaluate(search, found, ablation, edges, exact_metric, held_out, notes)
        run.store(result, write_evaluation)
    return result
