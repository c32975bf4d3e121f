"""Defend what a model knows while it trains in the user's own Trainer."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, Self, Unpack

from torch import nn
from transformers import Trainer

from wirework.data.load import Data
from wirework.defences import STRATEGIES, StrategyName
from wirework.defences.callback import DefenceCallback
from wirework.defences.strategy import DefenceSettings, Settings
from wirework.defences.train_task import TrainTask, default_tasks
from wirework.errors import InputError, choose
from wirework.inputs.config import validated
from wirework.inputs.declared import CommonOptions
from wirework.inputs.options import COMMON, Options, warn_of_ignored
from wirework.model.language_model import LanguageModel
from wirework.monitor.callback import same_random_state


class DefenceOptions(CommonOptions, DefenceSettings, total=False):
    """The common options, and the keys of a config's `[defence]` table."""


class Defence:
    """One of the strategies of `forget`, defending the rows in `protect`, which the model is taken to know.

    With none, it defends rows like the monitor's default probes, labelled with the model's own answers.
    `settings` are the keys of a config's `[defence]` table, beside the common options.
    """

    def __init__(
        self,
        strategy: StrategyName = "uniform-interleaved",
        protect: Data | Mapping[str, Data] | None = None,
        **settings: Unpack[DefenceOptions],
    ) -> None:
        common = {name: value for name, value in settings.items() if name in COMMON}
        own = {name: value for name, value in settings.items() if name not in COMMON}
        options, checked = Options.of(common), validated(own, Settings)
        choose({"heads": None}, options.graph, "graph for a defence")
        self._strategy = choose(STRATEGIES, strategy, "strategy")(checked, options.seed, options.runtime)
        self._options = replace(options, needs_anatomy=self._strategy.needs_anatomy)
        warn_of_ignored(own, [name for name in own if name not in self._strategy.reads], strategy)
        if protect is None:
            warn_of_ignored(common, ["columns"], "the default tasks")
        self._protect = protect if protect is None or isinstance(protect, Mapping) else {"protected": protect}
        if self._protect == {}:
            raise InputError("protect names no data. Leave it out to defend the built-in tasks.")

    def attach(self, trainer: Any) -> Self:
        """Defend during this `transformers.Trainer`'s training. The first call takes note of the model as it is.

        So call it before `train`, which is when a checkpoint is loaded, and a resumed run defends the same.
        """
        if not isinstance(trainer, Trainer):
            raise InputError(f"attach takes a transformers.Trainer, not {type(trainer).__name__}.")
        if trainer.model_init is not None:
            raise InputError("A Trainer with model_init makes its model anew, so it cannot be defended. Pass model=.")
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise InputError("wirework cannot defend a model under FSDP or DeepSpeed. Use DDP.")
        if any(
            isinstance(one, DefenceCallback) and one.strategy is self._strategy
            for one in trainer.callback_handler.callbacks
        ):
            raise InputError("This defence is attached to this Trainer already.")
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        self._options = replace(self._options, tokenizer=self._options.tokenizer or tokenizer)
        model, train = self._begin(trainer.model), trainer.train
        self._strategy.require(model)
        trainer.add_callback(DefenceCallback(trainer, model, self._strategy))

        # Callbacks are not told of an exception, and hooks must come off after Ctrl-C too.
        @wraps(train)
        def defended(*args: Any, **kwargs: Any) -> Any:
            with self._strategy.holding(model):
                output = train(*args, **kwargs)
            self._strategy.account(trainer.state.global_step, trainer.state.max_steps)
            with self._working(model):
                self._strategy.rehearse(model, trainer.args)
            return output

        vars(trainer)["train"] = defended
        return self

    def remember(self, model: nn.Module, data: Data, name: str | None = None) -> Self:
        """Defend from now on one more task, which the model has just learned."""
        loaded = self._begin(model) if self._protect else self._options.language_model(model)
        self._remember(loaded, name or f"task {len(self._strategy.tasks) + 1}", data)
        return self

    @contextmanager
    def holding(self, model: nn.Module) -> Iterator[None]:
        """`fixed-fv` trains with heads held by hooks, which no checkpoint stores. Use the model within this block."""
        with self._strategy.holding(self._options.language_model(model)):
            yield

    @property
    def kept(self) -> dict[str, Any]:
        """The tasks defended; for replay, the rows of each and the batches so far; for `fixed-fv`, the heads."""
        return {"tasks": [task.name for task in self._strategy.tasks], **self._strategy.tally()}

    def __repr__(self) -> str:
        return f"Defence({self.kept})"

    def _begin(self, module: Any) -> LanguageModel:
        model = self._options.language_model(module)
        if self._strategy.tasks:
            return model
        for name, data in (self._protect or {}).items():
            self._remember(model, name, data)
        if self._protect is None:
            with self._working(model):
                tasks, self._strategy.notes = default_tasks(model, self._options)
                for task, _ in tasks:
                    self._strategy.remember(model, task)
        return model

    def _remember(self, model: LanguageModel, name: str, data: Data) -> None:
        if name in self.kept["tasks"]:
            raise InputError(f"A task named {name!r} is defended already. Give this one another name.")
        options = replace(self._options, tokenizer=model.tokenizer)
        with self._working(model):
            task = TrainTask.of(name, model.module, options.task(data), options, ended=False)
            self._strategy.notes += task.notes
            self._strategy.remember(model, task)

    @contextmanager
    def _working(self, model: LanguageModel) -> Iterator[None]:
        strategy = self._strategy
        with self._options.running() as strategy.runtime, same_random_state(model.device):
            yield
        notes, strategy.notes, strategy.runtime = strategy.notes, [], strategy.runtime.quiet()
        strategy.runtime.announce(notes)
