"""Any module as one node, through autograd. MLPs, the input and the logits are all read in this way."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wirework.circuit.groups import Group
from wirework.engine.sublayers.ports import Inlet, Outlet
from wirework.engine.sublayers.protocol import AtTokens, PrivateInputs, See
from wirework.model.hooks import Hooks


@dataclass(frozen=True)
class Opaque:
    """Its receiver is at `inlet`, and its state is its output, at `outlet`. The logits have no outlet."""

    group: Group
    entry: nn.Module
    inlet: Inlet
    outlet: Outlet | None
    taps_passively = True

    def hook(self, hooks: Hooks, see: See, inputs: PrivateInputs | None = None) -> None:
        if self.outlet:  # first, so that it sees the stream as it was
            self.outlet(hooks, see)
        if inputs:
            self.inlet(hooks, lambda stream: inputs.read(stream).reshape(stream.shape))

    def write(self, out: Tensor, state: Tensor) -> None:
        out.copy_(state[None])

    def total(self, state: Tensor, stream: Tensor) -> Tensor:
        return state.to(stream)

    def gradients(self) -> "StreamGradients":
        return StreamGradients(self.inlet)


class Embedding(Opaque):
    """The input, whose state is the stream as it enters the first layer."""

    def hook(self, hooks: Hooks, see: See, inputs: PrivateInputs | None = None) -> None:
        hooks.before(self.entry, lambda stream: see(stream.flatten(0, 1)))


class StreamGradients:
    """Gradients that autograd gives in the stream's own space, one row for each receiver."""

    def __init__(self, inlet: Inlet) -> None:
        self.inlet = inlet
        self._inputs: list[Tensor] = []
        self._sum = torch.zeros(())  # (R, N, D) after the first pass

    def tap(self, hooks: Hooks) -> None:
        def alias(stream: Tensor) -> Tensor:  # its gradient is this receiver's alone, and not the whole stream's
            self._inputs.append(stream.view_as(stream))
            return self._inputs[-1]

        self.inlet(hooks, alias)

    def tapped(self) -> list[Tensor]:
        return self._inputs

    def add(self, gradients: list[Tensor], at_tokens: AtTokens) -> None:
        self._inputs = []
        self._sum = self._sum + self._by_receiver(gradients[0], at_tokens)

    def _by_receiver(self, gradient: Tensor, at_tokens: AtTokens) -> Tensor:
        return at_tokens(gradient)[None]

    def write_rows(self, out: Tensor, tile: slice) -> None:
        out.copy_(self._sum[:, tile])
