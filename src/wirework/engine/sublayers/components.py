"""A layer of the component graph: its heads, the MLP on its input, and the MLP on each head."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wirework.circuit.groups import Group
from wirework.engine.sublayers.attention import Attention
from wirework.engine.sublayers.mlp_splits import MlpSplit
from wirework.engine.sublayers.opaque import StreamGradients
from wirework.engine.sublayers.ports import first_argument
from wirework.engine.sublayers.protocol import AtTokens, PrivateInputs, See
from wirework.model.anatomy import Branch
from wirework.model.foreign import without_pre_hooks
from wirework.model.hooks import Hooks
from wirework.model.weights import MlpWeights


@dataclass(frozen=True)
class Components:
    """Its state is attention's, followed by the outputs of the MLP's parts end to end."""

    group: Group
    attention: Attention
    branch: Branch
    """The MLP's modules."""
    mlp: MlpWeights
    split: MlpSplit
    taps_passively = False

    @property
    def entry(self) -> nn.Module:
        return self.attention.entry

    def hook(self, hooks: Hooks, see: See, inputs: PrivateInputs | None = None) -> None:
        attention, states = self.attention, list[Tensor]()
        attention.hook(hooks, states.append)
        if inputs:
            sources = self.rewire(hooks, inputs.read)
        else:
            sources = {}
            hooks.before(self.entry, lambda stream: sources.update(input=stream.flatten(0, 1)))
            hooks.before(attention.heads.out, lambda heads: sources.update(heads=heads.flatten(0, 1)))

        def show(_: Tensor) -> None:
            state, stream, heads = states.pop(), sources.pop("input"), sources.pop("heads")
            if self.group.layer < attention.model.graph.layers - 1:  # no edge leaves the last layer
                state = torch.cat([state, self._parts(stream, heads).transpose(0, 1).flatten(1)], 1)
            see(state)

        hooks.after(self.branch.module, show)

    def write(self, out: Tensor, state: Tensor) -> None:
        count = self.attention.model.heads
        heads, parts = self._unpacked(state)
        self.attention.write(out[:count], heads)
        if parts.numel():
            out[count:].copy_(parts.unflatten(1, (1 + count, -1)).transpose(0, 1))
        else:
            out[count:].zero_()

    def total(self, state: Tensor, stream: Tensor) -> Tensor:
        attended, own = self._unpacked(state)[0], stream.to(state.device)
        heads, bias = self.attention.outputs(attended, own), self.attention.weights.write_bias.to(own)
        total = heads.sum(0) + self._parts(own, attended).sum(0) + self.split.remainder(self.mlp, own, heads, bias)
        return total.to(stream.device)

    def gradients(self) -> StreamGradients:
        return _ComponentGradients(self)

    def rewire(self, hooks: Hooks, read: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """Give every component its own input. Attention then runs twice: for the heads, and for the MLP's parts.

        `read` takes the stream to those inputs (2H + 1, N, D). Once attention has run, the returned dict holds what
        the MLP's parts are made from: `input` (N, D) and `heads` (N, H * Z).
        """
        attention, sources = self.attention, dict[str, Tensor]()
        layer, count, set_projections = attention.layer, attention.model.heads, attention.replace_projections(hooks)
        norm, device = layer.mixer.norm, attention.weights.write_bias.device
        assert norm and self.branch.norm

        def start(stream: Tensor) -> None:
            of_heads, of_mlp, sources["of parts"] = read(stream).to(device).split([count, 1, count])
            sources["input"] = of_mlp[0]
            set_projections(attention.project(norm.forward(of_heads), attention.weights.read()))

        def attend_again(module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], _: Any) -> None:
            set_projections(attention.project(norm.forward(sources.pop("of parts")), attention.weights.read()))
            # Without the output projection's hooks, this run is not taken for the heads' own.
            with without_pre_hooks(attention.heads.out), Hooks() as again:
                again.before(attention.heads.out, lambda heads: sources.update(heads=heads.flatten(0, 1)))
                sources["attended"] = module.forward(*arguments, **keywords)[0]

        hooks.before(layer.block, start)
        hooks.enter_context(layer.mixer.module.register_forward_hook(attend_again, with_kwargs=True))
        if self.split.moves_mlp:
            hooks.before(self.branch.norm, lambda stream: sources["input"].reshape(stream.shape) + sources["attended"])
        return sources

    def _parts(self, stream: Tensor, heads: Tensor) -> Tensor:
        """Return the MLP's output on the layer's input, and on each head. (1 + H, N, D)"""
        model = self.attention.model
        inputs = heads.new_empty(1 + model.heads, *stream.shape, dtype=model.exact_dtype)
        inputs[0] = stream
        self.attention.write(inputs[1:], heads)
        return self.split.parts(self.mlp, inputs, self.attention.weights.write_bias.to(inputs))

    def _unpacked(self, state: Tensor) -> tuple[Tensor, Tensor]:
        width = self.attention.model.heads * self.attention.model.head_width
        return state[:, :width], state[:, width:]


class _ComponentGradients(StreamGradients):
    """Unlike the heads of the head graph, each component does get a copy of the stream."""

    def __init__(self, components: Components) -> None:
        super().__init__(partial(first_argument, components.entry))
        self.components = components

    def tap(self, hooks: Hooks) -> None:
        def copies(stream: Tensor) -> Tensor:
            self._inputs.append(stream.flatten(0, 1).expand(len(self.components.group.receivers), -1, -1))
            return self._inputs[-1]

        self.components.rewire(hooks, copies)

    def _by_receiver(self, gradient: Tensor, at_tokens: AtTokens) -> Tensor:
        return at_tokens(gradient.transpose(0, 1)[None]).transpose(0, 1)
