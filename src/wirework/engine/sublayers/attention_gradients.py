"""The loss's gradient at every head's q, k and v, without ever copying the stream per head.

Autograd gives the gradient at the outputs of the q, k and v projections. From there each head's
share goes back through its slice of the weights and through the norm by hand:

    dL/dx = scale * (g - unit * mean(g * unit) - mean(g)),    g = gain * (dL/dq @ W)

`scale * g` is linear in dL/dq, so the steps of EAP-IG add up before the costly product. The gain and the mean are
folded into W. What is left lies along `unit`, one *direction* for each pass, which a layer's receivers share.
"""

from functools import partial

import torch
from torch import Tensor, nn

from wirework.engine.sublayers.protocol import AtTokens, product
from wirework.model.anatomy import Heads, HookedModel
from wirework.model.hooks import Hooks
from wirework.model.weights import HeadWeights


class AttentionGradients:
    def __init__(self, model: HookedModel, block: nn.Module, heads: Heads, weights: HeadWeights) -> None:
        self.model, self.block, self.heads, self.weights = model, block, heads, weights
        self._streams: list[Tensor] = []
        self._outputs: dict[str, Tensor] = {}
        self._projected: dict[str, Tensor] = {}  # (H, N, Z) each: scale * dL/dq, and so for k and v
        self._directions: list[Tensor] = []  # (N, D) each
        self._amounts: list[Tensor] = []  # (3H, N) each: how much to take off along that direction

    def tap(self, hooks: Hooks) -> None:
        def keep(roles: str, output: Tensor) -> Tensor:
            self._outputs[roles] = output
            return output.clone()  # which a fused kernel may rotate in place

        hooks.before(self.block, self._streams.append)
        for roles, projection in self.heads.projections.items():
            hooks.after(projection, partial(keep, roles))

    def tapped(self) -> list[Tensor]:
        return [self._outputs[roles] for roles in self.heads.projections]

    def add(self, gradients: list[Tensor], at_tokens: AtTokens) -> None:
        found, stream = self._as_heads(gradients, at_tokens), self._streams.pop()
        if norm := self.weights.norm:
            unit, scale = norm.standardise(at_tokens(stream).to(norm.gain.device))
            found = {role: gradient * scale for role, gradient in found.items()}
            # mean(g * unit) needs no g: it is dL/dq dotted with the part of q that unit made.
            made, constant = self._as_heads(self.tapped(), at_tokens), self.weights.constant
            amounts = [(found[role] * (made[role] - constant[role])).sum(-1) for role in "qkv"]
            self._directions.append(unit)
            self._amounts.append(torch.cat(amounts) / unit.shape[-1])
        self._projected = (
            {role: self._projected[role] + own for role, own in found.items()} if self._projected else found
        )
        self._outputs.clear()

    def write_rows(self, out: Tensor, tile: slice) -> None:
        count, norm, weights = self.model.heads, self.weights.norm, self.weights.read()
        for place, role in enumerate("qkv"):
            weight = weights[role].to(out)
            if norm:
                weight = weight * norm.gain.to(out)
                if norm.centred:
                    weight = weight - weight.mean(-1, keepdim=True)
            # The query heads that share a key share its weights too, so they go through as one.
            gradient = self._projected[role][:, tile].reshape(len(weight), -1, weight.shape[1]).to(out)
            product(out[place * count : (place + 1) * count].view(len(weight), -1, weight.shape[2]), gradient, weight)
        for amount, direction in zip(self._amounts, self._directions, strict=True):
            out.addcmul_(amount[:, tile, None].to(out), direction[tile].to(out), value=-1)

    def _as_heads(self, outputs: list[Tensor], at_tokens: AtTokens) -> dict[str, Tensor]:
        """Rearrange one value for each projection as q, k and v by head. (H, N, Z) each"""
        return {
            role: part.transpose(0, 1)
            for roles, output in zip(self.heads.projections, outputs, strict=True)
            for role, part in self.model.split(roles, at_tokens(output)).items()
        }
