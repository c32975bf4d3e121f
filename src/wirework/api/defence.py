"""Defend what a model knows while it trains in the user's own Trainer."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, Self, Unpack

from torch import nn
from transformers import Trainer

from wirework.assistant.defence.anchor import Anchor, AnchorSettings
from wirework.assistant.defence.callback import DefenceCallback
from wirework.assistant.defence.strategy import DefenceSettings, Strategy
from wirework.assistant.defence.train_task import TrainTask, default_tasks
from wirework.assistant.local_model import LocalModel, is_assistant
from wirework.data.load import Data
from wirework.errors import InputError, choose, option
from wirework.inputs.config import validated
from wirework.inputs.declared import CommonOptions
from wirework.inputs.options import COMMON, Options, warn_of_ignored
from wirework.inputs.user_trainer import (
    callbacks_of,
    shards_weights,
    size_of_run,
    some_rows,
    tokenizer_of,
    trains_on_chats,
    wrap_train,
)
from wirework.model.language_model import LanguageModel
from wirework.papers.forgetting.strategies import STRATEGIES, StrategyName
from wirework.runtime.random_state import same_random_state
from wirework.tracking.anatomy import with_anatomy

ANCHOR = "anchor"
READ_ROWS = 64
NO_ASSISTANT_YET = (
    "The rows are chats, but the model does not yet end its turns, so the defence holds it on plain text alone. "
    "If it is an assistant, give chat=True."
)


class DefenceOptions(CommonOptions, DefenceSettings, total=False):
    """The common options, the keys of a config's `[defence]` table, and the settings of `anchor`."""

    anchor_lambda: float | None
    anchor_batch: int | None
    anchor_texts: int | None


