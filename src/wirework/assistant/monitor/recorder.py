"""Takes a snapshot at each step that it is given, and keeps the run folder. The monitor, `watch` and `grok` use it."""

import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

from wirework.assistant.causes import Cause
from wirework.assistant.monitor.events import Rules, events_at
from wirework.assistant.monitor.history import FILE, History, read_history, write_history
from wirework.assistant.monitor.live_page import LivePage
from wirework.assistant.monitor.milestones import TASK, Milestone
from wirework.assistant.more_prompts import Loader, settled
from wirework.assistant.predictions import read_predictions, write_predictions
from wirework.assistant.reply_change import REPLIES
from wirework.assistant.snapshot import Snapshot, extended, snapshot
from wirework.assistant.suite import Suite
from wirework.assistant.task_loss import TaskLoss
from wirework.errors import InputError, warn
from wirework.model.language_model import LanguageModel
from wirework.model.load import reload
from wirework.runtime.failures import cause_of, survive
from wirework.runtime.run_folder import RunFolder
from wirework.store.run import PAGE
from wirework.tracking.events import KINDS
from wirework.tracking.tracker import Tracker

T = TypeVar("T")
PREDICTIONS = "reference.safetensors"


@dataclass(frozen=True)
class SavedModel:
    """What is known of a model that was loaded from a checkpoint, as against one that is training."""

    name: str
    stamp: str
    tracker: Tracker
    """The run's probes, in this model's tokens."""
    backend: Loader
    causes: tuple[Cause, ...]


