"""The loss's gradient at every head's q, k and v, without ever copying the stream per head.

Autograd gives the gradient at the outputs of the q, k and v projections. From there each head's
share goes back through its slice of the weights and through the norm by hand:

    dL/dx = scale * (g - unit * mean(g * unit) - mean(g)),    g = gain * (dL/dq @ W)

`scale * g` is linear in dL/dq, so the steps of EAP-IG add up before the costly product. The other
terms lie along a few *directions* that a layer's receivers share, so they cost a few more rows in
the product with the senders, not a pass over every receiver's gradient.
"""

from functools import partial

import torch
from torch import Tensor, nn

from wirework.engine.sublayers.protocol import AtTokens, product
from wirework.model.anatomy import Heads, HookedModel
from wirework.model.hooks import Hooks
from wirework.model.weights import HeadWeights


class AttentionGradients:
    """The rows are the 3H receivers before the directions are taken off, and then the directions."""

    def __init__(self, model: HookedModel, block: nn.Module, heads: Heads, weights: HeadWeights) -> None:
        self.model, self.block, self.heads, self.weights = model, block, heads, weights
        self._streams: list[Tensor] = []
        self._outputs: dict[str, Tensor] = {}
        self._projected = torch.zeros(())  # (3H, N, Z) after the first pass: scale * dL/dq, then k, then v
        self._directions: list[Tensor] = []  # (N, D) each
        self._amounts: list[Tensor] = []  # (3H, N) each: how much to take off along that direction

    def tap(self, hooks: Hooks) -> None:
        def keep(roles: str, output: Tensor) -> Tensor:
            self._outputs[roles] = output.view_as(output)
            return self._outputs[roles]

        hooks.before(self.block, self._streams.append)
        for roles, projection in self.heads.projections.items():
            hooks.after(projection, partial(keep, roles))

    def tapped(self) -> list[Tensor]:
        return [self._outputs[roles] for roles in self.heads.projections]

    def add(self, gradients: list[Tensor], at_tokens: AtTokens) -> None:
        gradient, stream = self._as_heads(gradients, at_tokens), self._streams.pop()
        if norm := self.weights.norm:
            unit, scale = norm.standardise(at_tokens(stream))
            gradient = gradient * scale
            # mean(g * unit) needs no g: it is dL/dq dotted with the part of q that unit made.
            made = self._as_heads(self.tapped(), at_tokens) - self.weights.constant
            self._directions.append(unit)
            self._amounts.append((gradient * made).sum(-1) / unit.shape[-1])
        self._projected = self._projected + gradient
        self._outputs.clear()

    @property
    def row_count(self) -> int:
        is_centred = self.weights.of_mean is not None
        return len(self._projected) + len(self._directions) + int(is_centred)

    @property
    def device(self) -> torch.device:
        return self._projected.device

    def write_rows(self, out: Tensor, tile: slice) -> None:
        count, receivers = self.model.heads, len(self._projected)
        for place, role in enumerate("qkv"):
            own, weight = slice(place * count, (place + 1) * count), self.weights.read[role].to(out)
            # The query heads that share a key share its weights too, so they go through as one.
            gradient = self._projected[own, tile].reshape(len(weight), -1, weight.shape[1])
            product(out[own].view(len(weight), -1, weight.shape[2]), gradient, weight)
        if self.weights.norm:
            out[:receivers].mul_(self.weights.norm.gain.to(out))
        for place, direction in enumerate(self._directions, receivers):
            out[place] = direction[tile]
        if self.weights.of_mean is not None:  # the direction that a centring norm takes off is the same in every pass
            out[-1] = 1

    def edge_scores(self, products: Tensor, tile: slice) -> Tensor:
        receivers, amounts = len(self._projected), [amount[:, tile].T for amount in self._amounts]
        if self.weights.of_mean is not None:
            amounts.append((self._projected[:, tile] * self.weights.of_mean).sum(-1).T / self.model.graph.width)
        if not amounts:
            return products
        along = torch.stack(amounts, -1).to(products)  # (n, 3H, directions)
        return products[:, :receivers].baddbmm(along, products[:, receivers:], alpha=-1)

    def _as_heads(self, outputs: list[Tensor], at_tokens: AtTokens) -> Tensor:
        """Rearrange one value for each projection as q, k and v by head. -> (3H, N, Z)"""
        parts = [
            part.transpose(0, 1)
            for roles, output in zip(self.heads.projections, outputs, strict=True)
            for part in self.model.split(roles, at_tokens(output)).values()
        ]
        return torch.cat(parts)
