"""What the monitor records: a measurement of each probe at a step, and the events that these set off."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wirework.assistant.location import Location
from wirework.assistant.reply import Reply
from wirework.assistant.summary import summary

TRAIN = "train"
VALIDATION = "validation"
"""Probes with these two names are the task being learned, and are watched for grokking."""
REPLIES = "replies"
TASK = "task"
"""These two name the readings that are of no probe, in events and in what is missing."""
OWN_CEILING = "same"
ABOUT_CEILING = (
    f"The ceiling is the stability of random subtasks, and so the {OWN_CEILING} where subtasks are random halves."
)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """All that was read of one probe at one step. The figures of a circuit are None where none was read.

    Attributes:
        stability: How far the circuits of the probe's subtasks agree.
        interval: The 95% interval of `stability`.
        standard_error: The standard error of `stability`.
        ceiling: The stability of random subtasks. It is None where the subtasks are random halves already.
        p_value: Whether the subtasks agree less than random ones would.
        losses: Each row's loss, so that two steps can be compared in pairs.
        right: Whether each row is right.
        likelihood_accuracy: The accuracy of the scoring pass. It is `accuracy`, unless generation grades rows.
        retention: The rank correlation of the circuit with the reference step's.
        cosine: The cosine between the same two circuits, which their strongest edges decide.
        prefers: Whether, on each row, a right answer is likelier than the wrong ones, whatever the model would write.
    """

    stability: float | None = None
    interval: tuple[float, float] | None = None
    standard_error: float | None = None
    ceiling: float | None = None
    p_value: float | None = None
    losses: tuple[float, ...]
    right: tuple[bool, ...]
    likelihood_accuracy: float
    retention: float | None = None
    cosine: float | None = None
    prefers: tuple[bool, ...] = ()

    @property
    def loss(self) -> float:
        return sum(self.losses) / len(self.losses)

    @property
    def accuracy(self) -> float:
        return sum(self.right) / len(self.right)

    @property
    def preference(self) -> float | None:
        return sum(self.prefers) / len(self.prefers) if self.prefers else None

    @property
    def has_circuit(self) -> bool:
        return self.stability is not None

    @property
    def ceiling_text(self) -> str:
        if not self.has_circuit:
            return "-"
        return OWN_CEILING if self.ceiling is None else f"{self.ceiling:z.2f}"

    def to_json(self) -> dict[str, Any]:
        """Return every figure, with means in the place of those that are kept row by row."""
        figures = {name: value for name, value in vars(self).items() if name not in ("losses", "right", "prefers")}
        interval = None if self.interval is None else list(self.interval)
        return figures | {
            "interval": interval,
            "loss": self.loss,
            "accuracy": self.accuracy,
            "preference": self.preference,
        }


@dataclass(frozen=True)
class Event:
    """Something that happened to a probe, judged from that step and earlier ones alone.

    Attributes:
        kind: `grokking`, `stability-rise`, `stability-fall`, `retention-fall` or `forgetting`.
        step: The step at which it was seen.
        probe: The probe's name.
        p_value: The p-value of its test. It is None for a fall in retention, which is not tested.
        text: A sentence that says what happened.
    """

    kind: str
    step: int
    probe: str
    p_value: float | None
    text: str


@dataclass(frozen=True)
class Milestone:
    """Everything that was recorded at one step.

    Attributes:
        step: The number of updates made so far.
        probes: Each probe's measurement, by its name.
        missing: Why each other probe has no measurement.
        events: The events at this step.
        checkpoint: The name of the saved model that was measured, if it was one.
        stamp: A hash that tells whether that checkpoint's files have changed since.
        path: The folder that holds this step's weights, or would if a Trainer saved them.
        replies: What was read of each prompt, if prompts were asked.
        task: The measurement of the task that is being learned, if its rows are known.
        location: Where its damage and gain lie, if that was asked for.
    """

    step: int
    probes: Mapping[str, Measurement]
    missing: Mapping[str, str] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    checkpoint: str | None = None
    stamp: str | None = None
    path: str | None = None
    replies: tuple[Reply, ...] = ()
    task: Measurement | None = None
    location: Location | None = None

    @property
    def learned(self) -> Measurement | None:
        """The measurement that shows what training gained."""
        return self.task or self.probes.get(VALIDATION)

    @property
    def is_saved(self) -> bool:
        """Whether its weights are saved. A hub revision, or a plain loop's step, is taken to be."""
        return self.path is None or Path(self.path).is_dir()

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


def having(milestones: Sequence[Milestone], *probes: str) -> list[Milestone]:
    """Return the milestones at which all of these probes were measured."""
    return [milestone for milestone in milestones if all(probe in milestone.probes for probe in probes)]


def series(milestones: Sequence[Milestone], probe: str) -> tuple[list[int], list[Measurement]]:
    """Return the steps at which a probe was measured, and its measurements."""
    measured = having(milestones, probe)
    return [milestone.step for milestone in measured], [milestone.probes[probe] for milestone in measured]


def curve(milestones: Sequence[Milestone], probe: str, figure: str) -> tuple[list[int], list[float]]:
    """Return the steps at which one figure of a probe was measured, and its values."""
    steps, values = [], []
    for milestone in having(milestones, probe):
        value = getattr(milestone.probes[probe], figure)
        if value is not None:
            steps.append(milestone.step)
            values.append(value)
    return steps, values


def kept_skills(names: Iterable[str]) -> list[str]:
    """Return the probes that could be forgotten: all but the task being learned, whose circuit is meant to change."""
    names = list(names)
    learned = {TRAIN, VALIDATION} if {TRAIN, VALIDATION} <= set(names) else set()
    return [name for name in names if name not in learned]
