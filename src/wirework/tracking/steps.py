"""The measurements of a run's probes, step by step, and the series that they make."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from wirework.tracking.measurement import Measurement

TRAIN = "train"
VALIDATION = "validation"
"""Probes with these two names are the task being learned, and are watched for grokking."""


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
class TrackedStep:
    """What was read of the probes at one step."""

    step: int
    probes: Mapping[str, Measurement]
    missing: Mapping[str, str] = field(default_factory=dict)
    events: tuple[Event, ...] = ()


Step = TypeVar("Step", bound=TrackedStep)


def having(milestones: Sequence[Step], *probes: str) -> list[Step]:
    """Return the milestones at which all of these probes were measured."""
    return [milestone for milestone in milestones if all(probe in milestone.probes for probe in probes)]


def series(milestones: Sequence[TrackedStep], probe: str) -> tuple[list[int], list[Measurement]]:
    """Return the steps at which a probe was measured, and its measurements."""
    measured = having(milestones, probe)
    return [milestone.step for milestone in measured], [milestone.probes[probe] for milestone in measured]


def curve(milestones: Sequence[TrackedStep], probe: str, figure: str) -> tuple[list[int], list[float]]:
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
