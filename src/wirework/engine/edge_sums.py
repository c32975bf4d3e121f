"""The product at the heart of attribution: every sender's difference against every receiver's gradient."""

from itertools import accumulate, groupby, pairwise

import torch
from torch import Tensor

from wirework.circuit.groups import Group
from wirework.engine.sublayers.protocol import Gradients, Sublayer, tiles
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks

TILE_BYTES = {"cpu": 30e6}
"""The most that every sender's output may take at once. On a CPU, small tiles stay in cache."""
LEAST_TILE = 48
"""With fewer tokens in a tile, reading the weights would cost most."""


def tile_tokens(model: HookedModel, device: torch.device) -> int:
    """Return the most tokens whose senders and receivers are multiplied at once."""
    token_bytes = len(model.graph.senders) * model.graph.width * model.exact_dtype.itemsize
    return max(int(TILE_BYTES.get(device.type, 1e9) / token_bytes), LEAST_TILE)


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
            return value.flatten(0, 1)[places.to(value.device)].to(self.model.exact_dtype)

        tapped = [tensor for _, gradients in self.parts for tensor in gradients.tapped()]
        found = list(torch.autograd.grad(losses, tapped, torch.ones_like(losses), create_graph=differentiable))
        del tapped  # each sublayer's tensors are let go as soon as it has taken what it needs
        with torch.set_grad_enabled(differentiable):
            for _, gradients in self.parts:
                gradients.add([found.pop(0) for _ in gradients.tapped()], at_tokens)

    def edge_sums(self, differences: list[Tensor], members: Tensor, count: int) -> Tensor:
        """Return every edge's score, summed over the tokens of each of `count` groups of rows. (G, E)

        `differences` has each sublayer's counterfactual state less its own, and `members` each token's group.
        """
        graph = self.model.graph
        sums = differences[0].new_zeros(count, graph.size)
        space = None
        for tile in tiles(len(members), tile_tokens(self.model, self.model.device)):
            shape = torch.Size([len(graph.senders), tile.stop - tile.start, graph.width])
            if space is None or torch.is_grad_enabled():  # the first tile is the largest
                space = sums.new_empty(shape.numel())
            senders = space[: shape.numel()].view(shape)  # (S, n, D)
            for sublayer, difference in zip(self.sublayers, differences, strict=False):  # the logits send nothing
                sublayer.write(senders[sublayer.group.senders], difference[tile])
            for _, layer in groupby(self.parts, key=lambda part: part[0].layer):  # all of (n, E) can be gigabytes
                for group, scores in _layer_scores(list(layer), senders.permute(1, 2, 0), tile):
                    sums[:, group.edges].index_add_(0, members[tile], scores.flatten(1))
        return sums


def _layer_scores(layer: list[tuple[Group, Gradients]], senders: Tensor, tile: slice) -> list[tuple[Group, Tensor]]:
    """Score a layer's edges, with one product for the senders (n, D, S) that all its sublayers read."""
    tokens, width, _ = senders.shape
    bounds = [0, *accumulate(gradients.row_count for _, gradients in layer)]
    spans = [slice(start, stop) for start, stop in pairwise(bounds)]
    rows = senders.new_empty(bounds[-1], tokens, width, device=layer[0][1].device)
    for (_, gradients), span in zip(layer, spans, strict=True):
        gradients.write_rows(rows[span], tile)
    rows, shared = rows.to(senders).transpose(0, 1), layer[0][0].reads
    products = rows @ senders[..., shared]  # (n, rows, senders)

    scores = []
    for (group, gradients), span in zip(layer, spans, strict=True):
        own = products[:, span]
        if group.reads.stop > shared.stop:  # an MLP also reads its own layer's heads
            own = torch.cat([own, rows[:, span] @ senders[..., shared.stop : group.reads.stop]], -1)
        scores.append((group, gradients.edge_scores(own, tile)))
    return scores
