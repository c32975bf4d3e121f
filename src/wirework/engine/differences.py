"""Each sender's ablated output less its own, and what a receiver reads when some of its edges are cut."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wirework.circuit.groups import Group
from wirework.engine.sublayers.protocol import PrivateInputs, Sublayer


@dataclass
class Workspace:
    """One table for every pass without gradients. Fresh memory would cost more than filling it does."""

    space: Tensor | None = None
    owner: object = None
    """The batch that used it last."""
    clean: int = 0
    """How many of that batch's states are in the table as its clean run has them."""

    def table(self, like: Tensor, *shape: int) -> Tensor:
        size = math.prod(shape)
        if self.space is None or len(self.space) < size:
            self.space = None  # the old one goes first
            self.space = like.new_empty(size)
        return self.space[:size].view(shape)


class Differences:
    """The table of every sender's difference at every token, which is filled in as a patched pass goes."""

    def __init__(self, sublayers: list[Sublayer], ablated: list[Tensor], movable: Tensor, table: Tensor) -> None:
        self.sublayers, self.ablated, self.movable = sublayers, ablated, movable
        self.table = table  # (S, N, D)
        self.tracked: list[tuple[Group, Tensor]] = []
        """Under gradients, each sublayer's rows of the table as autograd knows them."""

    def see(self, number: int, state: Tensor) -> None:
        """Fill in the rows of the sublayer with this number."""
        sublayer = self.sublayers[number]
        difference = (self.ablated[number].to(state) - state).to(self.movable) * self.movable
        rows = self.table[sublayer.group.senders]
        if torch.is_grad_enabled():
            tracked = torch.empty_like(rows)
            sublayer.write(tracked, difference)
            rows.copy_(tracked.detach())
            self.tracked.append((sublayer.group, tracked))
        else:
            sublayer.write(rows, difference)

    def inputs(self, group: Group, cut: Tensor) -> PrivateInputs:
        return PrivateInputs(cut, partial(self._mix, group.reads))

    def _mix(self, reads: slice, cut: Tensor, stream: Tensor, tile: slice) -> Tensor:
        table = self.table[reads, tile].flatten(1)
        flat = stream.flatten(0, 1)[tile].reshape(1, -1).to(table.device)
        if torch.is_grad_enabled():
            parts = [rows for group, rows in self.tracked if reads.start <= group.senders.start < reads.stop]
            mixed = _Mix.apply(cut, table, flat, *parts)
        else:
            mixed = torch.addmm(flat, cut, table)
        return mixed.view(len(cut), -1, stream.shape[-1]).to(stream.device)


class _Mix(torch.autograd.Function):
    """stream + cut @ table, where the table is the tracked parts end to end. Autograd would keep a copy per layer."""

    @staticmethod
    def forward(ctx: Any, cut: Tensor, table: Tensor, stream: Tensor, *parts: Tensor) -> Tensor:
        ctx.cut, ctx.table, ctx.shapes = cut.detach(), table, [part.shape for part in parts]
        return torch.addmm(stream, cut, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        cuts = ctx.cut.T.split([shape[0] for shape in ctx.shapes])
        parts = (
            (cut @ gradient).view(shape) if needed else None
            for cut, shape, needed in zip(cuts, ctx.shapes, ctx.needs_input_grad[3:], strict=True)
        )
        return gradient @ ctx.table.T, None, gradient.sum(0, keepdim=True), *parts
