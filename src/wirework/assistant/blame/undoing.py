"""The fine-tune with one fault undone a little, and how the loss of rows rises under that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from wirework.data.tokens import Pair, each_alone
from wirework.engine.answer_loss import summed_loss
from wirework.engine.budget import without_gradients
from wirework.engine.metrics import Readout
from wirework.engine.predict import predict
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
CONTROL = 0.8
"""The control keeps this share of the whole change, and so undoes everything a little, and no fault in particular."""


@dataclass
class Undoing:
    model: LanguageModel
    change: WeightChange
    trained: Sequence[Trainable]
    runtime: Runtime
    _states: list[list[Tensor]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._states.append(self._state())

    def add(self, contrasts: Sequence[tuple[Pair, Pair]]) -> None:
        """Undo one more fault, which is given as pairs of a better reply and a bad one."""
        weights = [one.weight.requires_grad_(True) for one in self.trained]
        optimiser = torch.optim.Adam([{"params": [one.weight], "lr": RATE * one.size} for one in self.trained])
        with torch.enable_grad():
            for _ in range(STEPS):
                for better, bad in contrasts:
                    for pair, weight in ((better, 1), (bad, -OF_BAD)):
                        (weight * summed_loss(self.model, [pair]) / len(pair.answers[0])).backward()
                optimiser.step()
                optimiser.zero_grad()
        for weight_of_part in weights:
            weight_of_part.requires_grad_(False)
        self._states.append(self._state())
        self._set(0)

    def losses(self, pairs: Sequence[Pair], faults: Sequence[int] | None = None) -> list[Tensor]:
        """Return each pair's loss at each token: as tuned, under the control, and with each fault undone. (2 + F, T)"""
        found = [self._losses(pairs)]
        self.change.scale(CONTROL)
        found.append(self._losses(pairs))
        self.change.scale(1)
        for fault in range(len(self._states) - 1) if faults is None else faults:
            self._set(1 + fault)
            found.append(self._losses(pairs))
        self._set(0)
        return list(torch.stack(found).split([len(pair.answers[0]) for pair in pairs], 1))

    def _losses(self, pairs: Sequence[Pair]) -> Tensor:
        def each_token(out: Readout) -> Tensor:
            return -out.log_probs[out.answers.read, out.answers.token].float()

        return predict(self.model, each_alone(pairs), each_token, without_gradients(self.model, self.runtime))

    def _state(self) -> list[Tensor]:
        return [one.weight.detach().clone() for one in self.trained]

    def _set(self, state: int) -> None:
        for one, values in zip(self.trained, self._states[state], strict=True):
            one.weight.data.copy_(values)


@contextmanager
def undoing(model: LanguageModel, change: WeightChange, runtime: Runtime) -> Iterator[Undoing]:
    change.scale(1)
    with eval_mode(model) as hooks:
        yield Undoing(model, change, [one for part in change.parts for one in part.trainable(hooks)], runtime)
