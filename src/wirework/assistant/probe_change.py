"""Whether a probe got better or worse between two measurements of the same rows."""

from dataclasses import dataclass, field
from typing import Any

from scipy import stats

from wirework.assistant.tolerances import Tolerances
from wirework.tracking.measurement import Measurement
from wirework.tracking.paired import ROUNDING, gain_p_value


@dataclass(frozen=True)
class ProbeChange:
    """One probe at two steps.

    Attributes:
        probe: The probe's name.
        before: Its measurement at the reference.
        after: Its later measurement.
        tolerance: The least changes that count.
    """

    probe: str
    before: Measurement
    after: Measurement
    tolerance: Tolerances = field(default_factory=Tolerances)

    @property
    def p_value(self) -> float:
        """The p-value of getting worse in accuracy or in loss. A change below the least that counts is no evidence."""
        before, after = self.before, self.after
        tests = [1.0]
        if before.accuracy - after.accuracy >= self.tolerance.accuracy - ROUNDING:
            tests.append(2 * gain_p_value(after.right, before.right))
        if after.loss - before.loss >= max(self.tolerance.loss, ROUNDING):
            tests.append(2 * float(stats.wilcoxon(after.losses, before.losses, alternative="greater").pvalue))
        return min(tests)

    @property
    def text(self) -> str:
        """The change as a phrase."""
        before, after = self.before, self.after
        loss = f"loss {before.loss:.2f} to {after.loss:.2f}"
        if before.accuracy == after.accuracy:
            return loss
        return f"accuracy {before.accuracy:.0%} to {after.accuracy:.0%}, {loss}"

    def to_json(self) -> dict[str, Any]:
        return {
            "probe": self.probe,
            "p_value": self.p_value,
            "before": self.before.to_json(),
            "after": self.after.to_json(),
        }
