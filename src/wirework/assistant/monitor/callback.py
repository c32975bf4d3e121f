"""The monitor inside a `transformers.Trainer`."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback

from wirework.assistant.monitor.milestones import TASK, Milestone
from wirework.assistant.monitor.recorder import Recorder
from wirework.assistant.monitor.schedule import Schedule
from wirework.assistant.reply_change import REPLIES
from wirework.assistant.summary import MEANS, SHARES, mean_of
from wirework.errors import InputError, option
from wirework.inputs.user_trainer import callbacks_of, wrap_train
from wirework.model.anatomy import HookedModel
from wirework.model.language_model import LanguageModel
from wirework.model.load import reload
from wirework.model.sharding import gathered
from wirework.runtime.failures import survive
from wirework.runtime.random_state import same_random_state
from wirework.tracking.anatomy import require_exact
from wirework.tracking.readings import CircuitReading

LOGGED = ("overlap", "stability", "ceiling", "retention", "loss", "accuracy")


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
        if is_resumed:
            self._note_saved(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        milestone = self._measure_if_due(state, control, last=_may_be_final(args, control))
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
        if _may_be_final(args, control):
            self._measure_if_due(state, control, last=True)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.load_best_model_at_end:  # an evaluation can decide to save, after the step has ended
            self._measure_if_due(state, control, last=True)
        self._note_saved(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.load_best_model_at_end and state.best_model_checkpoint:  # those weights are the model's now
            self.recorder.store(replace(self.recorder.history, judged_step=state.best_global_step))

    def _note_saved(self, step: int) -> None:
        newest = self.recorder.history.milestones[-1]
        if newest.step == step and not newest.saved:
            self.recorder.amend(replace(newest, saved=True))

    def _judged_again(self, model: HookedModel) -> LanguageModel:
        """Return the model with its anatomy if the self-check still passes. Circuits cannot go on without it."""
        try:
            with same_random_state(model.device):
                require_exact(model)
        except InputError as error:
            if any(isinstance(reading, CircuitReading) for reading in self.recorder.tracker.readings):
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


def _may_be_final(args: Any, control: Any) -> bool:
    """Return whether training may end with this step's weights: it stops here, or goes back to its best checkpoint."""
    return control.should_training_stop or (args.load_best_model_at_end and control.should_save)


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
