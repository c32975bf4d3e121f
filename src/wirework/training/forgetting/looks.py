"""The monitor within a task, with the drift of each earlier task's function vector beside it."""

from pathlib import Path
from typing import Any

from wirework.engine.record import last_token
from wirework.model.model import Model
from wirework.store.atomic import write_json
from wirework.store.run import read_json
from wirework.training.defences.strategy import Strategy
from wirework.training.forgetting.course import Subject
from wirework.training.forgetting.readings import Reference
from wirework.training.milestones import Milestone
from wirework.training.score import Score
from wirework.training.watcher import Watcher
from wirework.vectors.drift import fv_drift


class Looks(Watcher):
    """Its folder is a monitor's own, so it has that page and those events."""

    def __init__(
        self, watched: list[tuple[Subject, Reference]], folder: Path, strategy: Strategy, score: Score
    ) -> None:
        probes = {subject.name: subject.probe for subject, _ in watched}
        super().__init__(probes, folder, score=score, budget=strategy.budget, team=strategy.team, announce=False)
        self.watched, self.strategy, self.file = watched, strategy, folder / "fv_drift.json"
        self.drifts: dict[str, dict[str, float]] = self.team.lead(
            lambda: read_json(self.file)["steps"] if self.file.exists() else {}
        )

    def measure(self, model: Model, step: int, checkpoint: str | None = None, stamp: str | None = None) -> Milestone:
        with self.strategy.released(model):
            self.drifts[str(step)] = {
                subject.name: fv_drift(
                    then.solved, last_token(model, subject.prompts.solved, self.budget).outputs, then.senders
                )
                for subject, then in self.watched
            }
        self.team.lead(lambda: write_json(self.file, {"format": 1, "steps": self.drifts}))
        return super().measure(model, step, checkpoint, stamp)

    def within(self, steps: int) -> list[dict[str, Any]]:
        """The looks between the task's two milestones. Retention is against when each task was learned."""
        return [
            {
                "step": look.step,
                "tasks": {
                    subject.name: {
                        "probe_accuracy": reading.accuracy,
                        "loss": reading.loss,
                        "stability": reading.stability,
                        "retention": then.retention(self.history.circuit_at(look.step, subject.name)),
                        "fv_drift": self.drifts[str(look.step)][subject.name],
                    }
                    for subject, then in self.watched
                    if (reading := look.probes.get(subject.name))
                },
            }
            for look in self.history.milestones
            if 0 < look.step < steps
        ]
