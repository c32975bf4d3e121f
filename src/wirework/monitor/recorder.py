"""Measures a model's probes at a step, and keeps the run folder. The monitor, `watch` and `grok` all use it."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

from wirework.circuit.circuit import read_circuit
from wirework.errors import InputError, warn
from wirework.inputs.probe import Probe
from wirework.model.language_model import LanguageModel
from wirework.monitor.accuracy import majority
from wirework.monitor.events import Rules, events_at
from wirework.monitor.history import FILE, History, read_history, write_history
from wirework.monitor.live_page import LivePage
from wirework.monitor.milestones import Measurement, Milestone, curve
from wirework.monitor.readings import Figures, Moment, Reading
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.similarity.kernels import retention
from wirework.store.earlier import same_setting

T = TypeVar("T")
DECISIVE = ("data_fingerprint", "rows", "metric", "graph", "seed", "bos", "chat", "max_tokens", "by")
"""The settings of a probe that must not change when a run resumes."""


class Recorder:
    """A context manager, which holds the folder. Every process makes the same calls."""

    def __init__(
        self,
        probes: Mapping[str, Probe],
        readings: Sequence[Reading],
        folder: RunFolder,
        runtime: Runtime = DEFAULT,
        *,
        settings: Mapping[str, Any] | None = None,
        made: Mapping[str, Any] | None = None,
        rules: Rules | None = None,
        announce: bool = True,
    ) -> None:
        """A run resumes only under the same `settings`, while `made` is merely shown. `announce` warns of events."""
        assert folder.path is not None
        self.probes, self.readings, self.folder, self.runtime = probes, readings, folder, runtime
        self.announce, self.page = announce, LivePage(folder)
        of_readings = {key: value for reading in readings for key, value in reading.settings.items()}
        described = {
            name: {"majority": majority(probe.task.examples), **probe.settings, "notes": list(probe.notes)}
            for name, probe in probes.items()
        }
        for one in described.values():
            del one["model"]  # that changes from milestone to milestone
        self.history = History(folder.path, described, (), rules or Rules(), {**(made or {}), **of_readings})
        self.settings = {**(settings or {}), **asdict(self.history.rules), **of_readings, "probes": list(probes)}
        self.settings |= {f"{name} {key}": described[name].get(key) for name in probes for key in DECISIVE}
        self.saves_in: Path | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        def earlier_milestones() -> Sequence[Milestone]:
            path = self.history.folder
            milestones = read_history(path).milestones if (path / FILE).exists() else ()
            self._require_same_rows(milestones)
            return milestones

        with ExitStack() as held:
            held.enter_context(self.folder.held(self.settings))
            self.history = replace(self.history, milestones=self.runtime.processes.on_main(earlier_milestones))
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            if self.runtime.processes.is_main and self.history.milestones:
                survive("write its page", lambda: self.page.update(self.history, last=True))

    def rewind(self, step: int) -> None:
        """Drop the milestones from `step` on, which training is about to pass again.

        A run that starts over may be another run, so the old one is first set aside whole.
        """
        old, folder = self.history.milestones, self.history.folder
        self.history = replace(self.history, milestones=tuple(one for one in old if one.step < step))

        def drop() -> None:
            if len(old) > 1 and not self.history.milestones:
                aside = next(path for n in count(1) if not (path := folder / "earlier" / str(n)).exists())
                shutil.copytree(folder / "circuits", aside / "circuits")
                for name in ("run.json", FILE):
                    shutil.copy(folder / name, aside / name)
            write_history(self.history)
            for file in folder.glob("circuits/*/*.circuit"):
                if int(file.stem) >= step:
                    file.unlink()

        if self.runtime.processes.is_main and len(self.history.milestones) < len(old):
            survive("drop its later milestones", drop)

    def measure(
        self, model: LanguageModel, step: int, checkpoint: str | None = None, stamp: str | None = None
    ) -> Milestone:
        """Read every probe. One that fails warns and is recorded as missing; nothing here raises."""
        readings, missing = {}, {}
        for done, name in enumerate(self.probes):
            self.runtime.progress(f"Measuring step {step}", done, len(self.probes))
            try:
                readings[name] = self._read(model, name, step, checkpoint)
            except Exception as error:
                missing[name] = cause_of(error)
        self.runtime.progress(f"Measuring step {step}", len(self.probes), len(self.probes))
        path = str(Path(checkpoint).resolve()) if checkpoint and Path(checkpoint).is_dir() else None
        if self.saves_in:
            path = str(self.saves_in.resolve() / f"checkpoint-{step}")
        return self.record(Milestone(step, readings, missing, checkpoint=checkpoint, stamp=stamp, path=path))

    def record(self, milestone: Milestone) -> Milestone:
        """Put a milestone in its place, and work out retention and events from there on."""
        earlier = [one for one in self.history.milestones if one.step < milestone.step]
        later = [one for one in self.history.milestones if one.step > milestone.step]
        milestones = list(earlier)
        if self.runtime.processes.is_main:
            for one in (milestone, *later):
                milestones.append(survive("look for events", partial(self._judged, milestones, one)) or one)
        new = self.runtime.processes.broadcast(milestones[len(earlier) :])
        self.history = replace(self.history, milestones=(*earlier, *new))
        if self.runtime.processes.is_main:
            for name, cause in milestone.missing.items():
                warn(f"{name} could not be measured at {milestone.label}, and is recorded as missing: {cause}")
            if self.announce:
                self.runtime.announce(f"Step {event.step:,}: {event.text}" for event in new[0].events)
            survive("write its milestones", lambda: write_history(self.history))
            survive("write its page", lambda: self.page.update(self.history))
        return new[0]

    def _require_same_rows(self, milestones: Sequence[Milestone]) -> None:
        """A column's values, a function or a tokenizer can change under the same name. Each circuit records them."""
        for name, probe in self.probes.items():
            steps = curve(milestones, name, "stability")[0]
            if not steps or not (path := self.history.circuit_path(steps[0], name)).exists():
                continue
            held, now = read_circuit(path).made, {**probe.settings, "subtask_fingerprint": probe.subtask_fingerprint}
            changes = {
                "subtask_fingerprint": f"fall into other subtasks (by {now.get('by')})",
                "token_fingerprint": "come to other tokens",
            }
            for key, change in changes.items():
                if not same_setting(key, held, now[key]):
                    raise InputError(
                        f"The rows of {name} {change} than when {self.history.folder} measured them. "
                        "Give another folder."
                    )

    def _read(self, model: LanguageModel, name: str, step: int, checkpoint: str | None) -> Measurement:
        moment, figures = Moment(model, step, name, self.probes[name], self.runtime.quiet()), Figures()
        for reading in self.readings:
            figures |= reading.read(moment)
        circuit = figures.pop("circuit", None)
        if circuit is not None and self.runtime.processes.is_main:
            made = {**circuit.made, "model": checkpoint or model.name, "step": step}
            replace(circuit, made=made).save(self.history.circuit_path(step, name))
        return Measurement(**figures)

    def _judged(self, earlier: Sequence[Milestone], milestone: Milestone) -> Milestone:
        rules, readings = self.history.rules, dict(milestone.probes)
        for name, reading in readings.items():
            if steps := curve(rules.since_reference([*earlier, milestone]), name, "stability")[0]:
                ends = (read_circuit(self.history.circuit_path(step, name)) for step in (steps[0], steps[-1]))
                readings[name] = replace(reading, retention=retention(*(end.scores for end in ends)))
        milestone = replace(milestone, probes=readings)
        return replace(milestone, events=events_at([*earlier, milestone], rules))


def survive(what: str, job: Callable[[], T]) -> T | None:
    """A full disk must not end the user's training. The next milestone writes everything again."""
    try:
        return job()
    except Exception as error:
        warn(f"The monitor could not {what}: {cause_of(error)}")
        return None


def cause_of(error: Exception) -> str:
    return (str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")[:300]
