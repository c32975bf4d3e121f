"""What changed between two snapshots. This is the one place where "worse" is decided."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from wirework.assistant.probe_change import ProbeChange
from wirework.assistant.reply_change import FEW, ReplyChange
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.tolerances import Tolerances
from wirework.text import listed
from wirework.tracking.steps import kept_skills

ALPHA = 0.05
NAMED = 3
"""The most probes that a sentence gives figures for."""


@dataclass(frozen=True)
class Diff:
    """The verdict on a model against its reference, with the evidence.

    Attributes:
        replies: The change in its replies, if both models gave some.
        probes: The change in each probe that could be forgotten.
        level: The p-value at or below which one of those is worse.
    """

    replies: ReplyChange | None = None
    probes: Sequence[ProbeChange] = ()
    level: float = ALPHA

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
    def is_undecided(self) -> bool:
        """Whether nothing is surely worse, but something looks so."""
        return not self.worse and self.replies is not None and self.replies.is_too_few

    @property
    def passed(self) -> bool:
        return self.has_compared and not (self.worse or self.is_undecided)

    @property
    def damage(self) -> float:
        """The divergence of the replies, or where none were read, the mean rise in the probes' loss."""
        if self.replies:
            return self.replies.divergence
        return fmean([change.after.loss - change.before.loss for change in self.probes] or [0])

    @property
    def harmed_probes(self) -> list[ProbeChange]:
        """The probes that got worse, and those that stand for a kind of reply which did."""
        harmed = {change.probe for change in self.worse if change is not self.replies}
        if self.replies and self.replies in self.worse:
            harmed |= set(self.replies.harmed_kinds())
        return [change for change in self.probes if change.probe in harmed]

    @property
    def finding(self) -> str:
        """Whether the replies got worse, and which probes did."""
        count = len(self.probes)
        worse = [change for change in self.worse if change is not self.replies]
        if not self.has_compared:
            return ""
        if self.replies and self.is_undecided:
            harms = "; ".join(phrase for phrase, _ in self.replies.harms)
            return f"The model's replies look worse ({harms}), but it takes {FEW} prompts to tell."
        if not self.worse:
            places = [f"in the model's replies ({self.replies.text})"] if self.replies else []
            if count:
                places.append(f"on any of the {count} probes" if count > 1 else f"on {self.probes[0].probe}")
            return f"Nothing got detectably worse {', or '.join(places)}."
        sentences = []
        if self.replies and self.worse[0] is self.replies:
            sentences.append(f"The model's replies got worse: {self.replies.text}.")
        if worse:
            with_figures = 0 if sentences else NAMED
            names = [f"{change.probe} ({change.text})" for change in worse[:with_figures]]
            named = listed([*names, *(change.probe for change in worse[with_figures:])])
            sentences.append(
                f"{len(worse)} of {count} probes got worse: {named}." if count > 1 else f"It got worse at {named}."
            )
        return " ".join(sentences)


def diff(before: Snapshot, after: Snapshot, tolerance: Tolerances, alpha: float = ALPHA) -> Diff:
    """Compare all that both snapshots hold. `alpha` bounds how often anything is called worse by chance."""
    replies = ReplyChange(before.replies, after.replies, tolerance) if before.replies and after.replies else None
    skills = kept_skills(before.probes)
    probes = [
        ProbeChange(name, before.probes[name], after.probes[name], tolerance) for name in skills if name in after.probes
    ]
    return Diff(replies, probes, alpha / max(len(skills) + bool(replies), 1))


def _harm(change: ProbeChange) -> tuple[float, float]:
    """Return a key that orders changes by their fall in accuracy, and then by their rise in loss."""
    return change.before.accuracy - change.after.accuracy, change.after.loss - change.before.loss
