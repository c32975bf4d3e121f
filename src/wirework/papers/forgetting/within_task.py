"""The monitor within a task, with the drift of each earlier task's function vector beside it."""

from collections.abc import Sequence
from pathlib import Path

from wirework.assistant.defence.strategy import Strategy, hooked
from wirework.assistant.monitor.history import History
from wirework.assistant.monitor.milestones import Milestone
from wirework.engine.metrics import METRICS
from wirework.engine.record import last_token
from wirework.papers.forgetting.milestone_store import Record
from wirework.papers.forgetting.readings import Reference
from wirework.papers.forgetting.tasks import MeasuredTask
from wirework.papers.function_vectors.drift import fv_drift
from wirework.store.atomic import write_json
from wirework.store.run import read_json
from wirework.tracking.readings import CircuitReading, Figures, ProbeAtStep, Reading


class TaskCircuitReading(CircuitReading):
    """Reads each task's circuit by the metric that its probe was made for."""

    def read(self, at: ProbeAtStep) -> Figures:
        return CircuitReading(self.score, METRICS[at.probe.settings["metric"]]).read(at)


class VectorDriftReading(Reading):
    """Reads function-vector drift into a file of its own, so the rest of the folder is an ordinary monitor's."""

    def __init__(self, watched: Sequence[tuple[MeasuredTask, Reference]], folder: Path, strategy: Strategy) -> None:
        self.watched = {task.name: (task, reference) for task, reference in watched}
        self.strategy = strategy
        self.file = folder / "fv_drift.json"
        self.drifts: dict[str, dict[str, float]] = read_json(self.file)["steps"] if self.file.exists() else {}

    def read(self, at: ProbeAtStep) -> Figures:
        def measure() -> None:
            task, then = self.watched[at.name]
            with self.strategy.released(at.model):
                now = last_token(hooked(at.model), task.prompts.solved, at.runtime).outputs
            self.drifts.setdefault(str(at.step), {})[at.name] = fv_drift(then.solved, now, then.senders)
            write_json(self.file, {"format": 1, "steps": self.drifts})

        at.runtime.processes.on_main(measure)
        return {}

    def records(self, history: History, steps: int) -> list[Record]:
        """Return what was measured between the task's two milestones, which are at step 0 and at `steps`."""
        return [
            {
                "step": milestone.step,
                "tasks": {name: self._figures(history, milestone, name) for name in milestone.probes},
            }
            for milestone in history.milestones
            if 0 < milestone.step < steps
        ]

    def _figures(self, history: History, milestone: Milestone, name: str) -> dict[str, float | None]:
        measurement = milestone.probes[name]
        _, reference = self.watched[name]
        circuit = history.circuit_at(milestone.step, name)
        return {
            "probe_accuracy": measurement.accuracy,
            "loss": measurement.loss,
            "stability": measurement.stability,
            "overlap": measurement.overlap,
            "retention": reference.retention(circuit),  # since the task was learned
            "cosine": reference.cosine(circuit),
            "fv_drift": self.drifts[str(milestone.step)][name],
        }
