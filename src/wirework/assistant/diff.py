"""What changed between two snapshots. This is the one place where "worse" is decided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from wirework.assistant.ability_change import AbilityChange
from wirework.assistant.graded_reply import paired
from wirework.assistant.probe_change import ProbeChange
from wirework.assistant.reply_change import ReplyChange
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.tolerances import Criteria
from wirework.tracking.steps import kept_skills


@dataclass(frozen=True)
class Diff:
    """The verdict on a model against its reference, with the evidence.

    Attributes:
        replies: The change in its replies, if both models gave some.
        probes: The change in each probe that could be forgotten.
        explaining: The change in the probes that have no say, and are there to explain a verdict.
        level: The p-value at or below which one of those is worse.
    """

    replies: ReplyChange | None = None
    probes: Sequence[ProbeChange] = ()
    explaining: Sequence[ProbeChange] = ()
    level: float = Criteria.alpha

    @cached_property
    def worse(self) -> list[ProbeChange | ReplyChange]:
        """The changes that are for the worse, with the replies first and then the worst probe."""
        changes: list[ProbeChange | ReplyChange] = [self.replies] if self.replies else []
        changes += sorted(self.probes, key=_harm, reverse=True)
        return [change for change in changes if change.p_value <= self.level]

    @property
    def has_compared(self) -> bool:
        return bool(self.probes or self.replies)

    @property
    def abilities(self) -> Mapping[str, AbilityChange]:
        return self.replies.abilities if self.replies else {}

    @property
    def fallen(self) -> list[str]:
        """The abilities that fell beyond the tolerance, surely or not, but for those whose change was meant."""
        return [name for name, one in self.abilities.items() if one.has_fallen and not one.is_allowed]

    @property
    def suspected(self) -> list[str]:
        """The abilities whose fall more prompts could confirm or rule out."""
        return [name for name, one in self.abilities.items() if one.is_suspected and not one.is_allowed]

    @property
    def has_lost_facts(self) -> bool:
        return self.replies is not None and "facts" in self.replies.named("worse")

    @property
    def is_undecided(self) -> bool:
        """Whether nothing is surely worse, but something looks so."""
        return not self.worse and self.replies is not None and self.replies.is_unsure

    @property
    def passed(self) -> bool:
        return self.has_compared and not (self.worse or self.is_undecided)

    @property
    def damage(self) -> float:
        """The divergence of the replies, or where none were read, the mean rise in the probes' loss."""
        if self.replies:
            return self.replies.divergence or 0
        return fmean([change.after.loss - change.before.loss for change in self.probes] or [0])

    @property
    def harmed_probes(self) -> list[ProbeChange]:
        """The probes that got worse, and those that stand for a kind of reply which did."""
        harmed = {change.probe for change in self.worse if change is not self.replies}
        if self.replies and self.replies in self.worse:
            harmed |= set(self.replies.harmed_kinds())
        return [change for change in (*self.probes, *self.explaining) if change.probe in harmed]


def diff(before: Snapshot, after: Snapshot, criteria: Criteria) -> Diff:
    """Compare all that both snapshots hold."""
    pairs = paired(before.replies, after.replies)
    skills = [name for name in kept_skills(before.probes) if name not in criteria.unjudged]
    level = criteria.alpha / max(len(skills) + bool(pairs), 1)
    probes = [
        ProbeChange(name, before.probes[name], after.probes[name], criteria.tolerance)
        for name in kept_skills(before.probes)
        if name in after.probes
    ]
    return Diff(
        ReplyChange(pairs, after.untested, criteria, level) if pairs else None,
        [change for change in probes if change.probe in skills],
        [change for change in probes if change.probe not in skills],
        level,
    )


def _harm(change: ProbeChange) -> tuple[float, float]:
    """Return a key that orders changes by their fall in accuracy, and then by their rise in loss."""
    return change.before.accuracy - change.after.accuracy, change.after.loss - change.before.loss
