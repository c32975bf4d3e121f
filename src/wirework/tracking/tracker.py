"""Reads a model's probes at a step, keeps their circuits in a folder, and sets each against an earlier one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wirework.circuit.circuit import read_circuit
from wirework.engine.diagnostics import chance
from wirework.errors import InputError, Topic, topic_of
from wirework.inputs.probe import Probe
from wirework.model.language_model import LanguageModel
from wirework.model.load import reload
from wirework.runtime.failures import cause_of
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.similarity.kernels import cosine, retention
from wirework.store.earlier import same_setting
from wirework.tracking.accuracy import majority
from wirework.tracking.measurement import Measurement
from wirework.tracking.readings import OF_CIRCUIT, CircuitReading, Figures, ProbeAtStep, Reading, with_rivals
from wirework.tracking.steps import TrackedStep, curve, series

DECISIVE = ("data_fingerprint", "rows", "metric", "graph", "seed", "bos", "chat", "max_tokens", "by")
"""The settings of a probe that must not change when a run resumes."""


def circuit_path(folder: Path, probes: Iterable[str], probe: str, step: int) -> Path:
    """Return where a circuit is stored. Probes' folders are numbered, since their names are users' text."""
    return folder / "circuits" / str(list(probes).index(probe)) / f"{step}.circuit"


@dataclass(frozen=True)
class Tracker:
    """Every process makes the same calls.

    Attributes:
        probes: What to measure on, by name.
        readings: What to measure at every step.
        folder: Where the circuits go.
        runtime: How to run the model.
        on_request: How to read a probe's circuit, where that is done only when someone asks.
    """

    probes: Mapping[str, Probe]
    readings: Sequence[Reading]
    folder: Path
    runtime: Runtime = DEFAULT
    on_request: CircuitReading | None = None

    @property
    def score_settings(self) -> dict[str, Any]:
        readings = [*self.readings, self.on_request] if self.on_request else self.readings
        return {key: value for reading in readings for key, value in reading.settings.items()}

    @property
    def settings(self) -> dict[str, Any]:
        """What a resumed run must repeat."""
        of_probes = {
            f"{name} {key}": probe.settings.get(key) for name, probe in self.probes.items() for key in DECISIVE
        }
        return {**self.score_settings, "probes": list(self.probes), **of_probes}

    @property
    def descriptions(self) -> dict[str, dict[str, Any]]:
        """What a result records of each probe."""
        return {name: _description(probe) for name, probe in self.probes.items()}

    def read(self, model: LanguageModel, step: int) -> TrackedStep:
        """Read every probe. One that fails is recorded as missing."""
        label = f"Measuring step {step}"
        measurements, missing = {}, {}
        for done, name in enumerate(self.probes):
            self.runtime.progress(label, done, len(self.probes))
            try:
                measurements[name] = Measurement(**self._figures(model, step, name, self.readings))
            except Exception as error:
                missing[name] = cause_of(error)
        self.runtime.progress(label, len(self.probes), len(self.probes))
        return TrackedStep(step, measurements, missing)

    def with_circuits(
        self, model: LanguageModel, step: int, measurements: Mapping[str, Measurement], names: Collection[str]
    ) -> dict[str, Measurement]:
        """Return the measurements, with the circuits of the probes that are named. No row's loss changes."""
        assert self.on_request is not None
        found = dict(measurements)
        for done, name in enumerate(names):
            self.runtime.progress("Reading circuits", done, len(names))
            figures = self._figures(model, step, name, [self.on_request])
            found[name] = replace(found[name], **{key: figures[key] for key in OF_CIRCUIT})
        self.runtime.progress("Reading circuits", len(names), len(names))
        return found

    def with_retention(self, steps: Sequence[TrackedStep]) -> dict[str, Measurement]:
        """Return the last step's measurements, with each circuit set against the first that these steps have."""
        measurements = dict(steps[-1].probes)
        for name, measurement in steps[-1].probes.items():
            if not measurement.has_circuit:
                continue
            read_at = curve(steps, name, "stability")[0]
            then, now = (read_circuit(self._path(name, step)).scores for step in (read_at[0], read_at[-1]))
            measurements[name] = replace(measurement, retention=retention(then, now), cosine=cosine(then, now))
        return measurements

    def drop_circuits(self, first_step: int) -> None:
        for file in self.folder.glob("circuits/*/*.circuit"):
            if int(file.stem) >= first_step:
                file.unlink()

    def require_same_rows(self, stored: Sequence[TrackedStep], described: Mapping[str, Mapping[str, Any]]) -> None:
        """Refuse to go on if a column's values, a function or a tokenizer has changed under the same name."""
        for name, probe in self.probes.items():
            steps, measurements = series(stored, name)
            if not steps:
                continue
            then, path = described[name], self._path(name, steps[0])
            if measurements[0].has_circuit and path.exists():
                then = read_circuit(path).made
                if not same_setting("subtask_fingerprint", then, probe.subtask_fingerprint):
                    raise self._changed_rows(name, f"fall into other subtasks (by {probe.settings.get('by')})")
            if not same_setting("token_fingerprint", then, probe.settings["token_fingerprint"]):
                raise self._changed_rows(name, "come to other tokens")

    def _changed_rows(self, name: str, change: str) -> InputError:
        return InputError(f"The rows of {name} {change} than when {self.folder} measured them. Give another folder.")

    def _path(self, name: str, step: int) -> Path:
        return circuit_path(self.folder, self.probes, name, step)

    def _figures(self, model: LanguageModel, step: int, name: str, readings: Sequence[Reading]) -> Figures:
        at = ProbeAtStep(reload(model), step, name, self.probes[name], self.runtime.quiet())
        figures = Figures()
        for reading in readings:
            figures |= reading.read(at)
        circuit = figures.pop("circuit", None)
        if circuit is not None and self.runtime.processes.is_main:
            replace(circuit, made={**circuit.made, "model": model.name, "step": step}).save(self._path(name, step))
        return figures


def _description(probe: Probe) -> dict[str, Any]:
    """Return what a history records of a probe. The model is left out, since it changes between milestones."""
    settings = {key: value for key, value in probe.settings.items() if key != "model"}
    rivalled = with_rivals(probe.pairs)
    baselines = {"majority": majority(probe.task.examples), "chance": chance(rivalled) if rivalled else None}
    return {**baselines, **settings, "notes": [note for note in probe.notes if topic_of(note) != Topic.PAIRING]}
