"""Whether a model's replies got worse between the reference and a later step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from scipy import stats

from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.summary import by_kind, summary
from wirework.assistant.tolerances import Tolerances
from wirework.tracking.paired import ROUNDING, gain_p_value

REPLIES = "replies"
"""Names the replies where they stand beside probes: in what is worse, in events, and in what is missing."""
FAULTS = {
    "label": "{after:.0%} are just a label or a stock reply",
    "loops": "{after:.0%} go round in a loop",
    "endless": "{after:.0%} of those that were brief no longer stop",
    "curt": "{after:.0%} are only a word or two",
    "wrong": "right answers fell from {right_before:.0%} to {right_after:.0%}",
}
"""Each field of a `GradedReply` that is a fault, and the phrase for its rise."""
TESTS = len(FAULTS) + 1
FEW = 10
"""With fewer prompts than this, the tests can miss harm of any size."""


@dataclass(frozen=True)
class ReplyChange:
    """The replies to the same prompts at two steps. It stands beside each `ProbeChange`."""

    before: Sequence[GradedReply]
    after: Sequence[GradedReply]
    tolerance: Tolerances
    probe: str = REPLIES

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
        readings = {"before": summary(self.before), "after": summary(self.after)}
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
        least = self.tolerance.divergence / 2
        if len(values) == 1:
            p_value = 1.0
        elif max(values) - min(values) < ROUNDING:  # a t-test needs some spread
            p_value = 0.0
        else:
            p_value = float(stats.ttest_1samp(values, least, alternative="greater").pvalue)
        yield f"their predictions moved far from the base's (a divergence of {self.divergence:.2f})", p_value
