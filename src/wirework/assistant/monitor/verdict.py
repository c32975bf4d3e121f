"""What a run comes to: what got worse, what was gained, and which milestone to keep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from statistics import fmean

from wirework.assistant.changes import Change
from wirework.assistant.monitor.events import Rules
from wirework.assistant.monitor.milestones import Milestone, having, kept_skills, series
from wirework.assistant.reply_change import ReplyChange

NAMED = 3
"""The most probes that a sentence gives figures for."""
ENOUGH = 0.9
"""A milestone has learned the task if its loss there has fallen by this share of the most that any milestone's did."""


@dataclass(frozen=True)
class Verdict:
    """What got worse during a run, and which milestone to keep.

    Attributes:
        changes: For every probe that could be forgotten, its change from the reference to its last measurement.
        worse: The changes that are for the worse, with the replies first and then the worst probe.
        keep: The best of the milestones whose weights are saved, or None.
        unharmed: Whether nothing is worse at `keep`.
        advice: The sentences that say which checkpoint to keep, or why none can be named.
        replies: The change in the model's replies, if they were read.
        gain: The share that `keep` has of the most that was gained on the task, if anything was.
    """

    changes: Sequence[Change] = ()
    worse: Sequence[Change | ReplyChange] = ()
    keep: Milestone | None = None
    unharmed: bool = False
    advice: str = ""
    replies: ReplyChange | None = None
    gain: float | None = None

    @property
    def has_compared(self) -> bool:
        return bool(self.changes or self.replies)

    @property
    def is_undecided(self) -> bool:
        return not self.worse and self.replies is not None and self.replies.is_too_few


def verdict(milestones: Sequence[Milestone], probes: Sequence[str], rules: Rules) -> Verdict:
    """Compare the replies, and every probe that could be forgotten, with the reference. Pick the milestone to keep."""
    milestones = rules.since_reference(milestones)
    found = Verdict(_changes(milestones, probes, rules), replies=ReplyChange.over(milestones, rules.tolerance))
    if not found.has_compared:
        return found
    found = replace(found, worse=worse_at(found, None, probes, rules))
    if found.is_undecided:
        return replace(found, advice="So no checkpoint can be named to keep.")

    # A milestone that lacks a reading which the reference has was not shown to be unharmed, or harmed.
    needed = {change.probe for change in found.changes} | (milestones[0].probes.keys() & kept_skills(probes))
    whole = [one for one in having(milestones[1:], *needed) if one.replies or not milestones[0].replies]
    saved = [one for one in whole if one.is_saved]
    gains = shares_of_gain(milestones)

    def best_unharmed(candidates: Sequence[Milestone]) -> Milestone | None:
        order = sorted(candidates, key=lambda one: (one.learned.loss if one.learned else inf, -one.step))
        return next((one for one in order if not worse_at(found, one, probes, rules)), None)

    if keep := best_unharmed(saved):
        advice = _why_keep(keep, gains.get(keep.step))
        return replace(found, keep=keep, unharmed=True, advice=advice, gain=gains.get(keep.step))
    sentences = []
    if unsaved := best_unharmed(whole):
        sentences.append(f"Nothing was worse at {unsaved.label}, but no checkpoint of it is on disk.")
    if not saved:
        return replace(
            found, advice=" ".join(sentences) or "No step that was measured in full has a checkpoint to keep."
        )
    learned = [one for one in saved if gains.get(one.step, 0) >= ENOUGH]
    keep = min(learned or saved, key=lambda one: damage(found, one))
    least = f", and {keep.saved_as} lost least" if len(saved) > 1 else ""
    if 0 < len(learned) < len(saved):
        least += " of those that learned the task"
    sentences.append(_all_harmed(saved, least, _unmeasured(milestones, whole)))
    sentences.append(f"To lose nothing, stay with {milestones[0].label}.")
    return replace(found, keep=keep, advice=" ".join(sentences), gain=gains.get(keep.step))


def worse_at(
    found: Verdict, milestone: Milestone | None, probes: Sequence[str], rules: Rules
) -> list[Change | ReplyChange]:
    """Return what is worse at a milestone, or with None, as last measured."""
    changes: list[Change | ReplyChange] = [*sorted(_changes_at(found, milestone), key=_harm, reverse=True)]
    if found.replies and milestone is None:
        changes.insert(0, found.replies)
    elif found.replies and milestone and milestone.replies:
        changes.insert(0, replace(found.replies, after=milestone.replies))
    tests = len(kept_skills(probes)) + bool(found.replies)
    return [change for change in changes if change.p_value <= rules.alpha / tests]


def damage(found: Verdict, milestone: Milestone) -> float:
    """Return the divergence of a milestone's replies, or where none were read, the mean rise in the probes' loss."""
    if milestone.replies:
        return fmean(reply.divergence for reply in milestone.replies)
    return fmean([_loss_rise(change) for change in _changes_at(found, milestone)] or [0])


def shares_of_gain(milestones: Sequence[Milestone]) -> dict[int, float]:
    """Return, by step, the fall in the task's loss as a share of its greatest fall. Where it never fell, none."""
    losses = {one.step: one.learned.loss for one in milestones if one.learned}
    first, best = next(iter(losses.values()), 0), min(losses.values(), default=0)
    return {step: (first - loss) / (first - best) for step, loss in losses.items()} if best < first else {}


def _changes(milestones: Sequence[Milestone], probes: Sequence[str], rules: Rules) -> list[Change]:
    measured = {probe: series(milestones, probe)[1] for probe in kept_skills(probes)}
    return [Change(probe, own[0], own[-1], rules.tolerance) for probe, own in measured.items() if len(own) > 1]


def _changes_at(found: Verdict, milestone: Milestone | None) -> Sequence[Change]:
    if milestone is None:
        return found.changes
    return [replace(one, after=milestone.probes[one.probe]) for one in found.changes if one.probe in milestone.probes]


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
        names = ", ".join(unmeasured[:NAMED])
        if len(unmeasured) > NAMED:
            names += f" and {len(unmeasured) - NAMED} more"
        return f"Every checkpoint that was measured is harmed{least}. Not measured, and perhaps unharmed: {names}."
    if all(one.path or one.checkpoint for one in saved):
        return f"No checkpoint is unharmed{least}."
    return f"Every step that was measured is harmed{least}."  # a plain loop does not say which steps it saves


def _unmeasured(milestones: Sequence[Milestone], whole: Sequence[Milestone]) -> list[str]:
    """Return the checkpoints after the reference that lack a whole measurement, including any others on disk."""
    names = {one.step: one.saved_as for one in milestones if one.is_saved and (one.path or one.checkpoint)}
    for parent in {Path(one.path).parent for one in milestones[1:] if one.path}:
        for folder in parent.glob("checkpoint-*"):
            step = folder.name.removeprefix("checkpoint-")
            if step.isdecimal():
                names.setdefault(int(step), folder.name)
    measured = {one.step for one in whole}
    return [names[step] for step in sorted(names) if step > milestones[0].step and step not in measured]


def _loss_rise(change: Change) -> float:
    return change.after.loss - change.before.loss


def _harm(change: Change) -> tuple[float, float]:
    """Return a key that orders changes by their fall in accuracy, and then by their rise in loss."""
    return change.before.accuracy - change.after.accuracy, _loss_rise(change)
