"""A repair as it is shown: its sentences, its tables, its replies and its JSON."""

from dataclasses import asdict
from typing import Any

from wirework.assistant import shown_replies
from wirework.assistant.abilities.scope import SCOPE
from wirework.assistant.abilities.task import TASK
from wirework.assistant.graded_reply import paired
from wirework.assistant.repair.summary import summary
from wirework.assistant.repair.verdict import MODELS, Verdict
from wirework.assistant.shown_replies import BeforeAndAfter
from wirework.text import html_table, on_one_line, printable, table

SHOWN_REPLIES = 3
FROM_ROWS = (TASK, SCOPE.name)
"""The abilities whose prompts hold the words of the task's rows, and so are not stored."""
ABILITY_HEADER = ["ability", *MODELS, "verdict"]
HEADER = ["candidate", "strength", "damage", "task score", "task loss", ""]


class Repair(Verdict):
    """A repair of a fine-tune, or why none was written. `Verdict` has its fields."""

    @property
    def finding(self) -> str:
        """What the repair comes to, in a few sentences. What is still broken comes first."""
        return summary(self)

    @property
    def abilities(self) -> dict[str, dict[str, Any]]:
        """For each ability, the fine-tune's verdict (`before`) and the repair's (`after`), as `watch` gives them."""
        after = self.after.abilities if self.written else {}
        return {
            name: {"before": change.to_json(), "after": after[name].to_json() if name in after else None}
            for name, change in self.before.abilities.items()
        }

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

        The repair's labels and copies come first, with what is still surely lower and a reply that newly strays. Then
        come its faulty replies if it is still worse, or else those that the fine-tune broke.
        """
        if self.before.replies is None or self.after.replies is None:
            return []
        tuned, repaired = (
            {id(then): BeforeAndAfter(then, now) for then, now in one.pairs}
            for one in (self.before.replies, self.after.replies)
        )
        leading = self.before.replies if self.after.passed else self.after.replies
        order = [id(pair.before) for pair in shown_replies.a_few_first(leading, 2 * SHOWN_REPLIES)]
        lower = (self.unmended or self.lower) if self.after.passed else {}
        left = [key for key, pair in repaired.items() if any(map(pair.shows_fall_of, lower))]
        strays = [id(then) for then, _ in self.strays if then.ability not in FROM_ROWS][:1]
        first = [*(id(then) for then, _ in (*self.labels, *self.copies)), *left, *strays][: SHOWN_REPLIES - 1]
        order = list(dict.fromkeys([*first, *order]))
        order = [key for key in order if key in tuned and tuned[key].before.ability not in FROM_ROWS]
        return [(tuned[key], repaired[key] if self.written else None) for key in order]

    def to_json(self) -> dict[str, Any]:
        """Return the repair as plain values, which `--json` prints.

        Returns:
            A dict of `finding`, `written`, `undone`, `interval`, `passed`, `abilities`, `task`, `manner`, `chosen`,
            `trials`, `replies`, `probes`, `location` and `made`.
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
            "task": {**task, "rows": len(self.task[0].scores), "held_out": self.is_held_out} if task else None,
            "manner": list(self.manner),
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
            if name == TASK and self.task:  # a reply that cannot be checked is sound, so that share would flatter
                scores = [f"{one.score:.0%}" for one in self.task]
                rows.append([name, *scores, "kept" if self.keeps_task else "not kept"])
                continue
            before = self.before.abilities[name]
            is_mended = before.has_fallen and not after.has_fallen
            shown = before if is_mended and before.sample and before.sample.about in after.samples else after
            sample = self.unmended.get(name, shown.sample)
            if sample and (shown is before or name not in self.untested):
                samples = [one.samples.get(sample.about) for one in (before, after)]
                shares = [f"{one.sound[1] / len(one):.0%}" if one else "-" for one in samples]
                label = f"{name} ({sample.about})" if sample.about else name
                verdict = "still lower" if name in self.unmended else after.verdict
                of_base = samples[1] or sample  # the repair may have been asked more prompts than the fine-tune
                rows.append([label, f"{of_base.sound[0] / len(of_base):.0%}", *shares, verdict])
        return rows

    def _lost_on_task(self) -> list[BeforeAndAfter]:
        """Return the task's replies that are faulty, or if it was lost without any, those that changed.

        The folder lacks these.
        """
        if not (self.written and self.after.replies) or (self.passed and not self.format_slips):
            return []
        both = paired(self.snapshots[1].of(TASK), self.snapshots[-1].of(TASK))
        pairs = [BeforeAndAfter(then, now) for then, now in both if now.text]
        faulty = [pair for pair in pairs if pair.new_faults or pair.after.ending]
        if faulty or self.keeps_task:
            return faulty
        return [pair for pair in pairs if pair.after.text != pair.before.text]

    def __repr__(self) -> str:
        lines = [self.finding]
        if self.written and self.after.abilities:
            lines += ["", table(ABILITY_HEADER, self.ability_rows())]
        if lost := self._lost_on_task():
            lines += ["", "On the task, before and after the repair:", shown_replies.as_text(lost[:SHOWN_REPLIES])]
        near = [BeforeAndAfter(*pair) for pair in paired(*(self.snapshots[at].of(SCOPE.name) for at in (0, -1)))]
        leaks = [pair for pair in near if pair.after.text and pair.shows_fall_of(SCOPE.name)]
        if leaks and self.written and self.after.abilities[SCOPE.name].verdict != "untested":
            lines += ["", "Near the task, the base and the repair:", shown_replies.as_text(leaks[:SHOWN_REPLIES])]
        for reply in self.replies[:SHOWN_REPLIES] if self.written else ():
            lines += ["", f"> {on_one_line(reply['prompt'][-200:])}"]
            for name, key in zip(MODELS, ("base", "before", "after"), strict=True):
                lines.append(f"{name:>11}: {on_one_line(shown_replies.shortened(reply[key]))}")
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
