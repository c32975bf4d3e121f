"""The events at a run's newest milestone: those of its probes' circuits, and forgetting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from wirework.assistant.causes import Cause
from wirework.assistant.diff import Diff, diff
from wirework.assistant.monitor.milestones import TASK, Milestone
from wirework.assistant.probe_change import ProbeChange
from wirework.assistant.reply_change import REPLIES, ReplyChange
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.tolerances import Criteria, Tolerances, tolerances
from wirework.tracking.events import EventRules, fired, grokking, retention_fall, stability_change
from wirework.tracking.steps import Event, kept_skills, series


@dataclass(frozen=True)
class Rules(EventRules):
    """The thresholds of a run's events, and of its verdict."""

    tolerance: Tolerances = field(default_factory=Tolerances)
    allow: tuple[str, ...] = ()
    unjudged: tuple[str, ...] = ()
    divergence_is_harm: bool = False

    @property
    def criteria(self) -> Criteria:
        return Criteria(self.tolerance, self.alpha, self.allow, self.unjudged, self.divergence_is_harm)

    def diff(self, before: Snapshot, after: Snapshot) -> Diff:
        return diff(before, after, self.criteria)

    def failing(self, milestone: Milestone) -> list[Cause]:
        """Return the faults in a checkpoint's files that keep it from passing."""
        return [cause for cause in milestone.causes if cause.fails and cause.kind not in self.allow]


def rules_of(
    alpha: float,
    drop: float,
    reference: int | None,
    tolerance: Mapping[str, float] | None,
    allow: tuple[str, ...],
    built_in: bool,
) -> Rules:
    """Return the rules that a user's arguments come to. `built_in` says whether the probes are the default ones."""
    sizes = tolerances(tolerance, built_in)
    return Rules(alpha, drop, reference, sizes, allow, divergence_is_harm="divergence" in (tolerance or {}))


def events_at(milestones: Sequence[Milestone], rules: Rules) -> tuple[Event, ...]:
    """Return the last milestone's events. The earlier milestones must hold theirs."""
    now = milestones[-1]
    names = [*now.probes, *(name for name in now.missing if name not in (REPLIES, TASK))]
    skills = kept_skills(names)
    compared = rules.since_reference(milestones)
    tests = len(set(skills) - set(rules.unjudged)) + bool(now.replies)
    found = diff_over(compared, rules)
    changes = {change.probe: change for change in found.probes}
    events = list(grokking(milestones, rules))
    if now.replies and found.replies:
        events += _worse_replies(compared, found.replies, rules, tests)
    for probe in now.probes:
        events += stability_change(milestones, probe, rules, len(names))
        if probe in skills:
            events += retention_fall(compared, probe, rules)
        if probe in skills and probe in changes:
            events += _worse_probe(compared, changes[probe], rules, tests)
    return tuple(events)


def diff_over(milestones: Sequence[Milestone], rules: Rules) -> Diff:
    """Return the diff from each thing's first reading to its last, among those that were read twice."""
    asked = [one.snapshot for one in milestones if one.replies]
    if len(asked) < 2:
        asked = [Snapshot()]
    names = dict.fromkeys(name for one in milestones for name in one.probes)
    measured = {name: series(milestones, name)[1] for name in names}
    first = {name: own[0] for name, own in measured.items()}
    last = {name: own[-1] for name, own in measured.items() if len(own) > 1}
    return rules.diff(replace(asked[0], probes=first), replace(asked[-1], probes=last))


def _worse_probe(milestones: Sequence[Milestone], change: ProbeChange, rules: Rules, tests: int) -> Iterator[Event]:
    steps = series(milestones, change.probe)[0]
    if fired(milestones, change.probe, "forgetting") or change.p_value > rules.level(len(steps) - 1, tests):
        return
    evidence = change.text
    if change.after.retention is not None:
        evidence += f", retention {change.after.retention:z.2f}"
    text = f"The model is forgetting {change.probe}: {evidence}."
    yield Event("forgetting", steps[-1], change.probe, change.p_value, text)


def _worse_replies(milestones: Sequence[Milestone], change: ReplyChange, rules: Rules, tests: int) -> Iterator[Event]:
    looks = sum(bool(one.replies) for one in milestones) - 1
    if not fired(milestones, REPLIES, "forgetting") and change.p_value <= rules.level(looks, tests):
        text = f"The model's replies are getting worse: {change.text}."
        yield Event("forgetting", milestones[-1].step, REPLIES, change.p_value, text)
