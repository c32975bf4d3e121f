"""Events at the newest milestone, from it and earlier ones alone (Raja et al., Appendix G.3).

A test at every milestone would fire in nearly every flat run, so each kind of alarm has one budget for the
whole run, which is split over its probes and its milestones.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy import special

from wirework.errors import InputError, choose, option
from wirework.tracking.paired import ROUNDING, gain_p_value
from wirework.tracking.steps import TRAIN, VALIDATION, Event, Step, TrackedStep, curve, having, series

KINDS = ("grokking", "stability-rise", "stability-fall", "retention-fall", "forgetting")
ALARMS = ("forgetting", "grokking")
"""The events that are warned of unless others are asked for. On real skills, the others come no sooner."""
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
class EventRules:
    """The thresholds of a run's events."""

    alpha: float = 0.05
    """The most often that each kind of tested alarm fires in a whole run where nothing changes."""
    drop: float = 0.2
    """How far retention must fall from 1. Any training lowers it a little."""
    reference: int | None = None
    """Retention is against the first milestone from this step on."""

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise InputError(f"{option('alpha')} must lie between 0 and 1, and is {self.alpha}.")
        if not 0 < self.drop <= 2:
            raise InputError(f"{option('drop')} must be above 0 and at most 2, and is {self.drop}.")

    def level(self, test: int, probes: int = 1) -> float:
        """Return the share of alpha for test 1, 2, 3... These sum to alpha however long the run proves to be."""
        return self.alpha * HALF_SPENT / ((test + HALF_SPENT - 1) * (test + HALF_SPENT)) / probes

    def since_reference(self, milestones: Sequence[Step]) -> list[Step]:
        return [one for one in milestones if self.reference is None or one.step >= self.reference]


def fired(milestones: Sequence[TrackedStep], probe: str, *kinds: str) -> list[int]:
    """Return the steps, before the last milestone, at which the probe had an event of these kinds."""
    events = (event for milestone in milestones[:-1] for event in milestone.events)
    return [event.step for event in events if event.probe == probe and event.kind in kinds]


def grokking(milestones: Sequence[TrackedStep], rules: EventRules) -> Iterator[Event]:
    """Yield an event at the first surge in validation accuracy after training accuracy has levelled off."""
    both = having(milestones, TRAIN, VALIDATION)
    if len(both) < 2 or both[-1] is not milestones[-1] or fired(milestones, VALIDATION, "grokking"):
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


def stability_change(milestones: Sequence[TrackedStep], probe: str, rules: EventRules, probes: int) -> Iterator[Event]:
    """Yield an event if stability has left the level that it kept since its last event."""
    now = milestones[-1].probes[probe]
    if now.stability is None:
        return
    steps, stabilities = curve(milestones, probe, "stability")
    variances = [error**2 for error in curve(milestones, probe, "standard_error")[1]]
    last_event = max(fired(milestones, probe, "stability-rise", "stability-fall"), default=steps[0])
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


def retention_fall(milestones: Sequence[TrackedStep], probe: str, rules: EventRules) -> Iterator[Event]:
    """Yield an event the first time that retention has fallen by the rules' drop."""
    steps, measurements = series(milestones, probe)
    if len(measurements) < 2 or fired(milestones, probe, "retention-fall"):
        return
    retention = measurements[-1].retention
    if retention is not None and retention <= 1 - rules.drop:
        yield Event("retention-fall", steps[-1], probe, None, f"Retention on {probe} fell to {retention:z.2f}.")
