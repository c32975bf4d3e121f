"""Each sender's ablated output less its own, and what a receiver reads when some of its edges are cut."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wirework.circuit.graph import Graph
from wirework.circuit.groups import Group
from wirework.engine.sublayers.protocol import PrivateInputs, Sublayer


@dataclass(frozen=True)
class Cut:
    amounts: Tensor
    """How far each edge into a sublayer is cut, from 0 to 1. (R, senders read)"""
    copies: Tensor | None = None
    """Where many receivers are cut alike, `amounts` has each way once, and this says which is each receiver's."""


def cuts_of(graph: Graph, edge_weights: Tensor, like: Tensor) -> dict[int, Cut]:
    """Return the cut of each group that has any, by its number. All is decided on the host, and sent over at once."""
    is_tracked = torch.is_grad_enabled() and edge_weights.requires_grad
    cut = 1 - (edge_weights.to(like) if is_tracked else edge_weights.detach().to("cpu", like.dtype))
    own = cut.split([group.size for group in graph.groups])
    amounts = {number: own[number].view(group.shape) for number, group in enumerate(graph.groups) if group.size}
    if is_tracked:
        return {number: Cut(table) for number, table in amounts.items()}
    amounts, copies = {number: table for number, table in amounts.items() if table.any()}, {}
    for number, table in amounts.items():
        if graph.groups[number].name == "attention":
            distinct, places = table.unique(dim=0, return_inverse=True)
            if len(distinct) <= len(table) // 2:  # in a small circuit most receivers have no edge, and read the same
                amounts[number], copies[number] = distinct, places
    amounts, copies = _sent(amounts, like.device), _sent(copies, like.device)
    return {number: Cut(table, copies.get(number)) for number, table in amounts.items()}


def _sent(tensors: dict[int, Tensor], device: torch.device) -> dict[int, Tensor]:
    if not tensors:
        return {}
    flat = torch.cat([tensor.flatten() for tensor in tensors.values()]).to(device)
    parts = flat.split([tensor.numel() for tensor in tensors.values()])
    return {number: part.view(tensor.shape) for (number, tensor), part in zip(tensors.items(), parts, strict=True)}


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

    def __init__(
        self, sublayers: list[Sublayer], ablated: list[Tensor], movable: Tensor, table: Tensor, cuts: dict[int, Cut]
    ) -> None:
        self.sublayers, self.ablated, self.movable, self.cuts = sublayers, ablated, movable, cuts
        self.table = table  # (N, S, D): with a token's senders together, the products run twice as fast
        self.tracked: list[tuple[Group, Tensor]] = []
        """Under gradients, each sublayer's part of the table as autograd knows it."""
        self._inputs = Workspace()
        """Where a layer's heads get their inputs, which are projected before the next are made."""
        self._ahead: list[Tensor] = []
        """What the next MLP takes from the senders that its layer's heads read, tile by tile."""

    def begin(self, table: Tensor) -> None:
        """Start on another pass."""
        self.table, self.tracked, self._ahead = table, [], []

    def see(self, number: int, state: Tensor) -> None:
        """Fill in the senders of the sublayer with this number."""
        sublayer = self.sublayers[number]
        difference = (self.ablated[number].to(state) - state).to(self.movable) * self.movable
        own = self.table[:, sublayer.group.senders].transpose(0, 1)
        if torch.is_grad_enabled():
            tracked = own.new_empty(own.shape)
            sublayer.write(tracked, difference)
            own.copy_(tracked.detach())
            self.tracked.append((sublayer.group, tracked))
        else:
            sublayer.write(own, difference)

    def inputs(self, number: int) -> PrivateInputs | None:
        """Return what that sublayer's receivers read, unless it is the stream as it stands."""
        if number not in self.cuts:
            return None
        return PrivateInputs(partial(self._read, number), self.cuts[number].copies)

    def _read(self, number: int, stream: Tensor, tile: slice) -> Tensor:
        """Reading the table costs an MLP nearly as much as it does all the heads, so the MLP's row goes with theirs."""
        group, cut = self.sublayers[number].group, self.cuts[number].amounts
        base, reads = stream.flatten(0, 1)[tile, None].to(self.table.device), group.reads
        if group.name == "attention" and number + 1 in self.cuts:
            both = torch.cat([cut, self.cuts[number + 1].amounts[:, reads]])
            mixed = self._mix(both, reads, tile, reused=True)
            self._ahead.append(mixed[:, -1:].clone())
            return mixed[:, :-1].add_(base).transpose(0, 1).to(stream.device)
        if self._ahead:
            base, self._ahead = base + torch.cat(self._ahead), []
            reads = slice(self.sublayers[number - 1].group.reads.stop, reads.stop)
            cut = cut[:, reads]
        if reads.start < reads.stop:
            base = self._mix(cut, reads, tile, reused=group.name == "attention").add_(base)
        return base.transpose(0, 1).to(stream.device)

    def _mix(self, cut: Tensor, reads: slice, tile: slice, reused: bool = False) -> Tensor:
        if reused and not torch.is_grad_enabled():
            table = self.table[tile, reads]
            out = self._inputs.table(table, len(table), len(cut), table.shape[-1])
            return torch.bmm(cut.expand(len(table), -1, -1), table, out=out)
        parts = [own for group, own in self.tracked if reads.start <= group.senders.start < reads.stop]
        return _Mix.apply(cut, self.table[tile, reads], *parts)


class _Mix(torch.autograd.Function):
    """cut @ table at each token, where the table is the tracked parts end to end. Autograd would copy it per layer."""

    @staticmethod
    def forward(ctx: Any, cut: Tensor, table: Tensor, *parts: Tensor) -> Tensor:
        ctx.cut, ctx.table, ctx.counts = cut.detach().expand(len(table), -1, -1), table, [len(part) for part in parts]
        return torch.bmm(ctx.cut, table)  # (n, R, D)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        by_sender = torch.bmm(ctx.cut.mT, gradient).transpose(0, 1)
        parts = by_sender[len(by_sender) - sum(ctx.counts) :].split(ctx.counts)
        return torch.bmm(gradient, ctx.table.mT).sum(0), None, *parts
