"""Hold the first task's function-vector heads at their recorded means (Raja et al., Appendix H.1)."""

from typing import Any

import torch

from wirework.defences.strategy import Strategy, hooked
from wirework.defences.train_task import TrainTask
from wirework.engine.record import last_token
from wirework.engine.steer import SetHead
from wirework.model.configs import context_of
from wirework.model.language_model import LanguageModel
from wirework.vectors.extract import rank_heads


class FixedFv(Strategy):
    reads = ("heads", "shots", "prompts")
    needs_anatomy = True

    def remember(self, model: LanguageModel, task: TrainTask) -> None:
        if not self.tasks:
            settings = self.settings
            prompts = task.in_context(context_of(model.config), settings.shots, settings.prompts)
            means = last_token(hooked(model), prompts.solved, self.runtime).heads.mean(0)
            best = rank_heads(hooked(model), prompts.shuffled, means, settings.heads, self.runtime).best
            places, values = [(held.layer, held.head) for held in best], [held.value for held in best]
            self.state = self.runtime.processes.on_main(
                lambda: {"heads": torch.tensor(places), "means": torch.stack(values)}
            )
        self.tasks.append(task)

    def tally(self) -> dict[str, Any]:
        return {"held": [f"a{held.layer}.h{held.head}" for held in self.held()]}

    def held(self) -> list[SetHead]:
        recorded = zip(self.state["heads"].tolist(), self.state["means"], strict=True) if self.tasks else ()
        return [SetHead(layer, head, mean) for (layer, head), mean in recorded]
