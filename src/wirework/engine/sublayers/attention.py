"""Attention as a sender for each head, and a receiver for each head's q, k and v."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from wirework.circuit.groups import Group
from wirework.engine.sublayers.attention_gradients import AttentionGradients
from wirework.engine.sublayers.protocol import PrivateInputs, See, product, tiles
from wirework.model.anatomy import Heads, HookedModel, Layer
from wirework.model.hooks import Hooks
from wirework.model.weights import HeadWeights

TILE_BYTES = {"cpu": 16e6}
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
        post_norm, module, factor = self.weights.post_norm, self.layer.mixer.post_norm, self.layer.mixer.scale
        if post_norm is None or module is None:
            hooks.before(self.heads.out, lambda heads: see((heads if factor == 1 else heads * factor).flatten(0, 1)))
            return
        unscaled: list[Tensor] = []

        def show_scaled(attended: Tensor) -> None:
            # A norm after attention scales every head alike, so the scale can go with each head.
            scale = post_norm.standardise(attended.to(self.model.exact_dtype))[1]
            see((unscaled.pop() * (scale * factor)).flatten(0, 1))

        hooks.before(self.heads.out, unscaled.append)
        hooks.before(module, show_scaled)

    def write(self, out: Tensor, state: Tensor) -> None:
        heads = state.unflatten(1, (self.model.heads, -1)).transpose(0, 1)  # (H, N, Z)
        product(out, heads.to(out), self.weights.write().to(out))
        if self.weights.post_norm:
            out.copy_(out.clone() * self.weights.post_norm.gain.to(out))

    def outputs(self, state: Tensor, like: Tensor) -> Tensor:
        """Return what `write` would write, in a new tensor of the kind of `like`. (H, N, D)"""
        heads = like.new_empty(self.model.heads, len(state), self.model.graph.width)
        self.write(heads, state)
        return heads

    def total(self, state: Tensor, stream: Tensor) -> Tensor:
        return self.outputs(state, stream).sum(0) + self.layer.mixer.scale * self.weights.write_bias.to(stream)

    def gradients(self) -> AttentionGradients:
        return AttentionGradients(self.model, self.entry, self.heads, self.weights)

    def project(self, normed: Tensor, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Make each head's q, k and v from its own input, or from one for all three. (3H or H, n, D) -> (H, n, Z)"""
        count = self.model.heads
        inputs = (normed, normed, normed) if len(normed) == count else normed.chunk(3)
        made = {}
        for role, own in zip("qkv", inputs, strict=True):
            weight, bias = weights[role].to(own), self.weights.read_bias[role].to(own)
            # The query heads that share a key share its weights too, so they go through as one.
            output = torch.baddbmm(bias[:, None], own.reshape(len(weight), -1, own.shape[-1]), weight.mT)
            made[role] = output.view(count, own.shape[1], -1)
        return made

    def replace_projections(self, hooks: Hooks) -> Callable[[dict[str, Tensor]], None]:
        """Return a function that sets what the layer's q, k and v will be when it next attends. (H, N, Z) each"""
        made: dict[str, Tensor] = {}

        def forward(roles: str, normed: Tensor) -> Tensor:
            joined = self.model.join([made.pop(role).transpose(0, 1) for role in roles])
            return joined.reshape(*normed.shape[:2], -1).to(normed.dtype).contiguous()

        for roles, projection in self.heads.projections.items():
            hooks.attribute(projection, "forward", partial(forward, roles))
        return made.update

    def _give_inputs(self, hooks: Hooks, inputs: PrivateInputs) -> None:
        model, set_projections = self.model, self.replace_projections(hooks)

        def projected(stream: Tensor, tile: slice, weights: dict[str, Tensor]) -> dict[str, Tensor]:
            normed = self._normed(inputs.read(stream, tile).to(self.weights.write_bias.device))
            if inputs.copies is not None:
                normed = normed.index_select(0, inputs.copies.to(normed.device))
            return self.project(normed, weights)

        def start(stream: Tensor) -> None:
            tokens = most = stream.shape[0] * stream.shape[1]
            if not torch.is_grad_enabled():  # with gradients, every tile would be kept anyway
                token_bytes = 3 * model.heads * model.graph.width * model.dtype.itemsize
                most = max(int(TILE_BYTES.get(model.device.type, 1e9) / token_bytes), LEAST_TILE)
            weights = self.weights.read()
            made = [projected(stream, tile, weights) for tile in tiles(tokens, most)]
            set_projections(made[0] if len(made) == 1 else {r: torch.cat([one[r] for one in made], 1) for r in "qkv"})

        hooks.before(self.entry, start)

    def _normed(self, read: Tensor) -> Tensor:
        """An RMS norm's module makes twice the passes that it needs, but in half precision its rounding is kept."""
        norm, module = self.weights.norm, self.layer.mixer.norm
        if norm is None or module is None:
            return read
        if norm.centred or read.dtype != norm.gain.dtype:
            return module.forward(read.transpose(0, 1)).transpose(0, 1)
        if torch.is_grad_enabled() or norm.bias is not None:
            return norm(read)
        return read.mul_(norm.scale_of(read)).mul_(norm.gain)
