"""What a run comes to: what got worse, which milestone to keep, and the sentences that say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import inf
from pathlib import Path
from statistics import fmean

from wirework.errors import option
from wirework.monitor.changes import Change
from wirework.monitor.correlation import Correlation
from wirework.monitor.events import Rules
from wirework.monitor.milestones import TRAIN, VALIDATION, Milestone, kept_skills, series

NAMED = 3
"""The most probes that a sentence gives figures for."""


@dataclass(frozen=True)
class Verdict:
    changes: Sequence[Change] = ()
    """Of every probe that could be forgotten, from the reference to its last reading."""
    worse: Sequence[Change] = ()
    """Those that got worse, the worst first."""
    keep: Milestone | None = None
    """The best of the milestones whose weights are saved."""
    unharmed: bool = False
    """Whether nothing is worse at that one."""
    advice: str = ""


def verdict(milestones: Sequence[Milestone], probes: Sequence[str], rules: Rules) -> Verdict:
    milestones, skills = rules.since_reference(milestones), kept_skills(probes)
    read = {probe: readings for probe in skills if len(readings := series(milestones, probe)[1]) > 1}

    def is_worse(change: Change) -> bool:
        return change.p_value <= rules.alpha / len(skills)

    def changes_at(one: Milestone) -> list[Change]:
        return [Change(probe, readings[0], one.probes[probe]) for probe, readings in read.items()]

    def best_unharmed(candidates: Sequence[Milestone]) -> Milestone | None:
        order = sorted(candidates, key=lambda one: (_validation_loss(one), -one.step))
        return next((one for one in order if not any(map(is_worse, changes_at(one)))), None)

    changes = [Change(probe, readings[0], readings[-1]) for probe, readings in read.items()]
    worse = sorted(filter(is_worse, changes), key=_harm, reverse=True)
    # A milestone that lacks a probe which the reference has was not shown to be unharmed, or harmed.
    needed = {probe for probe in skills if probe in read or (milestones and probe in milestones[0].probes)}
    whole = [one for one in milestones[1:] if read and needed <= one.probes.keys()]
    saved = [one for one in whole if one.is_saved]
    why = "has the lowest validation loss of those" if VALIDATION in probes else "is the latest"
    if keep := best_unharmed(saved):
        advice = f"The checkpoint to keep is {keep.saved_as}: it {why} where nothing is worse."
        return Verdict(changes, worse, keep, True, advice)
    unsaved = best_unharmed(whole)
    said = [f"Nothing was worse at {unsaved.label}, but no checkpoint of it is on disk."] if unsaved else []
    if saved:
        keep = min(saved, key=lambda one: fmean(_harm(change)[1] for change in changes_at(one)))
        least = f", and {keep.saved_as} lost least" if len(saved) > 1 else ""
        if unmeasured := _unmeasured(milestones, whole):
            more = f" and {len(unmeasured) - NAMED} more" if len(unmeasured) > NAMED else ""
            said.append(f"Every checkpoint that was measured is harmed{least}.")
            said.append(f"Not measured, and perhaps unharmed: {', '.join(unmeasured[:NAMED])}{more}.")
        elif all(one.path or one.checkpoint for one in saved):
            said.append(f"No checkpoint is unharmed{least}.")
        else:  # a plain loop does not say which steps it saves
            said.append(f"Every step that was measured is harmed{least}.")
        said.append(f"To lose nothing, stay with {milestones[0].label}.")
    return Verdict(changes, worse, keep, False, " ".join(said))


def _unmeasured(milestones: Sequence[Milestone], whole: Sequence[Milestone]) -> list[str]:
    """The checkpoints after the reference that lack a whole reading, those on disk beside the measured ones too."""
    names = {one.step: one.saved_as for one in milestones if one.is_saved and (one.path or one.checkpoint)}
    for parent in {Path(one.path).parent for one in milestones[1:] if one.path}:
        for folder in parent.glob("checkpoint-*"):
            if (step := folder.name.removeprefix("checkpoint-")).isdecimal():
                names.setdefault(int(step), folder.name)
    measured = {one.step for one in whole}
    return [names[step] for step in sorted(names) if step > milestones[0].step and step not in measured]


def of_missing(milestones: Sequence[Milestone]) -> str:
    """If the run ends unmeasured, as one that has diverged does, all else that is said is out of date."""
    if not (milestones and (missing := milestones[-1].missing)):
        return ""
    probe, cause = next(iter(missing.items()))
    since = [*takewhile(lambda one: probe in one.missing, reversed(milestones))][-1]
    which = ", ".join(missing) if milestones[-1].probes else "the model"
    return f"From {since.label} on, {which} could not be measured ({cause.rstrip('.')})."


def of_forgetting(verdict: Verdict) -> str:
    if not verdict.changes:
        return ""
    count, worse = len(verdict.changes), verdict.worse
    if worse:
        named = [f"{change.probe} ({change.text})" for change in worse[:NAMED]] + [x.probe for x in worse[NAMED:]]
        listed = f"{', '.join(named[:-1])} and {named[-1]}" if len(named) > 1 else named[0]
        said = f"{len(worse)} of {count} probes got worse: {listed}." if count > 1 else f"It got worse at {listed}."
    else:
        which = f"any of the {count} probes" if count > 1 else verdict.changes[0].probe
        said = f"Nothing got detectably worse on {which}."
    return f"{said} {verdict.advice}".strip()


def of_reference(milestones: Sequence[Milestone], rules: Rules) -> str:
    """What the comparison leaves out, or why there is none."""
    compared = rules.since_reference(milestones)
    start = milestones[0] if milestones else None
    hint = f" Give {option('base')} to compare with the model before training."
    if start is None or not start.checkpoint or rules.reference is not None or (start.step <= 0 and milestones[1:]):
        hint = ""
    if len(compared) < 2:
        after = "" if rules.reference is None else f" from the reference, step {rules.reference:,}, on"
        return f"There is nothing to compare yet: that takes two milestones{after}.{hint}"
    return f"This is since {compared[0].label}, and leaves out earlier training.{hint}" if compared[0].step > 0 else ""


def of_grokking(milestones: Sequence[Milestone], correlations: Mapping[str, Correlation]) -> str:
    both = [one for one in milestones if TRAIN in one.probes and VALIDATION in one.probes]
    if len(both) < 2:
        return ""
    train, validation = (f"{both[-1].probes[name].accuracy:.0%}" for name in (TRAIN, VALIDATION))
    if step := next((e.step for one in both for e in one.events if e.kind == "grokking"), None):
        said = f"The model began to grok at step {step:,}, and is right on {validation} of validation rows"
        said += f" at step {both[-1].step:,}."
    else:
        said = f"No grokking event by step {both[-1].step:,}: the model is right on {train} of training rows"
        said += f" and {validation} of validation rows."
    places = {VALIDATION: "validation rows", TRAIN: "training rows"}
    figures = [f"{x.r:.2f} on {places[name]} (p = {x.p_value:.2g})" for name in places if (x := correlations.get(name))]
    return f"{said} Stability's correlation with validation accuracy is {' and '.join(figures)}." if figures else said


def _validation_loss(milestone: Milestone) -> float:
    return milestone.probes[VALIDATION].loss if VALIDATION in milestone.probes else inf


def _harm(change: Change) -> tuple[float, float]:
    return change.before.accuracy - change.after.accuracy, change.after.loss - change.before.loss
