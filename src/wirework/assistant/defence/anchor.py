"""The default defence: hold the model to its distribution as training began, on text that it wrote then."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from statistics import fmean
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from wirework.assistant.abilities.ability import interleave
from wirework.assistant.abilities.scope import Scope
from wirework.assistant.defence.preconditioner import Preconditioner, precondition, trains_full_weights
from wirework.assistant.defence.strategy import Settings
from wirework.assistant.defence.training_rows import as_pairs, lack_endings, missing_endings
from wirework.assistant.defence.uniform import Uniform
from wirework.assistant.greeting import after_greeting, greeting_of
from wirework.assistant.local_model import LocalModel
from wirework.assistant.own_text import Kind, ability_texts, begun_replies, own_texts
from wirework.data.chat_template import ChatTemplate
from wirework.data.tokens import Pair, Tokens
from wirework.engine.divergence import Recording, Texts, answer_logits, kl, odds_gaps
from wirework.errors import option
from wirework.inputs.config import Count
from wirework.model.language_model import LanguageModel

STREAM = 2
"""Keeps these random draws apart from the monitor's."""
STRENGTH, OF_FULL_WEIGHTS = 8, 2
"""λ. For full weights one as high would drown the task, but endings need it where the rows lack them."""
FEWEST_TEXTS, MOST_TEXTS, FEWEST_IN_STEP = 64, 1024, 3
EARLY_STEPS, LATER_EVERY = 32, 3
"""A model changes fastest as it begins, so it is held at each of these steps, and then at one in so many.

A pass costs much however few its texts are, and the optimiser's momentum spreads it over the steps between.
"""
OF_ABILITIES = 0.7
"""The share of an assistant's texts that are replies to prompts of the abilities."""
NEAR_THE_TASK = 0.25
"""It gets up to this share more, on prompts that borrow the rows' words, if their answers have a form.

It gets as many endings for rows that run on.
"""
OF_FIRST = 0.25
"""How hard a reply's first token is held, beside a refusal's or a call's."""
RUN_ON = (
    "Some of the rows' replies have no end token, and go on to write the next turn. The defence teaches them to end, "
    "but it is better to end them in the data."
)


class AnchorSettings(Settings):
    anchor_lambda: float | None = Field(default=None, ge=0)
    """By default it is 8, or 2 for full weights unless the rows' replies have no end token."""
    anchor_batch: Count | None = None
    """Texts in every step, over all processes. By default there are a quarter as many as its rows, and at least 3, and
    most later steps have none."""
    anchor_texts: Count | None = None
    """About how many texts the base writes. By default there are enough for each to be used about twice."""


