"""Which checkpoint of a run to keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

from wirework.assistant.diff import Diff
from wirework.assistant.monitor.events import Rules, diff_over
from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.sentences import NAMED

ENOUGH = 0.9
"""A milestone has learned the task if its loss there has fallen by this share of the most that any milestone's did."""


@dataclass(frozen=True)
class Choice:
    """The checkpoint to keep.

    Attributes:
        keep: The best of the milestones whose weights are saved, or None.
        unharmed: Whether nothing is worse at `keep`.
        advice: The sentences that say which checkpoint to keep, or why none can be named.
        gain: The share that `keep` has of the most that was gained on the task, if anything was.
    """

    keep: Milestone | None = None
    unharmed: bool = False
    advice: str = ""
    gain: float | None = None


def choose_checkpoint(milestones: Sequence[Milestone], rules: Rules) -> Choice:
    """Pick the best milestone after the first, which is the reference."""
    overall = diff_over(milestones, rules)
    if not overall.has_compared:
        return Choice()
    if overall.is_undecided:
        return Choice(advice="So no checkpoint can be named to keep.")
    reference = milestones[0]
    if reference.missing:
        return Choice(advice=f"No checkpoint can be named to keep, since {reference.label} was not measured in full.")

    def change_at(milestone: Milestone) -> Diff:
        return rules.diff(reference.snapshot, milestone.snapshot)

    def best_unharmed(candidates: Sequence[Milestone]) -> Milestone | None:
        order = sorted(candidates, key=lambda one: (one.learned.loss if one.learned else inf, -one.step))
        return next((one for one in order if change_at(one).passed and not rules.failing(one)), None)

    whole = [one for one in milestones[1:] if not one.missing]
    saved = [one for one in whole if one.is_saved]
    gains = shares_of_gain(milestones)
    if keep := best_unharmed(saved):
        return Choice(keep, True, _why_keep(keep, gains.get(keep.step)), gains.get(keep.step))
    sentences = []
    if unsaved := best_unharmed(whole):
        sentences.append(f"Nothing was worse at {unsaved.label}, but no checkpoint of it is on disk.")
    if not saved:
        return Choice(advice=" ".join(sentences) or "No step that was measured in full has a checkpoint to keep.")
    learned = [one for one in saved if gains.get(one.step, 0) >= ENOUGH]
    keep = min(learned or saved, key=lambda one: change_at(one).damage)
    least = f", and {keep.saved_as} lost least" if len(saved) > 1 else ""
    if 0 < len(learned) < len(saved):
        least += " of those that learned the task"
    sentences.append(_all_harmed(saved, least, list(unmeasured(milestones).values())))
    sentences.append(f"To lose nothing, stay with {reference.label}.")
    return Choice(keep, False, " ".join(sentences), gains.get(keep.step))


def shares_of_gain(milestones: Sequence[Milestone]) -> dict[int, float]:
    """Return, by step, the fall in the task's loss as a share of its greatest fall. Where it never fell, none."""
    losses = {one.step: one.learned.loss for one in milestones if one.learned}
    first, best = next(iter(losses.values()), 0), min(losses.values(), default=0)
    return {step: (first - loss) / (first - best) for step, loss in losses.items()} if best < first else {}


def unmeasured(milestones: Sequence[Milestone]) -> dict[int, str]:
    """Return, by step, the checkpoints after the first milestone that lack a whole measurement, with any on disk."""
    names = {one.step: one.saved_as for one in milestones if one.is_saved and (one.path or one.checkpoint)}
    for parent in {Path(one.path).parent for one in milestones[1:] if one.path}:
        for folder in parent.glob("checkpoint-*"):
            step = folder.name.removeprefix("checkpoint-")
            if step.isdecimal():
                names.setdefault(int(step), folder.name)
    measured = {one.step for one in milestones if one.saved and not one.missing}
    return {step: names[step] for step in sorted(names) if step > milestones[0].step and step not in measured}


def at_most_a_few(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
    return ", ".join(names[:NAMED]) + more


def _why_keep(keep: Milestone, gain: float | None) -> str:
    why = "is the latest"
    if keep.learned:
        why = f"has the lowest {'task' if keep.task else 'validation'} loss of those"
    said = f"The checkpoint to keep is {keep.saved_as}: it {why} where nothing is worse."
    if gain is not None and gain < ENOUGH:
        said += f" It has only {max(gain, 0):.0%} of what training gained."
    return said


def _all_harmed(saved: Sequence[Milestone], least: str, unmeasured: Sequence[str]) -> str:
    """Say that every saved milestone is harmed, and claim nothing about checkpoints that were not measured."""
    if unmeasured:
        names = at_most_a_few(unmeasured)
        return f"Every checkpoint that was measured is harmed{least}. Not measured, and perhaps unharmed: {names}."
    if all(one.path or one.checkpoint for one in saved):
        return f"No checkpoint is unharmed{least}."
    return f"Every step that was measured is harmed{least}."  # a plain loop does not say which steps it saves
