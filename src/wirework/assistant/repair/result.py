"""What a repair comes to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wirework.assistant import shown_replies
from wirework.assistant.abilities.scope import SCOPE
from wirework.assistant.abilities.stopping import LABEL
from wirework.assistant.abilities.task import TASK
from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.ability_change import AbilityChange, Sample
from wirework.assistant.diff import Diff, diff
from wirework.assistant.graded_reply import Pairs, paired
from wirework.assistant.location import Location
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.problem import AGAIN, Trial
from wirework.assistant.repair.scores import TaskScore, writes_in_format
from wirework.assistant.sentences import finding
from wirework.assistant.shown_replies import SHOWN_CHARACTERS, BeforeAndAfter
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.tolerances import Criteria
from wirework.errors import option
from wirework.text import html_table, listed, on_one_line, printable, table
from wirework.tracking.paired import ROUNDING

MODELS = ("base", "fine-tune", "repair")
SHOWN_REPLIES = 3
FROM_ROWS = (TASK, SCOPE.name)
"""The abilities whose prompts hold the words of the task's rows, and so are not stored."""
STILL_LOST = 0.5
"""A lost ability must come back to within this share of the tolerance, or one just inside it would count as mended."""
NOT_BACK = 1 / 3
"""Beyond that, this share of the fine-tune's fall may be left, where chance could explain it."""
ABILITY_HEADER = ["ability", *MODELS, "verdict"]
HEADER = ["candidate", "strength", "damage", "task score", "task loss", ""]


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """A repair of a fine-tune, or why none was written.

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
        return self.after.passed and (not self.written or (self.keeps_task and not self._unmended))

    @property
    def broken(self) -> list[str]:
        """The abilities that keep the repair from passing."""
        return [*self.after.fallen, *self._unmended]

    @property
    def abilities(self) -> dict[str, dict[str, Any]]:
        """For each ability, the fine-tune's verdict (`before`) and the repair's (`after`), as `watch` gives them."""
        after = self.after.abilities if self.written else {}
        return {
            name: {"before": change.to_json(), "after": after[name].to_json() if name in after else None}
            for name, change in self.before.abilities.items()
        }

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
                "after": repaired and repaired.after.text,
            }
            for tuned, repaired in self.exchanges()
        ]

    def exchanges(self) -> list[tuple[BeforeAndAfter, BeforeAndAfter | None]]:
        """Return the fine-tune's replies and the repair's, each beside the base's, but for those of FROM_ROWS.

        The repair's labels come first, with what is still surely lower. Then come its faulty replies if it is
        still worse, or else those that the fine-tune broke.
        """
        if self.before.replies is None or self.after.replies is None:
            return []
        tuned, repaired = (
            {id(then): BeforeAndAfter(then, now) for then, now in one.pairs}
            for one in (self.before.replies, self.after.replies)
        )
        leading = self.before.replies if self.after.passed else self.after.replies
        order = [id(pair.before) for pair in shown_replies.a_few_first(leading, 2 * SHOWN_REPLIES)]
        lower = (self._unmended or self._lower) if self.after.passed else {}
        left = [key for key, pair in repaired.items() if any(map(pair.shows_fall_of, lower))]
        first = [*(id(then) for then, _ in self._labels), *left][: SHOWN_REPLIES - 1]
        order = list(dict.fromkeys([*first, *order]))
        order = [key for key in order if key in tuned and tuned[key].before.ability not in FROM_ROWS]
        return [(tuned[key], repaired[key] if self.written else None) for key in order]

    @property
    def finding(self) -> str:
        """What the repair comes to, in a few sentences. What is still broken comes first."""
        harm = finding(self.before)
        if self.before.passed:
            lower = f"To repair a smaller change, lower {option('tolerance')}, in another folder."
            return f"Nothing was harmed, so no model was written. {harm} {lower}"
        if self.chosen is None or self.undone is None or self.interval is None:
            return f"Nothing helped, so no model was written: {self._why_unwritten()}. {harm} {self._what_to_try()}"
        if self.passed:
            passes = "The repair passes: nothing is worse than in the base, and the task is kept."
            said = [
                passes,
                self._of_labels(),
                self._of_scope(),
                self._of_slight_falls(),
                self._of_unchecked(),
                self._of_task(),
            ]
        elif self.after.passed and self._unmended:
            below = f"It is below the base at {listed(_falls(self._unmended))}."
            said = ["The repair does not pass.", below, self._of_task(), self._of_labels()]
        elif self.after.passed:
            rest = "Nothing is worse than in the base."
            said = ["The repair does not pass.", self._of_task(), rest, self._of_labels()]
        else:
            said = ["The repair does not pass.", finding(self.after, "The repair"), self._of_task()]
        before, after = (own.mean() for own in self._divergences)
        moved = (
            f"It undid {self.undone:z.0%} of the divergence from the base ({self.interval[0]:z.0%} to "
            f"{self.interval[1]:z.0%}), which fell from {before:.2f} to {after:.2f} nats a token "
            "on prompts that it never saw."
        )
        return " ".join(filter(None, [*said, self._of_abilities(), moved, self._of_circuits(), *self._of_tries()]))

    def to_json(self) -> dict[str, Any]:
        """Return the repair as plain values, which `--json` prints.

        Returns:
            A dict of `finding`, `written`, `undone`, `interval`, `passed`, `abilities`, `task`, `chosen`, `trials`,
            `replies`, `probes`, `location` and `made`.
        """
        keys = ("base", "before", "after")
        task = {key: {"score": one.score, "loss": one.loss} for key, one in zip(keys, self.task, strict=False)}
        readings = [{name: own.to_json() for name, own in one.probes.items()} for one in self.snapshots]
        return {
            "finding": self.finding,
            "written": self.written,
            "undone": self.undone,
            "interval": self.interval and list(self.interval),
            "passed": self.passed,
            "abilities": self.abilities,
            "task": {**task, "rows": len(self.task[0].scores), "held_out": self._is_held_out} if task else None,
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

    def ability_rows(self) -> list[list[str]]:
        """Return a table's row for each ability that was tested, under ABILITY_HEADER."""
        rows = []
        for name, after in self.after.abilities.items():
            before = self.before.abilities[name]
            is_mended = before.has_fallen and not after.has_fallen
            shown = before if is_mended and before.sample and before.sample.about in after.samples else after
            if shown.sample and (shown.verdict != "untested" or shown.is_unsure):
                samples = [one.samples.get(shown.sample.about) for one in (before, after)]
                shares = [f"{one.sound[1] / len(one):.0%}" if one else "-" for one in samples]
                label = f"{name} ({shown.sample.about})" if shown.sample.about else name
                verdict = after.verdict if name != TASK else "kept" if self.keeps_task else "not kept"
                of_base = samples[1] or shown.sample  # the repair may have been asked more prompts than the fine-tune
                rows.append([label, f"{of_base.sound[0] / len(of_base):.0%}", *shares, verdict])
        return rows

    def __repr__(self) -> str:
        lines = [self.finding]
        if self.written and self.after.abilities:
            lines += ["", table(ABILITY_HEADER, self.ability_rows())]
        if self.written and self.after.replies and (self._format_slips or not self.passed):  # the folder lacks these
            of_task = [
                BeforeAndAfter(*pair) for pair in paired(self.snapshots[1].of(TASK), self.snapshots[-1].of(TASK))
            ]
            if faulty := [pair for pair in of_task if pair.after.text and (pair.new_faults or pair.after.ending)]:
                lines += [
                    "",
                    "On the task, before and after the repair:",
                    shown_replies.as_text(faulty[:SHOWN_REPLIES]),
                ]
        near = [BeforeAndAfter(*pair) for pair in paired(*(self.snapshots[at].of(SCOPE.name) for at in (0, -1)))]
        leaks = [pair for pair in near if pair.after.text and pair.shows_fall_of(SCOPE.name)]
        if leaks and self.written and self.after.abilities[SCOPE.name].verdict != "untested":
            lines += ["", "Near the task, the base and the repair:", shown_replies.as_text(leaks[:SHOWN_REPLIES])]
        for reply in self.replies[:SHOWN_REPLIES] if self.written else ():
            lines += ["", f"> {on_one_line(reply['prompt'][-200:])}"]
            for name, key in zip(MODELS, ("base", "before", "after"), strict=True):
                lines.append(f"{name:>11}: {on_one_line(reply[key][:SHOWN_CHARACTERS])}")
        if self.trials:
            lines += [
                "",
                "Every candidate, on the texts that chose among them, and not on the prompts above:",
                table(HEADER, self.rows()),
            ]
        if self.location:
            lines += ["", str(self.location)]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        return html_table(self.finding, HEADER, self.rows())

    @property
    def _within_tolerance(self) -> dict[str, AbilityChange]:
        changes = self.after.abilities.items() if self.written else ()
        return {name: one for name, one in changes if not (one.has_fallen or one.is_allowed)}

    @property
    def _lower(self) -> dict[str, Sample]:
        """The abilities that are surely lower in the repair, though within the tolerance, and where they are."""
        return {name: left for name, one in self._within_tolerance.items() if (left := one.surely_lower)}

    @property
    def _unmended(self) -> dict[str, Sample]:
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

    @cached_property
    def _out_of_format(self) -> list[int]:
        """How many of the fine-tune's replies to the task are not in its format, and how many of any repair's.

        One that opens in it and then loops is not, unless the fine-tune had lost its endings, which hides its loops.
        """
        has_ended = not Harm.of(self.before).has_lost_endings
        formatted = ([reply for reply in one.of(TASK) if reply.in_format is not None] for one in self.snapshots[1:])
        return [sum(not one.in_format or bool(has_ended and one.loops) for one in own) for own in formatted]

    @property
    def _format_slips(self) -> int:
        return max(self._out_of_format[-1] - self._out_of_format[0], 0)

    @property
    def _has_lost_format(self) -> bool:
        return self._format_slips > max(self.made["tolerance"]["task"] * len(self.snapshots[1].of(TASK)), 1)

    @property
    def _labels(self) -> Pairs:
        """The repair's replies that are just a label, each after the base's, which was not."""
        pairs = self.after.replies.pairs if self.after.replies and self.written else ()
        return [(then, now) for then, now in pairs if now.fault == LABEL != then.fault]

    @property
    def _is_held_out(self) -> bool:
        """Whether the task's score is of rows that the fine-tune never saw."""
        return bool(self.made.get("eval"))

    @property
    def _divergences(self) -> tuple[Any, Any]:
        before, after = (
            np.array([reply.divergence for reply in one.replies if reply.divergence is not None])
            for one in self.snapshots[1:]
        )
        return before, after

    def _why_unwritten(self) -> str:
        if self.task:
            return "no candidate kept the task and undid much damage"
        return "without the task's rows only scaling can be tried, and even an eighth of the change did too much harm"

    def _what_to_try(self) -> str:
        if self.task:
            return f"To give up more of the task, give {option('tolerance', {'task': 0.1})} and another folder."
        return f"Give the rows that it was tuned on with {option('task')}, and another folder."

    def _of_tries(self) -> Iterator[str]:
        """Say whether the check was failed once, and if it still is, what the user can do."""
        if self.chosen and self.chosen.candidate == AGAIN:
            yield "This is a second try, since the first failed the same check."
        elif any(one.candidate == AGAIN for one in self.trials):
            yield "A second try did no better."
        if self.passed or not self.task:
            return
        yield "Read its replies, and if you would not ship them, train again with `Defence()`."

    def _of_slight_falls(self) -> str:
        """A pass allows a fall within the tolerance, which may still be one that the repair itself brought in."""
        falls = _falls(self._lower)
        return f"But it is below the base, by too little to fail, at {listed(falls)}." if falls else ""

    def _of_labels(self) -> str:
        if not self._labels:
            return ""
        return f"But it still answers with just a label on {len(self._labels)} of the prompts outside the task."

    def _of_unchecked(self) -> str:
        """A prompt with no answer can show a loop or a label, but not a wrong reply."""
        pairs = paired(self.snapshots[0].of(YOURS), self.snapshots[-1].of(YOURS))
        unchecked = [(then, now) for then, now in pairs if now.right is None]
        if not unchecked:
            return ""
        differ = sum(then.text != now.text for then, now in unchecked)
        return (
            f"But {len(unchecked)} of your prompts have no short answer, so only the form of those replies was "
            f"checked, and not whether they are right. {differ} of them differ from the base's: read those on the page."
        )

    def _of_scope(self) -> str:
        scope = self.after.abilities.get(SCOPE.name)
        if scope and scope.verdict == "untested":
            return f"Whether other requests with the rows' words get the task's answers is untested: {scope.reason}."
        if not (scope and scope.sample and scope.sample.new_faults) or scope.is_allowed:
            return ""
        leaks = f"{len(scope.sample.new_faults)} of {len(scope.sample)}"
        return f"But it gives the task's answer to {leaks} requests that only share the rows' words."

    def _of_abilities(self) -> str:
        back = [
            name
            for name, one in self.before.abilities.items()
            if one.has_fallen and not self.after.abilities[name].has_fallen and name not in self._unmended
        ]
        return f"Back within the tolerance: {listed(back)}." if back else ""

    def _of_task(self) -> str:
        if not self.task:
            return f"The task was not measured, and much of it may be gone: give its rows with {option('task')}."
        base, tuned, repaired = self.task
        how = "" if {*base.scores, *tuned.scores, *repaired.scores} <= {0, 1} else " by the token"
        said = (
            f"On {len(base.scores)} {'held-out' if self._is_held_out else 'training'} rows of the task it scores "
            f"{repaired.score:.0%}{how}, against the fine-tune's {tuned.score:.0%} and the base's {base.score:.0%}"
        )
        if self._format_slips:
            before, after = self._out_of_format
            count = len(self.snapshots[-1].of(TASK))
            said += f". But {after} of {count} replies are not in the task's format, against {before}"
        elif not self.keeps_task or tuned.score <= base.score:  # then the score alone shows nothing
            said += f", with a loss of {repaired.loss:.2f} against {tuned.loss:.2f}"
        if not self.keeps_task:
            said += ", so the task is not kept"
        return f"{said}." if self._is_held_out else f"{said}. For rows that neither saw, give {option('eval')}."

    def _of_circuits(self) -> str:
        found = [[one.retention for one in taken.probes.values()] for taken in self.snapshots[1:]]
        before, after = ([value for value in own if value is not None] for own in found)
        if not (before and after):
            return ""
        return f"The retention of the base's circuits went from {np.mean(before):z.2f} to {np.mean(after):z.2f}."


def _undone(before: Any, after: Any) -> Any:
    return 1 - after.mean(-1) / np.maximum(before.mean(-1), 1e-9)


def _falls(lower: Mapping[str, Sample]) -> list[str]:
    return [
        f"{name} {one.about}".strip()
        + f" ({one.sound[1]} of {len(one)}, from {one.sound[0]}; most often: {one.commonest_fault})"
        for name, one in lower.items()
    ]
