"""The monitor over saved checkpoints: those that are there, and those still to come."""

import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from wirework.assistant.backend import Backend
from wirework.assistant.monitor.history import FILE, read_history
from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.monitor.recorder import Recorder, SavedModel
from wirework.assistant.more_prompts import Loader
from wirework.assistant.saved_run import SavedRun, origin_of_run
from wirework.errors import InputError, option, warn
from wirework.model.checkpoints import Checkpoint, list_checkpoints
from wirework.model.load import load_config
from wirework.model.steps import step_in
from wirework.runtime.failures import cause_of
from wirework.store.earlier import is_current, same_weights, sample_of
from wirework.store.run import amend_run, read_run

UNFINISHED = ".replies"
"""The folder of the replies that are not yet in a milestone."""
FOLDER_POLL_SECONDS = 2
HUB_POLL_SECONDS = 60


def listings(names: Sequence[str], follow: bool) -> Iterator[list[Checkpoint]]:
    """Yield the checkpoints, once or, with `follow`, again and again until a Trainer's last is among them.

    A half-written one is left out, unless it is the last: that one is never passed over for an earlier one.
    """
    awaited = [name for name in names if follow and "@" not in name and not Path(name).exists()]
    for name in awaited:
        warn(f"There is no folder {name} yet. Waiting for it.")
    while True:
        there = [name for name in names if name not in awaited or Path(name).exists()]
        found, unfinished = list_checkpoints(there, settled=follow)
        if not follow:
            _require_last_whole(names, found, unfinished)
        if found:
            yield found
        if not follow or any(checkpoint.ends_run for checkpoint in found):
            return
        all_local = all(Path(name).is_dir() for name in there)
        time.sleep(FOLDER_POLL_SECONDS if all_local else HUB_POLL_SECONDS)


def last_and_base(model: object, base: str | None) -> tuple[Checkpoint, Checkpoint]:
    """Return the fine-tune as step 1, and its base as step 0."""
    if not isinstance(model, str | os.PathLike):
        raise InputError("This takes a saved model. Call save_pretrained, and give that folder.")
    last = next(listings([os.fspath(model)], follow=False))[-1]
    if Path(last.name) != Path(model):
        warn(f"The last checkpoint, {last.name}, is the one that is taken.")
    load_config(last.on(base))  # which refuses a misspelt name
    origin = origin_of_run(last, base)
    if origin is None:
        raise InputError(f"Give the model that {last.name} was tuned from, with {option('base')}.")
    return replace(last, step=1), last.origin(origin)


def later_unfinished(found: Sequence[Checkpoint], unfinished: Sequence[str]) -> list[str]:
    """Return the half-written checkpoints that may be newer than every whole one."""
    newest = max((checkpoint.step or 0 for checkpoint in found), default=-1)
    steps = {name: step_in(Path(name).resolve().name) for name in unfinished}
    return [name for name, step in steps.items() if step is None or step >= newest]


def _require_last_whole(names: Sequence[str], found: Sequence[Checkpoint], unfinished: Sequence[str]) -> None:
    if not found:
        cause = f" {unfinished[-1]} is half-written or damaged." if unfinished else ""
        raise InputError(
            f"{', '.join(names)} holds no whole checkpoint.{cause} To wait for one, add {option('follow', True)}."
        )
    if later := later_unfinished(found, unfinished):
        raise InputError(
            f"The last checkpoint, {later[-1]}, is half-written or damaged, so it cannot be judged. Name a whole one, "
            f"such as {found[-1].name}, or wait for it with {option('follow', True)}."
        )
    for name in unfinished:
        warn(f"{name} is half-written or damaged, and is left out.")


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
    recorder: Recorder, checkpoints: Sequence[Checkpoint], run: SavedRun, steps: dict[Checkpoint, int], follow: bool
) -> None:
    """Measure the new checkpoints. `steps` has the milestone of each one so far, so only a rerun retries a failure."""
    progress = recorder.runtime.progress
    for done, checkpoint in enumerate(checkpoints):
        progress("Checkpoints", done, len(checkpoints))
        if checkpoint in steps:
            continue
        try:
            stamp = checkpoint.stamp()
            step = _measure_if_new(recorder, checkpoint, stamp, run)
            _settle(recorder, step, checkpoint, {own: other for other, own in steps.items()}, run)
            steps[checkpoint] = step
        except (InputError, OSError) as error:
            # A Trainer deletes its older checkpoints, and may do so while we read one.
            was_deleted = follow and not Path(checkpoint.name).exists()
            if not was_deleted or checkpoint.step is None or not recorder.history.milestones:
                raise InputError(cause_of(error)) from error
            missing = dict.fromkeys(recorder.tracker.probes, "it was deleted before it could be read.")
            steps[checkpoint] = recorder.record(
                Milestone(checkpoint.step, {}, missing, checkpoint=checkpoint.name)
            ).step
    progress("Checkpoints", len(checkpoints), len(checkpoints))


