"""A repair from start to end: diff, fit, save, and diff again. One that fails gets a second try."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from wirework.assistant.abilities.refusals import refuses
from wirework.assistant.abilities.scope import SCOPE, scope_of
from wirework.assistant.abilities.task import TASK
from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.diff import diff
from wirework.assistant.graded_reply import GradedReply, is_curt, plain_words
from wirework.assistant.repair.fine_tune import Brief, FineTune, Found
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.locate import with_circuits
from wirework.assistant.repair.remainder import Remainder
from wirework.assistant.repair.result import Repair
from wirework.assistant.repair.rows import Rows
from wirework.assistant.repair.scores import TaskScore, task_score, writes_in_format
from wirework.assistant.repair.tone import in_manner_of
from wirework.assistant.saved_snapshots import SavedSnapshots
from wirework.assistant.snapshot import Snapshot
from wirework.errors import InputError
from wirework.model.change.saving import move_model
from wirework.model.checkpoints import Checkpoint

WORTH_WRITING = 0.1
"""A repair that mends no ability still helps if it undoes this share of the divergence from the base."""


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
    base, tuned = saved.compared(saved.of_base(), run.last, facts_first=True)
    run.let_go()
    change = diff(base, tuned, criteria)
    result = Repair(out, [base, tuned], [], None, [], None, None, criteria, {"tolerance": {"task": of_task}})
    if change.passed:
        return result

    fine_tune = replace(fine_tune, traced=run.traced(run.last))
    tolerance = of_task if rows.task else criteria.tolerance.divergence / 2
    by_row = rows.reported is not None and _is_told_by_replies(tuned, len(rows.reported.examples))
    of_rows = scope_of(rows.task.examples) if rows.task else None
    scope = of_rows if tuned.of(SCOPE.name) else None
    harm = Harm.of(change, scope)
    if rows.task and fine_tune.is_assistant:
        harm = harm.with_voice_of(rows.task.answers)
    brief = Brief(harm, rows, tolerance, by_row, writes_in_format(tuned))
    written = Checkpoint(str(fine_tune.scratch / "repair"), 2)
    found = fine_tune.repair(brief, Path(written.name))
    result = replace(result, trials=found.trials, task=found.task)
    if locates:
        circuits = saved.circuits_of_base(base, [one.probe for one in change.harmed_probes])
        result = replace(result, location=with_circuits(fine_tune.locate(rows.task), circuits))
    if found.chosen is None:
        return result

    unwritten, result = result, _checked(result, found, written, saved, by_row)
    if rows.task and not result.passed:
        remainder = Remainder.of(result.after, result.broken, not result.keeps_task)
        again = Checkpoint(str(fine_tune.scratch / "second-try"), 3)
        found = fine_tune.repair_again(brief, found, remainder, Path(again.name))
        result = replace(result, trials=found.trials)
        if found.chosen and _failures(second := _checked(result, found, again, saved, by_row)) < _failures(result):
            result, written = second, again
    if rows.task and not scope:
        snapshots = [*result.snapshots[:2], _with_copies(result.snapshots[2], rows.task.answers)]
        result = replace(result, snapshots=snapshots, manner=[] if of_rows else _manner(snapshots, rows.task.answers))
    if not _helps(result):
        return replace(unwritten, trials=result.trials)
    move_model(Path(written.name), out)
    return replace(result, stamp=Checkpoint(str(out)).stamp())


def _checked(result: Repair, found: Found, written: Checkpoint, saved: SavedSnapshots, by_row: bool) -> Repair:
    """Return the result with this repair, which is asked at least what the model before it was."""
    base, after = saved.compared(result.snapshots[0], written, like=result.snapshots[-1])
    snapshots, scores = [base, result.snapshots[1], after], list(found.task)
    if scores:
        scores.append(task_score(saved.run.hold(written), found.reported, saved.plan.tracker.runtime, found.are_whole))
    if scores and by_row:
        scores = [_by_generation(score, taken) for score, taken in zip(scores, snapshots, strict=True)]
    saved.run.let_go()
    return replace(result, snapshots=snapshots, chosen=found.chosen, task=scores)


def _with_copies(taken: Snapshot, answers: Iterable[str]) -> Snapshot:
    """Prose has no form, so a reply to another prompt is known for the task's only where it is a row's whole answer."""
    stock = {plain_words(answer) for answer in answers if not (is_curt(answer) or refuses(answer))}

    def marked(reply: GradedReply) -> GradedReply:
        is_copy = reply.ability not in (TASK, YOURS) and plain_words(reply.text or "") in stock
        return replace(reply, in_format=True) if is_copy else reply

    return replace(taken, replies=tuple(map(marked, taken.replies)))


def _manner(snapshots: Sequence[Snapshot], answers: Sequence[str]) -> list[float]:
    said = [[one.text for one in taken.replies if one.text and one.ability not in (None, TASK)] for taken in snapshots]
    return in_manner_of(answers, said) if all(said) else []


def _helps(result: Repair) -> bool:
    """A trial's damage cannot tell: where the fine-tune teaches most lessons, mending the few others raises it."""
    mends_some = not set(result.before.fallen) <= set(result.broken)
    return result.passed or mends_some or (result.undone or 0) >= WORTH_WRITING


def _failures(result: Repair) -> int:
    return len(result.broken) + len(result.after.worse) + (not result.keeps_task)


def _is_told_by_replies(tuned: Snapshot, rows: int) -> bool:
    """A few short answers do not speak for the long ones, and a fine-tune that gets none right has none to lose."""
    checked = [reply.right for reply in tuned.of(TASK) if reply.right is not None]
    return len(checked) >= rows / 2 and any(checked)


def _by_generation(score: TaskScore, taken: Snapshot) -> TaskScore:
    """Return the score with whether each reply that the model wrote is right."""
    return replace(score, scores=[float(reply.right) for reply in taken.of(TASK) if reply.right is not None])
