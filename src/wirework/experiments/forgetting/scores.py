"""The standard scores of one line of training (Lopez-Paz and Ranzato 2017; Chaudhry et al. 2018), and decay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from wirework.experiments.forgetting.milestone_store import Record


@dataclass(frozen=True)
class Run:
    """One strategy with one seed."""

    strategy: str
    seed: int
    milestones: Sequence[Record]
    learned: Mapping[str, int]
    """The milestone at which each task had just been learned."""

    @property
    def old(self) -> list[str]:
        """The tasks that had another after them, and so could be forgotten."""
        return [task for task, at in self.learned.items() if at < len(self.milestones) - 1]

    def since(self, task: str, key: str = "accuracy") -> list[float]:
        """From when it was learned to the end."""
        return [milestone["tasks"][task][key] for milestone in self.milestones[self.learned[task] :]]

    def timeline(self, task: str) -> list[tuple[int, Mapping[str, float]]]:
        """The same, with the monitor's looks between, by step."""
        first, *later = self.milestones[self.learned[task] :]
        looks = [first, *(look for milestone in later for look in (*milestone["looks"], milestone))]
        return [(look["step"], look["tasks"][task]) for look in looks if task in look["tasks"]]

    def scores(self) -> dict[str, float | None]:
        def at(milestone: int, task: str) -> float:
            return self.milestones[milestone]["tasks"][task]["accuracy"]

        first = min(self.learned.values())
        return {
            "average_accuracy": mean([at(-1, task) for task in self.learned]),
            "earlier_accuracy": mean([at(-1, task) for task in self.old]),
            "forgetting": mean([max(self.since(task)[:-1]) - at(-1, task) for task in self.old]),
            "backward_transfer": mean([at(-1, task) - self.since(task)[0] for task in self.old]),
            "forward_transfer": mean([at(n - 1, task) - at(0, task) for task, n in self.learned.items() if n > 1]),
            "new_task_gain": mean([at(n, task) - at(0, task) for task, n in self.learned.items() if n > first]),
            "lost_skill": mean([self.lost(task)["skill"] for task in self.old]),
            "lost_format": mean([self.lost(task)["format"] for task in self.old]),
        }

    def skill(self, task: str, milestone: int) -> float | None:
        """Accuracy when the model must give one of the task's answers. The first release kept only `likelihood`."""
        reading = self.milestones[milestone]["tasks"][task]
        return reading.get("skill", reading["likelihood"])

    def lost(self, task: str) -> dict[str, float | None]:
        """The accuracy lost since a task was learned, split into what forcing an answer leaves lost, and the rest."""
        then, end = self.skill(task, self.learned[task]), self.skill(task, -1)
        if then is None or end is None:
            return {"skill": None, "format": None}
        accuracy = self.since(task)
        return {"skill": then - end, "format": accuracy[0] - accuracy[-1] - (then - end)}

    def stability_change(self, task: str) -> float | None:
        """From when it was learned to the end, as a share of what it was."""
        stability = self.since(task, "stability")
        return stability[-1] / stability[0] - 1 if stability[0] > 0 else None

    def decay(self, task: str) -> dict[str, float | None]:
        """The share of each figure that a later task takes away, and the steps until half the skill has gone."""
        (start, first), *later = self.timeline(task)
        skill, guess = first["probe_accuracy"], first["probe_chance"]
        halved = (step - start for step, look in later if look["probe_accuracy"] <= (skill + guess) / 2 < skill)
        rates = {key: decay_rate(self.since(task, key)) for key in ("accuracy", "stability", "retention")}
        return {**rates, "half_life": next(halved, None)}


def decay_rate(values: Sequence[float]) -> float | None:
    """The r, from -1 to 1, for which values[0] (1 - r)^t fits best. A figure that began at nothing has none."""
    if values[0] <= 0:
        return None
    rates = np.linspace(-1, 1, 2001)
    curves = values[0] * (1 - rates[:, None]) ** np.arange(len(values))
    return round(float(rates[np.square(curves - values).sum(1).argmin()]), 3)


def mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def spread(values: Sequence[float | None]) -> dict[str, Any]:
    """Over seeds: the mean, the standard deviation, and the mean's 95% t interval. One seed gives only the first."""
    known, centre = [value for value in values if value is not None], mean(values)
    if centre is None or len(known) < 2:
        return {"mean": centre, "sd": None, "interval": None}
    deviation = float(np.std(known, ddof=1))
    margin = float(stats.t.ppf(0.975, len(known) - 1)) * deviation / len(known) ** 0.5
    return {"mean": centre, "sd": deviation, "interval": [centre - margin, centre + margin]}
