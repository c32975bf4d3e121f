"""Events at the newest milestone, from it and earlier ones alone (Raja et al., Appendix G.3).

A test at every milestone would fire in nearly every flat run, so each kind of alarm has one budget for the
whole run, which is split over its probes and its milestones.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from scipy import special

from wirework.assistant.changes import ROUNDING, Change, gain_p_value
from wirework.assistant.monitor.milestones import (
    REPLIES,
    TASK,
    TRAIN,
    VALIDATION,
    Event,
    Milestone,
    curve,
    having,
    kept_skills,
    series,
)
from wirework.assistant.reply_change import ReplyChange
from wirework.assistant.tolerances import Tolerances
from wirework.errors import InputError, choose, option

KINDS = ("grokking", "stability-rise", "stability-fall", "retention-fall", "forgetting")
POINTS = 0.05
"""The least surge in accuracy that is grokking: the paper's five points."""
HALF_SPENT = 20
"""How many tests share the first half of a budget."""
PLATEAU = 3
FLAT = 0.02
"""Unless it is nearly perfect, training accuracy must have risen less than FLAT over the last PLATEAU intervals."""
WINDOW = 16
"""Stability is set against at most this many earlier milestones."""
FEWEST = 3
"""The fewest earlier milestones that stability is set against."""
GAP = 2
"""How many of the newest milestones that window leaves out, since a rise may have begun in them."""


def event_kinds(kinds: str | Collection[str]) -> frozenset[str]:
    """Return the kinds of event that a user named, or refuse an unknown one."""
    names = [kinds] if isinstance(kinds, str) else kinds
    for name in names:
        choose(dict.fromkeys(KINDS), name, "event")
    return frozenset(names)


@dataclass(frozen=True)
class Rules:
    """The thresholds of a run's events."""

    alpha: float = 0.05
    """The most often that each kind of tested alarm fires in a whole run where nothing changes."""
    drop: float = 0.2
    """How far retention must fall from 1. Any training lowers it a little."""
    reference: int | None = None
    """Retention is against the first milestone from this step on."""
    tolerance: Tolerances = field(default_factory=Tolerances)

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise InputError(f"{option('alpha')} must lie between 0 and 1, and is {self.alpha}.")
        if not 0 < self.drop <= 2:
            raise InputError(f"{option('drop')} must be above 0 and at most 2, and is {self.drop}.")

    def level(self, test: int, probes: int = 1) -> float:
        """Return the share of alpha for test 1, 2, 3... These sum to alpha however long the run proves to be."""
        return self.alpha * HALF_SPENT / ((test + HALF_SPENT - 1) * (test + HALF_SPENT)) / probes

    def since_reference(self, milestones: Sequence[Milestone]) -> list[Milestone]:
        return [one for one in milestones if self.reference is None or one.step >= self.reference]


def events_at(milestones: Sequence[Milestone], rules: Rules) -> tuple[Event, ...]:
    """Return the last milestone's events. The earlier milestones must hold theirs."""
    now = milestones[-1]
    names = [*now.probes, *(name for name in now.missing if name not in (REPLIES, TASK))]
    skills = kept_skills(names)
    compared, tests = rules.since_reference(milestones), len(skills) + bool(now.replies)
    events = list(_grokking(milestones, rules))
    if now.replies:
        events += _worse_replies(compared, rules, tests)
    for probe in now.probes:
        events += _stability(milestones, probe, rules, len(names))
        if probe in skills:
            events += _forgetting(compared, probe, rules, tests)
    return tuple(events)


def _fired(milestones: Sequence[Milestone], probe: str, *kinds: str) -> list[int]:
    """Return the steps, before the last milestone, at which the probe had an event of these kinds."""
    events = (event for milestone in milestones[:-1] for event in milestone.events)
    return [event.step for event in events if event.probe == probe and event.kind in kinds]


