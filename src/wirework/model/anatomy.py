"""A model's anatomy: the modules that write to its residual stream and read from it, and the graph that they make."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wirework.circuit.graph import Graph
from wirework.circuit.groups import KINDS
from wirework.errors import InputError, choose
from wirework.model.configs import window_of
from wirework.model.families import FAMILIES, Family, family_of
from wirework.model.foreign import trained_copies
from wirework.model.language_model import LanguageModel


@dataclass(frozen=True)
class Branch:
    """A module whose output is added to the stream, with any norms before and after it."""

    norm: nn.Module | None
    module: nn.Module
    post_norm: nn.Module | None

    @property
    def entry(self) -> nn.Module:
        """The module that is given the stream."""
        return self.norm or self.module

    @property
    def exit(self) -> nn.Module:
        """The module whose output is added to the stream."""
        return self.post_norm or self.module


@dataclass(frozen=True)
class Heads:
    """The parts of an attention module that can be split into heads."""

    projections: dict[str, nn.Module]
    """Each is keyed by what it makes: `q`, `k` and `v`, or `qkv`."""
    out: nn.Module
    window: int | None


@dataclass(frozen=True)
class Layer:
    block: nn.Module
    mixer: Branch
    """Attention, or whatever else moves information between tokens."""
    mlp: Branch
    heads: Heads | None
    """None where the mixer is one opaque node."""


class HookedModel(LanguageModel):
    """A language model whose anatomy has been found, so that the engine can hook its senders and receivers.

    `opaque` names, by layer, the attribute of a mixer that is to be one node rather than a set of heads.
    """

    def __init__(
        self,
        module: Any,
        tokenizer: Any,
        name: str,
        family: Family,
        graph: str = "heads",
        opaque: Mapping[int, str] | None = None,
    ) -> None:
        super().__init__(module, tokenizer, name)
        config, opaque = self.config, opaque or {}
        self.family, self.opaque = family, opaque
        self.decoder = module.base_model  # the inner model, since accelerate wraps the outer `forward` in autocast
        try:
            self.final_norm: nn.Module = part_of(self.decoder, family.final_norm)
            blocks = getattr(self.decoder, family.blocks)
            self.layers = [self._layer(index, block, opaque.get(index)) for index, block in enumerate(blocks)]
        except (AttributeError, TypeError) as error:
            cause = "are its layers fused?" if self.has_known_family else "is that described right?"
            raise InputError(f"{name} does not have its family's parts ({cause}): {error}.") from error
        self.heads: int = config.num_attention_heads
        self.kv_heads: int = getattr(config, "num_key_value_heads", None) or self.heads
        self.head_width: int = getattr(config, "head_dim", None) or config.hidden_size // self.heads
        self.graph = graph_of(config, family, graph, tuple(sorted(opaque)))
        self.takes_trees = not opaque  # a convolution or a recurrence would mix the texts of a packed row

    @property
    def has_known_family(self) -> bool:
        """Whether its description is wirework's own, and not one that the user gave."""
        return self.family == FAMILIES.get(self.config.model_type)

    @property
    def attention(self) -> list[tuple[Branch, Heads]]:
        """The mixers that are split into heads."""
        return [(layer.mixer, layer.heads) for layer in self.layers if layer.heads]

    @property
    def readers(self) -> list[nn.Module]:
        """The modules that take the stream as their first argument: each block, and the final norm."""
        return [*(layer.block for layer in self.layers), self.final_norm]

    def heads_of(self, layer: int) -> Heads:
        heads = self.layers[layer].heads
        if heads is None:
            raise InputError(f"Layer {layer} of {self.name} has no heads.")
        return heads

    def activation_bytes(self) -> int:
        copies = sum(len(group.receivers) for group in self.graph.groups if group.name == "components")
        return super().activation_bytes() + 6 * copies * self.graph.width * self.dtype.itemsize  # each has the stream

    def split(self, roles: str, output: Tensor) -> dict[str, Tensor]:
        """Split a projection's output into heads, by role. (..., features) -> (..., heads, Z) each"""
        if self.family.interleaved:
            return dict(zip(roles, output.unflatten(-1, (-1, 3, self.head_width)).unbind(-2), strict=True))
        heads = output.unflatten(-1, (-1, self.head_width))
        if len(roles) == 1:
            return {roles: heads}
        shared = (heads.shape[-2] - self.heads) // 2
        return dict(zip(roles, heads.split([self.heads, shared, shared], -2), strict=True))

    def join(self, parts: list[Tensor]) -> Tensor:
        """Put heads back into a projection's output. This is the inverse of `split`."""
        if self.family.interleaved:
            return torch.stack(parts, -2).flatten(-3)
        return torch.cat(parts, -2).flatten(-2)

    def _layer(self, index: int, block: nn.Module, opaque: str | None) -> Layer:
        family, block = self.family, _in_use(block)

        def branch(norm: str | None, module: str, post_norm: str | None) -> Branch:
            before, after = (part_of(block, name) if name else None for name in (norm, post_norm))
            return Branch(before, part_of(block, module), after)

        mixer = branch(family.attention_norm, opaque or family.attention, family.attention_post_norm)
        mlp = branch(family.mlp_norm, family.mlp, family.mlp_post_norm)
        if opaque:
            return Layer(block, mixer, mlp, None)
        roles = ["qkv"] if len(family.qkv) == 1 else "qkv"
        projections = {role: part_of(mixer.module, name) for role, name in zip(roles, family.qkv, strict=True)}
        heads = Heads(projections, part_of(mixer.module, family.out), window_of(self.config, index))
        return Layer(block, mixer, mlp, heads)


def part_of(module: nn.Module, name: str) -> Any:
    return _in_use(getattr(module, name))


def _in_use(module: Any) -> Any:
    """Return the module that runs, where peft keeps a trained copy of it beside the original."""
    copies = trained_copies(module) if isinstance(module, nn.Module) else None
    if copies is None:
        return module
    active = [] if module.disable_adapters else [name for name in module.active_adapters if name in copies]
    return copies[active[0]] if active else module.original_module


def graph_of(config: Any, family: Family | None = None, kind: str = "heads", opaque: tuple[int, ...] = ()) -> Graph:
    """Return a model's graph from its config alone, or refuse a kind of graph that the model cannot have."""
    traits = choose(KINDS, kind, "graph")
    family = family or family_of(config.model_type)
    parallel = bool(family.parallel_flag and getattr(config, family.parallel_flag))
    graph = Graph(config.num_hidden_layers, config.num_attention_heads, config.hidden_size, parallel, kind, opaque)
    can_split = family.mlp_up and not (parallel or family.attention_post_norm or opaque)
    if traits.mlp_split and not (can_split and graph.layers >= 2):
        raise InputError(
            f"The {kind} graph needs two or more layers like GPT-2's or Llama's, and this {config.model_type} model "
            "does not have them. Use the head graph."
        )
    return graph
