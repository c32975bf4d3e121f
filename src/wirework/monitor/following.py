"""The monitor over saved checkpoints: those that are there, and those still to come."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wirework.errors import InputError, option, warn
from wirework.model.checkpoints import Checkpoint, list_checkpoints
from wirework.model.steps import step_in
from wirework.monitor.history import FILE, read_history, write_history
from wirework.monitor.milestones import Milestone
from wirework.monitor.recorder import Recorder, cause_of
from wirework.monitor.saved_run import SavedRun
from wirework.store.earlier import same_weights
from wirework.store.run import amend_run, read_run

POLL_SECONDS = {"folder": 2, "hub": 60}


def listings(names: Sequence[str], follow: bool) -> Iterator[list[Checkpoint]]:
    """The whole checkpoints, once or, with `follow`, again and again until a Trainer's last is among them."""
    awaited = [name for name in names if follow and "@" not in name and not Path(name).exists()]
    for name in awaited:
        warn(f"There is no folder {name} yet. Waiting for it.")
    while True:
        there = [name for name in names if name not in awaited or Path(name).exists()]
        found, unfinished = list_checkpoints(there, settled=follow)
        if not follow:
            for name in unfinished:
                warn(f"{name} is half-written or damaged, and is left out.")
            if not found:
                raise InputError(
                    f"{', '.join(names)} holds no whole checkpoint. To wait for one, add {option('follow', True)}."
                )
        if found:
            yield found
        if not follow or any(checkpoint.ends_run for checkpoint in found):
            return
        time.sleep(POLL_SECONDS["folder" if all(Path(name).is_dir() for name in there) else "hub"])


def in_order(found: Sequence[Checkpoint], base: str | None) -> list[Checkpoint]:
    """The base first, at step 0. Two checkpoints of one step are two runs."""
    steps: dict[int, str] = {}
    for checkpoint in found:
        if checkpoint.step is not None and steps.setdefault(checkpoint.step, checkpoint.name) != checkpoint.name:
            both = f"{steps[checkpoint.step]} and {checkpoint.name}"
            raise InputError(f"{both} are both step {checkpoint.step}. Watch one run at a time.")
    return [Checkpoint(base, -1 if 0 in steps else 0), *found] if base else list(found)


def accept_move(folder: Path, found: Sequence[Checkpoint], base: str | None) -> None:
    """Let a run resume under other paths, if the weights there are those that it measured."""
    if not (folder / "run.json").exists():
        return
    held, moved = read_run(folder)[1], {}
    if (held.get("run"), held.get("base")) == (found[0].run, base):
        return
    milestones = read_history(folder).milestones if (folder / FILE).exists() else ()
    of_base = [one for one in milestones if one.step <= 0 and one.checkpoint == held.get("base")]
    if base and held.get("base") and all(same_weights(one.stamp, Checkpoint(base).stamp()) for one in of_base):
        moved["base"] = base
    if _is_same_run([one for one in milestones if one.stamp and one not in of_base], found):
        moved["run"] = found[0].run
    if moved.get("base") == base and "run" in moved:
        amend_run(folder, moved)


def _is_same_run(milestones: Sequence[Milestone], found: Sequence[Checkpoint]) -> bool:
    """Step 0 is no evidence by itself, since two runs may start alike."""
    same = []
    for checkpoint in found:
        held = [one for one in milestones if checkpoint.step in (None, one.step)]
        stamp = checkpoint.stamp() if held else ""
        matches = [one.step for one in held if same_weights(one.stamp, stamp)]
        if held and not matches and checkpoint.step is not None:
            return False
        same += matches
    return any(step > 0 for step in same) or len(same) == len(milestones)


def catch_up(
    recorder: Recorder,
    checkpoints: Sequence[Checkpoint],
    run: SavedRun,
    tried: set[str],
    follow: bool,
) -> None:
    """Measure those not measured yet. `tried` holds the names seen so far, so a failure is retried only by a rerun."""
    progress = recorder.runtime.progress
    for done, checkpoint in enumerate(checkpoints):
        progress("Checkpoints", done, len(checkpoints))
        if checkpoint.name in tried:
            continue
        tried.add(checkpoint.name)
        try:
            _measure_if_new(recorder, checkpoint, run)
        except (InputError, OSError) as error:
            # A Trainer deletes its older checkpoints, and may do so while we read one.
            if (
                not follow
                or checkpoint.step is None
                or Path(checkpoint.name).exists()
                or not recorder.history.milestones
            ):
                raise InputError(cause_of(error)) from error
            missing = dict.fromkeys(recorder.probes, "it was deleted before it could be read.")
            recorder.record(Milestone(checkpoint.step, {}, missing, checkpoint=checkpoint.name))
    progress("Checkpoints", len(checkpoints), len(checkpoints))


def _measure_if_new(recorder: Recorder, checkpoint: Checkpoint, run: SavedRun) -> None:
    """A checkpoint with no step goes after the last."""
    milestones, stamp = recorder.history.milestones, checkpoint.stamp()
    held = _held(milestones, checkpoint, stamp)
    if held and not held.missing:
        _follow_move(recorder, held, checkpoint, stamp)
        return
    step = held.step if held else checkpoint.step
    if step is None:
        step = milestones[-1].step + 1 if milestones else 0
    model, probes = run.load(checkpoint), recorder.probes
    recorder.probes = run.probes_for(model, probes)
    try:
        recorder.measure(model, step, checkpoint.name, stamp)
    finally:
        recorder.probes = probes


def _held(milestones: Sequence[Milestone], checkpoint: Checkpoint, stamp: str) -> Milestone | None:
    """The milestone that already stands for a checkpoint."""
    in_place = [one for one in milestones if one.checkpoint == checkpoint.name]
    for held in in_place or [one for one in milestones if one.step == checkpoint.step]:
        if not same_weights(held.stamp, stamp):
            raise InputError(f"{checkpoint.name} has changed since this folder measured it. Give another folder.")
        return held
    if checkpoint.step is None:  # a final model may repeat the last checkpoint
        return next((one for one in milestones if one.stamp and same_weights(one.stamp, stamp)), None)
    return None


def _follow_move(recorder: Recorder, held: Milestone, checkpoint: Checkpoint, stamp: str) -> None:
    """Keep a milestone pointing at its weights, and give one from release 0.1.0 their whole stamp."""
    if not held.checkpoint or not Path(checkpoint.name).is_dir():
        return
    path = str(Path(checkpoint.name).resolve())
    if checkpoint.step is None and held.path != path:
        only_repeats = step_in(Path(held.checkpoint).name) is not None or held.is_saved
        if only_repeats:
            return
    now = replace(held, checkpoint=checkpoint.name, path=path, stamp=stamp)
    if now != held:
        milestones = tuple(now if one is held else one for one in recorder.history.milestones)
        recorder.history = replace(recorder.history, milestones=milestones)
        write_history(recorder.history)
