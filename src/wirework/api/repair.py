"""Repair a fine-tune after the fact."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

from wirework.api.runs import run_folder
from wirework.assistant.diff import diff
from wirework.assistant.monitor.following import listings
from wirework.assistant.plan import Request
from wirework.assistant.repair.fine_tune import FineTune, Found
from wirework.assistant.repair.locate import with_circuits
from wirework.assistant.repair.publishing import public_name, without_paths
from wirework.assistant.repair.result import FILE, Repair, read_repair, write_repair
from wirework.assistant.repair.rows import ROWS, split_rows
from wirework.assistant.repair.saved_snapshots import SavedSnapshots
from wirework.assistant.repair.scores import task_score
from wirework.assistant.saved_run import SavedRun, origin_of_run
from wirework.assistant.tolerances import repair_tolerances
from wirework.data.load import Data
from wirework.engine.metrics import METRICS
from wirework.engine.score import Score
from wirework.errors import InputError, option, warn
from wirework.inputs.declared import PathLike, SeriesOptions
from wirework.inputs.options import Options
from wirework.inputs.probe import short_hash
from wirework.inputs.task_rows import TaskRows
from wirework.model.change.weight_change import require_change
from wirework.model.checkpoints import Checkpoint
from wirework.model.load import load_config, precision_for
from wirework.model.saved import Saved
from wirework.runtime.run_folder import RunFolder
from wirework.store.earlier import same_weights

SCRATCH = ".work"


def repair(
    model: PathLike,
    *,
    out: PathLike,
    task: Data | None = None,
    protect: Data | None = None,
    base: PathLike | None = None,
    tolerance: Mapping[str, float] | None = None,
    locate: bool = True,
    circuits: bool | None = None,
    **options: Unpack[SeriesOptions],
) -> Repair:
    """Undo what a fine-tune broke and keep what it learned, and write the result as an ordinary model.

    A stopped run resumes. If nothing was harmed, or nothing helps, the result says so and no model is written.

    Args:
        model: A saved LoRA adapter or fine-tuned model. Of a run's folder, the last checkpoint is taken.
        out: The folder for the repaired model and the page.
        task: The rows that it was tuned on, or some like them. Without them the gain is not measured.
        protect: More rows, or plain text, on which the model must be as its base was.
        base: The model before training. By default it is the one that an adapter names.
        tolerance: `task`, the most that its score may fall, which is 0.02 by default; and those of `watch`.
        locate: Whether to find where the damage lies.
        circuits: Whether to read the probes' circuits. By default they are read wherever the anatomy can be.
        **options: The common options, such as `seed` and `device`.

    Returns:
        A `Repair`, which says how much damage was undone and how much of the task was kept.

    Example:
        >>> mended = ww.repair("runs/my-adapter", task="train.jsonl", out="runs/mended")  # doctest: +SKIP
        >>> print(mended.finding)  # doctest: +SKIP
    """
    common = replace(Options.of(options).alone("repair"), needs_anatomy=False)
    common.require_default_graph("A repair")
    of_gate, of_task = repair_tolerances(tolerance)
    sample = replace(common, limit=common.limit or ROWS)
    rows, protected = (None if data is None else TaskRows.read(data, sample) for data in (task, protect))
    parts = split_rows(rows, common.seed) if rows else ()
    given_base = None if base is None else os.fspath(base)
    last, origin = _last_checkpoint(model, given_base)
    tuned = Saved(last.name, given_base, common.tokenizer_name)
    require_change(tuned)
    common = replace(common, dtype=precision_for(tuned, common.runtime.device, common.dtype))

    path = Path(out)
    folder = run_folder("repair", path, common.runtime)
    tolerances = {**asdict(of_gate), "task": of_task}
    settings = {
        "model_fingerprint": last.stamp(),
        "base_fingerprint": origin.stamp(),
        "task": rows and short_hash([part.texts for part in parts]),
        "protect": protected and short_hash(protected.texts),
        **{f"tolerance {name}": size for name, size in tolerances.items()},
        "locate": locate,
        "circuits": circuits,
        "tokenizer_name": common.tokenizer_name and public_name(common.tokenizer_name),
        **{name: getattr(common, name) for name in ("seed", "chat", "bos", "max_tokens", "dtype")},
    }
    with common.running() as runtime, folder.held(settings):
        if (path / FILE).exists():
            return _finished(_still_there(read_repair(path)), folder)
        scratch = _scratch_for(path, settings)
        run = SavedRun([origin, last], given_base, replace(common, limit=None, columns=None), circuits)
        request = Request(None, None, METRICS["nll"], None, True, circuits, options.get("chat"))
        request = replace(request, answers=rows.answers if rows else [])
        plan = run.plan(request, Score.of(None, None), scratch / "snapshots", runtime)
        saved = SavedSnapshots(run, plan)

        of_base = saved.take(origin, None)
        of_tuned = saved.take(last, of_base)
        change = diff(of_base, of_tuned, of_gate)
        harmed = [one.probe for one in change.harmed_probes]
        of_base = saved.with_circuits(origin, of_base, None, harmed)
        snapshots = [of_base, saved.with_circuits(last, of_tuned, of_base, harmed)]
        run.let_go()

        found = Found([], None, [], [], None)
        fine_tune = FineTune(tuned, origin.on(given_base), common, request.chat, scratch, runtime)
        if change.worse:
            found = fine_tune.repair(parts, protected, of_task if rows else of_gate.divergence / 2, locate, path)
        scores, stamp = found.task, None
        if found.chosen:
            repaired = Checkpoint(str(path), 2)
            snapshots.append(saved.with_circuits(repaired, saved.take(repaired, of_base), of_base, harmed))
            scores = [*scores, task_score(run.hold(repaired), found.reported, runtime)] if rows else []
            stamp = repaired.stamp()
        made = {
            "model": last.name,
            "base": origin.name,
            "data": rows and rows.name,
            "protect": protected and protected.name,
            "tolerance": tolerances,
            "seed": common.seed,
            "notes": [*run.notes, *fine_tune.notes, *plan.made.get("notes", ())],
        }
        made = without_paths(made, [last.name, origin.name, out, task, protect, common.tokenizer_name])
        location = found.location and with_circuits(found.location, saved.circuits_of_base(of_base, harmed))
        snapshots = [replace(one, predictions=None) for one in snapshots]
        return _finished(Repair(path, snapshots, found.trials, found.chosen, scores, location, stamp, made), folder)


def _scratch_for(out: Path, settings: Mapping[str, Any]) -> Path:
    """Return the folder of this repair's unfinished work, and delete what a stopped repair of another left."""
    own = out / SCRATCH / short_hash(settings)
    if not own.exists():
        shutil.rmtree(own.parent, ignore_errors=True)
    return own


def _last_checkpoint(model: PathLike, base: str | None) -> tuple[Checkpoint, Checkpoint]:
    """Return the fine-tune as step 1, and its base as step 0."""
    if not isinstance(model, str | os.PathLike):
        raise InputError("repair takes a saved model. Call save_pretrained, and give that folder.")
    last = next(listings([os.fspath(model)], follow=False))[-1]
    if Path(last.name) != Path(model):
        warn(f"The last checkpoint, {last.name}, is the one that is repaired.")
    load_config(last.on(base))  # which refuses a misspelt name
    origin = origin_of_run(last, base)
    if origin is None:
        raise InputError(f"Give the model that {last.name} was tuned from, with {option('base')}.")
    return replace(last, step=1), last.origin(origin)


def _still_there(result: Repair) -> Repair:
    if result.written and not same_weights(result.stamp, Checkpoint(str(result.folder)).stamp()):
        raise InputError(
            f"The model in {result.folder} is gone, or is not the one that was written. Give another folder."
        )
    return result


def _finished(result: Repair, folder: RunFolder) -> Repair:
    folder.finish(result, write_repair)
    shutil.rmtree(result.folder / SCRATCH, ignore_errors=True)
    return result
