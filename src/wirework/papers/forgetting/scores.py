"""The standard scores of one run (Lopez-Paz and Ranzato 2017; Chaudhry et al. 2018), and decay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from wirework.papers.forgetting.milestone_store import Record


@dataclass(frozen=True)
class Run:
    """The training of one strategy with one seed.

    Attributes:
        strategy: The strategy's name.
        seed: The seed.
        milestones: The record before any training, and the one after each task.
        learned: The milestone at which each task had just been learned.
    """

    strategy: str
    seed: int
    milestones: Sequence[Record]
    learned: Mapping[str, int]

    @property
    def old(self) -> list[str]:
        """The tasks that had another after them, and so could be forgotten."""
        return [task for task, at in self.learned.items() if at < len(self.milestones) - 1]

    def since(self, task: str, key: str = "accuracy") -> list[float]:
        """Return one figure of a task at each milestone, from when it was learned to the end."""
        return [milestone["tasks"][task][key] for milestone in self.milestones[self.learned[task] :]]

    def fall(self, task: str, key: str = "accuracy") -> float:
        """Return how far one figure of a task fell between when it was learned and the end."""
        values = self.since(task, key)
        return values[0] - values[-1]

    def accuracy(self, task: str, milestone: int) -> float:
        return self.milestones[milestone]["tasks"][task]["accuracy"]

    def timeline(self, task: str) -> list[tuple[int, Mapping[str, float]]]:
        """Return a task's figures by step from when it was learned, with the monitor's between the milestones."""
        first, *later = self.milestones[self.learned[task] :]
        records = [first]
        for milestone in later:
            records += [*milestone["looks"], milestone]
        return [(record["step"], record["tasks"][task]) for record in records if task in record["tasks"]]

    def scores(self) -> dict[str, float | None]:
        """Return the standard scores of continual learning. One that this run cannot give is None."""
        accuracy, learned = self.accuracy, self.learned.items()
        first = min(self.learned.values())
        return {
            "average_accuracy": mean([accuracy(task, -1) for task in self.learned]),
            "earlier_accuracy": mean([accuracy(task, -1) for task in self.old]),
            "forgetting": mean([max(self.since(task)[:-1]) - accuracy(task, -1) for task in self.old]),
            "backward_transfer": mean([accuracy(task, -1) - self.since(task)[0] for task in self.old]),
            "forward_transfer": mean([accuracy(task, at - 1) - accuracy(task, 0) for task, at in learned if at > 1]),
            "new_task_gain": mean([accuracy(task, at) - accuracy(task, 0) for task, at in learned if at > first]),
            "lost_skill": mean([self.lost(task)["skill"] for task in self.old]),
            "lost_format": mean([self.lost(task)["format"] for task in self.old]),
        }

    def skill(self, task: str, milestone: int) -> float | None:
        """Return the accuracy when the model must give one of the task's answers."""
        reading = self.milestones[milestone]["tasks"][task]
        return reading.get("skill", reading["likelihood"])  # the first release kept only the second

    def lost(self, task: str) -> dict[str, float | None]:
        """Split the accuracy lost since a task was learned into what forcing an answer leaves lost, and the rest."""
        then, end = self.skill(task, self.learned[task]), self.skill(task, -1)
        if then is None or end is None:
            return {"skill": None, "format": None}
        return {"skill": then - end, "format": self.fall(task) - (then - end)}

    def stability_change(self, task: str) -> float | None:
        """Return how stability changed from when a task was learned to the end, as a share of what it was."""
        stability = self.since(task, "stability")
        return stability[-1] / stability[0] - 1 if stability[0] > 0 else None

    def decay(self, task: str) -> dict[str, float | None]:
        """Return the share of each figure that a later task takes away, and the steps until half the skill is gone."""
        rates = {key: decay_rate(self.since(task, key)) for key in ("accuracy", "stability", "retention")}
        return {**rates, "half_life": self._half_life(task)}

    def _half_life(self, task: str) -> int | None:
        (start, first), *later = self.timeline(task)
        halfway = (first["probe_accuracy"] + first["probe_chance"]) / 2
        if first["probe_accuracy"] <= halfway:  # it was no better than guessing
            return None
        return next((step - start for step, figures in later if figures["probe_accuracy"] <= halfway), None)


def decay_rate(values: Sequence[float]) -> float | None:
    """Return the r, from -1 to 1, for which values[0] (1 - r)^t fits best. A figure that began at nothing has none."""
    if values[0] <= 0:
        return None
    rates = np.linspace(-1, 1, 2001)
    curves = values[0] * (1 - rates[:, None]) ** np.arange(len(values))
    return round(float(rates[np.square(curves - values).sum(1).argmin()]), 3)


def mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def spread(values: Sequence[float | None]) -> dict[str, Any]:
    """Return the mean over seeds, the standard deviation and the 95% t interval. One seed gives only the mean."""
    known = [value for value in values if value is not None]
    centre = mean(known)
    if centre is None or len(known) < 2:
        return {"mean": centre, "sd": None, "interval": None}
    deviation = float(np.std(known, ddof=1))
    margin = float(stats.t.ppf(0.975, len(known) - 1)) * deviation / len(known) ** 0.5
    return {"mean": centre, "sd": deviation, "interval": [centre - margin, centre + margin]}
