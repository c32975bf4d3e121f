"""The user's own model, with its parts found. Nothing is copied or converted."""

import inspect
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from wirework.circuit.graph import KINDS, Graph
from wirework.errors import InputError, choose
from wirework.model import fingerprint
from wirework.model.families import FAMILIES, Family, family_of


@dataclass(frozen=True)
class Layer:
    block: nn.Module
    attention_norm: nn.Module | None
    attention: nn.Module
    projections: dict[str, nn.Module]
    """Keyed by what each makes: `q`, `k` and `v`, or `qkv`."""
    out: nn.Module
    attention_post_norm: nn.Module | None
    mlp_norm: nn.Module | None
    mlp: nn.Module
    mlp_post_norm: nn.Module | None
    window: int | None


class Model:
    def __init__(self, module: Any, tokenizer: Any, name: str, family: Family, graph: str = "heads") -> None:
        self.module, self.tokenizer, self.name, self.family = module, tokenizer, name, family
        self.config = config = module.config
        # The inner decoder, since accelerate wraps the outer `forward` in autocast.
        self.decoder = module.base_model
        self.unembedding = module.get_output_embeddings()
        if self.unembedding is None:
            raise InputError(f"{name} has no language-model head. Load it with AutoModelForCausalLM.")
        try:
            self.final_norm: nn.Module = part_of(self.decoder, family.final_norm)
            self.layers = [self._layer(*numbered) for numbered in enumerate(getattr(self.decoder, family.blocks))]
        except (AttributeError, TypeError) as error:
            cause = "are its layers fused?" if family == FAMILIES.get(config.model_type) else "is that described right?"
            raise InputError(f"{name} does not have its family's parts ({cause}): {error}.") from error
        self.heads: int = config.num_attention_heads
        self.kv_heads: int = getattr(config, "num_key_value_heads", None) or self.heads
        self.head_width: int = getattr(config, "head_dim", None) or config.hidden_size // self.heads
        self.graph = graph_of(config, family, graph)

    @property
    def device(self) -> torch.device:
        return self.decoder.get_input_embeddings().weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.decoder.get_input_embeddings().weight.dtype

    @property
    def exact_dtype(self) -> torch.dtype:
        """What sums are kept in: at least float32."""
        return torch.promote_types(self.dtype, torch.float32)

    @property
    def readers(self) -> list[nn.Module]:
        """Whatever takes the stream as its first argument: before each layer, and after the last."""
        return [*(layer.block for layer in self.layers), self.final_norm]

    def fingerprint(self) -> str:
        """A hash of every weight and of the adapters' state, as they are now."""
        return fingerprint.of_module(self.module)

    def split(self, roles: str, output: Tensor) -> dict[str, Tensor]:
        """A projection's output as heads, by role. (..., features) -> (..., heads, Z) each"""
        if self.family.interleaved:
            return dict(zip(roles, output.unflatten(-1, (-1, 3, self.head_width)).unbind(-2), strict=True))
        heads = output.unflatten(-1, (-1, self.head_width))
        if len(roles) == 1:
            return {roles: heads}
        shared = (heads.shape[-2] - self.heads) // 2
        return dict(zip(roles, heads.split([self.heads, shared, shared], -2), strict=True))

    def join(self, parts: list[Tensor]) -> Tensor:
        """The inverse of `split`."""
        if self.family.interleaved:
            return torch.stack(parts, -2).flatten(-3)
        return torch.cat(parts, -2).flatten(-2)

    def _layer(self, index: int, block: nn.Module) -> Layer:
        def optional(name: str | None) -> nn.Module | None:
            return part_of(block, name) if name else None

        family, block = self.family, _in_use(block)
        attention = part_of(block, family.attention)
        roles = ["qkv"] if len(family.qkv) == 1 else "qkv"
        return Layer(
            block=block,
            attention_norm=optional(family.attention_norm),
            attention=attention,
            projections={r: part_of(attention, name) for r, name in zip(roles, family.qkv, strict=True)},
            out=part_of(attention, family.out),
            attention_post_norm=optional(family.attention_post_norm),
            mlp_norm=optional(family.mlp_norm),
            mlp=part_of(block, family.mlp),
            mlp_post_norm=optional(family.mlp_post_norm),
            window=window_of(self.config, index),
        )


def part_of(module: nn.Module, name: str) -> Any:
    return _in_use(getattr(module, name))


def _in_use(module: Any) -> Any:
    """The module that runs, where peft keeps a trained copy of it beside the original."""
    copies = module._modules.get("modules_to_save") if isinstance(module, nn.Module) else None
    if not isinstance(copies, nn.ModuleDict):
        return module
    active = [] if module.disable_adapters else [name for name in module.active_adapters if name in copies]
    return copies[active[0]] if active else module.original_module


def window_of(config: Any, layer: int) -> int | None:
    """How many tokens a layer's attention can see, if not all of them."""
    kinds = _declared(config, "layer_types")
    kind = kinds[layer] if kinds and layer < len(kinds) else "sliding_attention"
    if kind not in ("sliding_attention", "full_attention"):
        raise InputError(f"Layer {layer} of this {config.model_type} model has {kind}, which wirework cannot read.")
    return _declared(config, "sliding_window") if kind == "sliding_attention" else None


def caps_attention(config: Any) -> bool:
    """Whether attention logits have a soft cap, which the SDPA kernel leaves out."""
    return _declared(config, "attn_logit_softcapping") is not None


def _declared(config: Any, name: str) -> Any:
    """A setting that this kind of model has. A config keeps any other key of its file too, and the model ignores it."""
    return getattr(config, name, None) if name in _settings_of(config.__class__) else None


@cache
def _settings_of(kind: type) -> set[str]:
    return {*dir(kind), *inspect.signature(kind).parameters}


def graph_of(config: Any, family: Family | None = None, kind: str = "heads") -> Graph:
    choose(KINDS, kind, "graph")
    family = family or family_of(config.model_type)
    parallel = bool(family.parallel_flag and getattr(config, family.parallel_flag))
    graph = Graph(config.num_hidden_layers, config.num_attention_heads, config.hidden_size, parallel, kind)
    if graph.of_components and (parallel or family.attention_post_norm or not family.mlp_up or graph.layers < 2):
        raise InputError(
            f"The {kind} graph needs two or more layers like GPT-2's or Llama's, and this {config.model_type} model "
            "does not have them. Use the head graph."
        )
    return graph


def context_of(config: Any) -> int:
    """The longest text that the model reads in one way throughout."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # beyond this, a row's positions would depend on its batch
        return rope["original_max_position_embeddings"]
    return config.max_position_embeddings
