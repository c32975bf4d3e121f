"""Any module as one node, through autograd. MLPs, the input and the logits are all read in this way."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wirework.circuit.groups import Group
from wirework.engine.sublayers.protocol import AtTokens, PrivateInputs, See
from wirework.model.hooks import Hooks


@dataclass(frozen=True)
class Opaque:
    """Its receiver is the first argument of `entry`, and its state is the output of `exit`. The logits have no exit."""

    group: Group
    entry: nn.Module
    exit: nn.Module | None
    taps_passively = True

    def hook(self, hooks: Hooks, see: See, inputs: PrivateInputs | None = None) -> None:
        def show(output: Any) -> None:
            see((output[0] if isinstance(output, tuple) else output).flatten(0, 1))

        if inputs:
            hooks.before(self.entry, lambda stream: inputs.read(stream).view_as(stream))
        if self.exit:
            hooks.after(self.exit, show)

    def write(self, out: Tensor, state: Tensor) -> None:
        out.copy_(state[None])

    def total(self, state: Tensor, stream: Tensor) -> Tensor:
        return state.to(stream)

    def gradients(self) -> "StreamGradients":
        return StreamGradients(self.entry)


class Embedding(Opaque):
    """The input, whose state is the stream as it enters the first layer."""

    def hook(self, hooks: Hooks, see: See, inputs: PrivateInputs | None = None) -> None:
        hooks.before(self.entry, lambda stream: see(stream.flatten(0, 1)))


class StreamGradients:
    """Gradients that autograd gives in the stream's own space, one row for each receiver."""

    def __init__(self, entry: nn.Module) -> None:
        self.entry = entry
        self._inputs: list[Tensor] = []
        self._sum = torch.zeros(())  # (R, N, D) after the first pass

    def tap(self, hooks: Hooks) -> None:
        def alias(stream: Tensor) -> Tensor:  # its gradient is this receiver's alone, and not the whole stream's
            self._inputs.append(stream.view_as(stream))
            return self._inputs[-1]

        hooks.before(self.entry, alias)

    def tapped(self) -> list[Tensor]:
        return self._inputs

    def add(self, gradients: list[Tensor], at_tokens: AtTokens) -> None:
        self._inputs = []
        self._sum = self._sum + self._by_receiver(gradients[0], at_tokens)

    def _by_receiver(self, gradient: Tensor, at_tokens: AtTokens) -> Tensor:
        return at_tokens(gradient)[None]

    @property
    def row_count(self) -> int:
        return len(self._sum)

    @property
    def device(self) -> torch.device:
        return self._sum.device

    def write_rows(self, out: Tensor, tile: slice) -> None:
        out.copy_(self._sum[:, tile])

    def edge_scores(self, products: Tensor, tile: slice) -> Tensor:
        return products
