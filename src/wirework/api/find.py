"""Find a circuit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from wirework.circuit.circuit import Circuit
from wirework.circuit.groups import KINDS
from wirework.data.example import Task
from wirework.data.load import Data
from wirework.discovery.held_out import is_built_in, rows_to_find_on
from wirework.discovery.methods import METHODS, SETTINGS, Method, gives_size
from wirework.discovery.search import Search
from wirework.discovery.settings import MethodName, MethodSettings
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.errors import InputError, choose, option, warn
from wirework.inputs.declared import CommonOptions, MetricName, PathLike, Setting
from wirework.inputs.options import Options, warn_of_ignored
from wirework.inputs.probe import prepare
from wirework.model.load import Source
from wirework.runtime.output_file import OutputFile
from wirework.runtime.resume import NOWHERE


class FindOptions(CommonOptions, MethodSettings, total=False):
    """The common options, and the settings of the methods."""


def find(
    model: Source,
    data: Data,
    *,
    method: MethodName | None = None,
    metric: MetricName | MetricFunction | None = None,
    held_out: int | None = None,
    trim: bool = False,
    out: PathLike | None = None,
    **options: Unpack[FindOptions],
) -> Circuit:
    """Score every edge of a model on a task, and keep those that the method chooses.

    Args:
        model: A model's name or folder, or a loaded `transformers` model.
        data: A built-in task's name, a file, or rows with a `prompt` and an `answer`.
        method: `eap-ig`, `eap`, `refine`, `acdc`, `edge-pruning`, `discogp` or `scrubbing`. By default it is `eap-ig`,
            or `refine` on the `paper` graph, whose edges gradients rank poorly.
        metric: `nll`, `logit-diff`, `prob-diff`, `choice`, `kl`, or a function of a row's logits, answer and wrong
            answer.
            By default it is the method's own.
        held_out: How many rows to leave for `evaluate` and `explain`, or 0 to use all. By default it is a quarter, up
            to 256, and none of fewer than 40. Rows that `limit` leaves out count.
        trim: Whether to drop the edges that lie on no route from the input to the logits.
        out: A `.circuit` file to save to. With it, a stopped search resumes.
        **options: The method's own settings, such as `edges` or `faithfulness`, and the common options.

    Returns:
        The circuit, which has a score for every edge, kept or not.

    Example:
        >>> circuit = ww.find(model, "ioi", edges=20, limit=8)
        >>> len(circuit)
        20
        >>> ww.find(model, "ioi", faithfulness=0.8, limit=8).made["faithfulness_reached"] >= 0.8
        True
    """
    common = Options.of({name: value for name, value in options.items() if name not in SETTINGS})
    chosen = choose(METHODS, method or _usual_method(common.graph), "method")
    given = {name: value for name, value in options.items() if name in SETTINGS and value is not None}
    chosen.settings(given, choose_metric(metric or chosen.metric))  # refused before any data is read
    if not gives_size(given):
        warn_of_ignored(given, ["rank"], "a search that keeps every edge")
    processes = common.launch().processes
    if processes.size > 1 and not chosen.shared:
        raise InputError(f"{chosen.name} takes one step after another, so it runs in one process. Launch only one.")
    file = OutputFile.checked(out, "circuit", processes)
    task, spare = _rows(data, chosen, given, common, held_out)
    if metric is None and all(row.wrong for row in task.examples):
        metric = chosen.contrast_metric
    loss = choose_metric(metric or chosen.metric)
    settings = chosen.settings(given, loss)
    probe = prepare(model, task, loss, common)
    probe = replace(probe, pairs=loss.fit(probe.pairs))  # so that accuracy and chance are of the same answers
    if chosen.check_rows:
        chosen.check_rows(probe.task, settings, common.seed)

    loaded = common.model(model, probe.encoder.tokenizer)
    resume = NOWHERE
    if file.path is not None and probe.resumable:
        resume = file.resume({**probe.settings, **loaded.identity(), **chosen.identity, **settings})
    with common.running() as runtime:
        search = Search(loaded, probe, loss, common.seed, runtime.resuming(resume))
        if not chosen.diagnoses_itself:
            search = search.with_notes(search.diagnose())
        circuit = chosen(search, settings)
    if spare is not None:
        circuit = replace(circuit, made={**circuit.made, "rows_held_out": spare})
    if trim:
        circuit = circuit.trim()
    file.finish(circuit.save, resume)
    return circuit


def _usual_method(graph: str) -> str:
    return "eap-ig" if KINDS[graph].gradients_rank_well else "refine"


def _rows(
    data: Data, method: Method, given: Mapping[str, Any], options: Options, held_out: int | None
) -> tuple[Task, int | None]:
    """Return the rows to search on, and how many are held out. A built-in task holds none, since it can make more."""
    if held_out is not None:
        Setting("", int).require_valid(option("held_out"), held_out)
    if not is_built_in(data):
        return rows_to_find_on(data, options, held_out, given.get("agree_on", method.defaults.get("agree_on")))
    if held_out:
        warn(f"{option('held_out')} is ignored by a built-in task, which makes new rows to test on.")
    return replace(options, limit=options.limit or method.rows).task(data), None
