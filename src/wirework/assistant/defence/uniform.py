"""Replay of rows drawn at random, after each task or between its steps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import TrainingArguments

from wirework.assistant.defence.strategy import Strategy
from wirework.assistant.defence.train_task import TrainTask
from wirework.data.tokens import Pair
from wirework.engine.answer_loss import summed_loss
from wirework.model.language_model import LanguageModel


@dataclass
class Uniform(Strategy):
    """Replays random rows. The state holds each task's chosen rows, and other replay strategies differ in `choose`."""

    reads: ClassVar[tuple[str, ...]] = ("buffer", "replay_batch", "replay_steps")

    rehearses: bool = True
    """Whether to replay after each task, as Algorithm 1 does, or else between its steps."""
    quota: Mapping[str, int] = field(default_factory=dict)
    """How many rows to keep of each task, to match another strategy's buffer."""

    def choose(self, model: LanguageModel, task: TrainTask) -> Tensor:
        """Return the places in the task's pairs of the rows to keep, best first."""
        order = np.random.default_rng([self.seed, len(self.tasks)]).permutation(len(task.pairs))
        return torch.from_numpy(order[: self.quota.get(task.name)])

    def remember(self, model: LanguageModel, task: TrainTask) -> None:
        self.state[f"rows/{len(self.tasks)}"] = self.choose(model, task)[: self.settings.buffer]
        self.tasks.append(task)

    def buffer(self) -> Tensor:
        """Return each kept row's task and place. The tasks take turns to fill the buffer. (N, 2)"""
        if not self.tasks:
            return torch.empty(0, 2, dtype=torch.long)
        kept = [self.state[f"rows/{number}"] for number in range(len(self.tasks))]
        rows = torch.cat([torch.stack([torch.full_like(own, number), own], 1) for number, own in enumerate(kept)])
        turns = torch.cat([torch.arange(len(own)) for own in kept])
        return rows[turns.argsort(stable=True)[: self.settings.buffer]]

    def batch(self, buffer: Tensor, number: int) -> list[Pair]:
        """Return the rows of the replayed batch with this number. The buffer is shuffled anew for each epoch."""
        size = self.settings.replay_batch
        epochs, positions = np.divmod(np.arange(number * size, (number + 1) * size), len(buffer))
        rows = []
        for epoch in np.unique(epochs):
            order = np.random.default_rng([self.seed, len(self.tasks), epoch + 1]).permutation(len(buffer))
            for task_number, place in buffer[order[positions[epochs == epoch]]].tolist():
                task = self.tasks[task_number]
                rows.append(task.taught(task.pairs[place]))
        return rows

    def add_gradient(self, model: LanguageModel, step: int, steps: int, scale: float = 1) -> None:
        if self.rehearses:
            return
        buffer = self.buffer()
        if len(buffer) == 0:
            return
        batches = self.settings.replay_steps or steps
        for number in range(step * batches // steps, (step + 1) * batches // steps):
            self._replay(model, self.batch(buffer, number), scale * self.runtime.processes.size)

    def end_task(self, done: int, steps: int) -> None:
        if not self.rehearses and len(self.buffer()) > 0:
            self._count(done * (self.settings.replay_steps or steps) // steps)

    def rehearse(self, model: LanguageModel, arguments: TrainingArguments) -> None:
        """Replay with a fresh AdamW, whose rate rises to the task's own over a quarter of the steps, then falls."""
        buffer = self.buffer()
        if not self.rehearses or len(buffer) == 0:
            return
        steps = self.settings.replay_steps or math.ceil(len(buffer) / self.settings.replay_batch)
        warmup = max(steps // 4, 1)
        weights = list(model.trainable().values())
        betas = (arguments.adam_beta1, arguments.adam_beta2)
        optimiser = torch.optim.AdamW(weights, betas=betas, weight_decay=arguments.weight_decay, fused=True)
        for step in range(steps):
            for weight in weights:
                weight.grad = torch.zeros_like(weight)
            self._replay(model, self.batch(buffer, step), 1)
            self.runtime.processes.all_reduce([weight.grad for weight in weights if weight.grad is not None])
            norm = torch.nn.utils.clip_grad_norm_(weights, arguments.max_grad_norm or torch.inf)
            share = min((step + 1) / warmup, (steps - step) / (steps - warmup + 1))
            optimiser.param_groups[0]["lr"] = arguments.learning_rate * share
            if not norm.isfinite():
                self.note_skipped()
            elif norm > 0:  # a gradient that was left out must not move the weights by momentum and decay
                optimiser.step()
            self.runtime.progress("Replaying", step + 1, steps)
        optimiser.zero_grad()
        self._count(steps)

    def summary(self) -> dict[str, Any]:
        numbers = self.buffer()[:, 0].tolist()
        kept = {task.name: numbers.count(number) for number, task in enumerate(self.tasks)}
        return {"buffer": kept, "replay_steps": int(self.state.get("steps", 0))}

    def _count(self, batches: int) -> None:
        self.state["steps"] = torch.tensor(int(self.state.get("steps", 0)) + batches)

    def _replay(self, model: LanguageModel, rows: list[Pair], scale: float) -> None:
        """Add this process's share of the gradient of the batch's mean loss. Dropout is off."""
        own = self.runtime.processes.shard(rows)
        if not own:
            return
        tokens = sum(len(row.answers[0]) for row in rows)
        self.add_gradient_of(model, own, lambda some: summed_loss(model, some) * scale / tokens)
