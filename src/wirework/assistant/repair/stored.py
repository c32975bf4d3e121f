"""A repair's place in its run folder."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.location import Location
from wirework.assistant.monitor.history import read_history
from wirework.assistant.repair.problem import Trial
from wirework.assistant.repair.result import Repair
from wirework.assistant.repair.scores import TaskScore
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.tolerances import Criteria
from wirework.store.arrays import require_format
from wirework.store.run import read_result
from wirework.store.validated import validated, write_fields
from wirework.tracking.measurement import Measurement

FORMAT = 2
FILE = "repair.json"


class _StoredSnapshot(BaseModel, from_attributes=True):
    replies: tuple[GradedReply, ...]
    probes: dict[str, Measurement]
    untested: dict[str, str] | None


class _Stored(BaseModel):
    snapshots: list[_StoredSnapshot]
    trials: list[Trial]
    chosen: Trial | None
    task: list[TaskScore]
    location: Location | None
    stamp: str | None
    criteria: Criteria
    made: dict[str, Any]
    manner: list[float] = []


def write_repair(repair: Repair, folder: Path) -> None:
    write_fields(folder / FILE, "repair", FORMAT, _Stored, repair)


def read_repair(folder: Path) -> Repair:
    with read_result(folder / FILE) as stored:
        require_format(folder / FILE, stored, "repair", FORMAT)
    if stored["format"] == 1:  # which kept its snapshots as a run of three steps
        history = read_history(folder / "measured")
        models = history.milestones[: 3 if stored.get("chosen") else 2]
        stored = {**stored, "snapshots": models, "stamp": models[-1].stamp, "criteria": history.rules.criteria}
    found = validated(folder / FILE, _Stored, stored)
    snapshots = [Snapshot(one.replies, one.probes, one.untested) for one in found.snapshots]
    return Repair(
        folder,
        snapshots,
        found.trials,
        found.chosen,
        found.task,
        found.location,
        found.stamp,
        found.criteria,
        found.made,
        found.manner,
    )
