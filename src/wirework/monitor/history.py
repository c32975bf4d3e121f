"""A run's milestones and what they say, and their place in a run folder."""

import html
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from wirework.circuit.circuit import Circuit, read_circuit
from wirework.engine.score import Score
from wirework.errors import InputError, choose
from wirework.monitor import findings
from wirework.monitor.correlation import Correlation, correlate
from wirework.monitor.events import Rules
from wirework.monitor.milestones import VALIDATION, Event, Milestone, curve, series
from wirework.store.arrays import require_format
from wirework.store.atomic import write_text
from wirework.store.run import read_json
from wirework.text import printable, table

FORMAT = 1
FILE = "history.json"
HEADER = ["probe", "steps", "accuracy", "loss", "stability", "ceiling", "retention"]


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """A model's probes over the steps of its training. Circuits stay in the folder until asked for."""

    folder: Path
    probes: Mapping[str, Mapping[str, Any]]
    """How each was made, by name."""
    milestones: Sequence[Milestone]
    rules: Rules
    made: Mapping[str, Any]

    @property
    def events(self) -> list[Event]:
        return [event for milestone in self.milestones for event in milestone.events]

    @property
    def correlations(self) -> dict[str, Correlation]:
        """Of each probe's stability with validation accuracy."""
        found = {}
        for probe in self.probes:
            both = [one for one in self.milestones if VALIDATION in one.probes and probe in one.probes]
            (steps, stability), accuracy = curve(both, probe, "stability"), curve(both, VALIDATION, "accuracy")[1]
            if correlation := correlate(steps, stability, accuracy):
                found[probe] = correlation
        return found

    @property
    def verdict(self) -> findings.Verdict:
        """What got worse since the reference, and which milestone to keep."""
        return findings.verdict(self.milestones, list(self.probes), self.rules)

    @property
    def finding(self) -> str:
        story = findings.of_grokking(self.milestones, self.correlations), findings.of_forgetting(self.verdict)
        told = " ".join(filter(None, (*story, findings.of_reference(self.milestones, self.rules))))
        if missing := findings.of_missing(self.milestones):
            return f"{missing} As last measured: {told}" if any(story) else missing
        return told or "There is nothing to compare yet: no probe has been read twice."

    def circuit_at(self, step: int, probe: str | None = None) -> Circuit:
        """The circuit at a milestone, for the first probe unless one is named."""
        probe = probe or next(iter(self.probes))
        choose(self.probes, probe, "probe")
        if step not in (steps := series(self.milestones, probe)[0]):
            nearest = f" The nearest is {min(steps, key=lambda other: abs(other - step))}." if steps else ""
            raise InputError(f"{probe} was not measured at step {step}.{nearest}")
        return read_circuit(self.circuit_path(step, probe))

    def circuit_path(self, step: int, probe: str) -> Path:
        """Probes' folders are numbered, since their names are users' text."""
        return self.folder / "circuits" / str(list(self.probes).index(probe)) / f"{step}.circuit"

    def to_json(self) -> dict[str, Any]:
        verdict = self.verdict
        keep = verdict.keep
        return {
            "finding": self.finding,
            "worse": [
                {"probe": x.probe, "p_value": x.p_value, "before": x.before.to_json(), "after": x.after.to_json()}
                for x in verdict.worse
            ],
            "keep": keep
            and {"step": keep.step, "checkpoint": keep.checkpoint or keep.path, "unharmed": verdict.unharmed},
            "events": list(map(asdict, self.events)),
            "correlations": {name: {**asdict(x), "first": x.first} for name, x in self.correlations.items()},
            "milestones": [milestone.to_json() for milestone in self.milestones],
            "probes": {name: dict(made) for name, made in self.probes.items()},
            "made": {**self.made, **asdict(self.rules)},
        }

    def rows(self) -> list[list[str]]:
        """Each probe at the reference and at its last reading, under HEADER."""
        rows = []
        for probe in self.probes:
            steps, readings = series(self.rules.since_reference(self.milestones) or self.milestones, probe)
            if readings:
                stride = max(len(readings) - 1, 1)
                ends, span = readings[::stride], " to ".join(f"{step:,}" for step in steps[::stride])
                forms = {"accuracy": ".0%", "loss": ".2f", "stability": "z.2f"}
                cells = [" to ".join(_shown(getattr(x, name), form) for x in ends) for name, form in forms.items()]
                cells.append(" to ".join(dict.fromkeys(x.ceiling_text for x in ends)))
                rows.append([probe, span, *cells, _shown(ends[-1].retention, "z.2f")])
        return rows

    def __repr__(self) -> str:
        events = [f"step {event.step:,}, {event.kind}: {event.text}" for event in self.events]
        about = f"Edges are scored by {Score.recorded(self.made)}."
        return "\n".join(
            [printable(self.finding), table(HEADER, self.rows()), printable(about), *map(printable, events)]
        )

    def _repr_html_(self) -> str:
        lines = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in [HEADER, *self.rows()])
        return f"<p>{html.escape(self.finding)}</p><table>{''.join(f'<tr>{x}</tr>' for x in lines)}</table>"


def _shown(figure: float | None, form: str) -> str:
    return "-" if figure is None else format(figure, form)


class _Stored(BaseModel, allow_inf_nan=False):
    probes: dict[str, dict[str, Any]]
    milestones: tuple[Milestone, ...]
    rules: Rules
    made: dict[str, Any]


def write_history(history: History) -> None:
    """The whole file at once, after its circuits, so that a reader or a kill never finds half a milestone."""
    content = {"kind": "history", "format": FORMAT} | {name: getattr(history, name) for name in _Stored.model_fields}
    write_text(history.folder / FILE, json.dumps(content, default=vars, allow_nan=False) + "\n")


def read_history(folder: Path) -> History:
    """The milestones so far: the run need not have ended."""
    if not (path := folder / FILE).exists():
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
    return history
