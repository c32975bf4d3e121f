"""Watch the circuits of a model while it trains."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

from torch import nn

from wirework.api.runs import run_folder
from wirework.engine.check import check
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.score import Score
from wirework.errors import InputError, warn
from wirework.inputs.declared import CommonOptions, MetricName, PathLike, ScoreName
from wirework.inputs.options import Options
from wirework.inputs.user_trainer import shards_weights, tokenizer_of
from wirework.inputs.watched_probes import (
    Probes,
    SubtaskRules,
    check_probe_options,
    chosen_before,
    default_probes,
    own_probes,
)
from wirework.model.anatomy import HookedModel
from wirework.model.load import reload, unwrap
from wirework.monitor.callback import MonitorCallback, install
from wirework.monitor.events import Rules, event_kinds
from wirework.monitor.history import History
from wirework.monitor.milestones import TRAIN, VALIDATION, Event
from wirework.monitor.readings import watched_readings
from wirework.monitor.recorder import Recorder, cause_of
from wirework.monitor.schedule import Schedule
from wirework.monitor.score import require_loss, score_of_run
from wirework.runtime.random_state import same_random_state

GROSS_ERROR = 0.1
"""An error of the self-check that no choice of precision explains."""


class Monitor:
    """Record each probe's stability, retention, loss, accuracy and circuit while a model trains.

    Training gives the same weights with it as without it. A run that is resumed goes on in the same folder.

    Args:
        probes: The rows to measure on: one set, several files or built-in tasks, or sets by name. With none, it uses
            the built-in tasks that the model can do. Probes named `train` and `validation` are watched for grokking.
        every: The steps between milestones.
        out: The run's folder. By default it is `wirework` in the Trainer's output folder, or for a plain loop
            `wirework-monitor`.
        by: How rows fall into subtasks: a column, a rule or a function, or one for each probe by name.
        metric: `nll`, `logit-diff`, `prob-diff`, or a function.
        method: `eap-ig`, the default, or `eap`. A resumed run keeps its own.
        steps: The steps of EAP-IG, two by default.
        reference: Retention and forgetting are judged against the first milestone from this step on.
        share: If given, milestones are skipped to hold measuring to this share of training time.
        alpha: The most often that each kind of tested alarm fires in a run where nothing changes.
        drop: How far retention must fall from 1 to be an event.
        **options: The common options, such as `limit` and `tokenizer`.

    Example:
        >>> monitor = ww.Monitor("ioi", every=100)
        >>> monitor.attach(trainer)  # doctest: +SKIP
        >>> trainer.train()  # doctest: +SKIP
        >>> print(monitor.history)  # doctest: +SKIP
    """

    def __init__(
        self,
        probes: Probes | None = None,
        *,
        every: int = 200,
        out: PathLike | None = None,
        by: SubtaskRules = None,
        metric: MetricName | MetricFunction = "nll",
        method: ScoreName | None = None,
        steps: int | None = None,
        reference: int | None = None,
        share: float | None = None,
        alpha: float = Rules.alpha,
        drop: float = Rules.drop,
        **options: Unpack[CommonOptions],
    ) -> None:
        self._options = Options.of(options)
        self._metric = choose_metric(metric)
        Score.of(method, steps)  # a bad one is refused now, though the folder has the last word on the score
        require_loss(self._metric)
        check_probe_options(probes, by, options)
        self._probes = probes
        self._out = out
        self._by = by
        self._method = method
        self._steps = steps
        self._schedule = Schedule(every, share)
        self._rules = Rules(alpha, drop, reference)
        self._held = ExitStack()
        self._recorder: Recorder | None = None
        self._model: HookedModel | None = None
        self._step = 0

    def attach(self, trainer: Any, *, stop_on: str | Collection[str] = (), save_on: str | Collection[str] = ()) -> Self:
        """Measure during a Trainer's training. Whatever can be refused is refused now, before the first step.

        Args:
            trainer: A `transformers.Trainer`, or a subclass such as TRL's.
            stop_on: The kinds of event that stop training: `grokking`, `stability-rise`, `stability-fall`,
                `retention-fall` or `forgetting`.
            save_on: The kinds of event that save a checkpoint.

        Returns:
            This monitor.

        Example:
            >>> monitor = ww.Monitor(every=200).attach(trainer, stop_on="forgetting")  # doctest: +SKIP
            >>> trainer.train()  # doctest: +SKIP
        """
        stop, save = event_kinds(stop_on), event_kinds(save_on)
        if shards_weights(trainer):
            raise InputError("wirework cannot read a model under FSDP or DeepSpeed. Use DDP, or `wirework watch`.")
        if trainer.args.use_liger_kernel:
            raise InputError("wirework cannot read Liger's fused layers exactly. Use `wirework watch` on checkpoints.")
        output = Path(trainer.args.output_dir)
        recorder, model = self._prepare(trainer.model, tokenizer_of(trainer), output / "wirework", saves_in=output)
        if "grokking" in stop | save and not {TRAIN, VALIDATION} <= recorder.probes.keys():
            raise InputError("A grokking event needs two probes named train and validation.")
        install(trainer, MonitorCallback(trainer, recorder, self._schedule, model, stop, save))
        return self

    def step(self, model: nn.Module, step: int, *, last: bool = False) -> tuple[Event, ...]:
        """Measure in a plain training loop: at the first call, every `every` steps, and at the last.

        Call it before saving that step's checkpoint.

        Args:
            model: The loaded model.
            step: The number of updates made so far, counted across epochs.
            last: Whether training ends here. If so, this step is measured and the monitor is closed.

        Returns:
            The events at this step, if it was measured.

        Example:
            >>> import tempfile
            >>> from transformers import AutoModelForCausalLM
            >>> module = AutoModelForCausalLM.from_pretrained(model)
            >>> with tempfile.TemporaryDirectory() as out, ww.Monitor("ioi", every=2, limit=16, out=out) as monitor:
            ...     for step in range(3):
            ...         events = monitor.step(module, step)  # and then update the weights
            >>> [milestone.step for milestone in monitor.history.milestones]
            [0, 2]
        """
        if self._recorder is None or self._model is None:
            recorder, loaded = self._prepare(model, None, Path("wirework-monitor"))
            self._recorder = self._held.enter_context(recorder)
            self._model = loaded
            self._schedule.begin()
            recorder.rewind(step)
        elif step < self._step:
            warn("The monitor's step went back, and it measures only new steps. Count updates across epochs.")
        if unwrap(model) is not self._model.module:
            self._model = reload(self._model, model)
        self._step = step
        milestone = self._schedule.measure_if_due(self._recorder, self._model, step, last)
        if last:
            self.close()
        return milestone.events if milestone else ()

    def close(self) -> None:
        """After a plain loop, bring the page up to date and let go of the folder.

        Leaving a `with` block does this, and so does `step` with `last=True`.

        Example:
            >>> monitor = ww.Monitor("ioi")
            >>> monitor.close()
        """
        self._held.close()
        self._model = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def history(self) -> History:
        """The milestones so far.

        Returns:
            A `History`, which prints as a table. `ww.load` of the run's folder gives the same.

        Example:
            >>> print(monitor.history.finding)  # doctest: +SKIP
        """
        if self._recorder is None:
            raise InputError("This monitor has measured nothing yet. Attach it to a Trainer, or call its step.")
        return self._recorder.history

    def _prepare(
        self, module: nn.Module, tokenizer: Any, default_out: Path, saves_in: Path | None = None
    ) -> tuple[Recorder, HookedModel]:
        """Check the model, make the probes, and return the recorder with the model that it will read."""
        path = Path(self._out or default_out)
        runtime = self._options.launch()
        folder = run_folder("monitor", path, runtime)
        score = score_of_run(folder, self._method, self._steps)
        model = self._options.model(module, self._options.tokenizer or tokenizer)
        options = replace(self._options, tokenizer=model.tokenizer)
        with same_random_state(model.device):
            _require_exact(model)
            if self._probes is None:
                chosen = runtime.processes.on_main(
                    lambda: chosen_before(path) or list(default_probes(model, self._metric, options))
                )
                probes = default_probes(model, self._metric, options, chosen)
            else:
                probes = own_probes(model.module, self._probes, self._metric, options, self._by)
        self._recorder = Recorder(
            probes,
            watched_readings(score, self._metric),
            folder,
            runtime,
            settings={"graph": str(model.graph), "default_probes": self._probes is None},
            made={"model": model.name, "every": self._schedule.every, "share": self._schedule.share},
            rules=self._rules,
            saves_in=saves_in,
        )
        return self._recorder, model


def _require_exact(model: HookedModel) -> None:
    """Refuse a model whose layers are fused for speed: its modules stay in place, but are never called."""
    try:
        failed = [one.name for one in check(model, slopes=False).checks if not one.error <= GROSS_ERROR]
    except Exception as error:
        failed = [cause_of(error)]
    if failed:
        raise InputError(
            f"wirework cannot read {model.name} exactly, as when its layers are fused or patched (its self-check "
            f"failed: {failed[0]}). Train it without the monitor, and use `wirework watch` on its checkpoints."
        )
