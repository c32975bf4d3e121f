"""What a repair comes to, and its place in a run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from wirework.assistant import shown_replies
from wirework.assistant.diff import Diff, diff
from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.location import Location
from wirework.assistant.monitor.history import read_history
from wirework.assistant.repair.problem import Trial
from wirework.assistant.repair.scores import TaskScore
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.tolerances import Tolerances
from wirework.errors import InputError, option
from wirework.store.arrays import require_format
from wirework.store.atomic import write_json
from wirework.store.run import read_result
from wirework.text import html_table, on_one_line, printable, table
from wirework.tracking.measurement import Measurement

FORMAT = 2
FILE = "repair.json"
MODELS = ("base", "fine-tune", "repair")
SHOWN_REPLIES = 3
HEADER = ["candidate", "strength", "damage", "task score", "task loss", ""]


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """A repair of a fine-tune, or why none was written.

    Attributes:
        folder: The run's folder, which is also the repaired model's.
        snapshots: The base, the fine-tune and any repair, as `watch` reads them, each loaded from its own folder.
        trials: Every candidate that was tried, after the base and the fine-tune.
        chosen: The trial that was written, or None.
        task: How each of those models does on rows that chose nothing, if there is a task.
        location: Where the fine-tune's damage lies.
        stamp: A hash of the model that was written.
        made: The models and the settings of the run.

    Example:
        >>> mended = ww.repair("runs/my-adapter", task="train.jsonl", out="runs/mended")  # doctest: +SKIP
        >>> mended.undone, mended.written  # doctest: +SKIP
    """

    folder: Path
    snapshots: Sequence[Snapshot]
    trials: Sequence[Trial]
    chosen: Trial | None
    task: Sequence[TaskScore]
    location: Location | None
    stamp: str | None
    made: Mapping[str, Any]

    @property
    def written(self) -> bool:
        """Whether the folder holds a model."""
        return self.chosen is not None

    @property
    def before(self) -> Diff:
        """The verdict on the fine-tune."""
        return self._diff_to(self.snapshots[1])

    @property
    def after(self) -> Diff:
        """The verdict on the repair, or if none was written, on the fine-tune."""
        return self._diff_to(self.snapshots[-1])

    @property
    def undone(self) -> float | None:
        """The share of the divergence that is gone, on prompts that the repair never saw."""
        return float(_undone(*self._divergences)) if self.written else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `undone`, by resampling those prompts."""
        if not self.written:
            return None
        before, after = self._divergences
        draws = np.random.default_rng(0).integers(len(before), size=(2000, len(before)))
        low, high = np.quantile(_undone(before[draws], after[draws]), [0.025, 0.975]).tolist()
        return low, high

    @property
    def replies(self) -> list[dict[str, Any]]:
        """Each `prompt`, with its reply from the `base`, the fine-tune (`before`) and the repair (`after`)."""
        return [
            {
                "prompt": tuned.after.prompt,
                "base": tuned.before.text,
                "before": tuned.after.text,
                "after": mended and mended.after.text,
            }
            for tuned, mended in self.exchanges()
        ]

    def exchanges(self) -> list[tuple[shown_replies.BeforeAndAfter, shown_replies.BeforeAndAfter | None]]:
        """Return the fine-tune's replies and the repair's, each beside the base's. Those that it broke come first."""
        if self.before.replies is None:
            return []
        mended = dict(zip(map(id, self.snapshots[1].replies), self.snapshots[-1].replies, strict=True))
        return [
            (pair, shown_replies.BeforeAndAfter(pair.before, mended[id(pair.after)]) if self.written else None)
            for pair in shown_replies.a_few_first(self.before.replies, 2 * SHOWN_REPLIES)
        ]

    @property
    def finding(self) -> str:
        """What the repair comes to, in a few sentences."""
        harm = self.before.finding
        if not self.before.worse:
            lower = f"To mend a smaller change, lower {option('tolerance')} for divergence, in another folder."
            return " ".join(filter(None, ["Nothing was harmed, so no model was written.", harm, lower]))
        if self.chosen is None or self.undone is None or self.interval is None:
            why = "kept the task and undid much damage" if self.task else "undid enough of the damage"
            looser = (
                f" To give up more of the task, give {option('tolerance', {'task': 0.1})} and another folder."
                if self.task
                else ""
            )
            return f"Nothing helped, so no model was written: no candidate {why}. {harm}{looser}"
        before, after = (own.mean() for own in self._divergences)
        said = (
            f"The repair undid {self.undone:z.0%} of the damage ({self.interval[0]:z.0%} to {self.interval[1]:z.0%}): "
            f"divergence fell from {before:.2f} to {after:.2f} on {len(self.snapshots[0].replies)} prompts that it "
            f"never saw. {self._of_task()} {self._of_circuits()}"
        )
        still = self.after
        return said + (f"Some harm is left. {still.finding}" if still.worse else "Nothing is worse than in the base.")

    def to_json(self) -> dict[str, Any]:
        """Return the repair as plain values, which `--json` prints.

        Returns:
            A dict of `finding`, `written`, `undone`, `interval`, `passed`, `task`, `chosen`, `trials`, `replies`,
            `probes`, `location` and `made`.

        Example:
            >>> ww.load("runs/mended").to_json()["undone"]  # doctest: +SKIP
        """
        keys = ("base", "before", "after")
        task = {key: {"score": one.score, "loss": one.loss} for key, one in zip(keys, self.task, strict=False)}
        readings = [{name: own.to_json() for name, own in one.probes.items()} for one in self.snapshots]
        return {
            "finding": self.finding,
            "written": self.written,
            "undone": self.undone,
            "interval": self.interval and list(self.interval),
            "passed": self.after.passed,
            "task": {**task, "rows": len(self.task[0].scores)} if task else None,
            "chosen": self.chosen and asdict(self.chosen),
            "trials": [asdict(trial) for trial in self.trials],
            "replies": self.replies,
            "probes": {
                name: {key: own.get(name) for key, own in zip(keys, readings, strict=False)}
                for name in self.snapshots[0].probes
            },
            "location": self.location and asdict(self.location),
            "made": dict(self.made),
        }

    def rows(self) -> list[list[str]]:
        """Return a table's row for each trial, under HEADER."""
        passes = "keeps the task" if self.task else "undoes enough"
        return [
            [
                one.name,
                f"{one.strength:g}" if place > 1 else "",
                f"{one.damage:.3f}",
                "-" if one.score is None else f"{one.score:.0%}",
                "-" if one.loss is None else f"{one.loss:.2f}",
                "chosen" if one == self.chosen else passes if one.passes and place > 1 else "",
            ]
            for place, one in enumerate(self.trials)
        ]

    def __repr__(self) -> str:
        lines = [self.finding]
        for reply in self.replies[:SHOWN_REPLIES] if self.written else ():
            lines += ["", f"> {on_one_line(reply['prompt'][-200:])}"]
            for name, key in zip(MODELS, ("base", "before", "after"), strict=True):
                lines.append(f"{name:>11}: {on_one_line(reply[key])}")
        if self.trials:
            lines += [
                "",
                "Every candidate, on the text and rows that were held out to choose by:",
                table(HEADER, self.rows()),
            ]
        if self.location:
            lines += ["", str(self.location)]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        return html_table(self.finding, HEADER, self.rows())

    def _diff_to(self, later: Snapshot) -> Diff:
        tolerance = {name: size for name, size in self.made["tolerance"].items() if name != "task"}
        return diff(self.snapshots[0], later, Tolerances(**tolerance))

    @property
    def _divergences(self) -> tuple[Any, Any]:
        before, after = (np.array([reply.divergence for reply in one.replies]) for one in self.snapshots[1:])
        return before, after

    def _of_task(self) -> str:
        if not self.task:
            return f"The gain was not measured, and much of it may be gone: give the task's rows with {option('task')}."
        base, tuned, mended = self.task
        said = (
            f"On {len(base.scores)} rows of the task held out from it, it scores {mended.score:.0%}, against the "
            f"fine-tune's {tuned.score:.0%} and the base's {base.score:.0%}"
        )
        tolerance = self.made["tolerance"]["task"]
        if mended.keeps(base, tuned, tolerance):
            if mended.score < tuned.score - tolerance:
                return f"{said}. That is too few rows to tell whether the fall is real."
            return f"{said}."
        return f"{said}, with a loss of {mended.loss:.2f} against {tuned.loss:.2f}. That is outside the tolerance."

    def _of_circuits(self) -> str:
        found = [[one.retention for one in taken.probes.values()] for taken in self.snapshots[1:]]
        before, after = ([value for value in own if value is not None] for own in found)
        if not (before and after):
            return ""
        return f"The retention of the base's circuits went from {np.mean(before):z.2f} to {np.mean(after):z.2f}. "


