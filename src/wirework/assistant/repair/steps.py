"""A repair from start to end: diff, fit, save, and diff again."""

from dataclasses import dataclass, replace
from pathlib import Path

from wirework.assistant.abilities.task import TASK
from wirework.assistant.diff import diff
from wirework.assistant.repair.fine_tune import FineTune
from wirework.assistant.repair.harm import Harm, has_lost_facts
from wirework.assistant.repair.locate import with_circuits
from wirework.assistant.repair.result import Repair
from wirework.assistant.repair.scores import TaskScore, task_score
from wirework.assistant.saved_snapshots import SavedSnapshots
from wirework.assistant.snapshot import Snapshot
from wirework.errors import InputError
from wirework.inputs.task_rows import TaskRows
from wirework.model.change.saving import move_model
from wirework.model.checkpoints import Checkpoint


@dataclass(frozen=True)
class Rows:
    """The user's rows. Those of `reported` give the task's score, and are held out or a sample of the `task`."""

    task: TaskRows | None
    reported: TaskRows | None
    protect: TaskRows | None

    @property
    def are_held_out(self) -> bool:
        return bool(self.task and self.reported and set(self.task.texts).isdisjoint(self.reported.texts))


def repaired(
    saved: SavedSnapshots, fine_tune: FineTune, rows: Rows, of_task: float, locates: bool, out: Path
) -> Repair:
    """Write the repair of a fine-tune into `out`, if it is worse than its base and anything helps."""
    run, criteria = saved.run, saved.criteria
    for cause in run.causes(run.last):
        if cause.fails and cause.kind not in criteria.allow:
            raise InputError(
                f"{run.last.name} needs no repair by training until this is put right. {cause.text} {cause.fix}"
            )
    base, tuned = saved.compared(saved.of_base(), run.last, is_plain=has_lost_facts)
    run.let_go()
    change = diff(base, tuned, criteria)
    result = Repair(out, [base, tuned], [], None, [], None, None, criteria, {})
    if change.passed:
        return result

    fine_tune = replace(fine_tune, traced=run.traced(run.last))
    tolerance = of_task if rows.task else criteria.tolerance.divergence / 2
    unchecked = fine_tune.scratch / "repair"
    by_row = rows.reported is not None and _is_told_by_replies(tuned, len(rows.reported.examples))
    found = fine_tune.repair(Harm.of(change), rows.task, rows.reported, rows.protect, tolerance, by_row, unchecked)
    result = replace(result, trials=found.trials, chosen=found.chosen, task=found.task)
    if locates:
        circuits = saved.circuits_of_base(base, [one.probe for one in change.harmed_probes])
        result = replace(result, location=with_circuits(fine_tune.locate(rows.task), circuits))
    if found.chosen is None:
        return result

    written = Checkpoint(str(unchecked), 2)
    base, after = saved.compared(base, written, like=tuned)
    snapshots = [base, tuned, after]
    scores = [*found.task, task_score(run.hold(written), found.reported, fine_tune.runtime)] if found.task else []
    if scores and by_row:
        scores = [_by_generation(score, taken) for score, taken in zip(scores, snapshots, strict=True)]
    run.let_go()
    move_model(unchecked, out)
    return replace(result, snapshots=snapshots, task=scores, stamp=Checkpoint(str(out)).stamp())


def _is_told_by_replies(tuned: Snapshot, rows: int) -> bool:
    """A few short answers do not speak for the long ones, and a fine-tune that gets none right has none to lose."""
    checked = [reply.right for reply in tuned.of(TASK) if reply.right is not None]
    return len(checked) >= rows / 2 and any(checked)


def _by_generation(score: TaskScore, taken: Snapshot) -> TaskScore:
    """Return the score with whether each reply that the model wrote is right."""
    return replace(score, scores=[float(reply.right) for reply in taken.of(TASK) if reply.right is not None])
