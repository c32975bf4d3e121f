"""The loss's gradient at every receiver, without ever copying the stream per head.

Autograd gives the gradient at the outputs of the q, k and v projections. From there each head's
share goes back through its slice of the weights and through the norm by hand:

    dL/dx = scale * (g - unit * mean(g * unit) - mean(g)),    g = gain * (dL/dq @ W)

`scale * g` is linear in dL/dq, so the steps of EAP-IG add up before the costly product. The other
terms lie along a few *directions* that a layer's receivers share, so they cost a few more rows in
the product with the senders, not a pass over every receiver's gradient.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from wirework.engine.passes import product
from wirework.engine.private import wire_components
from wirework.model.hooks import Hooks
from wirework.model.model import Model
from wirework.model.weights import HeadWeights


@dataclass
class LayerGradients:
    """Summed over the passes so far, at the paired tokens."""

    projected: Tensor | float = 0.0  # (3H, N, Z): scale * dL/dq, then k, then v
    mlp: Tensor | float = 0.0  # (N, D)
    directions: list[Tensor] = field(default_factory=list)  # (N, D) each
    amounts: list[Tensor] = field(default_factory=list)  # (3H, N) each: how much to take off along it


class Receivers:
    """Taps a pass, then turns its loss into gradients. Several passes add up."""

    def __init__(self, model: Model, weights: list[HeadWeights], tokens: Tensor) -> None:
        self.model, self.weights, self.tokens = model, weights, tokens
        self.layers = [LayerGradients() for _ in model.layers]
        self.logits: Tensor | float = 0.0  # (N, D)
        self._streams: list[Tensor] = []
        self._tapped: dict[tuple[int, str], Tensor] = {}

    def tap(self, hooks: Hooks) -> None:
        def keep(layer: int, name: str, value: Tensor) -> Tensor:
            # An alias, so that its gradient is this reader's alone and not the whole stream's.
            self._tapped[layer, name] = value.view_as(value)
            return self._tapped[layer, name]

        for index, layer in enumerate(self.model.layers):
            hooks.before(layer.block, self._streams.append)
            hooks.before(layer.mlp_norm or layer.mlp, partial(keep, index, "mlp"))
            for roles, projection in layer.projections.items():
                hooks.after(projection, partial(keep, index, roles))
        hooks.before(self.model.final_norm, partial(keep, -1, "logits"))

    def add(self, loss: Tensor, differentiable: bool, slots: Tensor | None = None) -> None:
        """Add the tapped pass's gradients. `slots` says where that pass held the tokens, if not in their own."""

        def at_tokens(value: Tensor) -> Tensor:
            return value.flatten(0, 1)[places.to(value.device)].to(self.model.exact_dtype)

        places = self.tokens if slots is None else slots
        tapped, streams = self._tapped, self._streams
        self._tapped, self._streams = {}, []
        found = torch.autograd.grad(loss, list(tapped.values()), create_graph=differentiable)
        gradients = dict(zip(tapped, found, strict=True))
        del found
        with torch.set_grad_enabled(differentiable):
            self.logits = self.logits + at_tokens(gradients.pop((-1, "logits")))
            for index, total in enumerate(self.layers):
                total.mlp = total.mlp + at_tokens(gradients.pop((index, "mlp")))
                gradient = self._as_heads(index, gradients, at_tokens)
                if norm := self.weights[index].norm:
                    unit, scale = norm.standardise(at_tokens(streams[index]))
                    gradient = gradient * scale
                    # mean(g * unit) needs no g: it is dL/dq dotted with the part of q that unit made.
                    made = self._as_heads(index, tapped, at_tokens) - self.weights[index].constant
                    total.directions.append(unit)
                    total.amounts.append((gradient * made).sum(-1) / unit.shape[-1])
                total.projected = total.projected + gradient

    def dots(self, senders: Tensor, tile: slice) -> Iterator[Tensor]:
        """One product per layer: all earlier senders (n, D, S) against all its receivers. -> (n, E), in parts"""
        graph, split = self.model.graph, 3 * self.model.heads
        for layer in range(graph.layers):
            before, by_mlp = graph.reach[layer * (split + 1)], graph.reach[layer * (split + 1) + split]
            rows, amounts = self._rows(layer, tile)
            rows = rows.to(senders).transpose(0, 1)
            dots = rows @ senders[..., :before]  # (n, 3H + 1 + directions, senders before)
            heads = dots[:, :split]
            if amounts is not None:
                heads = heads.baddbmm(amounts.to(dots), dots[:, split + 1 :], alpha=-1)
            own_heads = rows[:, split, None] @ senders[..., before:by_mlp]
            yield torch.cat([heads.flatten(1), dots[:, split], own_heads[:, 0]], 1)
        assert isinstance(self.logits, Tensor)
        yield (self.logits[tile, None].to(senders) @ senders)[:, 0]

    def _rows(self, index: int, tile: slice) -> tuple[Tensor, Tensor | None]:
        """A layer's 3H receivers before the directions are taken off, its MLP, and the directions.

        -> (3H + 1 + directions, n, D), and the amounts (n, 3H, directions)
        """
        total, weights, heads = self.layers[index], self.weights[index], self.model.heads
        assert isinstance(total.projected, Tensor) and isinstance(total.mlp, Tensor)
        mlp = total.mlp[tile]
        directions = [direction[tile] for direction in total.directions]
        amounts = [amount[:, tile].T for amount in total.amounts]
        if weights.of_mean is not None:  # the direction that a centring norm takes off is the same in every pass
            directions.append(mlp.new_ones(()))
            amounts.append((total.projected[:, tile] * weights.of_mean).sum(-1).T / mlp.shape[-1])
        rows = mlp.new_empty(3 * heads + 1 + len(directions), *mlp.shape)
        for place, role in enumerate("qkv"):
            own, weight = slice(place * heads, (place + 1) * heads), weights.read[role].to(mlp)
            # The query heads that share a key share its weights too, so they go through as one.
            gradient = total.projected[own, tile].reshape(len(weight), -1, weight.shape[1])
            product(rows[own].view(len(weight), -1, weight.shape[2]), gradient, weight)
        if weights.norm:
            rows[: 3 * heads].mul_(weights.norm.gain.to(mlp))
        for place, row in enumerate([mlp, *directions]):
            rows[3 * heads + place] = row
        return rows, torch.stack(amounts, -1) if amounts else None

    def _as_heads(
        self, index: int, values: dict[tuple[int, str], Tensor], at_tokens: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Take a layer's q, k and v out of `values`. -> (3H, N, Z)"""
        parts = [
            part.transpose(0, 1)
            for roles in self.model.layers[index].projections
            for part in self.model.split(roles, at_tokens(values.pop((index, roles)))).values()
        ]
        return torch.cat(parts)


class ComponentReceivers:
    """The same for the component graph, whose receivers do get a copy of the stream each."""

    def __init__(self, model: Model, weights: list[HeadWeights], tokens: Tensor) -> None:
        self.model, self.weights, self.tokens = model, weights, tokens
        self.layers: list[Tensor] = []  # (R, N, D) each, from the second layer on
        self._copies: list[Tensor] = []

    def tap(self, hooks: Hooks) -> None:
        def copies(stream: Tensor) -> Tensor:
            self._copies.append(stream.flatten(0, 1).expand(self.model.graph.per_layer, -1, -1))
            return self._copies[-1]

        for index in range(1, len(self.weights)):
            wire_components(hooks, self.model, index, self.weights[index], copies)

    def add(self, loss: Tensor, differentiable: bool) -> None:
        copies, self._copies = self._copies, []
        gradients = torch.autograd.grad(loss, copies, create_graph=differentiable)
        found = [one[:, self.tokens.to(one.device)].to(self.model.exact_dtype) for one in gradients]
        self.layers = [a + b for a, b in zip(self.layers, found, strict=True)] if self.layers else found

    def dots(self, senders: Tensor, tile: slice) -> Iterator[Tensor]:
        step = self.model.graph.per_layer
        for index, gradient in enumerate(self.layers, 1):
            yield (gradient[:, tile].to(senders).transpose(0, 1) @ senders[..., 1 : 1 + index * step]).flatten(1)
