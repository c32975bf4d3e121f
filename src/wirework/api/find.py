"""Find a circuit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

from wirework.circuit.circuit import Circuit
from wirework.data.load import Data
from wirework.discovery.held_out import is_built_in
from wirework.discovery.methods import METHODS, SETTINGS, Method, gives_size
from wirework.discovery.search import Search
from wirework.discovery.settings import MethodName, MethodSettings
from wirework.engine.metrics import Metric, MetricFunction, choose_metric
from wirework.errors import InputError, choose, warn
from wirework.inputs.declared import CommonOptions, MetricName, PathLike
from wirework.inputs.options import Options, warn_of_ignored
from wirework.inputs.probe import Probe, prepare
from wirework.model.anatomy import HookedModel
from wirework.model.load import Source
from wirework.runtime.output_file import OutputFile
from wirework.runtime.resume import NOWHERE, Resume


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
    """Score every edge of a model on a task, and keep those that the method chooses.

    Args:
        model: A model's name or folder, or a loaded `transformers` model.
        data: A built-in task's name, a file, or rows with a `prompt` and an `answer`.
        method: `eap`, `eap-ig`, `refine`, `acdc`, `edge-pruning`, `discogp` or `scrubbing`.
        metric: `nll`, `logit-diff`, `prob-diff`, `kl`, or a function of a row's logits, answer and wrong answer.
            By default it is the method's own.
        trim: Whether to drop the edges that lie on no route from the input to the logits.
        out: A `.circuit` file to save to. With it, a stopped search resumes.
        **options: The method's own settings, such as `edges` or `faithfulness`, and the common options.

    Returns:
        The circuit, which has a score for every edge, kept or not.

    Example:
        >>> circuit = ww.find(model, "ioi", edges=20, limit=8)
        >>> len(circuit)
        20
        >>> ww.find("openai-community/gpt2", "ioi", method="eap-ig", faithfulness=0.8)  # doctest: +SKIP
    """
    chosen = choose(METHODS, method, "method")
    common = Options.of({name: value for name, value in options.items() if name not in SETTINGS})
    given = {name: value for name, value in options.items() if name in SETTINGS and value is not None}
    chosen.settings(given, choose_metric(metric or chosen.metric))  # refused before any data is read
    if not gives_size(given):
        warn_of_ignored(given, ["rank"], "a search that keeps every edge")
    processes = common.launch().processes
    if processes.size > 1 and not chosen.shared:
        raise InputError(f"{method} takes one step after another, so it runs in one process. Launch only one.")
    file = OutputFile.checked(out, "circuit", processes)
    if not is_built_in(data):
        data = common.task(data)  # which may be an iterator, and is read once

    plan_for = partial(_plan, model, data, metric, given, common)
    plan = plan_for(chosen)
    loaded = common.model(model, plan.probe.encoder.tokenizer)
    plan, resume = _resumed(plan, plan_for, loaded, file)
    with common.running() as runtime:
        search = Search(loaded, plan.probe, plan.metric, common.seed, runtime.resuming(resume))
        if not plan.method.diagnoses_itself:
            search = search.with_notes(search.diagnose())
        circuit = plan.method(search, plan.settings)
    if trim:
        circuit = circuit.trim()
    file.finish(circuit.save, resume)
    return circuit


@dataclass(frozen=True)
class _Plan:
    """All of a search that is decided before the weights load."""

    method: Method
    settings: Mapping[str, Any]
    probe: Probe
    metric: Metric


def _plan(
    model: Source,
    data: Data,
    metric: MetricName | MetricFunction | None,
    given: Mapping[str, Any],
    options: Options,
    method: Method,
) -> _Plan:
    """Make the rows ready, with the method's own number of rows and metric where none is given."""
    if is_built_in(data) and options.limit is None:
        options = replace(options, limit=method.rows)
    task = options.task(data)
    if metric is None and all(row.wrong for row in task.examples):
        metric = method.contrast_metric
    loss = choose_metric(metric or method.metric)
    settings = method.settings(given, loss)
    probe = prepare(model, task, loss, options)
    probe = replace(probe, pairs=loss.fit(probe.pairs))  # so that accuracy and chance are of the same answers
    if method.check_rows:
        method.check_rows(probe.task, settings, options.seed)
    return _Plan(method, settings, probe, loss)


def _resumed(
    plan: _Plan, plan_for: Callable[[Method], _Plan], model: HookedModel, file: OutputFile
) -> tuple[_Plan, Resume]:
    """Return the plan to follow and its state. A search that release 0.1.0 began follows that release's plan."""
    if file.path is None or not plan.probe.resumable:
        return plan, NOWHERE
    identity = {**model.identity(), "method": plan.method.name}
    settings = {**plan.probe.settings, **identity, **plan.settings}
    if plan.method.first_release is None:
        return plan, file.resume(settings)

    resume = file.resume({**settings, "recipe": 2})
    holds_other_work = resume.path is not None and resume.path.exists() and not resume.load()
    if not holds_other_work:
        return plan, resume
    first = plan_for(plan.method.first_release)
    begun = file.resume({**first.probe.settings, **identity, **first.settings})
    if not begun.load():
        return plan, resume
    note = warn(f"This search was begun by wirework 0.1.0, and is finished with its recipe for {plan.method.name}.")
    return replace(first, probe=replace(first.probe, notes=[*first.probe.notes, note])), begun
