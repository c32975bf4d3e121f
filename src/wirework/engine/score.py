"""The choice between plain EAP and EAP-IG.

Plain EAP takes the loss's gradient at the prompt, where it vanishes once a model is sure. So it reads a learned
task as noise. EAP-IG also takes the gradient part of the way to the counterfactual, and two steps are enough.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from wirework.engine.metrics import Metric
from wirework.errors import InputError, choose

IG_STEPS = 5
"""The steps of EAP-IG where it is run once, as in `find` and `stability`."""
TRAINING_STEPS = 2
"""Its steps wherever training is measured or guided."""


@dataclass(frozen=True)
class Score:
    method: str = "eap-ig"
    steps: int | None = TRAINING_STEPS

    @classmethod
    def of(cls, method: str | None = None, steps: int | None = None) -> "Score":
        """Return the score that a user asked for in training, with the defaults for what they left out."""
        method = method or cls.method
        usual = choose({"eap": None, "eap-ig": TRAINING_STEPS}, method, "attribution method")
        if steps is None:
            return cls(method, usual)
        if method == "eap":
            raise InputError("eap takes no steps. Leave them out, or use eap-ig.")
        if isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1:
            raise InputError(f"EAP-IG needs a whole number of steps, at least 1, and was given {steps!r}.")
        return cls(method, int(steps))

    @classmethod
    def for_metric(cls, metric: Metric, method: str, steps: int = IG_STEPS) -> "Score":
        """Return the score for a function whose `steps` are 5 by default, whichever method is named."""
        score = cls.of(method, None if (method, steps) == ("eap", IG_STEPS) else steps)
        if metric.name == "kl" and score.steps is None:
            raise InputError(
                "eap cannot use kl: the divergence from the model's own output has zero gradient at that "
                "output, so every score would be zero. Use eap-ig, or another metric."
            )
        return score

    @classmethod
    def recorded(cls, settings: Mapping[str, Any]) -> "Score":
        """Return the score of a stored run. One that names none is from when plain EAP was the only one."""
        return cls(settings.get("method", "eap"), settings.get("steps"))

    @property
    def ig_steps(self) -> int:
        """The steps as `attribute` takes them, where zero means plain EAP."""
        return self.steps or 0

    @property
    def settings(self) -> dict[str, Any]:
        return {"method": self.method, "steps": self.steps}

    def __str__(self) -> str:
        if self.steps is None:
            return self.method
        return f"{self.method} with {self.steps} {'step' if self.steps == 1 else 'steps'}"


EAP = Score("eap", None)
