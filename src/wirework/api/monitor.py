"""Watch the circuits of a model while it trains."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from torch import nn

from wirework.api.live_page import LivePage
from wirework.api.stored import PathLike
from wirework.engine.check import check
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.options import Options
from wirework.errors import InputError, warn
from wirework.model.load import unwrap
from wirework.model.model import Model
from wirework.training.callback import Pace, Watching, event_kinds, install, same_random_state
from wirework.training.events import Rules
from wirework.training.history import History
from wirework.training.milestones import TRAIN, VALIDATION, Event
from wirework.training.probes import Grouping, Probes, chosen_before, default_probes, own_probes, require_named
from wirework.training.score import Score, require_loss
from wirework.training.watcher import Watcher, as_now, cause_of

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
        metric: str | MetricFunction = "nll",
        method: str | None = None,
        steps: int | None = None,
        reference: int | None = None,
        share: float | None = None,
        alpha: float = Rules.alpha,
        drop: float = Rules.drop,
        **options: Any,
    ) -> None:
        self._probes, self._out, self._by = probes, out, by
        self._options, self._metric = Options.of(options), choose_metric(metric)
        self._method, self._steps = method, steps
        Score.of(method, steps)
        require_loss(self._metric)
        require_named(probes, by)
        self._pace, self._rules = Pace(every, share), Rules(alpha, drop, reference)
        self._held = ExitStack()
        self._watcher: Watcher | None = None
        self._model: Model | None = None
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
        watcher, model = self._prepare(trainer.model, tokenizer, folder)
        if "grokking" in stop | save and not {TRAIN, VALIDATION} <= watcher.probes.keys():
            raise InputError("A grokking event needs two probes named train and validation.")
        watcher.saves_in = Path(trainer.args.output_dir)
        install(trainer, Watching(trainer, watcher, self._pace, stop, save, model))
        return self

    def step(self, model: nn.Module, step: int, *, last: bool = False) -> tuple[Event, ...]:
        """For a plain loop: call it with the number of updates made so far, before saving a checkpoint.

        It measures at the first call, every `every` steps and if `last`, and returns that step's events.
        """
        if self._watcher is None or self._model is None:
            watcher, loaded = self._prepare(model, None, Path("wirework-monitor"))
            self._watcher, self._model = self._held.enter_context(watcher), loaded
            self._pace.begin()
            watcher.rewind(step)
        elif step < self._step:
            warn("The monitor's step went back, and it measures only new steps. Count updates across epochs.")
        if unwrap(model) is not self._model.module:
            self._model = as_now(self._model, model)
        self._step = step
        milestone = self._pace.look(self._watcher, self._model, step, last)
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
        if self._watcher is None:
            raise InputError("This monitor has measured nothing yet. Attach it to a Trainer, or call its step.")
        return self._watcher.history

    def _prepare(self, module: nn.Module, tokenizer: Any, folder: Path) -> tuple[Watcher, Model]:
        """Everything that can be refused is refused here, before the first step."""
        folder, team = Path(self._out or folder), self._options.team()
        score = team.lead(lambda: Score.for_run(folder, self._method, self._steps))
        model = self._options.model(module, self._options.tokenizer or tokenizer)
        options = replace(self._options, tokenizer=model.tokenizer)
        with same_random_state(model.device):
            _require_exact(model)
            if self._probes is None:
                chosen = team.lead(lambda: chosen_before(folder) or list(default_probes(model, self._metric, options)))
                probes = default_probes(model, self._metric, options, chosen)
            else:
                probes = own_probes(model.module, self._probes, self._metric, options, self._by)
        self._watcher = Watcher(
            probes,
            folder,
            score=score,
            settings={"graph": str(model.graph), "default_probes": self._probes is None},
            made={"model": model.name, "every": self._pace.every, "share": self._pace.share},
            rules=self._rules,
            metric=self._metric,
            budget=options.batch_tokens,
            team=team,
            publish=LivePage(),
        )
        return self._watcher, model


def _require_exact(model: Model) -> None:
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
