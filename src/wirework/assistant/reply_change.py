"""Whether a model's replies got worse between the reference and a later step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from scipy import special

from wirework.assistant.changes import ROUNDING, gain_p_value
from wirework.assistant.monitor.milestones import REPLIES, Milestone
from wirework.assistant.reply import Reply
from wirework.assistant.summary import by_kind, mean_of, summary
from wirework.assistant.tolerances import Tolerances

FAULTS = {
    "label": "{after:.0%} are just a label or a stock reply",
    "loops": "{after:.0%} go round in a loop",
    "endless": "{after:.0%} of those that were brief no longer stop",
    "curt": "{after:.0%} are only a word or two",
    "wrong": "right answers fell from {right_before:.0%} to {right_after:.0%}",
}
"""Each field of a `Reply` that is a fault, and the phrase for its rise."""
TESTS = len(FAULTS) + 1
FEW = 10
"""With fewer prompts than this, the tests can miss harm of any size."""


@dataclass(frozen=True)
class ReplyChange:
    """The replies to the same prompts at two steps. It stands beside each probe's `Change`."""

    before: Sequence[Reply]
    after: Sequence[Reply]
    tolerance: Tolerances
    probe: str = REPLIES

    @classmethod
    def over(cls, milestones: Sequence[Milestone], tolerance: Tolerances) -> "ReplyChange | None":
        """Return the change from the first of these milestones that has replies to the last, if there are two."""
        read = [one.replies for one in milestones if one.replies]
        return cls(read[0], read[-1], tolerance) if len(read) > 1 else None

    @property
    def divergence(self) -> float:
        return fmean(reply.divergence for reply in self.after)

    @cached_property
    def harms(self) -> list[tuple[str, float]]:
        """Each change that is beyond its tolerance, as a phrase, with its p-value."""
        return [*self._faults(), *self._drift()]

    @property
    def p_value(self) -> float:
        return min([1, *(TESTS * p_value for _, p_value in self.harms)])

    @property
    def is_too_few(self) -> bool:
        """Whether a change is beyond its tolerance, on too few prompts for a test to be trusted to show it."""
        return len(self.after) < FEW and bool(self.harms)

    @property
    def text(self) -> str:
        """The harms that the tests bear out, or else the divergence."""
        sure = [phrase for phrase, p_value in self.harms if TESTS * p_value <= max(self.p_value, 0.05)]
        return "; ".join(sure) or f"divergence {self.divergence:.2f}"

    def harmed_kinds(self) -> list[str]:
        """Return the kinds in which some change is beyond its tolerance. Each has too few prompts for a test."""
        before = by_kind(self.before)
        kinds = {kind: ReplyChange(before[kind], own, self.tolerance) for kind, own in by_kind(self.after).items()}
        return [kind for kind, change in kinds.items() if change.harms]

    def to_json(self) -> dict[str, Any]:
        def reading(replies: Sequence[Reply]) -> dict[str, Any]:  # every entry of `worse` has these two
            right = mean_of(replies, "right")
            return {"loss": mean_of(replies, "divergence"), "accuracy": right or 0.0, **summary(replies)}

        readings = {"before": reading(self.before), "after": reading(self.after)}
        return {"probe": self.probe, "p_value": self.p_value, **readings}

    def _faults(self) -> Iterator[tuple[str, float]]:
        for fault, phrase in FAULTS.items():
            both = [
                (getattr(then, fault), getattr(now, fault)) for then, now in zip(self.before, self.after, strict=True)
            ]
            both = [flags for flags in both if None not in flags]
            if not both:
                continue
            then, now = zip(*both, strict=True)
            before, after = fmean(then), fmean(now)
            if after - before >= max(self.tolerance.replies - ROUNDING, ROUNDING):
                yield (
                    phrase.format(after=after, right_before=1 - before, right_after=1 - after),
                    gain_p_value(then, now),
                )

    def _drift(self) -> Iterator[tuple[str, float]]:
        """Any training gives some divergence, so the test is that it exceeds half of its tolerance."""
        values = [reply.divergence for reply in self.after]
        if self.divergence < max(self.tolerance.divergence, ROUNDING):
            return
        p_value = 1.0
        if len(values) > 1:
            error = max(stdev(values) / len(values) ** 0.5, ROUNDING)
            p_value = float(special.stdtr(len(values) - 1, (self.tolerance.divergence / 2 - self.divergence) / error))
        yield f"they diverge by {self.divergence:.2f} nats a token", p_value
