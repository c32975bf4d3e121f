"""What the monitor records at one step: a snapshot of the model, and where its weights are."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wirework.assistant.causes import Cause
from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.location import Location
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.summary import summary
from wirework.tracking.measurement import Measurement
from wirework.tracking.steps import VALIDATION, TrackedStep

TASK = "task"
"""Names the reading of the task, in what is missing."""


@dataclass(frozen=True)
class Milestone(TrackedStep):
    """Everything that was recorded at one step.

    Attributes:
        step: The number of updates made so far.
        probes: Each probe's measurement, by its name.
        missing: Why each other probe has no measurement.
        events: The events at this step.
        checkpoint: The name of the saved model that was measured, if it was one.
        stamp: A hash that tells whether that checkpoint's files have changed since.
        path: The folder that holds this step's weights, or would if a Trainer saved them.
        saved: False while the folder at `path` holds the weights of some earlier training.
        replies: What was read of each prompt, if prompts were asked.
        task: The measurement of the task that is being learned, if its rows are known.
        location: Where its damage and gain lie, if that was asked for.
        untested: Why some abilities were not asked for. It is None where the replies are not graded by ability.
        causes: What is amiss in the checkpoint's files.
    """

    checkpoint: str | None = None
    stamp: str | None = None
    path: str | None = None
    saved: bool = True
    replies: tuple[GradedReply, ...] = ()
    task: Measurement | None = None
    location: Location | None = None
    untested: Mapping[str, str] | None = None
    causes: tuple[Cause, ...] = ()

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.replies, self.probes, self.untested)

    @property
    def learned(self) -> Measurement | None:
        """The measurement that shows what training gained."""
        return self.task or self.probes.get(VALIDATION)

    @property
    def is_saved(self) -> bool:
        """Whether its weights are saved. A hub revision, or a plain loop's step, is taken to be."""
        return self.path is None or (self.saved and Path(self.path).is_dir())

    @property
    def saved_as(self) -> str:
        return self.checkpoint or (Path(self.path).name if self.path else self.label)

    @property
    def label(self) -> str:
        return self.checkpoint or f"step {self.step:,}"

    def to_json(self) -> dict[str, Any]:
        probes = {name: measurement.to_json() for name, measurement in self.probes.items()}
        return {
            "step": self.step,
            "checkpoint": self.checkpoint,
            "probes": probes,
            "missing": dict(self.missing),
            "behaviour": summary(self.replies) if self.replies else None,
            "task": self.task and {"loss": self.task.loss, "accuracy": self.task.accuracy},
        }
