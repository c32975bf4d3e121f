"""Events at the newest milestone, from it and earlier ones alone (Raja et al., Appendix G.3).

A test at every look would fire in nearly every flat run, so each kind of alarm has one budget for the
whole run, which is split over its probes and its looks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy import special

from wirework.errors import InputError
from wirework.monitor.changes import POINTS, ROUNDING, Change, gain_p_value
from wirework.monitor.milestones import TRAIN, VALIDATION, Event, Milestone, curve, kept_skills, series

KINDS = ("grokking", "stability-rise", "stability-fall", "retention-fall", "forgetting")
HALF_SPENT = 20
"""The looks that share the first half of a budget."""
PLATEAU, FLAT = 3, 0.02
"""Unless it is nearly perfect, training accuracy must have risen less than this over so many intervals."""
WINDOW, FEWEST, GAP = 16, 3, 2
"""Stability is set against a trailing window, less its newest looks, in which a rise may have begun."""


@dataclass(frozen=True)
class Rules:
    alpha: float = 0.05
    """The most often that each kind of tested alarm fires in a whole run where nothing changes."""
    drop: float = 0.2
    """How far retention must fall from 1. Any training lowers it a little."""
    reference: int | None = None
    """Retention is against the first milestone from this step on."""

    def __post_init__(self) -> None:
        if not 0 < self.alpha < 1:
            raise InputError(f"alpha must lie between 0 and 1, and is {self.alpha}.")
        if not 0 < self.drop <= 2:
            raise InputError(f"drop must be above 0 and at most 2, and is {self.drop}.")

    def level(self, look: int, probes: int = 1) -> float:
        """The share of alpha for look 1, 2, 3... These sum to alpha however long the run proves to be."""
        return self.alpha * HALF_SPENT / ((look + HALF_SPENT - 1) * (look + HALF_SPENT)) / probes

    def since_reference(self, milestones: Sequence[Milestone]) -> list[Milestone]:
        return [one for one in milestones if self.reference is None or one.step >= self.reference]


def events_at(milestones: Sequence[Milestone], rules: Rules) -> tuple[Event, ...]:
    """The last milestone's events. The earlier ones must hold theirs."""
    now = milestones[-1]
    names = [*now.probes, *now.missing]
    events = list(_grokking(milestones, rules))
    for probe in now.probes:
        events += _stability(milestones, probe, rules, len(names))
        if probe in kept_skills(names):
            events += _forgetting(rules.since_reference(milestones), probe, rules, len(kept_skills(names)))
    return tuple(events)


def _fired(milestones: Sequence[Milestone], probe: str, *kinds: str) -> list[int]:
    return [e.step for one in milestones[:-1] for e in one.events if e.probe == probe and e.kind in kinds]


def _grokking(milestones: Sequence[Milestone], rules: Rules) -> Iterator[Event]:
    both = [one for one in milestones if TRAIN in one.probes and VALIDATION in one.probes]
    if len(both) < 2 or both[-1] is not milestones[-1] or _fired(milestones, VALIDATION, "grokking"):
        return
    train, (*earlier, now) = [one.probes[TRAIN].accuracy for one in both], series(both, VALIDATION)[1]
    # By the best so far, so that a loss spike neither hides a plateau nor passes for a surge as it heals.
    before, plateau = earlier[-1], max(train[:-1])
    saturated = plateau > 1 - POINTS or (len(train) > PLATEAU and max(train) - max(train[:-PLATEAU]) < FLAT)
    surged = now.accuracy - before.accuracy >= POINTS - ROUNDING and now.accuracy > max(x.accuracy for x in earlier)
    if not (saturated and surged and plateau - before.accuracy >= POINTS):
        return
    if (p := gain_p_value(before.right, now.right)) <= rules.level(len(both) - 1):
        text = (
            f"Validation accuracy rose from {before.accuracy:.0%} to {now.accuracy:.0%}, "
            f"after training accuracy had levelled off at {plateau:.0%}."
        )
        yield Event("grokking", both[-1].step, VALIDATION, p, text)


def _stability(milestones: Sequence[Milestone], probe: str, rules: Rules, probes: int) -> Iterator[Event]:
    now = milestones[-1].probes[probe]
    if now.stability is None:
        return
    steps, stabilities = curve(milestones, probe, "stability")
    variances = [error**2 for error in curve(milestones, probe, "standard_error")[1]]
    start = steps.index(max(_fired(milestones, probe, "stability-rise", "stability-fall"), default=steps[0]))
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
    p = 2 * max(
        float(special.stdtr(len(values) - 1, -abs(change) / max(spread, ROUNDING))),
        float(special.ndtr(-abs(change) / max(errors**0.5, 1e-3))),
    )
    if p <= rules.level(len(steps) - FEWEST, probes):
        kind, verb = ("stability-rise", "rose") if change > 0 else ("stability-fall", "fell")
        text = f"Stability on {probe} {verb} from about {fmean(values):.2f} to {now.stability:.2f}"
        text += "." if now.ceiling is None else f" (its ceiling is {now.ceiling:z.2f})."
        yield Event(kind, steps[-1], probe, p, text)


def _forgetting(milestones: Sequence[Milestone], probe: str, rules: Rules, probes: int) -> Iterator[Event]:
    steps, readings = series(milestones, probe)
    if len(readings) < 2 or (retention := readings[-1].retention) is None or retention > 1 - rules.drop:
        return
    if not _fired(milestones, probe, "retention-fall"):
        yield Event("retention-fall", steps[-1], probe, None, f"Retention on {probe} fell to {retention:.2f}.")
    change = Change(probe, readings[0], readings[-1])
    if not _fired(milestones, probe, "forgetting") and change.p_value <= rules.level(len(readings) - 1, probes):
        text = f"The model is forgetting {probe}: {change.text}, retention {retention:.2f}."
        yield Event("forgetting", steps[-1], probe, change.p_value, text)
