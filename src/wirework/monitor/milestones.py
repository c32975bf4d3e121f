"""What the monitor records: a reading of each probe at a step, and the events that these set off."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TRAIN, VALIDATION = "train", "validation"
"""Probes with these two names are the task being learned, and are watched for grokking."""
OWN_CEILING = "same"
ABOUT_CEILING = (
    f"The ceiling is the stability of random subtasks, and so the {OWN_CEILING} where subtasks are random halves."
)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """All that was read of one probe at one step. The figures of a circuit are None where none was read."""

    stability: float | None = None
    interval: tuple[float, float] | None = None
    standard_error: float | None = None
    ceiling: float | None = None
    p_value: float | None = None
    losses: tuple[float, ...]
    right: tuple[bool, ...]
    """Row by row, like `losses`, so that two steps can be compared in pairs."""
    likelihood_accuracy: float
    """From the scoring pass. It is `accuracy` too, unless the rows were graded by generation."""
    retention: float | None = None

    @property
    def loss(self) -> float:
        return sum(self.losses) / len(self.losses)

    @property
    def accuracy(self) -> float:
        return sum(self.right) / len(self.right)

    @property
    def ceiling_text(self) -> str:
        if self.stability is None:
            return "-"
        return OWN_CEILING if self.ceiling is None else f"{self.ceiling:z.2f}"

    def to_json(self) -> dict[str, Any]:
        names = ("standard_error", "ceiling", "p_value", "retention", "loss", "accuracy", "likelihood_accuracy")
        interval = None if self.interval is None else list(self.interval)
        return {"stability": self.stability, "interval": interval} | {x: getattr(self, x) for x in names}


@dataclass(frozen=True)
class Event:
    kind: str
    step: int
    probe: str
    p_value: float | None
    text: str


@dataclass(frozen=True)
class Milestone:
    step: int
    probes: Mapping[str, Measurement]
    missing: Mapping[str, str] = field(default_factory=dict)
    """Why each other probe has no reading."""
    events: tuple[Event, ...] = ()
    checkpoint: str | None = None
    stamp: str | None = None
    """Tells whether that checkpoint's files have changed since."""
    path: str | None = None
    """The folder that holds this step's weights, or would if a Trainer saved them."""

    @property
    def is_saved(self) -> bool:
        """As far as can be told: a hub revision, or a plain loop's step, is taken to be."""
        return self.path is None or Path(self.path).is_dir()

    @property
    def saved_as(self) -> str:
        return self.checkpoint or (Path(self.path).name if self.path else self.label)

    @property
    def label(self) -> str:
        return self.checkpoint or f"step {self.step:,}"

    def to_json(self) -> dict[str, Any]:
        probes = {name: reading.to_json() for name, reading in self.probes.items()}
        return {"step": self.step, "checkpoint": self.checkpoint, "probes": probes, "missing": dict(self.missing)}


def series(milestones: Sequence[Milestone], probe: str) -> tuple[list[int], list[Measurement]]:
    """The steps at which a probe was read, and its readings."""
    read = [milestone for milestone in milestones if probe in milestone.probes]
    return [milestone.step for milestone in read], [milestone.probes[probe] for milestone in read]


def curve(milestones: Sequence[Milestone], probe: str, figure: str) -> tuple[list[int], list[float]]:
    """Return the steps at which one figure of a probe was read, and its values."""
    read = [(step, getattr(one, figure)) for step, one in zip(*series(milestones, probe), strict=True)]
    return [step for step, value in read if value is not None], [value for _, value in read if value is not None]


def kept_skills(names: Iterable[str]) -> list[str]:
    """The probes that could be forgotten: all but the task being learned, whose circuit is meant to change."""
    names = list(names)
    learned = {TRAIN, VALIDATION} if {TRAIN, VALIDATION} <= set(names) else set()
    return [name for name in names if name not in learned]
