"""The sentences that say what a run comes to."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from wirework.assistant.diff import Diff
from wirework.assistant.monitor.choice import at_most_a_few
from wirework.assistant.monitor.events import Rules
from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.sentences import NAMED
from wirework.assistant.summary import mean_of
from wirework.errors import option
from wirework.text import listed
from wirework.tracking.correlation import Correlation
from wirework.tracking.steps import TRAIN, VALIDATION, having


def of_missing(milestones: Sequence[Milestone]) -> str:
    """Say so if the run ends unmeasured, as one that has diverged does. All else that is said is then out of date."""
    if not milestones:
        return ""
    if not milestones[-1].missing:
        causes = milestones[0].missing.values()
        return (
            f"The reference, {milestones[0].label}, could not be measured in full ({min(causes).rstrip('.')})."
            if causes
            else ""
        )
    last = milestones[-1]
    probe, cause = next(iter(last.missing.items()))
    *_, since = takewhile(lambda one: probe in one.missing, reversed(milestones))
    which = ", ".join(last.missing) if last.probes else "the model"
    return f"From {since.label} on, {which} could not be measured ({cause.rstrip('.')})."


def of_unmeasured(names: Sequence[str]) -> str:
    """Say that the checkpoints saved since the last milestone are not vouched for."""
    return f"Saved later, and not measured, so perhaps harmed: {at_most_a_few(names)}." if names else ""


def of_gain(milestones: Sequence[Milestone], by_trainer: bool) -> str:
    """Say what was gained on the task, or where replies were read, how to find that out."""
    task = [one.task for one in milestones if one.task]
    if len(task) < 2:
        if task or sum(bool(one.replies) for one in milestones) < 2:
            return ""
        rows = f"{option('task')}{', or give the Trainer an eval_dataset' if by_trainer else ', in a new folder'}"
        return f"To see what was gained, name the task's rows with {rows}."
    before, after = task[0], task[-1]
    said = f"On the task, loss went from {before.loss:.2f} to {after.loss:.2f}"
    if before.accuracy != after.accuracy:
        said += f" and accuracy from {before.accuracy:.0%} to {after.accuracy:.0%}"
    return f"{said}." if after.loss < before.loss else f"{said}, so nothing was gained."


def of_milestone(milestone: Milestone, change: Diff) -> str:
    """Return one short line on the newest milestone."""
    figures = []
    if change.replies and milestone.replies:
        figures.append(f"divergence {change.damage:.2f}")
        if not change.abilities and (broken := mean_of(milestone.replies, "broken")) is not None:
            figures.append(f"broken replies {mean_of(change.replies.before, 'broken'):.0%} to {broken:.0%}")
    if milestone.learned:
        figures.append(f"task loss {milestone.learned.loss:.2f}")
    names = [one.probe for one in change.worse]
    if change.replies and (abilities := change.replies.named("worse")):
        names = abilities + names[1:]
    if milestone.missing:
        state = f"could not measure {listed(list(milestone.missing)[:NAMED])}"
    elif change.is_undecided:
        state = "perhaps worse, on too few prompts to tell"
    elif names:
        state = f"worse: {at_most_a_few(names)}"
    else:
        state = "nothing is worse" if change.has_compared else "measured"
    return f"wirework, step {milestone.step:,}: {state}" + (f" ({', '.join(figures)})" if figures else "")


def of_reference(milestones: Sequence[Milestone], rules: Rules) -> str:
    """Say what the comparison leaves out, or why there is none."""
    compared = rules.since_reference(milestones)
    hint = ""
    if would_gain_from_base(milestones, rules):
        hint = f" Give {option('base')} to compare with the model before training."
    if len(compared) < 2:
        after = "" if rules.reference is None else f" from the reference, step {rules.reference:,}, on"
        return f"There is nothing to compare yet: that takes two measured steps{after}.{hint}"
    if compared[0].step > 0:
        return f"This is since {compared[0].label}, and leaves out earlier training.{hint}"
    return ""


def would_gain_from_base(milestones: Sequence[Milestone], rules: Rules) -> bool:
    """Return whether these are saved checkpoints that the model before training would add a comparison to."""
    if not milestones or not milestones[0].checkpoint or rules.reference is not None:
        return False
    return milestones[0].step > 0 or len(milestones) == 1


def of_grokking(milestones: Sequence[Milestone], correlations: Mapping[str, Correlation]) -> str:
    """Say whether the model grokked, and how stability went with validation accuracy."""
    both = having(milestones, TRAIN, VALIDATION)
    if len(both) < 2:
        return ""
    last = both[-1]
    train, validation = last.probes[TRAIN].accuracy, last.probes[VALIDATION].accuracy
    began = [event.step for one in both for event in one.events if event.kind == "grokking"]
    if began:
        said = (
            f"The model began to grok at step {began[0]:,}, and is right on {validation:.0%} of validation rows "
            f"at step {last.step:,}."
        )
    else:
        said = (
            f"No grokking event by step {last.step:,}: the model is right on {train:.0%} of training rows "
            f"and {validation:.0%} of validation rows."
        )
    figures = []
    for name, rows in {VALIDATION: "validation rows", TRAIN: "training rows"}.items():
        if name in correlations:
            figures.append(f"{correlations[name].r:.2f} on {rows} (p = {correlations[name].p_value:.2g})")
    if figures:
        said += f" Stability's correlation with validation accuracy is {' and '.join(figures)}."
    return said