@dataclass
class Anchor(Uniform):
    """Adds the gradient of KL(base, model) to training's own. Tasks that it is given are replayed as well.

    An assistant is held harder where a reply begins and ends, and most where it begins to refuse or to call a tool
    (after Qi et al. 2024). Holding every first token that hard would keep it from learning the task's openings.
    """

    reads: ClassVar[tuple[str, ...]] = (*Uniform.reads, "anchor_lambda", "anchor_batch", "anchor_texts")

    settings: AnchorSettings
    rehearses: bool = False
    texts: list[Pair] = field(default_factory=list)
    """In the order in which they are used, over which each kind is spread evenly."""
    recording: Recording | None = None
    holds: list[list[float]] = field(default_factory=list)
    """For each text, the weight of its log-odds at each token."""
    size: int = 1
    strength: float = 0

    def prepare(
        self, backend: LocalModel, rows: Sequence[Tokens], rows_per_step: int, steps: int
    ) -> Preconditioner | None:
        """Let the base write its texts, unless it has, and return what steers a training on such rows as these."""
        pairs = as_pairs(backend, rows)
        self.size = self.settings.anchor_batch or max(math.ceil(rows_per_step / 4), FEWEST_IN_STEP)
        is_gentle = trains_full_weights(backend.model) and not lack_endings(backend, pairs)
        usual = OF_FULL_WEIGHTS if is_gentle else STRENGTH
        self.strength = usual if self.settings.anchor_lambda is None else self.settings.anchor_lambda
        if self.recording is None:
            enough = min(max(self.size * self._passes(steps) // 2, FEWEST_TEXTS), MOST_TEXTS)
            written = partial(self._written, backend, rows, pairs, self.settings.anchor_texts or enough)
            texts, self.holds = self.runtime.processes.on_main(written)
            self.texts, self.recording = list(texts.pairs), texts.recording
        return precondition(backend.model, pairs, self._guarded(backend), self.runtime) if self.strength else None

    def add_gradient(self, model: LanguageModel, step: int, steps: int, scale: float = 1) -> None:
        super().add_gradient(model, step, steps, scale)
        if not self.strength:
            return
        assert self.recording is not None
        turns = range(self._passes(step) * self.size, self._passes(step + 1) * self.size)
        batch, processes = [turn % len(self.texts) for turn in turns], self.runtime.processes
        tokens = self.size * fmean(self.recording.lengths)  # so that an ending counts the same beside long texts
        weight = self.strength * self._every(step) * scale * processes.size / tokens
        self.add_gradient_of(model, processes.shard(batch), lambda some: weight * self._loss(model, some))

    def summary(self) -> dict[str, Any]:
        return super().summary() | ({"own_texts": len(self.texts)} if self.texts else {})

    def _guarded(self, backend: LocalModel) -> list[Pair]:
        """Return what training is steered away from: its texts, but for the rows' endings, and the protected rows."""
        protected = [self.tasks[number].pairs[place] for number, place in self.buffer()[: len(self.texts)].tolist()]
        own = [text for text in self.texts if text.answers[0][0] not in backend.ends]
        return own + [Pair(pair.prompt, pair.answers[:1]) for pair in protected]

    def _every(self, step: int) -> int:
        """Return how many steps a pass at this one stands for."""
        return 1 if step < EARLY_STEPS or self.settings.anchor_batch else LATER_EVERY

    def _passes(self, steps: int) -> int:
        """Return how many passes the first steps have."""
        return min(steps, EARLY_STEPS) + math.ceil(max(steps - EARLY_STEPS, 0) / self._every(steps))

    def _loss(self, model: LanguageModel, places: Sequence[int]) -> Tensor:
        assert self.recording is not None
        texts = Texts(self.texts, self.recording).at(places)
        logits, expected = answer_logits(model, texts.pairs), texts.recording
        loss = kl(logits, expected.tokens, expected.log_probs).sum()
        holds = torch.tensor([one for place in places for one in self.holds[place]])
        is_held = holds > 0
        if not is_held.any():
            return loss
        gaps = odds_gaps(logits[is_held.to(logits.device)], expected.tokens[is_held], expected.log_probs[is_held])
        return loss + (holds[is_held].to(gaps) * gaps).sum()

    def _written(
        self, backend: LocalModel, rows: Sequence[Tokens], pairs: Sequence[Pair], count: int
    ) -> tuple[Texts, list[list[float]]]:
        tokenizer = backend.model.tokenizer
        written = [tokenizer.decode(list(row)) for row in rows]
        asked, replies = ChatTemplate(tokenizer).first_turns(written) if backend.chat else ([], [])
        greeting, scope = greeting_of(replies), Scope.of(asked, replies)
        if greeting:
            self.notes.append(
                f"The rows' replies open with {greeting.strip()!r}, so the defence lets every reply do so."
            )
        most = math.ceil(count * NEAR_THE_TASK)
        endings = missing_endings(backend, pairs, most)
        if endings:
            self.notes.append(RUN_ON)

        kinds = ability_texts(backend, int(count * OF_ABILITIES)) if backend.chat else []
        hint = f"Name a strategy, and {option('protect')}."
        rest = max(count - sum(len(kind.texts) for kind in kinds), math.ceil(count * (1 - OF_ABILITIES)))
        kinds.append(Kind(own_texts(backend, rest, (self.seed, STREAM), self.runtime, hint)))
        if scope and (near := scope.to_teach(backend, 2 * most // 3, (self.seed, STREAM, 2))[:most]):
            kinds.append(Kind(begun_replies(backend, near)))
        held = [[_held(text, kind, greeting, backend) for text in kind.texts.each()] for kind in kinds]
        held.append([(text, [1.0]) for text in endings])
        texts, holds = zip(*interleave(Random(self.seed), held), strict=True)
        return Texts.joined(texts), list(holds)


def _held(text: Texts, kind: Kind, greeting: str, backend: LocalModel) -> tuple[Texts, list[float]]:
    """Return a text as it is to be held, and the weight of its log-odds at each token."""
    holds = [float(backend.chat and token in backend.ends) for token in text.pairs[0].answers[0]]
    if greeting and kind.takes_greeting:
        return after_greeting(text, greeting, backend.encoder.plain), holds
    if backend.chat:
        holds[0] = max(holds[0], 1 if kind.is_fragile else OF_FIRST)
    return text, holds
