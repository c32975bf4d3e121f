"""What a defence against forgetting can do, and its settings. The base class does nothing: it is `none`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from pydantic import Field
from torch import Tensor, nn
from transformers import TrainingArguments

from wirework.engine.steer import SetHead, holding
from wirework.engine.team import ALONE, Team
from wirework.model.model import Model
from wirework.progress import Progress, silent
from wirework.training.config import Count, Scoring
from wirework.training.defences.lesson import Lesson
from wirework.training.score import Score

State = dict[str, Tensor]
NOT_FINITE = (
    "The defence's gradient was not finite at some steps, and those were skipped. "
    "Train in float32 or bfloat16, or lower the learning rate."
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
    ewc_lambda: float = Field(default=400, ge=0)
    fisher_rows: Count | None = None
    penalty_lambda: float = Field(default=1, ge=0)
    penalty_rows: int = Field(default=16, ge=12)
    penalty_batches: Count = 32
    """Of `penalty_rows` each, on which fixed-circuit holds stability in turn."""
    heads: Count = 10
    shots: int = Field(default=10, ge=2)
    prompts: Count = 16

    @property
    def score(self) -> Score:
        """How `sgr` and the penalties score edges."""
        return Score.of(self.method, self.steps)


@dataclass
class Strategy:
    """Whatever it has remembered is in `state`, so that a run can store it and carry on.

    It draws on no global random state, and gives every process the same state.
    """

    settings: Settings
    seed: int = 0
    team: Team = ALONE
    budget: int | None = None
    progress: Progress = silent
    lessons: list[Lesson] = field(default_factory=list)
    state: State = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _hooks: ExitStack = field(default_factory=ExitStack, init=False)

    copies = 0
    """Of the trained weights, in its state."""
    rehearses = False
    """Whether it acts after a task, and so must remember the last task too."""

    def remember(self, model: Model, lesson: Lesson) -> None:
        """Defend from now on a task that the model has just learned."""
        self.lessons.append(lesson)

    def require(self, model: Model) -> None:
        """Refuse a model that what it has remembered does not fit."""

    def push(self, model: Model, step: int, steps: int, scale: float = 1) -> None:
        """Add to the weights' gradients before step `step` of `steps`. Trainer then averages over processes."""

    def account(self, done: int, steps: int) -> None:
        """Note that a task's training has ended. `push` keeps no count, since a checkpoint would not hold it."""

    def rehearse(self, model: Model, arguments: TrainingArguments) -> None:
        """Train on after a task."""

    def held(self) -> list[SetHead]:
        """The heads that stay constant, in training and in use."""
        return []

    def tally(self) -> dict[str, Any]:
        """What it keeps and what it has spent."""
        return {}

    def add_gradient(self, model: Model, loss: Tensor) -> None:
        """As `loss.backward()`, but unseen by DDP, which would take it for the step's own backward pass.

        A gradient that is not finite is left out, with a note. Clipped, it would turn every weight to NaN.
        """
        weights = list(trainable(model).values())
        gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        used = [(weight, gradient) for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None]
        if not all(gradient.isfinite().all() for _, gradient in used):
            self.note_skipped()
            return
        for weight, gradient in used:
            accumulate(weight, gradient)

    def note_skipped(self) -> None:
        if NOT_FINITE not in self.notes:
            self.notes.append(NOT_FINITE)

    @contextmanager
    def holding(self, model: Model) -> Iterator[None]:
        with self._hooks:
            self._hooks.push(holding(model, self.held()))
            yield

    @contextmanager
    def released(self, model: Model) -> Iterator[None]:
        """A pause within `holding`."""
        self._hooks.close()
        try:
            yield
        finally:
            self._hooks.push(holding(model, self.held()))


def trainable(model: Model) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.module.named_parameters() if weight.requires_grad}


def accumulate(weight: nn.Parameter, gradient: Tensor) -> None:
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    weight.grad += gradient.to(weight.grad)


def add_up(team: Team, tensors: Sequence[Tensor]) -> None:
    """Replace each by its sum over the processes."""
    for tensor in tensors if team.size > 1 else ():
        dist.all_reduce(tensor)
