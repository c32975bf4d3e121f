"""A snapshot of each saved checkpoint, each set against the base's."""

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from wirework.assistant.monitor.following import UNFINISHED, catch_up
from wirework.assistant.monitor.recorder import Recorder
from wirework.assistant.repair.fine_tune import FineTune
from wirework.assistant.repair.locate import with_circuits
from wirework.assistant.saved_run import SavedRun
from wirework.inputs.task_rows import TaskRows
from wirework.model.checkpoints import Checkpoint
from wirework.model.saved import Saved

SCRATCH = ".work"


def watch_run(
    recorder: Recorder, run: SavedRun, listings: Iterable[Sequence[Checkpoint]], follow: bool
) -> Collection[Checkpoint]:
    """Measure every listing's new checkpoints, judge the last one, and say why it is worse. Return those measured."""
    shutil.rmtree(recorder.history.folder / SCRATCH, ignore_errors=True)  # what a killed run left
    steps: dict[Checkpoint, int] = {}
    listing: Sequence[Checkpoint] = ()
    try:
        for listing in listings:
            catch_up(recorder, listing, run, steps, follow)
    except KeyboardInterrupt:
        if not follow or not steps:  # otherwise that is how following ends
            raise
    else:
        shutil.rmtree(recorder.history.folder / UNFINISHED, ignore_errors=True)
    # The folder may hold later checkpoints from an earlier command, and a final model may repeat an earlier one.
    last = next(checkpoint for checkpoint in reversed(listing) if checkpoint in steps)
    is_newest = steps[last] == recorder.history.milestones[-1].step
    recorder.store(replace(recorder.history, judged_step=None if is_newest else steps[last]))
    _explain(recorder, run, {step: checkpoint for checkpoint, step in steps.items()})
    run.let_go()
    return steps


def _explain(recorder: Recorder, run: SavedRun, checkpoints: Mapping[int, Checkpoint]) -> None:
    """Read the circuits of the skills that got worse, in the reference and in the model that is judged."""
    harmed = [change.probe for change in recorder.history.diff.harmed_probes]
    for place in (-1, 0) if harmed else ():  # the last model is still loaded
        milestone = recorder.history.compared[place]
        names = recorder.lacking_circuits(milestone, harmed)
        if names and milestone.step in checkpoints:
            model = run.hold(checkpoints[milestone.step])
            recorder.add_circuits(model, milestone, names, run.tracker_for(model, recorder.tracker))
            del model  # before the next one loads


def locate_last(recorder: Recorder, run: SavedRun, task: TaskRows | None) -> None:
    """Store where the judged checkpoint's damage lies, unless that is known."""
    history = recorder.history
    last = history.judged[-1]
    if last.location or len(history.compared) < 2 or last.missing:
        return
    assert last.checkpoint is not None
    options = replace(run.options, tokenizer=run.options.tokenizer if run.has_given_tokenizer else None)
    is_assistant = bool(recorder.settings.get("assistant"))
    chat = is_assistant or options.chat
    scratch = history.folder / SCRATCH
    try:
        tuned = FineTune(
            Saved(last.checkpoint, run.base),
            run.first.on(run.base),
            options,
            is_assistant,
            chat,
            scratch,
            recorder.runtime,
        )
        location = tuned.locate(task)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    harmed = [change.probe for change in history.diff.harmed_probes if change.before.has_circuit]
    circuits = {skill: history.circuit_at(history.compared[0].step, skill) for skill in harmed}
    recorder.amend(replace(last, location=with_circuits(location, circuits)))