class Recorder:
    """A context manager, which holds the folder. Every process makes the same calls."""

    def __init__(
        self,
        tracker: Tracker,
        folder: RunFolder,
        *,
        suite: Suite | None = None,
        task: TaskLoss | None = None,
        settings: Mapping[str, Any] | None = None,
        made: Mapping[str, Any] | None = None,
        rules: Rules | None = None,
        announce: Collection[str] = KINDS,
        saves_in: Path | None = None,
        is_training: bool = True,
    ) -> None:
        """Describe a run. Nothing is written until the recorder is entered.

        Args:
            tracker: What reads the probes.
            folder: Where the milestones go.
            suite: The prompts to ask, if any.
            task: The rows of the task that is being learned, if they are known.
            settings: What a resumed run must repeat, beside the tracker's and the rules' own settings.
            made: What is merely shown of the run.
            rules: The thresholds of events.
            announce: The kinds of event to warn of.
            saves_in: The folder in which a Trainer saves its checkpoints.
            is_training: Whether training goes on around it, which a failed write must not end.
        """
        assert folder.path is not None
        self.tracker = tracker
        self.folder = folder
        self.runtime = tracker.runtime
        self.suite = suite
        self.task = task
        self.announce = announce
        self.saves_in = saves_in
        self.is_training = is_training
        self._page = LivePage(folder)
        self._held = ExitStack()

        rules = rules or Rules()
        self.history = History(folder.path, tracker.descriptions, (), rules, {**(made or {}), **tracker.score_settings})
        of_events = {"alpha": rules.alpha, "drop": rules.drop, "reference": rules.reference}
        self.settings = {**(settings or {}), **of_events, **tracker.settings}

    def __enter__(self) -> Self:
        self._is_new = not (self.is_training or (self.history.folder / "run.json").exists())
        with ExitStack() as held:
            held.enter_context(self.folder.held(self.settings))
            milestones = self.runtime.processes.on_main(self._resumed_milestones)
            self.history = replace(self.history, milestones=milestones)
            self._held = held.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._held:
            if not self.runtime.processes.is_main:
                return
            if isinstance(error, InputError) and self._is_new and len(self.history.milestones) < 2:
                self._discard()
            elif self.history.milestones:
                self._try("write its page", lambda: self._page.update(self.history, last=True))

    def _discard(self) -> None:
        """Empty the folder of a run that was refused before it compared anything, for the corrected command."""
        folder = self.history.folder
        shutil.rmtree(folder / "circuits", ignore_errors=True)
        for name in (FILE, PREDICTIONS, PAGE, "run.json"):
            (folder / name).unlink(missing_ok=True)

    def rewind(self, step: int) -> None:
        """Drop the milestones from `step` on, which training is about to pass again.

        A run that starts over may be another run, so the old one is first set aside whole.
        """
        old = self.history.milestones
        kept = tuple(milestone for milestone in old if milestone.step < step)
        self.history = replace(self.history, milestones=kept, judged_step=None)

        def drop() -> None:
            if len(old) > 1 and not kept:
                _set_aside(self.history.folder)
            write_history(self.history)
            self.tracker.drop_circuits(step)

        if self.runtime.processes.is_main and len(kept) < len(old):
            self._try("drop its later milestones", drop)

    def measure(self, model: LanguageModel, step: int, saved: SavedModel | None = None) -> Milestone:
        """Read the model, and record the milestone. Whatever fails warns, and is recorded as missing."""
        tracked = (saved.tracker if saved else self.tracker).read(model, step)
        missing = dict(tracked.missing)

        def read(name: str, job: Callable[[], T]) -> T | None:
            try:
                return job() if self.runtime.processes.is_main else None
            except Exception as error:
                missing[name] = cause_of(error)
                return None

        taken = read(REPLIES, lambda: self._snapshot(model, step, saved)) or Snapshot()
        task = read(TASK, lambda: self.task.read(reload(model), self.runtime.alone()) if self.task else None)
        milestone = Milestone(step, tracked.probes, missing, replies=taken.replies, untested=taken.untested, task=task)
        if saved:
            path = str(Path(saved.name).resolve()) if Path(saved.name).is_dir() else None
            milestone = replace(milestone, checkpoint=saved.name, stamp=saved.stamp, path=path, causes=saved.causes)
        elif self.saves_in:
            folder = self.saves_in.resolve() / f"checkpoint-{step}"
            # Until the Trainer saves this step, a folder that is there is another run's.
            milestone = replace(milestone, path=str(folder), saved=not folder.exists())
        return self.record(milestone)

    def settle(self, step: int, reference: Loader, model: Loader) -> None:
        """Ask the reference and a saved model more prompts, wherever a fall is suspected."""
        asked = {one.step: one for one in self.history.milestones if one.replies}
        if self.suite is None or step not in asked or step == min(asked):
            return
        first, own = asked[min(asked)], asked[step]
        before, after = settled(first.snapshot, own.snapshot, self.suite, self.history.rules.criteria, reference, model)
        if after.replies != own.replies:
            self.amend(replace(first, replies=before.replies))
            self.amend(replace(own, replies=after.replies))

    def record(self, milestone: Milestone) -> Milestone:
        """Put a new milestone in its place, say what happened at it, and return it with its events."""
        milestone = self.amend(milestone)
        if self.runtime.processes.is_main:
            for name, cause in milestone.missing.items():
                warn(f"{name} could not be measured at {milestone.label}, and is recorded as missing: {cause}")
            events = [event for event in milestone.events if event.kind in self.announce]
            self.runtime.announce(f"Step {event.step:,}: {event.text}" for event in events)
            self._try("write its page", lambda: self._page.update(self.history))
        return milestone

    def amend(self, milestone: Milestone) -> Milestone:
        """Store a milestone in the place of its step, and work out retention and events from there on."""
        processes = self.runtime.processes
        earlier = [one for one in self.history.milestones if one.step < milestone.step]
        later = [one for one in self.history.milestones if one.step > milestone.step]
        judged: list[Milestone] = []
        if processes.is_main:
            for one in (milestone, *later):
                judged.append(self._try("look for events", partial(self._judged, [*earlier, *judged], one)) or one)
        judged = processes.broadcast(judged)
        self.store(replace(self.history, milestones=(*earlier, *judged)))
        return judged[0]

    def store(self, history: History) -> None:
        self.history = history
        if self.runtime.processes.is_main:
            self._try("write its milestones", lambda: write_history(history))

    def add_circuits(
        self, model: LanguageModel, milestone: Milestone, names: Sequence[str], tracker: Tracker | None = None
    ) -> Milestone:
        """Read these probes' circuits at a milestone that has none. The verdict stands if they cannot be read."""
        read = partial((tracker or self.tracker).with_circuits, model, milestone.step, milestone.probes, names)
        return self.amend(replace(milestone, probes=survive("read circuits", read) or milestone.probes))

    def lacking_circuits(self, milestone: Milestone, names: Iterable[str]) -> list[str]:
        """Return those of the probes whose circuits could be read on request, and have not been at this milestone."""
        if self.tracker.on_request is None:
            return []
        return [name for name in names if name in milestone.probes and not milestone.probes[name].has_circuit]

    def _snapshot(self, model: LanguageModel, step: int, saved: SavedModel | None) -> Snapshot:
        """Ask the suite. The first model to be read from the reference step on becomes the reference."""
        first = next((one for one in self.history.milestones if one.replies), None)
        if self.suite is None or step < (first.step if first else self.history.rules.reference or step):
            return Snapshot()
        if first and step == first.step:
            return first.snapshot
        backend = saved.backend() if saved else self.suite.backend(reload(model), self.runtime.alone())
        path = self.history.folder / PREDICTIONS
        if first is None:
            reference = snapshot(backend, self.suite)
            if reference.predictions:
                write_predictions(path, reference.predictions)
            if saved or reference.untested is None:
                return reference
            return extended(reference, backend, self.suite, self.suite.counts_at(1))  # it cannot be asked later
        reference = replace(first.snapshot, predictions=read_predictions(path))
        taken = snapshot(backend, self.suite, reference)
        if saved:
            return taken
        return settled(reference, taken, self.suite, self.history.rules.criteria, None, lambda: backend)[1]

    def _try(self, what: str, job: Callable[[], T]) -> T | None:
        """Run a job on the folder. In training a failure only warns, and the next milestone writes everything again."""
        return survive(what, job) if self.is_training else job()

    def _resumed_milestones(self) -> Sequence[Milestone]:
        """Return the milestones in the folder, with their events judged again if the tolerances have changed."""
        if not (self.history.folder / FILE).exists():
            return ()
        stored = read_history(self.history.folder)
        self.tracker.require_same_rows(stored.milestones, stored.probes)
        if stored.rules == self.history.rules:
            return stored.milestones
        judged: list[Milestone] = []
        for one in stored.milestones:
            judged.append(replace(one, events=events_at([*judged, one], self.history.rules)))
        write_history(replace(self.history, milestones=judged))
        return tuple(judged)

    def _judged(self, earlier: Sequence[Milestone], milestone: Milestone) -> Milestone:
        """Return the milestone with its retention and its events."""
        rules = self.history.rules
        if compared := rules.since_reference([*earlier, milestone]):
            milestone = replace(milestone, probes=self.tracker.with_retention(compared))
        return replace(milestone, events=events_at([*earlier, milestone], rules))


def _set_aside(folder: Path) -> None:
    """Copy a run into the first free one of `earlier/1`, `earlier/2` and so on."""
    places = (folder / "earlier" / str(number) for number in count(1))
    aside = next(place for place in places if not place.exists())
    aside.mkdir(parents=True)
    if (folder / "circuits").exists():
        shutil.copytree(folder / "circuits", aside / "circuits")
    for name in ("run.json", FILE):
        shutil.copy(folder / name, aside / name)
