"""Attention as a sender for each head, and a receiver for each head's q, k and v."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from wirework.circuit.groups import Group
from wirework.engine.sublayers.attention_gradients import AttentionGradients
from wirework.engine.sublayers.protocol import PrivateInputs, See, product, tiles
from wirework.model.anatomy import Heads, HookedModel, Layer
from wirework.model.hooks import Hooks
from wirework.model.weights import HeadWeights

TILE_BYTES = {"cpu": 8e6}
"""The most that a layer's private inputs may take at once. On a CPU, small tiles stay in cache."""
LEAST_TILE = 64


@dataclass(frozen=True)
class Attention:
    """Its state is the input of the output projection, which holds every head in H * Z numbers rather than H * D."""

    group: Group
    model: HookedModel
    layer: Layer
    heads: Heads
    weights: HeadWeights
    taps_passively = True

    @property
    def entry(self) -> nn.Module:
        return self.layer.block

    def hook(self, hooks: Hooks, see: See, inputs: PrivateInputs | None = None) -> None:
        if inputs:
            self._give_inputs(hooks, inputs)
        post_norm, module = self.weights.post_norm, self.layer.mixer.post_norm
        if post_norm is None or module is None:
            hooks.before(self.heads.out, lambda heads: see(heads.flatten(0, 1)))
            return
        unscaled: list[Tensor] = []

        def show_scaled(attended: Tensor) -> None:
            # A norm after attention scales every head alike, so the scale can go with each head.
            scale = post_norm.standardise(attended.to(self.model.exact_dtype))[1]
            see((unscaled.pop() * scale).flatten(0, 1))

        hooks.before(self.heads.out, unscaled.append)
        hooks.before(module, show_scaled)

    def write(self, out: Tensor, state: Tensor) -> None:
        heads = state.unflatten(1, (self.model.heads, -1)).transpose(0, 1)  # (H, N, Z)
        product(out, heads.to(out), self.weights.write.to(out))
        if self.weights.post_norm:
            out.copy_(out.clone() * self.weights.post_norm.gain.to(out))

    def outputs(self, state: Tensor, like: Tensor) -> Tensor:
        """Return what `write` would write, in a new tensor of the kind of `like`. (H, N, D)"""
        heads = like.new_empty(self.model.heads, len(state), self.model.graph.width)
        self.write(heads, state)
        return heads

    def total(self, state: Tensor, stream: Tensor) -> Tensor:
        return self.outputs(state, stream).sum(0) + self.weights.write_bias.to(stream)

    def gradients(self) -> AttentionGradients:
        return AttentionGradients(self.model, self.entry, self.heads, self.weights)

    def project(self, normed: Tensor) -> Tensor:
        """Make each head's q, k and v from its own input, or from one for all three. (3H or H, n, D) -> (3H, n, Z)"""
        count = self.model.heads
        inputs = (normed, normed, normed) if len(normed) == count else normed.chunk(3)
        made = []
        for role, own in zip("qkv", inputs, strict=True):
            weight, bias = self.weights.read[role].to(own), self.weights.read_bias[role].to(own)
            # The query heads that share a key share its weights too, so they go through as one.
            output = torch.baddbmm(bias[:, None], own.reshape(len(weight), -1, own.shape[-1]), weight.mT)
            made.append(output.view(count, -1, self.model.head_width))
        return torch.cat(made)

    def replace_projections(self, hooks: Hooks) -> Callable[[Tensor], None]:
        """Return a function that sets what the layer's q, k and v will be when it next attends. (3H, N, Z)"""
        made: dict[str, Tensor] = {}

        def forward(roles: str, normed: Tensor) -> Tensor:
            return self.model.join([made.pop(role).transpose(0, 1) for role in roles]).view(*normed.shape[:2], -1)

        for roles, projection in self.heads.projections.items():
            hooks.attribute(projection, "forward", partial(forward, roles))
        return lambda projected: made.update(zip("qkv", projected.chunk(3), strict=True))

    def _give_inputs(self, hooks: Hooks, inputs: PrivateInputs) -> None:
        model, norm, receivers = self.model, self.layer.mixer.norm, len(inputs.cut)
        set_projections, copies = self.replace_projections(hooks), None
        if not torch.is_grad_enabled():
            distinct, places = inputs.cut.unique(dim=0, return_inverse=True)
            if len(distinct) <= receivers // 2:  # in a small circuit most receivers have no edge, and read the same
                inputs, copies = replace(inputs, cut=distinct), places

        def projected(stream: Tensor, tile: slice) -> Tensor:
            read = inputs.read(stream, tile)
            normed = norm.forward(read) if norm else read
            if copies is not None:
                normed = normed.index_select(0, copies.to(normed.device))
            return self.project(normed)

        def start(stream: Tensor) -> None:
            tokens = most = stream.shape[0] * stream.shape[1]
            if not torch.is_grad_enabled():  # with gradients, every tile would be kept anyway
                token_bytes = receivers * model.graph.width * model.dtype.itemsize
                most = max(int(TILE_BYTES.get(model.device.type, 1e9) / token_bytes), LEAST_TILE)
            set_projections(torch.cat([projected(stream, tile) for tile in tiles(tokens, most)], 1))

        hooks.before(self.entry, start)
