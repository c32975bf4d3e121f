"""When to measure during training, and how to do it from inside a `transformers.Trainer`."""

import random
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np
import torch
from transformers import Trainer, TrainerCallback

from wirework.errors import InputError, choose
from wirework.model.language_model import LanguageModel
from wirework.model.load import reload
from wirework.monitor.events import KINDS
from wirework.monitor.milestones import Milestone
from wirework.monitor.recorder import Recorder, survive


class Schedule:
    """Every so many steps, less the milestones that would take measuring past its share of training time."""

    def __init__(self, every: int, share: float | None = None) -> None:
        if not isinstance(every, int) or every < 1:
            raise InputError(f"every must be a whole number of steps, at least 1, and is {every!r}.")
        if share is not None and not 0 < share <= 1:
            raise InputError(
                f"share must lie between 0 and 1, such as 0.1 for a tenth of training time, and is {share}."
            )
        self.every, self.share = every, share
        self.started, self.spent, self.cost, self.passed = time.monotonic(), 0.0, 0.0, -1

    def begin(self) -> None:
        self.started, self.spent, self.passed = time.monotonic(), 0.0, -1

    def measure_if_due(
        self, recorder: Recorder, model: LanguageModel, step: int, last: bool = False
    ) -> Milestone | None:
        """Measure, if it is time. The first step, the reference and the last are never skipped."""
        milestones, reference = recorder.history.milestones, recorder.history.rules.reference
        if milestones:
            newest = milestones[-1].step
            needed = last or (reference is not None and newest < reference <= step)
            if step <= newest or not (needed or self._is_due(recorder, newest, step)):
                return None
        start = time.monotonic()
        with same_random_state(model.device):
            milestone = recorder.measure(model, step)
        self.cost = time.monotonic() - start
        self.spent += self.cost
        return milestone

    def _is_due(self, recorder: Recorder, newest: int, step: int) -> bool:
        if step // self.every <= max(newest, self.passed) // self.every:
            return False
        self.passed = step
        trained = time.monotonic() - self.started - self.spent
        # Clocks differ between processes, so the leader's decides.
        return self.share is None or recorder.runtime.processes.broadcast(
            self.spent + self.cost <= self.share * trained
        )


@contextmanager
def same_random_state(device: torch.device) -> Iterator[None]:
    """A metric function, a user's hook or an import may draw numbers that training would have drawn."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def event_kinds(kinds: str | Collection[str]) -> frozenset[str]:
    names = [kinds] if isinstance(kinds, str) else kinds
    return frozenset(choose(dict(zip(KINDS, KINDS, strict=True)), name, "event") for name in names)


class MonitorCallback(TrainerCallback):
    """Measures before the step's checkpoint is saved, so no checkpoint is ever ahead of the milestones."""

    def __init__(
        self,
        trainer: Trainer,
        recorder: Recorder,
        schedule: Schedule,
        model: LanguageModel,
        stop_on: Collection[str] = (),
        save_on: Collection[str] = (),
    ) -> None:
        self.trainer, self.recorder, self.schedule, self.stop_on, self.save_on = (
            trainer,
            recorder,
            schedule,
            stop_on,
            save_on,
        )
        self.model = model

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.model = reload(self.model, self.trainer.model)  # `model_init` makes a new one for each run
        self.schedule.begin()
        self.recorder.rewind(state.global_step + 1 if state.global_step else 0)
        if milestone := self.schedule.measure_if_due(self.recorder, self.model, state.global_step):
            self._log(milestone, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if milestone := self.schedule.measure_if_due(
            self.recorder, self.model, state.global_step, control.should_training_stop
        ):
            self._log(milestone, control)
            kinds = {event.kind for event in milestone.events}
            if kinds.intersection(self.stop_on):
                control.should_training_stop = True
                control.should_save |= args.save_strategy != "no"
            control.should_save |= bool(kinds.intersection(self.save_on))

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Early stopping decides after a step has ended, and the best weights are loaded after this."""
        if control.should_training_stop and (
            last := self.schedule.measure_if_due(self.recorder, self.model, state.global_step, True)
        ):
            self._log(last, control)

    def _log(self, milestone: Milestone, control: Any) -> None:
        logs = {f"wirework/{event.probe}/{event.kind}": 1.0 for event in milestone.events}
        for name, reading in milestone.probes.items():
            figures = {key: getattr(reading, key) for key in ("stability", "ceiling", "retention", "loss", "accuracy")}
            figures["stability_low"], figures["stability_high"] = reading.interval or (None, None)
            logs |= {f"wirework/{name}/{key}": value for key, value in figures.items() if value is not None}
        # Not the subclass's `log`: TRL's would empty its running means into ours. Logging also clears the flag.
        due = control.should_log
        survive("log its figures", lambda: Trainer.log(self.trainer, logs) if logs else None)
        control.should_log = due


def install(trainer: Any, callback: MonitorCallback) -> None:
    """Add the callback, in place of one for the same folder, and hold the folder for as long as `train` runs."""

    def installed() -> list[MonitorCallback]:
        return [one for one in trainer.callback_handler.callbacks if isinstance(one, MonitorCallback)]

    for earlier in installed():
        if earlier.recorder.history.folder.resolve() == callback.recorder.history.folder.resolve():
            trainer.remove_callback(earlier)
    trainer.add_callback(callback)
    if hasattr(train := trainer.train, "holds_folders"):
        return

    # Callbacks are not told of an exception, and the folder must be let go after Ctrl-C too.
    @wraps(train)
    def holding(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as held:
            for one in installed():
                held.enter_context(one.recorder)
            return train(*args, **kwargs)

    trainer.train = holding
    trainer.train.holds_folders = True
