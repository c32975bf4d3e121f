"""The default defence: hold the model to its distribution as training began, on text that it wrote then."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import Field

from wirework.assistant.defence.strategy import Settings
from wirework.assistant.defence.uniform import Uniform
from wirework.assistant.local_model import LocalModel
from wirework.assistant.own_text import ability_texts, own_texts
from wirework.data.tokens import Pair
from wirework.data.turns import places_at
from wirework.engine.divergence import Recording, Texts, token_losses
from wirework.errors import option
from wirework.inputs.config import Count
from wirework.model.language_model import LanguageModel

STREAM = 2
"""Keeps these random draws apart from the monitor's."""
FEWEST_TEXTS, MOST_TEXTS = 64, 1024


class AnchorSettings(Settings):
    anchor_lambda: float = Field(default=8, ge=0)
    anchor_batch: Count | None = None
    """Texts at each step, over all processes. By default there are a quarter as many as the step has rows."""
    anchor_texts: Count | None = None
    """How many texts the base writes. By default there are enough for each to be used about twice."""


@dataclass
class Anchor(Uniform):
    """Adds the gradient of KL(base, model) at every step. Tasks that it is given are replayed as well."""

    reads: ClassVar[tuple[str, ...]] = (*Uniform.reads, "anchor_lambda", "anchor_batch", "anchor_texts")

    settings: AnchorSettings
    rehearses: bool = False
    texts: list[Pair] = field(default_factory=list)
    recording: Recording | None = None
    size: int = 1

    def write(self, backend: LocalModel, rows_per_step: int, steps: int) -> None:
        """Let the base write its texts, unless it has."""
        self.size = self.settings.anchor_batch or max(math.ceil(rows_per_step / 4), 2)
        if self.recording is not None:
            return
        count = self.settings.anchor_texts or min(max(self.size * steps // 2, FEWEST_TEXTS), MOST_TEXTS)
        self.texts, self.recording = self.runtime.processes.on_main(lambda: self._written(backend, count))

    def add_gradient(self, model: LanguageModel, step: int, steps: int, scale: float = 1) -> None:
        super().add_gradient(model, step, steps, scale)
        assert self.recording is not None
        processes = self.runtime.processes
        batch = places_at(step, self.size, len(self.texts), (self.seed, STREAM))
        own = processes.shard(batch)
        if not own:
            return
        tokens = sum(self.recording.lengths[place] for place in batch)
        weight = self.settings.anchor_lambda * scale * processes.size / tokens
        for some in self.few_at_a_time(own):
            with self.training_pass(model):
                loss = token_losses(model, Texts(self.texts, self.recording).at(some)).sum()
            self.backward(model, loss * weight)

    def summary(self) -> dict[str, Any]:
        return super().summary() | ({"own_texts": len(self.texts)} if self.texts else {})

    def _written(self, backend: LocalModel, count: int) -> tuple[list[Pair], Recording]:
        """Half of an assistant's texts are its whole replies to prompts of each ability, so that those are held too."""
        of_abilities = ability_texts(backend, count // 2) if backend.chat else []
        hint = f"Name a strategy, and {option('protect')}."
        own = own_texts(backend, count - sum(map(len, of_abilities)), (self.seed, STREAM), self.runtime, hint)
        texts = Texts.joined([own, *of_abilities])
        return list(texts.pairs), texts.recording
