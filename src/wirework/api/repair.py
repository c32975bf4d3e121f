"""Repair a fine-tune after the fact."""

import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, replace
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Unpack

from wirework.api.runs import run_folder
from wirework.assistant.abilities.task import Grader
from wirework.assistant.monitor.following import last_and_base
from wirework.assistant.plan import Request, allowed
from wirework.assistant.repair.fine_tune import FineTune
from wirework.assistant.repair.publishing import for_publishing, public_name, without_paths
from wirework.assistant.repair.result import Repair
from wirework.assistant.repair.rows import Rows, is_better_bare
from wirework.assistant.repair.steps import repaired
from wirework.assistant.repair.stored import FILE, read_repair, write_repair
from wirework.assistant.saved_run import SavedRun
from wirework.assistant.saved_snapshots import SavedSnapshots
from wirework.assistant.tolerances import Criteria, repair_tolerances
from wirework.assistant.watch import SCRATCH
from wirework.data.load import Data
from wirework.data.record import MAX_ROWS
from wirework.engine.metrics import METRICS
from wirework.engine.score import Score
from wirework.errors import InputError, option, warn
from wirework.inputs.declared import PathLike, SeriesOptions
from wirework.inputs.options import Options
from wirework.inputs.probe import short_hash
from wirework.inputs.task_rows import TaskRows
from wirework.model.change.weight_change import require_change
from wirework.model.checkpoints import Checkpoint
from wirework.model.load import precision_for
from wirework.model.saved import Saved
from wirework.runtime.run_folder import RunFolder
from wirework.store.earlier import same_weights
from wirework.tracking.probes import Probes

FEWEST_REPORTED, MOST_REPORTED, REPORTED_CHARACTERS = 48, 200, 16_000
"""The task's score is of as many rows as have these characters. A few rows cannot show a fall of some points."""
PROTECTED_ROWS = 256


def repair(
    model: PathLike,
    *,
    out: PathLike,
    task: Data | None = None,
    eval: Data | None = None,
    protect: Data | None = None,
    base: PathLike | None = None,
    prompts: Data | None = None,
    probes: Probes | None = None,
    grader: Grader | None = None,
    allow: str | Collection[str] = (),
    tolerance: Mapping[str, float] | None = None,
    locate: bool = False,
    circuits: bool | None = False,
    **options: Unpack[SeriesOptions],
) -> Repair:
    """Undo what a fine-tune broke and keep what it learned, and write the result as an ordinary model.

    A stopped run resumes. If nothing was harmed, or nothing helps, the result says so and no model is written.

    Args:
        model: A saved LoRA adapter or fine-tuned model. Of a run's folder, the last checkpoint is taken.
        out: The folder for the repaired model and the page.
        task: The rows that it was tuned on. Without them the task is not measured, and the repair cannot pass.
        eval: Held-out rows of the task, on which its score is reported. Nothing is fitted to them.
        protect: More rows, or plain text, on which the model must be as its base was.
        base: The model before training. By default it is the one that an adapter names.
        prompts: Prompts to check the models on, as in `watch`.
        probes: Rows with answers to check the models on, as in `watch`.
        grader: A function from a reply's text and its row of the task to whether the reply is right.
        allow: The abilities, or the causes, whose change was meant. They are left as they are.
        tolerance: `task`, the most that its score may fall, which is 0.02 by default; and those of `watch`.
        locate: Whether to find where the damage lies.
        circuits: Whether to read the probes' circuits too.
        **options: The common options, such as `seed` and `device`.

    Returns:
        A `Repair`, which says what came back, what is still broken, and how much of the task was kept.

    Example:
        >>> repaired = ww.repair(adapter, out="repaired", tolerance={"divergence": 0.2})
        >>> repaired.written, repaired.passed
        (True, False)
    """
    common = replace(Options.of(options).alone("repair"), needs_anatomy=False)
    common.require_default_graph("A repair")
    of_watch, of_task = repair_tolerances(tolerance, built_in=probes is None)
    criteria = Criteria(of_watch, allow=allowed(allow), divergence_is_harm="divergence" in (tolerance or {}))
    rows = _rows(task, eval, protect, common)
    checking = replace(common, limit=None)
    request = Request(probes, None, METRICS["nll"], None, True, bool(circuits), options.get("chat"))
    asked = True if isinstance(prompts, bool | None) else prompts  # a repair is measured on replies, beside any probes
    request = request.reading(asked, rows.reported, checking, grader)
    request = replace(request, answers=rows.task.answers if rows.task else [], task_looks=(MOST_REPORTED,))
    given_base = None if base is None else os.fspath(base)
    last, origin = last_and_base(model, given_base)
    tuned = Saved(last.name, given_base, common.tokenizer_name)
    require_change(tuned)
    dtype = precision_for(tuned, common.runtime.device, common.dtype)

    path = Path(out)
    folder = run_folder("repair", path, common.runtime)
    tolerances = {**asdict(of_watch), "task": of_task}
    settings = {
        "model_fingerprint": last.stamp(),
        "base_fingerprint": origin.stamp(),
        "task": rows.task and short_hash(rows.task.texts),
        "eval": rows.held_out and short_hash(rows.held_out.texts),
        "protect": rows.protect and short_hash(rows.protect.texts),
        **{f"tolerance {name}": size for name, size in tolerances.items()},
        "allow": criteria.allow,
        "locate": locate,
        "circuits": bool(circuits),
        "dtype": dtype,
        "tokenizer_name": common.tokenizer_name and public_name(common.tokenizer_name),
        **{name: getattr(common, name) for name in ("seed", "chat", "bos", "max_tokens")},
    }
    folder.check(settings)
    with common.running() as runtime:
        run = SavedRun([origin, last], given_base, replace(checking, dtype=dtype), bool(circuits))
        is_plain = request.chat is False or not run.options.tokenizer.chat_template
        if common.bos and is_plain and rows.task and is_better_bare(rows.task, run.hold(last), run.options, runtime):
            # All text goes so, or the repair could tell the task from the rest by that token alone.
            common, run.options = (replace(one, bos=False) for one in (common, run.options))
        scratch = path / SCRATCH / short_hash(settings)
        plan = run.plan(request, Score.of(None, None), scratch / "snapshots", runtime)
        settings["checks"] = short_hash((plan.settings, plan.tracker.settings))
        with folder.held(settings):
            if (path / FILE).exists():
                return _finished(_still_there(read_repair(path)), folder, [])
            if scratch.exists():
                warn("Going on from the replies and the candidates that a stopped repair left in this folder.")
            else:  # what a stopped repair of another model left
                shutil.rmtree(scratch.parent, ignore_errors=True)
            saved = SavedSnapshots(run, plan, replace(criteria, unjudged=plan.unjudged))
            is_assistant = bool(plan.settings["assistant"])
            of_weights = replace(common, dtype=dtype)
            fine_tune = FineTune(tuned, origin.on(given_base), of_weights, is_assistant, request.chat, scratch, runtime)
            result = repaired(saved, fine_tune, rows, of_task, locate, path)
            made = {
                "model": last.name,
                "base": origin.name,
                "data": rows.task and rows.task.name,
                "eval": rows.held_out and rows.held_out.name,
                "protect": rows.protect and rows.protect.name,
                "tolerance": tolerances,
                "seed": common.seed,
                "notes": [*fine_tune.notes, *plan.made.get("notes", ())],
            }
            paths = [last.name, origin.name, out, task, eval, protect, prompts, common.tokenizer_name]
            given = [row for one in (rows.task, rows.reported, rows.protect) if one for row in one.examples]
            return _finished(replace(result, made=without_paths(made, paths)), folder, given)


