"""What the engine asks of each row of a graph's table. `attribute` and `patch` know sublayers only through this."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from wirework.circuit.groups import Group
from wirework.model.hooks import Hooks

See = Callable[[Tensor], None]
"""Is shown a sublayer's state, which is its senders' outputs in a compact form of its own choosing. (N, features)"""
AtTokens = Callable[[Tensor], Tensor]
"""Picks out the tokens that have a counterfactual, in the precision of sums. (B, W, ...) -> (N, ...)"""
EVERY_TOKEN = slice(None)


@dataclass(frozen=True)
class PrivateInputs:
    """What each of a sublayer's receivers reads in place of the stream, once some of its edges are cut."""

    mix: Callable[[Tensor, slice], Tensor]
    copies: Tensor | None
    """If `read` gives each different input only once, which of them is each receiver's."""

    def read(self, stream: Tensor, tile: slice = EVERY_TOKEN) -> Tensor:
        """Return each receiver's input at a tile of tokens. (B, W, D) -> (R, n, D)"""
        return self.mix(stream, tile)


class Gradients(Protocol):
    """The loss's gradient at a sublayer's receivers, summed over passes."""

    def tap(self, hooks: Hooks) -> None:
        """Hook the next pass."""

    def tapped(self) -> list[Tensor]:
        """Return the tensors of that pass whose gradients are wanted."""

    def add(self, gradients: list[Tensor], at_tokens: AtTokens) -> None:
        """Add those gradients, and forget the pass."""

    def write_rows(self, out: Tensor, tile: slice) -> None:
        """Write each receiver's gradient in the stream's space, for a tile of tokens. (R, n, D)"""


class Sublayer(Protocol):
    @property
    def group(self) -> Group:
        """Its senders and receivers."""

    @property
    def entry(self) -> nn.Module:
        """The module whose first argument is the stream that it reads."""

    @property
    def taps_passively(self) -> bool:
        """Whether `Gradients.tap` leaves the pass as it is, so that the same pass can record states."""

    def hook(self, hooks: Hooks, see: See, inputs: PrivateInputs | None = None) -> None:
        """In the next pass, show its state to `see`, and give its receivers `inputs` if there are any."""

    def write(self, out: Tensor, state: Tensor) -> None:
        """Write what each sender adds to the stream. It is linear in the state. (N, features) -> (senders, N, D)"""

    def total(self, state: Tensor, stream: Tensor) -> Tensor:
        """Return all that it adds to this stream, with whatever belongs to no sender. It serves the self-check."""

    def gradients(self) -> Gradients:
        """Return an empty sum of gradients at its receivers."""


def product(out: Tensor, left: Tensor, right: Tensor) -> None:
    """Write a batched matrix product in place, through a copy only if autograd must follow it."""
    if torch.is_grad_enabled():
        out.copy_(torch.bmm(left, right))
    else:
        torch.bmm(left, right, out=out)


def tiles(tokens: int, most: int) -> list[slice]:
    """Cut the tokens into as few even tiles as keep to `most` each."""
    size = math.ceil(tokens / math.ceil(tokens / most))
    return [slice(start, min(start + size, tokens)) for start in range(0, tokens, size)]
