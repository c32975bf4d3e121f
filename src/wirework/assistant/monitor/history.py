"""A run's milestones and what they say, and their place in a run folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from wirework.assistant import shown_replies
from wirework.assistant.ability_change import AbilityChange
from wirework.assistant.ability_table import ABILITY_HEADER, ability_rows, table_of_abilities
from wirework.assistant.causes import Cause
from wirework.assistant.diff import Diff
from wirework.assistant.explanation import diagnoses
from wirework.assistant.graded_reply import paired
from wirework.assistant.location import Location
from wirework.assistant.monitor import findings
from wirework.assistant.monitor.choice import Choice, choose_checkpoint, unmeasured
from wirework.assistant.monitor.events import Rules, diff_over
from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.monitor.next_step import WHY_BLAME, NextStep, next_step
from wirework.assistant.reply_change import ReplyChange
from wirework.assistant.sentences import details, headline, of_task
from wirework.circuit.circuit import Circuit, read_circuit
from wirework.engine.score import Score
from wirework.errors import InputError, choose
from wirework.store.arrays import require_format
from wirework.store.atomic import write_text
from wirework.store.run import read_json
from wirework.text import html_table, printable, table
from wirework.tracking.correlation import Correlation, correlate
from wirework.tracking.diagnosis import Diagnosis, of_diagnoses
from wirework.tracking.events import ALARMS
from wirework.tracking.measurement import Measurement
from wirework.tracking.steps import VALIDATION, Event, curve, having, kept_skills, series
from wirework.tracking.tracker import circuit_path

FORMAT = 3
FILE = "history.json"
SHOWN_REPLIES = 3
HEADER = ["probe", "steps", "accuracy", "loss", "overlap", "stability", "ceiling", "retention"]
ABOUT_PROBES = "A probe is a small set of rows with answers, on which every model is measured."
ABOUT_CIRCUITS = (
    "Overlap is the share of their strongest edges that its subtasks have in common, and stability is how alike they "
    "rank all edges. The ceiling is the stability of random subtasks, and retention is how like the first circuit "
    "the last one is."
)


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """A model's probes over the steps of its training. Circuits stay in the folder until asked for.

    Attributes:
        folder: The run's folder.
        probes: How each probe was made, by its name.
        milestones: What was measured at each step, in order.
        rules: The thresholds of the run's events.
        made: The model and the settings of the run.
        judged_step: The step that the verdict is about, where that is not the last.

    Example:
        >>> history = ww.watch(adapter, out="watched", probes="addition", limit=12)
        >>> len([milestone.probes["addition"].loss for milestone in history.milestones])
        2
    """

    folder: Path
    probes: Mapping[str, Mapping[str, Any]]
    milestones: Sequence[Milestone]
    rules: Rules
    made: Mapping[str, Any]
    judged_step: int | None = None

    @property
    def events(self) -> list[Event]:
        """Every milestone's events, in order."""
        return [event for milestone in self.milestones for event in milestone.events]

    @property
    def reads_circuits(self) -> bool:
        """Whether the run reads circuits, or only such figures as any language model gives."""
        return any(one.has_circuit for milestone in self.milestones for one in milestone.probes.values())

    @property
    def correlations(self) -> dict[str, Correlation]:
        """The correlation of each probe's stability with validation accuracy, where the run is long enough."""
        found = {}
        for probe in self.probes:
            both = having(self.milestones, probe, VALIDATION)
            steps, stability = curve(both, probe, "stability")
            accuracy = curve(both, VALIDATION, "accuracy")[1]
            if correlation := correlate(steps, stability, accuracy):
                found[probe] = correlation
        return found

    @property
    def judged(self) -> list[Milestone]:
        """The milestones up to the one that the verdict is about."""
        return [one for one in self.milestones if self.judged_step is None or one.step <= self.judged_step]

    @property
    def compared(self) -> list[Milestone]:
        """The milestones from the reference to the one that the verdict is about."""
        return self.rules.since_reference(self.judged)

    @cached_property
    def diff(self) -> Diff:
        """What got worse since the reference."""
        return diff_over(self.compared, self.rules)

    @property
    def choice(self) -> Choice:
        """Which milestone to keep."""
        return choose_checkpoint(self.compared, self.rules)

    @property
    def not_measured(self) -> list[str]:
        """The checkpoints that a monitored Trainer saved after the milestone that is judged, and that have none."""
        if "every" not in self.made or not self.compared:
            return []
        last = self.compared[-1].step
        later = {step: name for step, name in unmeasured(self.milestones).items() if step > last}
        return [name for step, name in later.items() if self.judged_step in (None, step)]

    @property
    def abilities(self) -> Mapping[str, AbilityChange]:
        """For an assistant, the verdict on each ability, by its name."""
        return self.diff.abilities

    @property
    def causes(self) -> Sequence[Cause]:
        """What is amiss in the files of the checkpoint that is judged, each with its fix."""
        return self.judged[-1].causes if self.judged else ()

    @property
    def failing(self) -> list[Cause]:
        """The causes that keep it from passing, whatever its replies were."""
        return self.rules.failing(self.judged[-1]) if self.judged else []

    @property
    def passed(self) -> bool:
        """Whether the last model and the reference were both measured in full, and nothing got worse."""
        if not self.diff.passed or self.not_measured or self.failing:
            return False
        return not (self.compared[0].missing or self.compared[-1].missing)

    @property
    def replies(self) -> list[dict[str, Any]]:
        """Each `prompt`, with its reply `before` and `after` training. Those that changed most come first."""
        return [pair.to_json() for pair in shown_replies.most_changed(self.diff.replies)]

    @property
    def diagnoses(self) -> list[Diagnosis]:
        """For each harmed skill, whether it was lost or only overridden."""
        return diagnoses(self.diff, self.probes)

    @property
    def location(self) -> Location | None:
        """Where the last milestone's damage and gain lie, if `locate` was asked for."""
        return self.judged[-1].location if self.judged else None

    @property
    def next_step(self) -> NextStep | None:
        """What to do now, and the line that does it."""
        return next_step(self.diff, self.choice, self.judged, self.rules, self.made, self.folder)

    @property
    def sentences(self) -> list[str]:
        """What the run comes to. The first sentence is the verdict."""
        verdict = [headline(self.diff), *details(self.diff)]
        failing = [cause.text for cause in self.failing]
        if failing and not self.diff.worse:
            verdict = [
                f"It cannot ship as it was {'served' if self.made.get('served') else 'saved'}. {failing[0]}",
                *failing[1:],
                *verdict,
            ]
        else:
            verdict += failing
        forgetting = [
            *verdict,
            *(cause.text for cause in self.causes if cause not in self.failing),
            of_diagnoses(self.diagnoses),
            of_task(self.diff),
        ]
        if self.made.get("served"):
            forgetting.append("There is no divergence, since a server gives no log-probabilities for another's reply.")
        else:
            forgetting += [findings.of_gain(self.compared, "every" in self.made), self.choice.advice]
        told = [part for part in (findings.of_grokking(self.milestones, self.correlations), *forgetting) if part]
        has_told = bool(told)
        told.append(findings.of_reference(self.judged, self.rules))
        if self.compared and len(self.judged) < len(self.milestones):
            told.append(f"This is about {self.compared[-1].label}, though later steps were measured too.")
        if gap := findings.of_missing(self.compared or self.judged) or findings.of_unmeasured(self.not_measured):
            told = [gap, f"As last measured: {told[0]}", *told[1:]] if has_told else [gap]
        return [part for part in told if part] or ["There is nothing to compare yet: nothing has been read twice."]

    @property
    def finding(self) -> str:
        """What the run comes to, in a few sentences."""
        return " ".join(self.sentences)

    @property
    def latest(self) -> str:
        """One short line on the newest milestone."""
        return findings.of_milestone(self.milestones[-1], self.diff)

    def circuit_at(self, step: int, probe: str | None = None) -> Circuit:
        """Read a probe's circuit at one milestone from the run's folder.

        Args:
            step: The milestone's step.
            probe: The probe's name. By default it is the first.

        Returns:
            The circuit, with a score for every edge.

        Example:
            >>> history = ww.watch(adapter, out="watched", probes="addition", limit=12)
            >>> ww.compare(history.circuit_at(0), history.circuit_at(1)).spearman < 1
            True
        """
        probe = probe or next(iter(self.probes))
        choose(self.probes, probe, "probe")
        if not self.reads_circuits:
            raise InputError(f"The run in {self.folder} measured no circuits.")
        steps = curve(self.milestones, probe, "stability")[0]
        if not steps and probe in self.rules.unjudged:
            raise InputError(f"The circuit of {probe} is read only if that got worse, or with circuits=True.")
        if step not in steps:
            nearest = f" The nearest is {min(steps, key=lambda other: abs(other - step))}." if steps else ""
            raise InputError(f"{probe} was not measured at step {step}.{nearest}")
        return read_circuit(self.circuit_path(step, probe))

    def circuit_path(self, step: int, probe: str) -> Path:
        return circuit_path(self.folder, self.probes, probe, step)

    def to_json(self) -> dict[str, Any]:
        """Return the run as plain values, which `--json` prints.

        Returns:
            A dict of `finding`, `passed`, `abilities`, `causes`, `worse`, `replies`, `diagnoses`, `location`, `keep`,
            `next`, `events`, `correlations`, `milestones`, `probes` and `made`.

        Example:
            >>> ww.watch(adapter, out="watched", probes="addition", limit=12).to_json()["keep"]["step"]
            1
        """
        rules = asdict(self.rules) | {"allow": list(self.rules.allow), "unjudged": list(self.rules.unjudged)}
        choice = self.choice
        keep = None
        if choice.keep is not None:
            checkpoint = choice.keep.checkpoint or choice.keep.path
            keep = {"step": choice.keep.step, "checkpoint": checkpoint, "unharmed": choice.unharmed}
        return {
            "finding": self.finding,
            "passed": self.passed,
            "abilities": {name: change.to_json() for name, change in self.abilities.items()},
            "causes": [asdict(cause) for cause in self.causes],
            "worse": [change.to_json() for change in self.diff.worse],
            "replies": self.replies,
            "diagnoses": [asdict(diagnosis) for diagnosis in self.diagnoses],
            "location": self.location and asdict(self.location),
            "keep": keep,
            "next": self.next_step.line if self.next_step else None,
            "events": [asdict(event) for event in self.events],
            "correlations": {name: {**asdict(one), "first": one.first} for name, one in self.correlations.items()},
            "milestones": [milestone.to_json() for milestone in self.milestones],
            "probes": {name: dict(made) for name, made in self.probes.items()},
            "made": {**self.made, **rules},
        }

    @property
    def header(self) -> list[str]:
        """The names of the columns of `rows`."""
        return HEADER if self.reads_circuits else HEADER[: HEADER.index("overlap")]

    def rows(self) -> list[list[str]]:
        """Return a table's row for each probe, with its figures at the reference and at its last measurement."""
        milestones = self.compared or self.milestones
        rows = []
        for probe in self.probes:
            measured = having(milestones, probe)
            if not measured:
                continue
            if len(measured) > 1:
                measured = [measured[0], measured[-1]]
            steps, ends = series(measured, probe)
            row = [probe, " to ".join(f"{step:,}" for step in steps)]
            row += [_shown(ends, "accuracy", ".0%"), _shown(ends, "loss", ".2f")]
            if self.reads_circuits:
                ceilings = " to ".join(dict.fromkeys(end.ceiling_text for end in ends))
                row += [_shown(ends, "overlap", ".0%"), _shown(ends, "stability", "z.2f")]
                row += [ceilings, _shown(ends[-1:], "retention", "z.2f")]
            rows.append(row)
        return rows

    def __repr__(self) -> str:
        first, *others = self.sentences if self.abilities else [self.finding]
        blocks = [first]
        if self.abilities:
            blocks += [table_of_abilities(self.abilities), self._what_next(), "\n".join(others)]
        if change := self.diff.replies:
            blocks.append(self._of_replies(change))
        if self.probes.keys() - set(self.rules.unjudged):
            scored = (
                f"\n{ABOUT_CIRCUITS} Edges are scored by {Score.recorded(self.made)}." if self.reads_circuits else ""
            )
            blocks.append(f"{table(self.header, self.rows())}\n{ABOUT_PROBES}{scored}")
        learned = self.probes.keys() - set(kept_skills(self.probes))  # on others, a circuit's change is no alarm
        events = [event for event in self.events if event.kind in ALARMS or event.probe in learned]
        if len(self.milestones) > 2 or not self.abilities:  # otherwise they only repeat the verdict
            blocks.append("\n".join(f"step {event.step:,}, {event.kind}: {event.text}" for event in events))
        blocks.append(str(self.location or ""))
        if not self.abilities:
            blocks.append(self._what_next())
        return printable("\n\n".join(block for block in blocks if block))

    def _repr_html_(self) -> str:
        if self.abilities:
            shown = html_table(self.finding, ABILITY_HEADER, ability_rows(self.abilities))
        else:
            shown = html_table(self.finding, self.header, self.rows())
        if pairs := shown_replies.a_few(self.diff.replies, SHOWN_REPLIES):
            header = ["prompt", "before", "after"]
            rows = [[pair.to_json()[key] or "" for key in header] for pair in pairs]
            shown += html_table("The replies that changed most:", header, rows)
        return shown

    def _what_next(self) -> str:
        lines = [f"To fix ({cause.kind}): {cause.fix}" for cause in self.causes]
        if step := self.next_step:
            lines += [step.why, f"    {step.line}", *([WHY_BLAME, f"    {step.blame}"] if step.blame else [])]
        return "\n".join(lines)

    def _of_replies(self, change: ReplyChange) -> str:
        """An assistant's replies are shown only as the evidence of a fall."""
        pairs = shown_replies.a_few(change, SHOWN_REPLIES)
        if self.abilities:
            return shown_replies.as_text(pairs) if change.harms else ""
        kinds = table(["kind", "prompts", *shown_replies.COLUMNS.values()], shown_replies.kind_rows(change))
        return f"{shown_replies.as_text(pairs)}\n\n{kinds}"


