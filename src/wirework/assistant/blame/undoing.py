"""The fine-tune with one fault undone a little, and how the loss of rows rises under that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from wirework.data.tokens import Pair, each_alone
from wirework.engine.budget import each_batch, without_gradients
from wirework.engine.divergence import answer_logits, own_losses
from wirework.engine.metrics import Readout
from wirework.engine.predict import predict
from wirework.errors import InputError
from wirework.model.change.parts import Trainable
from wirework.model.change.weight_change import WeightChange
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import Runtime

STEPS = 3
RATE = 0.02
"""Adam's learning rate, as a share of the size of each weight's change."""
OF_BAD = 0.5
"""The steps lower the loss of the better replies, less this share of the bad ones'."""
LEAD, SECANTS = 4.0, 2
"""The steps are then scaled until the better replies lead the bad ones, where they part, by about this many nats."""
MOST_SCALED = 8
State = list[Tensor]
"""A value for each tensor that is trained."""


@dataclass
class Undoing:
    model: LanguageModel
    trained: Sequence[Trainable]
    runtime: Runtime
    _tuned: State = field(init=False)

    def __post_init__(self) -> None:
        self._tuned = [one.weight.detach().clone() for one in self.trained]

    def undone(self, contrasts: Sequence[tuple[Pair, Pair]]) -> State:
        """Return the weights that lean from each bad reply to the better one before it, however well it was learned."""
        pairs = each_alone(pair for both in contrasts for pair in both)
        weights = [one.weight.requires_grad_(True) for one in self.trained]
        optimiser = torch.optim.Adam([{"params": [one.weight], "lr": RATE * one.size} for one in self.trained])
        with torch.enable_grad():
            for _ in range(STEPS):
                for _ in each_batch(self.model, pairs, self._add_gradient, self.runtime, "all"):
                    pass
                optimiser.step()
                optimiser.zero_grad()
        state = [weight.requires_grad_(False).detach().clone() for weight in weights]

        firsts = [replace(pair, answers=(pair.answers[0][:1],)) for pair in pairs]
        start, scale = self._lead(firsts, self._tuned), 1.0
        wanted = max(LEAD - start, LEAD)
        for _ in range(SECANTS):
            gained = self._lead(firsts, self._scaled(state, scale)) - start
            scale = min(scale * wanted / max(gained, 1e-6), MOST_SCALED)
        return self._scaled(state, scale)

    def losses(self, pairs: Sequence[Pair], state: State | None = None) -> list[Tensor]:
        """Return each pair's loss at each token, under these weights or the fine-tune's."""

        def each_token(out: Readout) -> Tensor:
            return -out.log_probs[out.answers.read, out.answers.token].float()

        if not pairs:
            return []
        self._set(state or self._tuned)
        nats = predict(self.model, each_alone(pairs), each_token, without_gradients(self.model, self.runtime))
        self._set(self._tuned)
        if not nats.isfinite().all():
            raise InputError("The model's output is not finite on some rows. Check its weights, or try float32.")
        return list(nats.split([len(pair.answers[0]) for pair in pairs]))

    def _lead(self, firsts: Sequence[Pair], state: State) -> float:
        nats = torch.cat(self.losses(firsts, state))
        return (nats[1::2] - nats[::2]).mean().item()

    def _scaled(self, state: State, scale: float) -> State:
        return [torch.lerp(before, after, scale) for before, after in zip(self._tuned, state, strict=True)]

    def _add_gradient(self, pairs: list[Pair]) -> None:
        """Every other pair is a bad reply."""
        nats = own_losses(answer_logits(self.model, pairs), pairs)
        by_pair = zip(pairs, nats.split([len(pair.answers[0]) for pair in pairs]), strict=True)
        torch.stack([own.sum() * (-OF_BAD if pair.chunk % 2 else 1) for pair, own in by_pair]).sum().backward()

    def _set(self, state: State) -> None:
        for one, values in zip(self.trained, state, strict=True):
            one.weight.data.copy_(values)


@contextmanager
def undoing(model: LanguageModel, change: WeightChange, runtime: Runtime) -> Iterator[Undoing]:
    change.scale(1)
    with eval_mode(model) as hooks:
        trained = [one for part in change.parts for one in part.trainable(hooks)]
        if not trained:
            raise InputError(f"{model.name} changes only embeddings or experts, in which no fault can be undone.")
        yield Undoing(model, trained, runtime)
