"""What a run comes to: what got worse, which milestone to keep, and the sentences that say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import inf
from pathlib import Path
from statistics import fmean

from wirework.errors import option
from wirework.monitor.changes import Change
from wirework.monitor.correlation import Correlation
from wirework.monitor.events import Rules
from wirework.monitor.milestones import TRAIN, VALIDATION, Milestone, having, kept_skills, series

NAMED = 3
"""The most probes that a sentence gives figures for."""


@dataclass(frozen=True)
class Verdict:
    """What got worse during a run, and which milestone to keep.

    Attributes:
        changes: For every probe that could be forgotten, its change from the reference to its last measurement.
        worse: The changes that are for the worse, with the worst first.
        keep: The best of the milestones whose weights are saved, or None.
        unharmed: Whether no probe is worse at `keep`.
        advice: The sentences that say which checkpoint to keep.
    """

    changes: Sequence[Change] = ()
    worse: Sequence[Change] = ()
    keep: Milestone | None = None
    unharmed: bool = False
    advice: str = ""


def verdict(milestones: Sequence[Milestone], probes: Sequence[str], rules: Rules) -> Verdict:
    """Compare every probe that could be forgotten with its reference, and pick the milestone to keep."""
    milestones = rules.since_reference(milestones)
    skills = kept_skills(probes)
    changes = []
    for probe in skills:
        measurements = series(milestones, probe)[1]
        if len(measurements) > 1:
            changes.append(Change(probe, measurements[0], measurements[-1]))
    if not changes:
        return Verdict([], [])

    def is_worse(change: Change) -> bool:
        return change.p_value <= rules.alpha / len(skills)

    def changes_at(milestone: Milestone) -> list[Change]:
        return [replace(change, after=milestone.probes[change.probe]) for change in changes]

    def best_unharmed(candidates: Sequence[Milestone]) -> Milestone | None:
        order = sorted(candidates, key=lambda one: (_validation_loss(one), -one.step))
        return next((one for one in order if not any(map(is_worse, changes_at(one)))), None)

    worse = sorted(filter(is_worse, changes), key=_harm, reverse=True)
    # A milestone that lacks a probe which the reference has was not shown to be unharmed, or harmed.
    needed = {change.probe for change in changes} | (milestones[0].probes.keys() & skills)
    whole = having(milestones[1:], *needed)
    saved = [one for one in whole if one.is_saved]
    if keep := best_unharmed(saved):
        why = "has the lowest validation loss of those" if VALIDATION in probes else "is the latest"
        advice = f"The checkpoint to keep is {keep.saved_as}: it {why} where nothing is worse."
        return Verdict(changes, worse, keep, True, advice)
    sentences = []
    if unsaved := best_unharmed(whole):
        sentences.append(f"Nothing was worse at {unsaved.label}, but no checkpoint of it is on disk.")
    if saved:
        keep = min(saved, key=lambda one: fmean(_loss_rise(change) for change in changes_at(one)))
        sentences.append(_all_harmed(saved, keep, _unmeasured(milestones, whole)))
        sentences.append(f"To lose nothing, stay with {milestones[0].label}.")
    return Verdict(changes, worse, keep, False, " ".join(sentences))


def _all_harmed(saved: Sequence[Milestone], keep: Milestone, unmeasured: Sequence[str]) -> str:
    """Say that every saved milestone is harmed, and claim nothing about checkpoints that were not measured."""
    least = f", and {keep.saved_as} lost least" if len(saved) > 1 else ""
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


def of_missing(milestones: Sequence[Milestone]) -> str:
    """Say so if the run ends unmeasured, as one that has diverged does. All else that is said is then out of date."""
    if not milestones or not milestones[-1].missing:
        return ""
    last = milestones[-1]
    probe, cause = next(iter(last.missing.items()))
    *_, since = takewhile(lambda one: probe in one.missing, reversed(milestones))
    which = ", ".join(last.missing) if last.probes else "the model"
    return f"From {since.label} on, {which} could not be measured ({cause.rstrip('.')})."


def of_forgetting(verdict: Verdict) -> str:
    """Say which probes got worse, and which checkpoint to keep."""
    count, worse = len(verdict.changes), verdict.worse
    if count == 0:
        return ""
    if not worse:
        which = f"any of the {count} probes" if count > 1 else verdict.changes[0].probe
        return f"Nothing got detectably worse on {which}. {verdict.advice}".strip()
    names = [f"{change.probe} ({change.text})" for change in worse[:NAMED]]
    names += [change.probe for change in worse[NAMED:]]
    listed = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
    said = f"{len(worse)} of {count} probes got worse: {listed}." if count > 1 else f"It got worse at {listed}."
    return f"{said} {verdict.advice}".strip()


def of_reference(milestones: Sequence[Milestone], rules: Rules) -> str:
    """Say what the comparison leaves out, or why there is none."""
    compared = rules.since_reference(milestones)
    hint = ""
    if _would_gain_from_base(milestones, rules):
        hint = f" Give {option('base')} to compare with the model before training."
    if len(compared) < 2:
        after = "" if rules.reference is None else f" from the reference, step {rules.reference:,}, on"
        return f"There is nothing to compare yet: that takes two milestones{after}.{hint}"
    if compared[0].step > 0:
        return f"This is since {compared[0].label}, and leaves out earlier training.{hint}"
    return ""


def _would_gain_from_base(milestones: Sequence[Milestone], rules: Rules) -> bool:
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


def _validation_loss(milestone: Milestone) -> float:
    return milestone.probes[VALIDATION].loss if VALIDATION in milestone.probes else inf


def _loss_rise(change: Change) -> float:
    return change.after.loss - change.before.loss


def _harm(change: Change) -> tuple[float, float]:
    """Return a key that orders changes by their fall in accuracy, and then by their rise in loss."""
    return change.before.accuracy - change.after.accuracy, _loss_rise(change)
