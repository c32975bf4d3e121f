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
from wirework.inputs.watched_probes import Grouping, Probes, chosen_before, default_probes, own_probes, require_named
from wirework.model.anatomy import HookedModel
from wirework.model.load import reload, unwrap
from wirework.monitor.callback import MonitorCallback, Schedule, event_kinds, install, same_random_state
from wirework.monitor.events import Rules
from wirework.monitor.history import History
from wirework.monitor.milestones import TRAIN, VALIDATION, Event
from wirework.monitor.readings import CircuitReading
from wirework.monitor.recorder import Recorder, cause_of
from wirework.monitor.score import require_loss, score_of_run

GROSS = 0.1
"""An error of the self-check that no choice of precision explains."""


class Monitor:
    """Every `every` steps, records each probe's stability, retention, loss, accuracy and circuit.

    With no `probes`, it uses the built-in tasks that the model can do. Probes named `train` and `validation`
    are watched for grokking. `share` skips milestones to hold measuring to that share of training time.
    `method` is `eap-ig`, with two `steps` unless told otherwise, or `eap`. A resumed run keeps its own.
    """

    def __init__(
        self,
        probes: Probes | None = None,
        *,
        every: int = 200,
        out: PathLike | None = None,
        by: Grouping = None,
        metric: MetricName | MetricFunction = "nll",
        method: ScoreName | None = None,
        steps: int | None = None,
        reference: int | None = None,
        share: float | None = None,
        alpha: float = Rules.alpha,
        drop: float = Rules.drop,
        **options: Unpack[CommonOptions],
    ) -> None:
        self._probes, self._out, self._by = probes, out, by
        self._options, self._metric = Options.of(options), choose_metric(metric)
        self._method, self._steps = method, steps
        Score.of(method, steps)
        require_loss(self._metric)
        require_named(probes, by, options)
        self._schedule, self._rules = Schedule(every, share), Rules(alpha, drop, reference)
        self._held = ExitStack()
        self._recorder: Recorder | None = None
        self._model: HookedModel | None = None
        self._step = 0

    def attach(self, trainer: Any, *, stop_on: str | Collection[str] = (), save_on: str | Collection[str] = ()) -> Self:
        """Watch a `transformers.Trainer`, into `wirework` in its output folder unless `out` was given.

        `stop_on` and `save_on` name the events that stop training or save a checkpoint.
        """
        stop, save = event_kinds(stop_on), event_kinds(save_on)
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise InputError("wirework cannot read a model under FSDP or DeepSpeed. Use DDP, or `wirework watch`.")
        if trainer.args.use_liger_kernel:
            raise InputError("wirework cannot read Liger's fused layers exactly. Use `wirework watch` on checkpoints.")
        folder = Path(trainer.args.output_dir) / "wirework"
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        recorder, model = self._prepare(trainer.model, tokenizer, folder)
        if "grokking" in stop | save and not {TRAIN, VALIDATION} <= recorder.probes.keys():
            raise InputError("A grokking event needs two probes named train and validation.")
        recorder.saves_in = Path(trainer.args.output_dir)
        install(trainer, MonitorCallback(trainer, recorder, self._schedule, model, stop, save))
        return self

    def step(self, model: nn.Module, step: int, *, last: bool = False) -> tuple[Event, ...]:
        """For a plain loop: call it with the number of updates made so far, before saving a checkpoint.

        It measures at the first call, every `every` steps and if `last`, and returns that step's events.
        """
        if self._recorder is None or self._model is None:
            recorder, loaded = self._prepare(model, None, Path("wirework-monitor"))
            self._recorder, self._model = self._held.enter_context(recorder), loaded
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
        """After a plain loop, bring the page up to date and let go of the folder."""
        self._held.close()
        self._model = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def history(self) -> History:
        """The milestones so far."""
        if self._recorder is None:
            raise InputError("This monitor has measured nothing yet. Attach it to a Trainer, or call its step.")
        return self._recorder.history

    def _prepare(self, module: nn.Module, tokenizer: Any, folder: Path) -> tuple[Recorder, HookedModel]:
        """Everything that can be refused is refused here, before the first step."""
        path, runtime = Path(self._out or folder), self._options.launch()
        held = run_folder("monitor", path, runtime)
        score = score_of_run(held, self._method, self._steps)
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
            [CircuitReading(score, self._metric)],
            held,
            runtime,
            settings={"graph": str(model.graph), "default_probes": self._probes is None},
            made={"model": model.name, "every": self._schedule.every, "share": self._schedule.share},
            rules=self._rules,
        )
        return self._recorder, model


def _require_exact(model: HookedModel) -> None:
    """Libraries that fuse layers for speed leave the modules in place, and compute without calling them."""
    try:
        failed = [one.name for one in check(model, slopes=False).checks if not one.error <= GROSS]
    except Exception as error:
        failed = [cause_of(error)]
    if failed:
        raise InputError(
            f"wirework cannot read {model.name} exactly, as when its layers are fused or patched (its self-check "
            f"failed: {failed[0]}). Train it without the monitor, and use `wirework watch` on its checkpoints."
        )
