"""Whether a model's replies are worse than its reference's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from scipy import stats

from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.ability_change import FEWEST_SOUND, AbilityChange, ability_changes
from wirework.assistant.graded_reply import GradedReply, Pairs
from wirework.assistant.summary import mean_of, summary
from wirework.assistant.tolerances import Criteria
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
    """Two models' replies to the same prompts. It stands beside each `ProbeChange`.

    An assistant is worse where an ability fell. Text that is not graded by ability is worse where one of FAULTS rose,
    or where the model's predictions moved far.
    """

    pairs: Pairs
    untested: Mapping[str, str] | None
    criteria: Criteria
    level: float
    probe: str = REPLIES

    @property
    def before(self) -> list[GradedReply]:
        return [then for then, _ in self.pairs]

    @property
    def after(self) -> list[GradedReply]:
        return [now for _, now in self.pairs]

    @cached_property
    def abilities(self) -> dict[str, AbilityChange]:
        return {} if self.untested is None else ability_changes(self.pairs, self.untested, self.criteria, self.level)

    @property
    def divergence(self) -> float | None:
        return mean_of(self.after, "divergence")

    @cached_property
    def harms(self) -> list[tuple[str, float]]:
        """Each change that is beyond its tolerance, as a phrase, with a p-value that allows for the other tests."""
        if self.untested is None:
            return [(phrase, TESTS * p_value) for phrase, p_value in (*self._faults(), *self._drift())]
        fallen = [one for one in self.abilities.values() if one.has_fallen]
        found = [(one.text, one.p_value) for one in fallen if not one.is_allowed]
        return [*found, *self._drift()] if self.has_drifted else found

    @property
    def has_drifted(self) -> bool:
        """Whether the model moved beyond the tolerance, where that counts as harm."""
        is_harm = self.untested is None or self.criteria.divergence_is_harm or self.knows_nothing
        return is_harm and any(self._drift())

    @cached_property
    def knows_nothing(self) -> bool:
        """Whether abilities can say little: neither model knows everyday facts, or none could be tested at all."""
        if self.abilities and all(one.verdict == "untested" and not one.is_unsure for one in self.abilities.values()):
            return True
        facts = self.abilities.get("facts")
        return bool(facts and facts.sample and max(facts.sample.sound) < FEWEST_SOUND * len(facts.sample))

    @property
    def p_value(self) -> float:
        return min([1, *(p_value for _, p_value in self.harms)])

    @property
    def is_unsure(self) -> bool:
        """Whether a change is beyond its tolerance, on too few prompts for a test to be trusted to show it."""
        return bool(self.harms) and (self.untested is not None or len(self.pairs) < FEW)

    @property
    def has_moved(self) -> bool:
        """Whether the model's predictions moved far, overall or on some ability's prompts."""
        changed = [one for one in self.abilities.values() if one.verdict == "changed" and not one.is_allowed]
        return bool(changed) or any(p_value <= self.level for _, p_value in self._drift())

    @property
    def text(self) -> str:
        """The harms that the tests bear out, or else the divergence."""
        sure = [
            phrase
            for phrase, p_value in self.harms
            if p_value <= max(self.p_value, self.level if self.abilities else 0.05)
        ]
        return "; ".join(sure) or f"divergence {self.divergence or 0:.2f}"

    def named(self, *verdicts: str) -> list[str]:
        """Return the abilities with one of these verdicts, but for those whose change was meant."""
        return [name for name, one in self.abilities.items() if one.verdict in verdicts and not one.is_allowed]

    def harmed_kinds(self) -> list[str]:
        """Return the abilities that are worse, and the kinds of prompt in which a fault rose beyond its tolerance."""
        kinds = dict.fromkeys(now.kind for now in self.after if now.ability in (None, YOURS))
        of_kind = {kind: [pair for pair in self.pairs if pair[1].kind == kind] for kind in kinds}
        risen = [kind for kind, own in of_kind.items() if replace(self, pairs=own, untested=None).harms]
        return self.named("worse") + risen

    def to_json(self) -> dict[str, Any]:
        readings = {"before": summary(self.before), "after": summary(self.after)}
        return {"probe": self.probe, "p_value": self.p_value, "abilities": self.named("worse"), **readings}

    def _faults(self) -> Iterator[tuple[str, float]]:
        for fault, phrase in FAULTS.items():
            both = [(getattr(then, fault), getattr(now, fault)) for then, now in self.pairs]
            both = [flags for flags in both if None not in flags]
            if not both:
                continue
            then, now = zip(*both, strict=True)
            before, after = fmean(then), fmean(now)
            if after - before >= max(self.criteria.tolerance.replies - ROUNDING, ROUNDING):
                yield (
                    phrase.format(after=after, right_before=1 - before, right_after=1 - after),
                    gain_p_value(then, now),
                )

    def _drift(self) -> Iterator[tuple[str, float]]:
        """Any training gives some divergence, so the test is that it exceeds half of its tolerance."""
        values = [reply.divergence for reply in self.after if reply.divergence is not None]
        if not values or fmean(values) < max(self.criteria.tolerance.divergence, ROUNDING):
            return
        least = self.criteria.tolerance.divergence / 2
        if len(values) == 1:
            p_value = 1.0
        elif max(values) - min(values) < ROUNDING:  # a t-test needs some spread
            p_value = 0.0
        else:
            p_value = float(stats.ttest_1samp(values, least, alternative="greater").pvalue)
        yield f"their predictions moved far from the base's (a divergence of {fmean(values):.2f})", p_value
