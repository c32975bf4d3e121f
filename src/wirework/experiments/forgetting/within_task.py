"""The monitor within a task, with the drift of each earlier task's function vector beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wirework.defences.strategy import Strategy, hooked
from wirework.engine.record import last_token
from wirework.experiments.forgetting.readings import Reference
from wirework.experiments.forgetting.tasks import MeasuredTask
from wirework.monitor.history import History
from wirework.monitor.readings import Figures, Moment, Reading
from wirework.store.atomic import write_json
from wirework.store.run import read_json
from wirework.vectors.drift import fv_drift


class VectorDriftReading(Reading):
    """Its figures go in a file of their own, so that the rest of the folder is an ordinary monitor's."""

    def __init__(self, watched: Sequence[tuple[MeasuredTask, Reference]], folder: Path, strategy: Strategy) -> None:
        self.watched = {task.name: (task, reference) for task, reference in watched}
        self.strategy, self.file = strategy, folder / "fv_drift.json"
        self.drifts: dict[str, dict[str, float]] = read_json(self.file)["steps"] if self.file.exists() else {}

    def read(self, at: Moment) -> Figures:
        def measure() -> None:
            task, then = self.watched[at.name]
            with self.strategy.released(at.model):
                now = last_token(hooked(at.model), task.prompts.solved, at.runtime).outputs
            self.drifts.setdefault(str(at.step), {})[at.name] = fv_drift(then.solved, now, then.senders)
            write_json(self.file, {"format": 1, "steps": self.drifts})

        at.runtime.processes.on_main(measure)
        return {}

    def looks(self, history: History, steps: int) -> list[dict[str, Any]]:
        """Return the readings between the task's two milestones. Retention is against when each task was learned."""
        return [
            {
                "step": look.step,
                "tasks": {
                    name: {
                        "probe_accuracy": found.accuracy,
                        "loss": found.loss,
                        "stability": found.stability,
                        "retention": self.watched[name][1].retention(history.circuit_at(look.step, name)),
                        "fv_drift": self.drifts[str(look.step)][name],
                    }
                    for name, found in look.probes.items()
                },
            }
            for look in history.milestones
            if 0 < look.step < steps
        ]