def _measure_if_new(recorder: Recorder, checkpoint: Checkpoint, stamp: str, run: SavedRun) -> int:
    """Return the step of a checkpoint's milestone, measuring it if need be. One with no step goes after the last."""
    milestones = recorder.history.milestones
    held = _held(milestones, checkpoint, stamp)
    causes = run.causes(checkpoint, generates=recorder.suite is None or recorder.suite.generate)
    if held and _is_fresh(held, stamp) and held.causes == causes and not held.missing:
        _follow_move(recorder, held, checkpoint)
        return held.step
    step = held.step if held else checkpoint.step
    if step is None:
        step = milestones[-1].step + 1 if milestones else 0
    if held and held.replies and held is next(one for one in milestones if one.replies):
        recorder.rewind(milestones[0].step)  # every later model was scored along this one's replies
    model = run.hold(checkpoint)
    tracker, backend = run.tracker_for(model, recorder.tracker), _loader(recorder, run, checkpoint, stamp)
    return recorder.measure(model, step, SavedModel(checkpoint.name, stamp, tracker, backend, causes)).step


def _settle(
    recorder: Recorder, step: int, checkpoint: Checkpoint, earlier: Mapping[int, Checkpoint], run: SavedRun
) -> None:
    """Ask more prompts where a fall is suspected. That takes the reference, so it must be among the checkpoints."""
    stamps = {one.step: one.stamp for one in recorder.history.milestones if one.replies and one.stamp}
    if step in stamps and (first := min(stamps)) in earlier:
        reference = _loader(recorder, run, earlier[first], stamps[first])
        recorder.settle(step, reference, _loader(recorder, run, checkpoint, stamps[step]))


def _loader(recorder: Recorder, run: SavedRun, checkpoint: Checkpoint, stamp: str) -> Loader:
    def load() -> Backend:
        assert recorder.suite is not None
        return run.backend(checkpoint, stamp, recorder.suite, recorder.history.folder / UNFINISHED, recorder.runtime)

    return load


def _held(milestones: Sequence[Milestone], checkpoint: Checkpoint, stamp: str) -> Milestone | None:
    """Return the milestone in a checkpoint's place, if there is one. It is stale unless it has the same stamp."""
    matches = [one for one in milestones if one.checkpoint == checkpoint.name]
    if not matches:
        matches = [one for one in milestones if one.step == checkpoint.step]
    if matches:
        held = matches[0].stamp
        if not same_weights(held, stamp) and sample_of(held or stamp) != sample_of(stamp):
            raise InputError(f"{checkpoint.name} has changed since this folder measured it. Give another folder.")
        return matches[0]
    if checkpoint.step is None:  # a final model may repeat a checkpoint, or have moved
        same = (one for one in reversed(milestones) if one.stamp and same_weights(one.stamp, stamp))
        return next((one for one in same if _may_repeat(one, milestones)), None)
    return None


def _is_fresh(milestone: Milestone, stamp: str) -> bool:
    """Return whether a milestone is of this very model: its weights, config, tokenizer and generation settings."""
    return is_current(milestone.stamp) and same_weights(milestone.stamp, stamp)


def _may_repeat(milestone: Milestone, milestones: Sequence[Milestone]) -> bool:
    """A model that equals the base is still measured as itself, so that there are two to compare."""
    return milestone is not milestones[0] or milestone.step > 0 or not milestone.is_saved


def _follow_move(recorder: Recorder, held: Milestone, checkpoint: Checkpoint) -> None:
    """Keep a milestone pointing at its weights."""
    if not held.checkpoint or not Path(checkpoint.name).is_dir():
        return
    path = str(Path(checkpoint.name).resolve())
    if checkpoint.step is None and held.path != path:
        only_repeats = step_in(Path(held.checkpoint).name) is not None or held.is_saved
        if only_repeats:
            return
    now = replace(held, checkpoint=checkpoint.name, path=path)
    if now != held:
        milestones = tuple(now if one is held else one for one in recorder.history.milestones)
        recorder.store(replace(recorder.history, milestones=milestones))


def unmeasured_newest(names: Sequence[str], measured: Collection[Checkpoint]) -> str | None:
    """Return a checkpoint that is newer than all that were measured, whole or not, if there is one."""
    found, unfinished = list_checkpoints(names)
    newer = [checkpoint.name for checkpoint in found[-1:] if checkpoint not in measured]
    return next(iter(later_unfinished(found, unfinished) + newer), None)
