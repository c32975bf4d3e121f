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
from wirework.engine.metrics import METRICS, Metric
from wirework.engine.probe import Probe
from wirework.engine.team import ALONE, Team
from wirework.errors import InputError, warn
from wirework.model.load import load_model
from wirework.model.model import Model
from wirework.progress import Progress, silent
from wirework.similarity.kernels import retention
from wirework.similarity.measure import score_blocks, summarise
from wirework.store.earlier import same_setting
from wirework.store.run import open_run
from wirework.training.accuracy import majority
from wirework.training.earlier import comparable
from wirework.training.events import Rules, events_at
from wirework.training.history import FILE, History, read_history, write_history
from wirework.training.milestones import Milestone, Reading, series
from wirework.training.score import Score

T = TypeVar("T")
Grader = Callable[[Model], Sequence[bool]]
"""Which of a probe's rows the model gets right, where the scoring pass cannot tell."""

DECISIVE = ("data_fingerprint", "rows", "metric", "graph", "seed", "bos", "chat", "max_tokens", "by")
"""The settings of a probe that must not change when a run resumes."""


class Watcher:
    """A context manager, which holds the folder. Every process of a team makes the same calls."""

    def __init__(
        self,
        probes: Mapping[str, Probe],
        folder: Path,
        *,
        score: Score,
        job: str = "monitor",
        settings: Mapping[str, Any] | None = None,
        made: Mapping[str, Any] | None = None,
        rules: Rules | None = None,
        metric: Metric = METRICS["nll"],
        graders: Mapping[str, Grader] | None = None,
        budget: int | None = None,
        team: Team = ALONE,
        progress: Progress = silent,
        announce: bool = True,
        publish: Callable[[History, bool], None] = lambda history, last: None,
    ) -> None:
        """A run resumes only under the same `settings`; `made` is merely shown. `publish` sees each new state."""
        self.probes, self.job, self.graders = probes, job, graders or {}
        self.recipes = {
            name: score.recipe(metric, probe.settings.get("by", "first-letter")) for name, probe in probes.items()
        }
        self.budget, self.team, self.progress, self.announce, self.publish = budget, team, progress, announce, publish
        described = {
            name: {"majority": majority(probe.task.examples), **probe.settings, "notes": list(probe.notes)}
            for name, probe in probes.items()
        }
        for one in described.values():
            del one["model"]  # that changes from milestone to milestone
        self.history = History(folder, described, (), rules or Rules(), {**(made or {}), **score.settings})
        self.settings = {**(settings or {}), **asdict(self.history.rules), **score.settings, "probes": list(probes)}
        self.settings |= {f"{name} {key}": described[name].get(key) for name in probes for key in DECISIVE}
        self.saves_in: Path | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        def hold() -> Sequence[Milestone]:
            folder = self.history.folder
            with ExitStack() as held:
                held.enter_context(open_run(folder, self.job, comparable(folder, self.settings)))
                milestones = read_history(folder).milestones if (folder / FILE).exists() else ()
                self._require_same_rows(milestones)
                self._held = held.pop_all()
            return milestones

        self.history = replace(self.history, milestones=self.team.lead(hold))
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            if self.team.leads and self.history.milestones:
                survive("write its page", lambda: self.publish(self.history, True))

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

        if self.team.leads and len(self.history.milestones) < len(old):
            survive("drop its later milestones", drop)

    def measure(self, model: Model, step: int, checkpoint: str | None = None, stamp: str | None = None) -> Milestone:
        """Read every probe. One that fails warns and is recorded as missing; nothing here raises."""
        readings, missing = {}, {}
        for done, name in enumerate(self.probes):
            self.progress(f"Measuring step {step}", done, len(self.probes))
            try:
                readings[name] = self._read(model, name, step, checkpoint)
            except Exception as error:
                missing[name] = cause_of(error)
        self.progress(f"Measuring step {step}", len(self.probes), len(self.probes))
        path = str(Path(checkpoint).resolve()) if checkpoint and Path(checkpoint).is_dir() else None
        if self.saves_in:
            path = str(self.saves_in.resolve() / f"checkpoint-{step}")
        return self.record(Milestone(step, readings, missing, checkpoint=checkpoint, stamp=stamp, path=path))

    def record(self, milestone: Milestone) -> Milestone:
        """Put a milestone in its place, and work out retention and events from there on."""
        earlier = [one for one in self.history.milestones if one.step < milestone.step]
        later = [one for one in self.history.milestones if one.step > milestone.step]
        milestones = list(earlier)
        for one in (milestone, *later) if self.team.leads else ():
            milestones.append(survive("look for events", partial(self._judged, milestones, one)) or one)
        new = self.team.gather(milestones[len(earlier) :])[0]
        self.history = replace(self.history, milestones=(*earlier, *new))
        if self.team.leads:
            for name, cause in milestone.missing.items():
                warn(f"{name} could not be measured at {milestone.label}, and is recorded as missing: {cause}")
            for event in new[0].events if self.announce else ():
                warn(f"Step {event.step:,}: {event.text}")
            survive("write its milestones", lambda: write_history(self.history))
            survive("write its page", lambda: self.publish(self.history, False))
        return new[0]

    def _require_same_rows(self, milestones: Sequence[Milestone]) -> None:
        """A column's values, a function or a tokenizer can change under the same name. Each circuit records them."""
        for name, probe in self.probes.items():
            steps = series(milestones, name)[0]
            if not steps or not (path := self.history.circuit_path(steps[0], name)).exists():
                continue
            held, now = read_circuit(path).made, {**probe.settings, **self.recipes[name].settings(probe)}
            changes = {
                "subtask_fingerprint": f"fall into other subtasks (by {now['by']})",
                "token_fingerprint": "come to other tokens",
            }
            for key, change in changes.items():
                if not same_setting(key, held, now[key]):
                    raise InputError(
                        f"The rows of {name} {change} than when {self.history.folder} measured them. "
                        "Give another folder."
                    )

    def _read(self, model: Model, name: str, step: int, checkpoint: str | None) -> Reading:
        probe, recipe, model = self.probes[name], self.recipes[name], as_now(model, model.module)
        scored = score_blocks(model, probe, recipe, self.budget, team=self.team)
        found, correct = summarise(model, probe, recipe, scored, []), scored.correct.tolist()
        reading = Reading(
            found.stability,
            found.interval,
            found.standard_error,
            found.ceiling,
            found.p_value,
            losses=tuple(float(f"{loss:.5g}") for loss in scored.losses.tolist()),
            right=tuple(self.graders[name](model) if name in self.graders and self.team.leads else correct),
            likelihood_accuracy=sum(correct) / len(correct),
        )
        if self.team.leads:
            circuit = replace(
                found.circuit, made={**found.circuit.made, "model": checkpoint or model.name, "step": step}
            )
            circuit.save(self.history.circuit_path(step, name))
        return reading

    def _judged(self, earlier: Sequence[Milestone], milestone: Milestone) -> Milestone:
        rules, readings = self.history.rules, dict(milestone.probes)
        for name, reading in readings.items():
            if steps := series(rules.since_reference([*earlier, milestone]), name)[0]:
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


def as_now(model: Model, module: Any) -> Model:
    """Find the parts again: an adapter may have been added or merged, or the module made anew."""
    return load_model(module, model.tokenizer, family=model.family, graph=model.graph.kind)


def cause_of(error: Exception) -> str:
    return (str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")[:300]
