"""Whether a repair passes, from what was measured of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wirework.assistant.abilities.scope import SCOPE
from wirework.assistant.abilities.stopping import LABEL
from wirework.assistant.abilities.task import TASK
from wirework.assistant.ability_change import AbilityChange, Sample
from wirework.assistant.diff import Diff, diff
from wirework.assistant.graded_reply import Pairs
from wirework.assistant.location import Location
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.problem import Trial
from wirework.assistant.repair.scores import TaskScore, writes_in_format
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.tolerances import Criteria
from wirework.tracking.paired import ROUNDING

MODELS = ("base", "fine-tune", "repair")
STRAYS = ("loops", "writes the next turn")
STILL_LOST = 0.5
"""A lost ability must come back to within this share of the tolerance, or one just inside it would count as mended."""
NOT_BACK = 1 / 3
"""Beyond that, this share of the fine-tune's fall may be left, where chance could explain it."""


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """What was measured of a repair, and what follows from that.

    Attributes:
        folder: The run's folder, which is also the repaired model's.
        snapshots: The base, the fine-tune and any repair, as `watch` reads them, each loaded from its own folder.
        trials: Every candidate that was tried, after the base and the fine-tune.
        chosen: The trial that was written, or None.
        task: How each of those models does on the rows that are reported, if there is a task.
        location: Where the fine-tune's damage lies.
        stamp: A hash of the model that was written.
        criteria: What counted as worse.
        made: The models and the settings of the run.
        manner: Where the rows answer in prose, the share of each model's other replies that have their peculiar words.
    """

    folder: Path
    snapshots: Sequence[Snapshot]
    trials: Sequence[Trial]
    chosen: Trial | None
    task: Sequence[TaskScore]
    location: Location | None
    stamp: str | None
    criteria: Criteria
    made: Mapping[str, Any]
    manner: Sequence[float] = ()

    @property
    def written(self) -> bool:
        """Whether the folder holds a model."""
        return self.chosen is not None

    @cached_property
    def before(self) -> Diff:
        """The verdict on the fine-tune."""
        return diff(self.snapshots[0], self.snapshots[1], self.criteria)

    @cached_property
    def after(self) -> Diff:
        """The verdict on the repair, or if none was written, on the fine-tune."""
        return diff(self.snapshots[0], self.snapshots[-1], self.criteria)

    @property
    def keeps_task(self) -> bool:
        """Whether the repair does the task as the fine-tune did, within the tolerance, and in the same format."""
        if len(self.task) < len(MODELS):
            return False
        base, tuned, repaired = self.task
        is_in_format = writes_in_format(self.snapshots[-1])
        return not self._has_lost_format and repaired.keeps(base, tuned, self.made["tolerance"]["task"], is_in_format)

    @property
    def passed(self) -> bool:
        """Whether the saved repair is nowhere worse than the base, and keeps the task; or whether none was needed."""
        return self.after.passed and (not self.written or (self.keeps_task and not self.unmended))

    @property
    def broken(self) -> list[str]:
        """The abilities that keep the repair from passing."""
        return [*self.after.fallen, *self.unmended]

    @property
    def undone(self) -> float | None:
        """The share of the divergence that is gone, on prompts that the repair never saw."""
        return float(_undone(*self.divergences)) if self.written else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `undone`, by resampling those prompts."""
        if not self.written:
            return None
        before, after = self.divergences
        draws = np.random.default_rng(0).integers(len(before), size=(2000, len(before)))
        low, high = np.quantile(_undone(before[draws], after[draws]), [0.025, 0.975]).tolist()
        return low, high

    @property
    def lower(self) -> dict[str, Sample]:
        """The abilities that are surely lower in the repair, though within the tolerance, and where they are."""
        return {name: left for name, one in self._within_tolerance.items() if (left := one.surely_lower)}

    @cached_property
    def unmended(self) -> dict[str, Sample]:
        """The abilities that are lower by much of the tolerance: lost and not back, or surely spoilt by the repair.

        One that the fine-tune is known to have lost gets no benefit of the doubt. Nor does a reply in the task's form,
        which no model gives by chance.
        """
        found, tolerance = {}, self.criteria.tolerance.ability
        for name, after in self._within_tolerance.items():
            before = self.before.abilities[name]
            for left in after.samples.values():
                was = before.samples[left.about].fall if left.about in before.samples else 0
                is_not_back = before.has_fallen and was >= tolerance and left.fall > NOT_BACK * was
                is_sure = left is after.surely_lower and (before.has_fallen or left.fall > was)
                still_leaks = name == SCOPE.name and before.has_fallen
                is_much = left.fall > STILL_LOST * tolerance * left.of_tolerance + ROUNDING
                if is_much and (is_not_back or is_sure or still_leaks):
                    found[name] = left
        return found

    @property
    def untested(self) -> list[str]:
        """The abilities of which the check shows nothing, not even a fall that is unsure."""
        changes = self.after.abilities.items()
        names = [name for name, one in changes if one.verdict == "untested" and not one.is_unsure]
        return [name for name in names if name not in self.unmended]

    @cached_property
    def given_up(self) -> dict[str, Sample]:
        """The abilities at which the fine-tune was better than its base, and the repair is surely worse than that."""
        changes = diff(self.snapshots[1], self.snapshots[-1], self.criteria).abilities
        return {name: left for name in Harm.of(self.before).gained if (left := changes[name].surely_lower)}

    @cached_property
    def out_of_format(self) -> list[int]:
        """How many of the fine-tune's replies to the task are not in its format, and how many of any repair's.

        One that opens in it and then loops is not, unless the fine-tune had lost its endings, which hides its loops.
        """
        has_ended = not Harm.of(self.before).has_lost_endings
        formatted = ([reply for reply in one.of(TASK) if reply.in_format is not None] for one in self.snapshots[1:])
        return [sum(not one.in_format or bool(has_ended and one.loops) for one in own) for own in formatted]

    @property
    def format_slips(self) -> int:
        """How many more of the repair's replies are out of the task's format."""
        return max(self.out_of_format[-1] - self.out_of_format[0], 0)

    @property
    def labels(self) -> Pairs:
        """The repair's replies that are just a label, each after the base's, which was not."""
        pairs = self.after.replies.pairs if self.after.replies and self.written else ()
        return [(then, now) for then, now in pairs if now.fault == LABEL != then.fault]

    @property
    def strays(self) -> Pairs:
        """The repair's replies outside the task that newly loop or write the next turn, each after the base's."""
        pairs = self.after.replies.pairs if self.after.replies and self.written else ()
        return [(then, now) for then, now in pairs if now.ending in STRAYS and not then.ending and now.ability != TASK]

    @property
    def copies(self) -> Pairs:
        """With no `scope`, the repair's replies to other prompts that are a row's answer, each after the base's."""
        is_known = self.written and not self.snapshots[-1].of(SCOPE.name)
        pairs = self.after.replies.pairs if self.after.replies and is_known else ()
        return [(then, now) for then, now in pairs if now.in_format and now.ability != TASK and now.text != then.text]

    @property
    def is_held_out(self) -> bool:
        """Whether the task's score is of rows that the fine-tune never saw."""
        return bool(self.made.get("eval"))

    @property
    def divergences(self) -> tuple[Any, Any]:
        """The fine-tune's divergence from the base on each prompt, and the repair's."""
        before, after = (
            np.array([reply.divergence for reply in one.replies if reply.divergence is not None])
            for one in self.snapshots[1:]
        )
        return before, after

    @property
    def _within_tolerance(self) -> dict[str, AbilityChange]:
        changes = self.after.abilities.items() if self.written else ()
        return {name: one for name, one in changes if not (one.has_fallen or one.is_allowed)}

    @property
    def _has_lost_format(self) -> bool:
        return self.format_slips > max(self.made["tolerance"]["task"] * len(self.snapshots[1].of(TASK)), 1)


def _undone(before: Any, after: Any) -> Any:
    return 1 - after.mean(-1) / np.maximum(before.mean(-1), 1e-9)
