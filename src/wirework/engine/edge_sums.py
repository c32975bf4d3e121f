"""The product at the heart of attribution: every sender's difference against every receiver's gradient.

The sum over tokens happens inside the product. For that, the tokens are sorted by the group of rows that they count
for, and cut into *segments* of one length, each within one group.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from wirework.circuit.groups import Group
from wirework.engine.sublayers.protocol import Gradients, Sublayer, tiles
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
from wirework.runtime.devices import free_bytes

CPU_TILE_BYTES, TILE_SHARE = 90e6, 0.3
"""The most that every sender's output may take at once: on a CPU, and as a share of an accelerator's free memory."""
LEAST_TILE = 48
"""With fewer tokens in a tile, reading the weights would cost most."""
BAND = 100
"""Layers are taken together until they have this many receivers. A thinner product runs at half the speed."""
LONGEST_SEGMENT, MOST_PADDING = 32, 0.03


def tile_tokens(model: HookedModel, device: torch.device) -> int:
    """Return the most tokens whose senders and receivers are multiplied at once. A GPU mostly takes a whole batch."""
    token_bytes = len(model.graph.senders) * model.graph.width * model.exact_dtype.itemsize
    room = CPU_TILE_BYTES if device.type == "cpu" else TILE_SHARE * free_bytes(device)
    return max(int(room / token_bytes), LEAST_TILE)


@dataclass(frozen=True)
class Segments:
    length: int
    tokens: Tensor
    """Which token is in each place, segment after segment. Padding repeats one. (N,)"""
    real: Tensor  # (N,)
    groups: Tensor  # (G,) the groups that have tokens
    members: Tensor  # (N / length,) which of them each segment is in

    @classmethod
    def of(cls, token_groups: Tensor) -> "Segments":
        """Return the longest segments that need little padding."""
        groups, counts = token_groups.unique(return_counts=True)
        fitting = [n for n in range(1, LONGEST_SEGMENT + 1) if (-counts % n).sum() <= MOST_PADDING * counts.sum()]
        length = max(fitting)
        padded = counts + -counts % length
        owners = torch.arange(len(groups)).repeat_interleave(padded)
        places = torch.arange(len(owners)) - (padded.cumsum(0) - padded)[owners]
        real = places < counts[owners]
        tokens = token_groups.argsort(stable=True)[(counts.cumsum(0) - counts)[owners] + places * real]
        return cls(length, tokens, real, groups, owners[::length])


class ReceiverGradients:
    """The loss's gradient at every receiver that has an edge, at the paired tokens. Several passes add up."""

    def __init__(self, model: HookedModel, sublayers: list[Sublayer], tokens: Tensor) -> None:
        self.model, self.sublayers, self.tokens = model, sublayers, tokens
        self.parts = [(one.group, one.gradients()) for one in sublayers if one.group.size]

    def tap(self, hooks: Hooks) -> None:
        for _, gradients in self.parts:
            gradients.tap(hooks)

    def add(self, losses: Tensor, differentiable: bool, slots: Tensor | None = None) -> None:
        """Add the tapped pass's gradients. `slots` says where that pass held the tokens, if not in their own."""
        places = self.tokens if slots is None else slots

        def at_tokens(value: Tensor) -> Tensor:
            return value.flatten(0, 1).index_select(0, places.to(value.device)).to(self.model.exact_dtype)

        tapped = [tensor for _, gradients in self.parts for tensor in gradients.tapped()]
        found = list(torch.autograd.grad(losses, tapped, torch.ones_like(losses), create_graph=differentiable))
        del tapped  # each sublayer's tensors are let go as soon as it has taken what it needs
        with torch.set_grad_enabled(differentiable):
            for _, gradients in self.parts:
                gradients.add([found.pop(0) for _ in gradients.tapped()], at_tokens)

    def edge_sums(self, differences: list[Tensor], segments: Segments) -> Tensor:
        """Return every edge's score, summed over the tokens of each group of rows. (G, E)

        `differences` has each sublayer's counterfactual state less its own, at the segments' tokens.
        """
        graph, length, like = self.model.graph, segments.length, differences[0]
        sums = like.new_zeros(len(segments.groups), graph.size)
        bands, all_members = list(self._bands()), segments.members.to(like.device)
        most_rows = max(sum(len(group.receivers) for group, _ in band) for band in bands)
        space = None
        for some in tiles(len(all_members), max(tile_tokens(self.model, like.device) // length, 1)):
            members, tile = all_members[some], slice(some.start * length, some.stop * length)
            shape = torch.Size([len(graph.senders) + most_rows, len(members) * length, graph.width])
            if space is None or torch.is_grad_enabled():  # the first tile is the largest
                space = like.new_empty(shape.numel())
            table = space[: shape.numel()].view(shape)
            senders, rows = table[: len(graph.senders)], table[len(graph.senders) :]  # (S, n, D), (R, n, D)
            for sublayer, difference in zip(self.sublayers, differences, strict=False):  # the logits send nothing
                sublayer.write(senders[sublayer.group.senders], difference[tile].to(like.device))
            for band in bands:
                own_rows = torch.empty_like(rows) if torch.is_grad_enabled() else rows
                for group, scores in _band_scores(band, senders, own_rows, tile, len(members)):
                    sums[:, group.edges].index_add_(0, members, scores)
        return sums

    def _bands(self) -> Iterator[list[tuple[Group, Gradients]]]:
        """A band ends with heads. An MLP reads nearly what the next layer's heads do, so it goes with those."""
        band: list[tuple[Group, Gradients]] = []
        for group, gradients in self.parts:
            band.append((group, gradients))
            if len(group.receivers) > 1 and sum(len(one.receivers) for one, _ in band) >= BAND:
                yield band
                band = []
        if band:
            yield band


def _band_scores(
    band: list[tuple[Group, Gradients]], senders: Tensor, rows: Tensor, tile: slice, segments: int
) -> Iterator[tuple[Group, Tensor]]:
    """Score the band's edges with one product, against all that its last sublayer reads. (segments, edges) each"""
    spans, count = [], 0
    for group, gradients in band:
        spans.append(slice(count, count := count + len(group.receivers)))
        gradients.write_rows(rows[spans[-1]], tile)
    read = senders[: max(group.reads.stop for group, _ in band)]
    products = read.view(len(read), segments, -1).transpose(0, 1) @ rows[:count].view(count, segments, -1).permute(
        1, 2, 0
    )
    for (group, _), span in zip(band, spans, strict=True):
        yield group, products[:, group.reads, span].mT.flatten(1)
