"""A model's anatomy: the modules that write to its residual stream and read from it, and the graph that they make."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wirework.circuit.graph import Graph
from wirework.circuit.groups import KINDS
from wirework.errors import InputError, choose
from wirework.model.configs import text_config, window_of
from wirework.model.families import FAMILIES, Family, is_parallel
from wirework.model.foreign import trained_copies
from wirework.model.language_model import LanguageModel
from wirework.model.plans import BranchPlan, LayerPlan, Plan, plan_of
from wirework.text import listed


@dataclass(frozen=True)
class Branch:
    """A module whose output is added to the stream, with any norms before and after it."""

    norm: nn.Module | None
    module: nn.Module
    post_norm: nn.Module | None
    scale: float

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
    joint_key_norm: nn.Module | None
    window: int | None


@dataclass(frozen=True)
class Layer:
    block: nn.Module
    mixer: Branch
    """Attention, or whatever else moves information between tokens."""
    mlp: Branch | None
    """None where the whole layer is one node, and its block is the mixer."""
    heads: Heads | None
    """None where the mixer is one opaque node."""


class HookedModel(LanguageModel):
    """A language model whose anatomy has been found, so that the engine can hook its senders and receivers.

    It is read by a written family, or by a traced plan. With a family, `opaque` names, by layer, the attribute of a
    mixer that is to be one node rather than a set of heads.
    """

    def __init__(
        self,
        module: Any,
        tokenizer: Any,
        name: str,
        description: Family | Plan,
        graph: str = "heads",
        opaque: Mapping[int, str] | None = None,
    ) -> None:
        super().__init__(module, tokenizer, name)
        self.description, self.opaque = description, opaque or {}
        self.family = description if isinstance(description, Family) else None
        try:
            plan = plan_of(description, module, self.opaque) if isinstance(description, Family) else description
            self.plan, self.takes_trees = plan, plan.takes_trees
            self.decoder, self.final_norm = part_of(module, plan.decoder), part_of(module, plan.final_norm)
            blocks = zip(getattr(self.decoder, plan.blocks), plan.layers, strict=True)
            self.layers = [self._layer(index, in_use(block), own) for index, (block, own) in enumerate(blocks)]
        except (AttributeError, TypeError) as error:
            cause = "is that described right?" if self.family and not self.has_known_family else "are its layers fused?"
            raise InputError(f"{name} does not have its family's parts ({cause}): {error}.") from error
        self.logit_scale, self.logit_cap = plan.logit_scale, plan.logit_cap
        self.heads, self.kv_heads, self.head_width = plan.shape.heads, plan.shape.kv_heads, plan.shape.widths[2]
        self.graph = Graph(
            len(self.layers),
            self.heads,
            self.config.hidden_size,
            plan.parallel,
            graph,
            tuple(index for index, layer in enumerate(self.layers) if not layer.heads),
            tuple(index for index, layer in enumerate(self.layers) if not layer.mlp),
        )
        _require_possible(self.graph, self.family, module.config)

    @property
    def has_known_family(self) -> bool:
        """Whether its description is one that wirework has written down."""
        return self.description == FAMILIES.get(self.module.config.model_type)

    @property
    def notes(self) -> list[str]:
        """Say which layers are read more coarsely than by heads."""
        graph, notes = self.graph, []
        for layers, how in (
            ([n for n in graph.opaque if n not in graph.whole], "what mixes the tokens does not split into heads"),
            (graph.whole, "the layer does not split into attention and an MLP"),
        ):
            if layers:
                which = "every layer" if len(layers) == graph.layers else f"layer {listed(list(map(str, layers)))}"
                notes.append(f"In {which} of this model, {how}, so it is one node, such as a{layers[0]}.")
        return notes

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
        if self.plan.interleaved:
            return dict(zip(roles, output.unflatten(-1, (-1, 3, self.head_width)).unbind(-2), strict=True))
        heads = output.unflatten(-1, (-1, self.plan.shape.widths["qkv".index(roles[0])]))
        if len(roles) == 1:
            return {roles: heads}
        shared = (heads.shape[-2] - self.heads) // 2
        return dict(zip(roles, heads.split([self.heads, shared, shared], -2), strict=True))

    def join(self, parts: list[Tensor]) -> Tensor:
        """Put heads back into a projection's output. This is the inverse of `split`."""
        if self.plan.interleaved:
            return torch.stack(parts, -2).flatten(-3)
        return (torch.cat(parts, -2) if len(parts) > 1 else parts[0]).flatten(-2)

    def _layer(self, index: int, block: nn.Module, plan: LayerPlan) -> Layer:
        def part(owner: nn.Module, path: str | None) -> Any:
            return None if path is None else part_of(owner, path)

        def branch(own: BranchPlan) -> Branch:
            return Branch(part(block, own.norm), part(block, own.module), part(block, own.post_norm), own.scale)

        mixer, mlp = branch(plan.mixer), branch(plan.mlp) if plan.mlp else None
        if plan.heads is None:
            return Layer(block, mixer, mlp, None)
        roles = ["qkv"] if len(plan.heads.qkv) == 1 else "qkv"
        projections = {role: part(mixer.module, name) for role, name in zip(roles, plan.heads.qkv, strict=True)}
        out, key_norm = part(mixer.module, plan.heads.out), part(mixer.module, plan.heads.joint_key_norm)
        window = window_of(self.config, index) if self.takes_trees else None  # only a packed row needs it
        return Layer(block, mixer, mlp, Heads(projections, out, key_norm, window))


def part_of(module: nn.Module, path: str) -> Any:
    for name in filter(None, path.split(".")):
        module = in_use(getattr(module, name))
    return module


def in_use(module: Any) -> Any:
    """Return the module that runs, where peft keeps a trained copy of it beside the original."""
    copies = trained_copies(module) if isinstance(module, nn.Module) else None
    if copies is None:
        return module
    active = [] if module.disable_adapters else [name for name in module.active_adapters if name in copies]
    return copies[active[0]] if active else module.original_module


def graph_of(config: Any, family: Family | None = None, kind: str = "heads") -> Graph | None:
    """Return the graph from a model's whole config, or None if that takes tracing. Refuse a kind it cannot have."""
    family = family or FAMILIES.get(config.model_type)
    if family is None:
        _require_possible(Graph(0, 0, 0, kind=kind), None, config)
        return None
    text = text_config(config)
    graph = Graph(text.num_hidden_layers, text.num_attention_heads, text.hidden_size, is_parallel(family, text), kind)
    _require_possible(graph, family, config)
    return graph


def _require_possible(graph: Graph, family: Family | None, config: Any) -> None:
    can_split = family and family.mlp_up and not (graph.parallel or family.attention_post_norm or graph.opaque)
    if choose(KINDS, graph.kind, "graph").mlp_split and not (can_split and graph.layers >= 2):
        raise InputError(
            f"The {graph.kind} graph needs two or more layers like GPT-2's or Llama's, and this {config.model_type} "
            "model is not known to have them. Use the head graph."
        )
