"""The monitor over saved checkpoints: those that are there, and those still to come."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wirework.assistant.monitor.history import FILE, History, read_history, write_history
from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.monitor.recorder import Recorder, cause_of
from wirework.assistant.monitor.saved_run import SavedRun
from wirework.errors import InputError, option, warn
from wirework.model.checkpoints import Checkpoint, list_checkpoints
from wirework.model.steps import step_in
from wirework.store.earlier import same_weights
from wirework.store.run import amend_run, read_run

FOLDER_POLL_SECONDS = 2
HUB_POLL_SECONDS = 60


def listings(names: Sequence[str], follow: bool) -> Iterator[list[Checkpoint]]:
    """Yield the whole checkpoints, once or, with `follow`, again and again until a Trainer's last is among them."""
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
        all_local = all(Path(name).is_dir() for name in there)
        time.sleep(FOLDER_POLL_SECONDS if all_local else HUB_POLL_SECONDS)


def in_order(found: Sequence[Checkpoint], base: str | None) -> list[Checkpoint]:
    """Return the checkpoints with the base before them. Two of one step are from two runs, and are refused."""
    name_at: dict[int, str] = {}
    for checkpoint in found:
        if checkpoint.step is None:
            continue
        first = name_at.setdefault(checkpoint.step, checkpoint.name)
        if first != checkpoint.name:
            raise InputError(f"{first} and {checkpoint.name} are both step {checkpoint.step}. Watch one run at a time.")
    if not base:
        return list(found)
    base_step = -1 if 0 in name_at else 0
    return [found[0].origin(base, base_step), *found]


def accept_move(folder: Path, found: Sequence[Checkpoint], base: str | None) -> None:
    """Let a run resume under other paths, if the weights there are those that it measured."""
    if not (folder / "run.json").exists():
        return
    settings = read_run(folder)[1]
    old_base = settings.get("base")
    if settings.get("run") == found[0].run and old_base == base:
        return
    milestones = read_history(folder).milestones if (folder / FILE).exists() else ()
    of_base = [one for one in milestones if one.step <= 0 and one.checkpoint == old_base]
    moved = {}
    if base:
        if not old_base or not all(same_weights(one.stamp, found[0].origin(base).stamp()) for one in of_base):
            return
        moved["base"] = base
    if _is_same_run([one for one in milestones if one.stamp and one not in of_base], found):
        amend_run(folder, {**moved, "run": found[0].run})


def _is_same_run(milestones: Sequence[Milestone], found: Sequence[Checkpoint]) -> bool:
    """Return whether the checkpoints are those measured. Step 0 alone is no evidence: two runs may start alike."""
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
    """Measure the new checkpoints. `tried` holds the names seen so far, so a failure is retried only by a rerun."""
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
            was_deleted = follow and not Path(checkpoint.name).exists()
            if not was_deleted or checkpoint.step is None or not recorder.history.milestones:
                raise InputError(cause_of(error)) from error
            missing = dict.fromkeys(recorder.probes, "it was deleted before it could be read.")
            recorder.record(Milestone(checkpoint.step, {}, missing, checkpoint=checkpoint.name))
    progress("Checkpoints", len(checkpoints), len(checkpoints))


def up_to(history: History, checkpoint: Checkpoint) -> History:
    """Return the history as far as this checkpoint, since the folder may hold later ones from an earlier command."""
    named = [one.step for one in history.milestones if one.checkpoint == checkpoint.name]
    step = named[0] if named else checkpoint.step
    if step is None or step >= history.milestones[-1].step:
        return history
    warn(f"The gate judges {checkpoint.name}. The folder and its page also hold later checkpoints.")
    return replace(history, milestones=tuple(one for one in history.milestones if one.step <= step))


def _measure_if_new(recorder: Recorder, checkpoint: Checkpoint, run: SavedRun) -> None:
    """Measure a checkpoint unless a whole milestone stands for it. One with no step goes after the last."""
    milestones = recorder.history.milestones
    stamp = checkpoint.stamp()
    held = _held(milestones, checkpoint, stamp)
    if held and not held.missing:
        _follow_move(recorder, held, checkpoint, stamp)
        return
    step = held.step if held else checkpoint.step
    if step is None:
        step = milestones[-1].step + 1 if milestones else 0
    model = run.load(checkpoint)
    recorder.measure(model, step, checkpoint.name, stamp, run.probes_for(model, recorder.probes))


def _held(milestones: Sequence[Milestone], checkpoint: Checkpoint, stamp: str) -> Milestone | None:
    """Return the milestone that already stands for a checkpoint, if there is one."""
    matches = [one for one in milestones if one.checkpoint == checkpoint.name]
    if not matches:
        matches = [one for one in milestones if one.step == checkpoint.step]
    if matches:
        if not same_weights(matches[0].stamp, stamp):
            raise InputError(f"{checkpoint.name} has changed since this folder measured it. Give another folder.")
        return matches[0]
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