def _undone(before: Any, after: Any) -> Any:
    return 1 - after.mean(-1) / np.maximum(before.mean(-1), 1e-9)


class _StoredSnapshot(BaseModel, from_attributes=True):
    replies: tuple[GradedReply, ...]
    probes: dict[str, Measurement]


class _Stored(BaseModel):
    snapshots: list[_StoredSnapshot]
    trials: list[Trial]
    chosen: Trial | None
    task: list[TaskScore]
    location: Location | None
    stamp: str | None
    made: dict[str, Any]


def write_repair(repair: Repair, folder: Path) -> None:
    stored = _Stored.model_validate(repair, from_attributes=True)
    write_json(folder / FILE, {"kind": "repair", "format": FORMAT, **stored.model_dump(mode="json")})


def read_repair(folder: Path) -> Repair:
    with read_result(folder / FILE) as stored:
        require_format(folder / FILE, stored, "repair", FORMAT)
    if stored["format"] == 1:  # which kept its snapshots as a run of three steps
        models = read_history(folder / "measured").milestones[: 3 if stored.get("chosen") else 2]
        stored = {**stored, "snapshots": models, "stamp": models[-1].stamp}
    try:
        found = _Stored.model_validate(stored)
    except ValidationError as error:
        raise InputError(f"{folder / FILE} is damaged at {error.errors()[0]['loc'][0]}.") from error
    snapshots = [Snapshot(one.replies, one.probes) for one in found.snapshots]
    return Repair(folder, snapshots, found.trials, found.chosen, found.task, found.location, found.stamp, found.made)