def _shown(measurements: Sequence[Measurement], figure: str, form: str) -> str:
    """Return one figure of the measurements as `first to last`."""
    values = [getattr(measurement, figure) for measurement in measurements]
    return " to ".join("-" if value is None else format(value, form) for value in values)


class _Stored(BaseModel, allow_inf_nan=False):
    probes: dict[str, dict[str, Any]]
    milestones: tuple[Milestone, ...]
    rules: Rules
    made: dict[str, Any]
    judged_step: int | None = None


def write_history(history: History) -> None:
    """Write the whole file at once, after its circuits, so that a reader or a kill never finds half a milestone."""
    content = {"kind": "history", "format": FORMAT} | {name: getattr(history, name) for name in _Stored.model_fields}
    write_text(history.folder / FILE, json.dumps(content, default=vars, allow_nan=False) + "\n")


def read_history(folder: Path) -> History:
    """Return the milestones that a folder holds so far. The run need not have ended."""
    path = folder / FILE
    if not path.exists():
        raise InputError(f"The run in {folder} has no milestone yet.")
    stored = read_json(path)
    require_format(path, stored, "history", FORMAT)
    try:
        history = History(folder, **dict(_Stored.model_validate(stored)))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{path} is damaged at {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
    for probe in {name for milestone in history.milestones for name in milestone.probes}:
        sizes = {(len(one.losses), len(one.right)) for one in series(history.milestones, probe)[1]}
        if probe not in history.probes or len(sizes) > 1 or 0 in sizes.pop():
            raise InputError(f"{path} is damaged: the readings of {probe} do not fit together.")
    asked = [one.replies for one in history.milestones if one.replies]
    if any(then.prompt != now.prompt for later in asked[1:] for then, now in paired(asked[0], later)):
        raise InputError(f"{path} is damaged: its milestones have different prompts.")
    if any(one.task and not (one.task.losses and one.task.right) for one in history.milestones):
        raise InputError(f"{path} is damaged: a reading of the task is empty.")
    return history
