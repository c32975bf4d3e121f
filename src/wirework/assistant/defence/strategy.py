"""What a defence against forgetting can do, and its settings. The base class does nothing: it is `none`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypedDict, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn
from transformers import TrainingArguments

from wirework.assistant.defence.train_task import TrainTask
from wirework.engine.score import Score
from wirework.engine.steer import SetHead, holding
from wirework.inputs.config import Count, Scoring
from wirework.inputs.declared import ScoreName
from wirework.model.anatomy import HookedModel
from wirework.model.foreign import is_out_of_memory
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import DEFAULT, Runtime

Row = TypeVar("Row")
State = dict[str, Tensor]
NOT_FINITE = (
    "The defence's gradient was not finite at some steps, and those were skipped. "
    "Train in float32 or bfloat16, or lower the learning rate."
)
TOO_LONG = (
    "Some of the defence's texts did not fit in memory, and were left out. An assistant's longest are those with "
    "tools, so check the model with `watch`."
)


class Settings(Scoring):
    """The `[defence]` table. Each strategy reads only its own keys."""

    buffer: Count = 10_000
    """The most rows kept for replay, shared equally between the tasks."""
    replay_batch: Count = 4
    """Rows in a replayed batch, over all processes."""
    replay_steps: Count | None = None
    """Batches replayed per task. By default one pass over the buffer, or if interleaved one at every step."""
    threshold: float = Field(default=0.5, ge=-1, le=1)
    share: float | None = Field(default=None, gt=0, le=1)
    """If given, sgr keeps this share of a task's rows, the most stable, whatever the threshold."""
    by_answer: bool = True
    """Whether sgr chooses its rows within each answer. The paper takes the most stable of all."""
    ewc_lambda: float = Field(default=400, ge=0)
    fisher_rows: Count | None = None
    penalty_lambda: float = Field(default=1, ge=0)
    penalty_rows: int = Field(default=16, ge=12)
    penalty_batches: Count = 32
    """How many batches of `penalty_rows` fixed-circuit holds stability on, in turn."""
    heads: Count = 10
    shots: int = Field(default=10, ge=2)
    prompts: Count = 16

    @property
    def score(self) -> Score:
        """How `sgr` and the penalties score edges."""
        return Score.of(self.method, self.steps)


class DefenceSettings(TypedDict, total=False):
    """The keys of `Settings` as keyword arguments, for an editor to complete."""

    method: ScoreName | None
    steps: int | None
    buffer: int
    replay_batch: int
    replay_steps: int | None
    threshold: float
    share: float | None
    by_answer: bool
    ewc_lambda: float
    fisher_rows: int | None
    penalty_lambda: float
    penalty_rows: int
    penalty_batches: int
    heads: int
    shots: int
    prompts: int


@dataclass
class Strategy:
    """A defence. Whatever it has remembered is in `state`, so that a run can store it and carry on.

    It draws on no global random state, and gives every process the same state.
    """

    settings: Settings
    seed: int = 0
    runtime: Runtime = DEFAULT
    tasks: list[TrainTask] = field(default_factory=list)
    state: State = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    rows_at_once: int | None = field(default=None, init=False)
    """The most rows in one pass: the Trainer's own batch size, which is known to fit."""
    autocast: Callable[[], AbstractContextManager[Any]] = field(default=nullcontext, init=False)
    """The Trainer's own precision."""
    _hooks: ExitStack = field(default_factory=ExitStack, init=False)

    reads: ClassVar[tuple[str, ...]] = ()
    """The settings that it uses."""
    needs_anatomy: ClassVar[bool] = False
    """Whether it must be given a `HookedModel`, or works on any language model."""
    copies: ClassVar[int] = 0
    """How many copies of the trained weights its state holds."""
    rehearses = False
    """Whether it acts after a task, and so must remember the last task too."""

    def remember(self, model: LanguageModel, task: TrainTask) -> None:
        """Defend from now on a task that the model has just learned."""
        self.tasks.append(task)

    def require(self, model: LanguageModel) -> None:
        """Refuse a model that what it has remembered does not fit."""

    def add_gradient(self, model: LanguageModel, step: int, steps: int, scale: float = 1) -> None:
        """Add to the weights' gradients before step `step` of `steps`. Trainer then averages over processes."""

    def end_task(self, done: int, steps: int) -> None:
        """Note that a task's training has ended. `add_gradient` keeps no count: a checkpoint would lose it."""

    def rehearse(self, model: LanguageModel, arguments: TrainingArguments) -> None:
        """Train on after a task."""

    def held(self) -> list[SetHead]:
        """Return the heads that stay constant, in training and in use."""
        return []

    def summary(self) -> dict[str, Any]:
        """Return what it keeps and what it has spent."""
        return {}

    def add_gradient_of(
        self, model: LanguageModel, rows: Sequence[Row], loss: Callable[[Sequence[Row]], Tensor]
    ) -> None:
        """Add the gradient of a loss that is summed over rows, a few at a time.

        A row may be longer than the Trainer's own, and must not end a training that fits without it.
        """
        size = self.rows_at_once or max(len(rows), 1)
        for start in range(0, len(rows), size):
            some = rows[start : start + size]
            if self._fits(model, some, loss):
                continue
            fitted = [len(some) > 1 and self._fits(model, [row], loss) for row in some]
            if not all(fitted) and TOO_LONG not in self.notes:
                self.notes.append(TOO_LONG)

    def _fits(self, model: LanguageModel, rows: Sequence[Row], loss: Callable[[Sequence[Row]], Tensor]) -> bool:
        """Add the gradient for these rows, and return whether there was the memory for it."""
        try:
            with self.training_pass(model):
                value = loss(rows)
            self.backward(model, value)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

    @contextmanager
    def training_pass(self, model: LanguageModel) -> Iterator[None]:
        """Within the block, the model runs with gradients in the Trainer's precision, and without dropout."""
        with eval_mode(model, differentiable=True), torch.enable_grad(), self.autocast():
            yield

    def backward(self, model: LanguageModel, loss: Tensor) -> None:
        """Do what `loss.backward()` does, but unseen by DDP, which would take it for the step's own pass.

        A gradient that is not finite is left out, with a note. Clipped, it would turn every weight to NaN.
        """
        weights = list(model.trainable().values())
        gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        used = [(weight, gradient) for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None]
        if not nn.utils.get_total_norm([gradient for _, gradient in used], torch.inf).isfinite():
            self.note_skipped()
            return
        for weight, gradient in used:
            accumulate(weight, gradient)

    def note_skipped(self) -> None:
        if NOT_FINITE not in self.notes:
            self.notes.append(NOT_FINITE)

    @contextmanager
    def holding(self, model: LanguageModel) -> Iterator[None]:
        """Within the block, the heads that it holds are constant."""
        with self._hooks:
            self._hold(model)
            yield

    @contextmanager
    def released(self, model: LanguageModel) -> Iterator[None]:
        """Let go of the heads for a block inside `holding`."""
        self._hooks.close()
        try:
            yield
        finally:
            self._hold(model)

    def _hold(self, model: LanguageModel) -> None:
        if heads := self.held():
            self._hooks.push(holding(hooked(model), heads))


def hooked(model: LanguageModel) -> HookedModel:
    """Return the model as a `HookedModel`, which a strategy that `needs_anatomy` is always given."""
    assert isinstance(model, HookedModel)
    return model


def accumulate(weight: nn.Parameter, gradient: Tensor) -> None:
    """Add to a weight's gradient."""
    if weight.grad is None:
        weight.grad = torch.empty_like(weight).copy_(gradient)
    else:
        weight.grad += gradient.to(weight.grad)