def _grokking(milestones: Sequence[Milestone], rules: Rules) -> Iterator[Event]:
    """Yield an event at the first surge in validation accuracy after training accuracy has levelled off."""
    both = having(milestones, TRAIN, VALIDATION)
    if len(both) < 2 or both[-1] is not milestones[-1] or _fired(milestones, VALIDATION, "grokking"):
        return
    train = curve(both, TRAIN, "accuracy")[1]
    *earlier, now = series(both, VALIDATION)[1]
    before = earlier[-1]
    # By the best so far, so that a loss spike neither hides a plateau nor passes for a surge as it heals.
    plateau = max(train[:-1])
    best_earlier = max(measurement.accuracy for measurement in earlier)
    saturated = plateau > 1 - POINTS or (len(train) > PLATEAU and max(train) - max(train[:-PLATEAU]) < FLAT)
    surged = now.accuracy - before.accuracy >= POINTS - ROUNDING and now.accuracy > best_earlier
    lagged = plateau - before.accuracy >= POINTS
    if not (saturated and surged and lagged):
        return
    p_value = gain_p_value(before.right, now.right)
    if p_value <= rules.level(len(both) - 1):
        text = (
            f"Validation accuracy rose from {before.accuracy:.0%} to {now.accuracy:.0%}, "
            f"after training accuracy had levelled off at {plateau:.0%}."
        )
        yield Event("grokking", both[-1].step, VALIDATION, p_value, text)


def _stability(milestones: Sequence[Milestone], probe: str, rules: Rules, probes: int) -> Iterator[Event]:
    """Yield an event if stability has left the level that it kept since its last event."""
    now = milestones[-1].probes[probe]
    if now.stability is None:
        return
    steps, stabilities = curve(milestones, probe, "stability")
    variances = [error**2 for error in curve(milestones, probe, "standard_error")[1]]
    last_event = max(_fired(milestones, probe, "stability-rise", "stability-fall"), default=steps[0])
    start = steps.index(last_event)
    past = len(steps) - 1 - start
    if past < FEWEST:
        return
    stop = start + max(past - GAP, FEWEST)
    window = slice(max(stop - WINDOW, start), stop)
    values = stabilities[window]
    change = now.stability - fmean(values)
    # The same rows are read each time, so the window can be far steadier than the measurement is exact.
    errors = variances[-1] + fmean(variances[window]) / len(values)
    spread = stdev(values) * (1 + 1 / len(values)) ** 0.5
    p_value = 2 * max(
        float(special.stdtr(len(values) - 1, -abs(change) / max(spread, ROUNDING))),
        float(special.ndtr(-abs(change) / max(errors**0.5, 1e-3))),
    )
    if p_value <= rules.level(len(steps) - FEWEST, probes):
        kind, verb = ("stability-rise", "rose") if change > 0 else ("stability-fall", "fell")
        text = f"Stability on {probe} {verb} from about {fmean(values):z.2f} to {now.stability:z.2f}"
        if now.ceiling is not None:
            text += f" (its ceiling is {now.ceiling:z.2f})"
        yield Event(kind, steps[-1], probe, p_value, f"{text}.")


def _forgetting(milestones: Sequence[Milestone], probe: str, rules: Rules, probes: int) -> Iterator[Event]:
    """Yield a fall in retention, and forgetting once the probe is worse. Either may come without the other."""
    steps, measurements = series(milestones, probe)
    if len(measurements) < 2:
        return
    now = measurements[-1]
    change = Change(probe, measurements[0], now, rules.tolerance)
    evidence = change.text
    if now.retention is not None:
        evidence += f", retention {now.retention:z.2f}"
        if now.retention <= 1 - rules.drop and not _fired(milestones, probe, "retention-fall"):
            yield Event("retention-fall", steps[-1], probe, None, f"Retention on {probe} fell to {now.retention:z.2f}.")
    if not _fired(milestones, probe, "forgetting") and change.p_value <= rules.level(len(measurements) - 1, probes):
        yield Event("forgetting", steps[-1], probe, change.p_value, f"The model is forgetting {probe}: {evidence}.")


def _worse_replies(milestones: Sequence[Milestone], rules: Rules, tests: int) -> Iterator[Event]:
    change = ReplyChange.over(milestones, rules.tolerance)
    if change is None or _fired(milestones, REPLIES, "forgetting"):
        return
    if change.p_value <= rules.level(sum(bool(one.replies) for one in milestones) - 1, tests):
        text = f"The model's replies are getting worse: {change.text}."
        yield Event("forgetting", milestones[-1].step, REPLIES, change.p_value, text)