def _rows(task: Data | None, held_out: Data | None, protect: Data | None, options: Options) -> Rows:
    """Read every row of the task, unless a limit is set, and a sample of the others."""
    if task is None and held_out is not None:
        raise InputError(f"{option('eval')} only measures the task. Give its training rows too, with {option('task')}.")

    def read(data: Data | None, limit: int) -> TaskRows | None:
        return None if data is None else TaskRows.read(data, replace(options, limit=options.limit or limit))

    def shuffled(rows: TaskRows) -> TaskRows:
        """Any beginning of these is a fair sample."""
        return replace(rows, examples=Random(options.seed).sample(list(rows.examples), len(rows.examples)))

    rows, given, protected = read(task, MAX_ROWS), read(held_out, MAX_ROWS), read(protect, PROTECTED_ROWS)
    if rows is None:
        return Rows(None, None, protected)
    rows = shuffled(rows)
    reported = (given and _unseen(shuffled(given), rows)) or rows
    sizes = accumulate(len(str(text)) for text in reported.texts[:MOST_REPORTED])
    count = max(sum(so_far <= REPORTED_CHARACTERS for so_far in sizes), FEWEST_REPORTED)
    return Rows(rows, replace(reported, examples=reported.examples[:count]), protected)


def _unseen(given: TaskRows, task: TaskRows) -> TaskRows | None:
    """Return the rows that are truly held out, if any are."""
    seen = set(task.texts)
    unseen = [row for row, text in zip(given.examples, given.texts, strict=True) if text not in seen]
    if not unseen:
        warn(f"The rows of {option('eval')} are in {option('task')} too, so the score is one of training rows.")
        return None
    if count := len(given.examples) - len(unseen):
        warn(f"Rows of {option('eval')} that are left out, since they are in {option('task')} too: {count}.")
    return replace(given, examples=unseen)


def _still_there(result: Repair) -> Repair:
    if result.written and not same_weights(result.stamp, Checkpoint(str(result.folder)).stamp()):
        raise InputError(
            f"The model in {result.folder} is gone, or is not the one that was written. Give another folder."
        )
    return result


def _finished(result: Repair, folder: RunFolder, rows: Iterable[object]) -> Repair:
    folder.finish(for_publishing(result, rows), write_repair)
    shutil.rmtree(result.folder / SCRATCH, ignore_errors=True)
    return result