class Defence:
    """Keep a model from forgetting while it trains in your own `transformers.Trainer`.

    The default, `anchor`, holds the model to what it was as training began, on text that it wrote then.
    It needs no data, and works on any causal model, as `uniform`, `uniform-interleaved` and `ewc` do. The others read
    its circuits, and so need a family that wirework knows.

    Args:
        strategy: `anchor`, or one of the strategies of `forget`.
        protect: The rows to defend, which the model is taken to know, or several sets of them by name. `anchor`
            replays them too. With none, the other strategies defend rows of the built-in tasks that the model can
            do, labelled with its own answers.
        **settings: The strategy's settings, and the common options. One that it does not read gives a warning.

    Example:
        >>> known = [{"prompt": f"{n} + 1 =", "answer": str(n + 1)} for n in range(16)]
        >>> defence = ww.Defence("uniform-interleaved", protect=known, replay_batch=8)
        >>> _ = defence.attach(trainer), trainer.train()
        >>> defence.kept["replay_steps"]
        2
    """

    def __init__(
        self,
        strategy: Literal["anchor"] | StrategyName = "anchor",
        protect: Data | Mapping[str, Data] | None = None,
        **settings: Unpack[DefenceOptions],
    ) -> None:
        common = {name: value for name, value in settings.items() if name in COMMON}
        own = {name: value for name, value in settings.items() if name not in COMMON}
        options = Options.of(common)
        options.require_default_graph("A defence")
        build = choose({ANCHOR: Anchor, **STRATEGIES}, strategy, "strategy")
        self._name = strategy
        self._chat = common.get("chat")
        self._is_told_bos = "bos" in common
        self._trains_on_chats = False
        self._strategy: Strategy = build(validated(own, AnchorSettings, "Defence"), options.seed, options.runtime)
        self._options = replace(options, needs_anatomy=self._strategy.needs_anatomy)

        warn_of_ignored(own, [name for name in own if name not in self._strategy.reads], strategy)
        if not self._strategy.needs_anatomy:
            warn_of_ignored(common, ["family"], strategy)
        self._protect: Mapping[str, Data] | None = None
        if protect is None:
            warn_of_ignored(common, ["columns"], "the default tasks")
        else:
            self._protect = protect if isinstance(protect, Mapping) else {"protected": protect}
            if not self._protect:
                raise InputError(f"{option('protect')} names no data. Leave it out to defend the built-in tasks.")

    def attach(self, trainer: Any) -> Self:
        """Defend during a Trainer's training. The first call takes note of the model as it is.

        So call it before `train`, which is when a checkpoint is loaded, and a resumed run defends the same.

        Args:
            trainer: A `transformers.Trainer`, or a subclass such as TRL's.

        Returns:
            This defence.

        Example:
            >>> ww.Defence("ewc", protect="addition", limit=12).attach(trainer).kept["tasks"]
            ['protected']
        """
        if not isinstance(trainer, Trainer):
            raise InputError(f"attach takes a transformers.Trainer, not {type(trainer).__name__}.")
        if trainer.model_init is not None:
            raise InputError("A Trainer with model_init makes its model anew, so it cannot be defended. Pass model=.")
        if shards_weights(trainer):
            raise InputError("wirework cannot defend a model under FSDP or DeepSpeed. Use DDP.")
        if any(callback.strategy is self._strategy for callback in callbacks_of(trainer, DefenceCallback)):
            raise InputError("This defence is attached to this Trainer already.")
        self._options = replace(self._options, tokenizer=self._options.tokenizer or tokenizer_of(trainer))
        model = self._load(trainer.model)
        self._trains_on_chats = bool(model.tokenizer.chat_template) and trains_on_chats(trainer, model.tokenizer)
        rows = some_rows(trainer, READ_ROWS)
        lack_start = sum(row[:1] != (model.tokenizer.bos_token_id,) for row in rows) > len(rows) / 2
        if lack_start and not self._is_told_bos:  # or that token alone would tell what is defended from what is trained
            self._options = replace(self._options, bos=False)
        self._begin(model)
        self._strategy.require(model)
        self._strategy.autocast = trainer.accelerator.autocast
        self._strategy.rows_at_once = trainer.args.per_device_train_batch_size
        if isinstance(self._strategy, Anchor):
            with self._working(model):
                chat = is_assistant(model, self._options.runtime) if self._chat is None else self._chat
                if self._trains_on_chats and self._chat is None and not chat:
                    self._strategy.notes.append(NO_ASSISTANT_YET)
                if chat:  # so that its texts share their system prompt, and need no padding
                    model = with_anatomy(model, replace(self._options, family=None), False, may_be_patched=True)[0]
                backend = LocalModel(model, chat, self._strategy.runtime, self._options.seed, bos=self._options.bos)
                if preconditioner := self._strategy.prepare(backend, rows, *size_of_run(trainer)):
                    trainer.add_callback(preconditioner)
        trainer.add_callback(DefenceCallback(trainer, model, self._strategy))
        wrap_train(trainer, lambda: self._training(trainer, model))
        return self

    def remember(self, model: nn.Module, data: Data, name: str | None = None) -> Self:
        """Defend from now on one more task, which the model has just learned.

        Args:
            model: The loaded model, as it is after learning the task.
            data: The task's rows.
            name: What to call the task. By default it is `task 1`, `task 2` and so on.

        Returns:
            This defence.

        Example:
            >>> from transformers import AutoModelForCausalLM
            >>> module = AutoModelForCausalLM.from_pretrained(model)
            >>> sums = [{"prompt": f"{n} + 1 =", "answer": str(n + 1)} for n in range(16)]
            >>> ww.Defence(progress=False).remember(module, sums, "sums").kept["buffer"]
            {'sums': 16}
        """
        loaded = self._load(model)
        if self._protect is not None:
            self._begin(loaded)
        self._remember(loaded, name or f"task {len(self._strategy.tasks) + 1}", data)
        return self

    @contextmanager
    def holding(self, model: nn.Module) -> Iterator[None]:
        """Hold the heads that `fixed-fv` held in training, since no checkpoint stores its hooks.

        Args:
            model: The loaded model.

        Returns:
            A context manager, within which to use the model. Under any other strategy it does nothing.

        Example:
            >>> defence = ww.Defence("fixed-fv", "addition", limit=12, heads=1, shots=2).attach(trainer)
            >>> with defence.holding(trainer.model):
            ...     _ = trainer.evaluate(trainer.train_dataset)
        """
        with self._strategy.holding(self._load(model)):
            yield

    @property
    def kept(self) -> dict[str, Any]:
        """What the defence keeps, and what it has spent.

        Returns:
            A dict whose `tasks` are the names of those defended. Replay adds `buffer`, the rows kept of each, and
            `replay_steps`, the batches so far. `anchor` adds `own_texts`, `sgr` adds `row_stability`, and
            `fixed-fv` the heads that are `held`.

        Example:
            >>> ww.Defence("uniform").kept
            {'tasks': [], 'buffer': {}, 'replay_steps': 0}
        """
        return {"tasks": [task.name for task in self._strategy.tasks], **self._strategy.summary()}

    def __repr__(self) -> str:
        return f"Defence({self.kept})"

    def _load(self, module: Any) -> LanguageModel:
        if not self._strategy.needs_anatomy:
            return self._options.language_model(module)
        try:
            return self._options.model(module)
        except InputError as error:
            advice = "Use anchor, uniform-interleaved or ewc, which work on any model."
            raise InputError(f"{self._name} reads a model's circuits. {error} {advice}") from error

    def _begin(self, model: LanguageModel) -> None:
        """Remember the rows to protect, unless a task is defended already."""
        if self._strategy.tasks:
            return
        if self._protect is not None:
            for name, data in self._protect.items():
                self._remember(model, name, data)
            return
        if isinstance(self._strategy, Anchor):
            return
        with self._working(model):
            tasks, notes = default_tasks(model, self._options)
            self._strategy.notes += notes
            for task, _ in tasks:
                self._strategy.remember(model, task)

    def _remember(self, model: LanguageModel, name: str, data: Data) -> None:
        if name in self.kept["tasks"]:
            raise InputError(f"A task named {name!r} is defended already. Give this one another name.")
        options = replace(self._options, tokenizer=model.tokenizer)
        with self._working(model):
            rows = options.task(data)
            if self._chat is None and model.tokenizer.chat_template:
                are_chats = any(row.conversation and row.conversation.came_as_messages for row in rows.examples)
                options = replace(options, chat=are_chats or self._trains_on_chats)
            task = TrainTask.of(name, model.module, rows, options, ended=False)
            self._strategy.notes += task.notes
            self._strategy.remember(model, task)

    @contextmanager
    def _training(self, trainer: Trainer, model: LanguageModel) -> Iterator[None]:
        """Hold the strategy's heads during training, and let it rehearse once training has ended well."""
        with self._strategy.holding(model):
            yield
        self._strategy.end_task(trainer.state.global_step, trainer.state.max_steps)
        with self._working(model):
            self._strategy.rehearse(model, trainer.args)

    @contextmanager
    def _working(self, model: LanguageModel) -> Iterator[None]:
        """Show the strategy's progress during the block and its notes after it. No random stream moves."""
        with self._options.running() as runtime, same_random_state(model.device):
            self._strategy.runtime = runtime
            try:
                yield
            finally:
                self._strategy.runtime = runtime.quiet()
        notes = self._strategy.notes
        self._strategy.notes = []
        runtime.announce(notes)
