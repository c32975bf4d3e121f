"""Measures a model's probes at a step, and keeps the run folder. The monitor, `watch` and `grok` all use it."""

import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from wirework.assistant.monitor.events import KINDS, Rules, events_at
from wirework.assistant.monitor.history import FILE, History, read_history, write_history
from wirework.assistant.monitor.live_page import LivePage
from wirework.assistant.monitor.milestones import Measurement, Milestone, curve, series
from wirework.assistant.monitor.model_readings import ModelReading
from wirework.circuit.circuit import read_circuit
from wirework.engine.diagnostics import chance
from wirework.errors import InputError, Topic, topic_of, warn
from wirework.inputs.probe import Probe
from wirework.model.language_model import LanguageModel
from wirework.model.load import reload
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.similarity.kernels import agreement, choose_kernel, retention
from wirework.store.earlier import same_setting
from wirework.tracking.accuracy import majority
from wirework.tracking.readings import Figures, Moment, Reading, with_rivals

T = TypeVar("T")
DECISIVE = ("data_fingerprint", "rows", "metric", "graph", "seed", "bos", "chat", "max_tokens", "by")
"""The settings of a probe that must not change when a run resumes."""


class Recorder:
    """Takes a list of readings of every probe at a step, and stores them as a milestone.

    It is a context manager, which holds the folder. Every process makes the same calls.
    """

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
        announce: Collection[str] = KINDS,
        saves_in: Path | None = None,
        of_model: Sequence[ModelReading] = (),
    ) -> None:
        """Describe a run. Nothing is written until the recorder is entered.

        Args:
            probes: What to measure on, by name.
            readings: What to measure.
            folder: Where the milestones go.
            runtime: How to run the model.
            settings: What a resumed run must repeat, beside the probes', the readings' and the rules' own settings.
            made: What is merely shown of the run.
            rules: The thresholds of events.
            announce: The kinds of event to warn of.
            saves_in: The folder in which a Trainer saves its checkpoints.
            of_model: What to measure of the model as a whole.
        """
        assert folder.path is not None
        self.probes = probes
        self.readings = readings
        self.folder = folder
        self.runtime = runtime
        self.announce = announce
        self.saves_in = saves_in
        self.of_model = of_model
        self._page = LivePage(folder)
        self._held = ExitStack()

        rules = rules or Rules()
        of_readings = {key: value for reading in readings for key, value in reading.settings.items()}
        described = {name: _description(probe) for name, probe in probes.items()}
        self.history = History(folder.path, described, (), rules, {**(made or {}), **of_readings})
        self.settings = {**(settings or {}), **asdict(rules), **of_readings, "probes": list(probes)}
        del self.settings["tolerance"]  # it decides only how the measurements are judged
        self.settings |= {f"{name} {key}": described[name].get(key) for name in probes for key in DECISIVE}

    def __enter__(self) -> Self:
        with ExitStack() as held:
            held.enter_context(self.folder.held(self.settings))
            milestones = self.runtime.processes.on_main(self._resumed_milestones)
            self.history = replace(self.history, milestones=milestones)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            if self.runtime.processes.is_main and self.history.milestones:
                survive("write its page", lambda: self._page.update(self.history, last=True))

    def rewind(self, step: int) -> None:
        """Drop the milestones from `step` on, which training is about to pass again.

        A run that starts over may be another run, so the old one is first set aside whole.
        """
        old = self.history.milestones
        kept = tuple(milestone for milestone in old if milestone.step < step)
        self.history = replace(self.history, milestones=kept)

        def drop() -> None:
            if len(old) > 1 and not kept:
                _set_aside(self.history.folder)
            write_history(self.history)
            for file in self.history.folder.glob("circuits/*/*.circuit"):
                if int(file.stem) >= step:
                    file.unlink()

        if self.runtime.processes.is_main and len(kept) < len(old):
            survive("drop its later milestones", drop)

    def measure(
        self,
        model: LanguageModel,
        step: int,
        checkpoint: str | None = None,
        stamp: str | None = None,
        probes: Mapping[str, Probe] | None = None,
    ) -> Milestone:
        """Read every probe, and record the milestone. A probe that fails warns and is recorded as missing.

        `probes` stand in for the run's own, where this model reads the same rows as other tokens.
        """
        probes = probes or self.probes
        label = f"Measuring step {step}"
        measurements, missing = {}, {}
        for done, (name, probe) in enumerate(probes.items()):
            self.runtime.progress(label, done, len(probes))
            try:
                measurements[name] = self._read(
                    Moment(reload(model), step, name, probe, self.runtime.quiet()), checkpoint
                )
            except Exception as error:
                missing[name] = cause_of(error)
        self.runtime.progress(label, len(probes), len(probes))
        whole = {}
        for reading in self.of_model if self.runtime.processes.is_main else ():
            try:
                whole[reading.name] = reading.read(reload(model), step, self.history, self.runtime.alone())
            except Exception as error:
                missing[reading.name] = cause_of(error)
        path = self._weights_path(step, checkpoint)
        milestone = Milestone(step, measurements, missing, checkpoint=checkpoint, stamp=stamp, path=path)
        return self.record(replace(milestone, **whole))

    def record(self, milestone: Milestone) -> Milestone:
        """Put a milestone in its place, work out retention and events from there on, and return it with its own."""
        processes = self.runtime.processes
        earlier = [one for one in self.history.milestones if one.step < milestone.step]
        later = [one for one in self.history.milestones if one.step > milestone.step]
        judged: list[Milestone] = []
        if processes.is_main:
            for one in (milestone, *later):
                judged.append(survive("look for events", partial(self._judged, [*earlier, *judged], one)) or one)
        judged = processes.broadcast(judged)
        self.history = replace(self.history, milestones=(*earlier, *judged))
        if processes.is_main:
            for name, cause in milestone.missing.items():
                warn(f"{name} could not be measured at {milestone.label}, and is recorded as missing: {cause}")
            events = [event for event in judged[0].events if event.kind in self.announce]
            self.runtime.announce(f"Step {event.step:,}: {event.text}" for event in events)
            survive("write its milestones", lambda: write_history(self.history))
            survive("write its page", lambda: self._page.update(self.history))
        return judged[0]

    def _resumed_milestones(self) -> Sequence[Milestone]:
        """Return the milestones in the folder, with their events judged again if the tolerances have changed."""
        if not (self.history.folder / FILE).exists():
            return ()
        stored = read_history(self.history.folder)
        for name in self.probes:
            self._require_same_rows(stored, name)
        if stored.rules == self.history.rules:
            return stored.milestones
        judged: list[Milestone] = []
        for one in stored.milestones:
            judged.append(replace(one, events=events_at([*judged, one], self.history.rules)))
        write_history(replace(self.history, milestones=judged))
        return tuple(judged)

    def _require_same_rows(self, stored: History, name: str) -> None:
        """Refuse to go on if a column's values, a function or a tokenizer has changed under the same name."""
        steps, measurements = series(stored.milestones, name)
        if not steps:
            return
        probe, path = self.probes[name], self.history.circuit_path(steps[0], name)
        if not measurements[0].has_circuit:
            then = stored.probes[name]
        elif path.exists():
            then = read_circuit(path).made
            if not same_setting("subtask_fingerprint", then, probe.subtask_fingerprint):
                raise self._changed_rows(name, f"fall into other subtasks (by {probe.settings.get('by')})")
        else:
            return
        if not same_setting("token_fingerprint", then, probe.settings["token_fingerprint"]):
            raise self._changed_rows(name, "come to other tokens")

    def _changed_rows(self, name: str, change: str) -> InputError:
        folder = self.history.folder
        return InputError(f"The rows of {name} {change} than when {folder} measured them. Give another folder.")

    def _weights_path(self, step: int, checkpoint: str | None) -> str | None:
        if self.saves_in:
            return str(self.saves_in.resolve() / f"checkpoint-{step}")
        if checkpoint and Path(checkpoint).is_dir():
            return str(Path(checkpoint).resolve())
        return None

    def _read(self, at: Moment, checkpoint: str | None) -> Measurement:
        figures = Figures()
        for reading in self.readings:
            figures |= reading.read(at)
        circuit = figures.pop("circuit", None)
        if circuit is not None and self.runtime.processes.is_main:
            made = {**circuit.made, "model": checkpoint or at.model.name, "step": at.step}
            replace(circuit, made=made).save(self.history.circuit_path(at.step, at.name))
        return Measurement(**figures)

    def _judged(self, earlier: Sequence[Milestone], milestone: Milestone) -> Milestone:
        """Return the milestone with its retention and its events."""
        rules = self.history.rules
        compared = rules.since_reference([*earlier, milestone])
        measurements = dict(milestone.probes)
        for name, measurement in milestone.probes.items():
            steps = curve(compared, name, "stability")[0]
            if steps:
                then = read_circuit(self.history.circuit_path(steps[0], name))
                now = read_circuit(self.history.circuit_path(steps[-1], name))
                both = np.stack([then.scores, now.scores])
                cosine = round(float(agreement(both, choose_kernel("cosine"))[0, 1]), 6)
                measurements[name] = replace(measurement, retention=retention(then.scores, now.scores), cosine=cosine)
        milestone = replace(milestone, probes=measurements)
        return replace(milestone, events=events_at([*earlier, milestone], rules))


