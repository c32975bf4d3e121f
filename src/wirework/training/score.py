"""How edges are scored wherever training is measured or guided.

Plain EAP takes the loss's gradient at the prompt, where it vanishes once a model is sure. So it reads a learned
task as noise. EAP-IG also takes the gradient part of the way to the counterfactual, and two steps are enough.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from wirework.data.subtasks import By
from wirework.engine.metrics import Metric
from wirework.errors import InputError, choose, warn
from wirework.similarity.measure import Recipe
from wirework.store.run import read_run

METHODS = {"eap": None, "eap-ig": 2}
"""Each method's default number of steps."""
MANY_STEPS = 50
"""More than EAP-IG ever needs, and so probably meant as steps of training."""


@dataclass(frozen=True)
class Score:
    method: str = "eap-ig"
    steps: int | None = METHODS["eap-ig"]

    @classmethod
    def of(cls, method: str | None = None, steps: int | None = None) -> "Score":
        """The score that a user asked for, with the defaults for what they left out."""
        method = method or cls.method
        usual = choose(METHODS, method, "attribution method")
        if steps is None:
            return cls(method, usual)
        if method == "eap":
            raise InputError("eap takes no steps. Leave them out, or use eap-ig.")
        if isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1:
            raise InputError(f"EAP-IG needs a whole number of steps, at least 1, and was given {steps!r}.")
        return cls(method, int(steps))

    @classmethod
    def recorded(cls, settings: Mapping[str, Any]) -> "Score":
        """The score of a stored run. One that names none is from when plain EAP was the only one."""
        return cls(settings.get("method", "eap"), settings.get("steps"))

    @classmethod
    def for_run(cls, folder: Path, method: str | None, steps: int | None) -> "Score":
        """A run keeps the score that it began with, so that one curve never mixes two."""
        asked = cls.of(method, steps)
        if (asked.steps or 0) > MANY_STEPS:
            warn(f"Every reading will take {asked.steps:,} passes: steps counts those of EAP-IG, not of training.")
        if not (folder / "run.json").exists():
            return asked
        job, settings = read_run(folder)
        held = cls.recorded(settings)
        if job not in ("monitor", "watch", "grok", "forget"):  # the folder is refused as it is opened
            return asked
        if method not in (None, held.method) or steps not in (None, held.steps):
            raise InputError(
                f"{folder} holds a run scored by {held}, and cannot go on under {asked}. "
                "Leave the method and its steps out, or give another folder."
            )
        return held

    @property
    def settings(self) -> dict[str, Any]:
        return {"method": self.method, "steps": self.steps}

    def recipe(self, metric: Metric, by: By) -> Recipe:
        """How stability is measured under this score."""
        if self.steps is None:
            return Recipe(metric, by, self.method)
        return Recipe(metric, by, self.method, self.steps)

    def __str__(self) -> str:
        if self.steps is None:
            return self.method
        return f"{self.method} with {self.steps} {'step' if self.steps == 1 else 'steps'}"


def require_loss(metric: Metric) -> None:
    """Refuse a metric that cannot show a model getting worse."""
    if metric.name == "kl":
        raise InputError(
            "Training cannot be watched with kl: a model's divergence from its own output is zero at every step. "
            "Use nll, logit-diff or prob-diff."
        )
