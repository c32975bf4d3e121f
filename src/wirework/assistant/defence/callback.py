"""A strategy inside any `transformers.Trainer`, without touching its loss or its data."""

from typing import Any

from transformers import Trainer, TrainerCallback

from wirework.assistant.defence.strategy import Strategy
from wirework.model.language_model import LanguageModel


class DefenceCallback(TrainerCallback):
    """Adds the strategy's gradient first. Trainer adds its own, averages over processes, and clips the sum."""

    def __init__(self, trainer: Trainer, model: LanguageModel, strategy: Strategy) -> None:
        self.accelerator = trainer.accelerator
        self.model = model
        self.strategy = strategy

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        scaler = self.accelerator.scaler  # under float16, gradients are scaled until they are clipped
        scale = scaler.get_scale() if scaler else 1
        self.strategy.add_gradient(self.model, state.global_step, state.max_steps, scale)