def _description(probe: Probe) -> dict[str, Any]:
    """Return what a history records of a probe. The model is left out, since it changes between milestones."""
    settings = {key: value for key, value in probe.settings.items() if key != "model"}
    rivalled = with_rivals(probe.pairs)
    baselines = {"majority": majority(probe.task.examples), "chance": chance(rivalled) if rivalled else None}
    return {**baselines, **settings, "notes": [note for note in probe.notes if topic_of(note) != Topic.PAIRING]}


def _set_aside(folder: Path) -> None:
    """Copy a run into the first free one of `earlier/1`, `earlier/2` and so on."""
    places = (folder / "earlier" / str(number) for number in count(1))
    aside = next(place for place in places if not place.exists())
    aside.mkdir(parents=True)
    if (folder / "circuits").exists():
        shutil.copytree(folder / "circuits", aside / "circuits")
    for name in ("run.json", FILE):
        shutil.copy(folder / name, aside / name)


def survive(what: str, job: Callable[[], T]) -> T | None:
    """Run a job, and only warn if it fails: a full disk must not end the user's training.

    The next milestone writes everything again.
    """
    try:
        return job()
    except Exception as error:
        warn(f"The monitor could not {what}: {cause_of(error)}")
        return None


def cause_of(error: Exception) -> str:
    """Return a short account of an error, with its type unless it is one of wirework's own messages."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return text[:300]
