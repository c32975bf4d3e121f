"""The monitor inside a `transformers.Trainer`."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback

from wirework.assistant.monitor.milestones import REPLIES, TASK, Milestone
from wirework.assistant.monitor.recorder import Recorder, survive
from wirework.assistant.monitor.schedule import Schedule
from wirework.assistant.summary import MEANS, SHARES, mean_of
from wirework.errors import InputError, option
from wirework.inputs.user_trainer import callbacks_of, wrap_train
from wirework.model.anatomy import HookedModel
from wirework.model.language_model import LanguageModel
from wirework.model.load import reload
from wirework.model.sharding import gathered
from wirework.runtime.random_state import same_random_state
from wirework.tracking.anatomy import require_exact
from wirework.tracking.readings import CircuitReading

LOGGED = ("stability", "ceiling", "retention", "loss", "accuracy")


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
        self.trainer = trainer
        self.recorder = recorder
        self.schedule = schedule
        self.model = model
        self.stop_on = stop_on
        self.save_on = save_on

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with gathered(self.trainer.model or self.model.module):
            self.model = reload(self.model, self.trainer.model)  # `model_init` makes a new one for each run
            if args.use_liger_kernel and isinstance(self.model, HookedModel):  # its layers are put in by `train`
                self.model = self._judged_again(self.model)
        self.schedule.begin()
        is_resumed = state.global_step > 0
        self.recorder.rewind(state.global_step + 1 if is_resumed else 0)
        self._measure_if_due(state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        milestone = self._measure_if_due(state, control, last=control.should_training_stop)
        if milestone is None:
            return
        for event in milestone.events:
            if event.kind in self.stop_on:
                control.should_training_stop = True
                if args.save_strategy != "no":
                    control.should_save = True
            if event.kind in self.save_on:
                control.should_save = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Early stopping decides after a step has ended, and the best weights are loaded after this.
        if control.should_training_stop:
            self._measure_if_due(state, control, last=True)

    def _judged_again(self, model: HookedModel) -> LanguageModel:
        """Return the model with its anatomy if the self-check still passes. Circuits cannot go on without it."""
        try:
            with same_random_state(model.device):
                require_exact(model)
        except InputError as error:
            if any(isinstance(reading, CircuitReading) for reading in self.recorder.readings):
                raise InputError(f"{error} To read all else, give the monitor {option('circuits', False)}.") from error
            return LanguageModel(model.module, model.tokenizer, model.name)
        return model

    def _measure_if_due(self, state: Any, control: Any, last: bool = False) -> Milestone | None:
        milestone = self.schedule.measure_if_due(self.recorder, self.model, state.global_step, last)
        if milestone is not None:
            self._log(_logs_of(milestone), control)
        return milestone

    def _log(self, logs: dict[str, float], control: Any) -> None:
        if not logs:
            return
        # Not the subclass's `log`: TRL's would empty its running means into ours. Logging also clears the flag.
        should_log = control.should_log
        handler, everyone = self.trainer.callback_handler, self.trainer.callback_handler.callbacks
        handler.callbacks = [one for one in everyone if not isinstance(one, PrinterCallback | ProgressCallback)]
        try:  # those two would print every figure
            survive("log its figures", lambda: Trainer.log(self.trainer, logs))
        finally:
            handler.callbacks = everyone
        control.should_log = should_log


def _logs_of(milestone: Milestone) -> dict[str, float]:
    logs = {f"wirework/{event.probe}/{event.kind}": 1.0 for event in milestone.events}
    for name, measurement in milestone.probes.items():
        figures = {key: getattr(measurement, key) for key in LOGGED}
        if measurement.interval is not None:
            figures["stability_low"], figures["stability_high"] = measurement.interval
        logs |= {f"wirework/{name}/{key}": value for key, value in figures.items() if value is not None}
    means = {figure: mean_of(milestone.replies, figure) for figure in (*MEANS, *SHARES)}
    logs |= {f"wirework/{REPLIES}/{figure}": mean for figure, mean in means.items() if mean is not None}
    if milestone.task:
        logs |= {f"wirework/{TASK}/loss": milestone.task.loss, f"wirework/{TASK}/accuracy": milestone.task.accuracy}
    return logs


def install(trainer: Any, callback: MonitorCallback) -> None:
    """Add the callback, in place of one for the same folder, and hold the folder for as long as `train` runs."""
    for earlier in callbacks_of(trainer, MonitorCallback):
        if earlier.recorder.history.folder.resolve() == callback.recorder.history.folder.resolve():
            trainer.remove_callback(earlier)
    trainer.add_callback(callback)
    if not hasattr(trainer.train, "holds_folders"):
        wrap_train(trainer, lambda: _holding_folders(trainer))
        trainer.train.holds_folders = True


@contextmanager
def _holding_folders(trainer: Any) -> Iterator[None]:
    with ExitStack() as held:
        for callback in callbacks_of(trainer, MonitorCallback):
            held.enter_context(callback.recorder)
        yield
