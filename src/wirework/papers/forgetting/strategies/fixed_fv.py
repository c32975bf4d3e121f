"""Hold the first task's function-vector heads at their recorded means (Raja et al., Appendix H.1)."""

from typing import Any

import torch

from wirework.assistant.defence.strategy import Strategy, hooked
from wirework.assistant.defence.train_task import TrainTask
from wirework.circuit.groups import head_name
from wirework.engine.record import last_token
from wirework.engine.steer import SetHead
from wirework.model.configs import context_of
from wirework.model.language_model import LanguageModel
from wirework.papers.forgetting.task_prompts import task_prompts
from wirework.papers.function_vectors.extract import rank_heads


class FixedFv(Strategy):
    """Holds the heads through all later training. Later tasks add no heads of their own."""

    reads = ("heads", "shots", "prompts")
    needs_anatomy = True

    def remember(self, model: LanguageModel, task: TrainTask) -> None:
        if not self.tasks:
            prompts = task_prompts(task, context_of(model.config), self.settings.shots, self.settings.prompts)
            means = last_token(hooked(model), prompts.solved, self.runtime).heads.mean(0)
            best = rank_heads(hooked(model), prompts.shuffled, means, self.settings.heads, self.runtime).best
            state = {
                "heads": torch.tensor([(held.layer, held.head) for held in best]),
                "means": torch.stack([held.value for held in best]),
            }
            self.state = self.runtime.processes.broadcast(state)
        self.tasks.append(task)

    def summary(self) -> dict[str, Any]:
        return {"held": [head_name(held.layer, held.head) for held in self.held()]}

    def held(self) -> list[SetHead]:
        if not self.tasks:
            return []
        recorded = zip(self.state["heads"].tolist(), self.state["means"], strict=True)
        return [SetHead(layer, head, mean) for (layer, head), mean in recorded]
