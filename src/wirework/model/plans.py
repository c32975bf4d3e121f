"""Where one model keeps its parts, by name. A written family gives a plan, and so does tracing a pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from wirework.model.families import Family, is_parallel


@dataclass(frozen=True)
class BranchPlan:
    """Each name is a path from the layer's block. The empty path is the block itself."""

    norm: str | None
    module: str
    post_norm: str | None = None
    scale: float = 1.0
    """What its output is multiplied by before it is added to the stream."""


@dataclass(frozen=True)
class HeadsPlan:
    """Each name is a path from the attention module."""

    qkv: tuple[str, ...]
    out: str
    joint_key_norm: str | None = None


@dataclass(frozen=True)
class LayerPlan:
    mixer: BranchPlan
    mlp: BranchPlan | None
    """None where the whole layer is one node."""
    heads: HeadsPlan | None


class HeadShape(NamedTuple):
    """The number of query heads, the number of key heads, and one head's width in q, k and v."""

    heads: int
    kv_heads: int
    widths: tuple[int, int, int]


@dataclass(frozen=True, kw_only=True)
class Plan:
    decoder: str
    """The path to the module that holds the list of `blocks`."""
    blocks: str
    final_norm: str
    """The path to whatever reads the stream after the last layer."""
    layers: tuple[LayerPlan, ...]
    shape: HeadShape
    parallel: bool = False
    interleaved: bool = False
    gain_offset: float = 0.0
    centred: bool | None = None
    """Whether the norms around attention take off the mean. If None, only a `LayerNorm` does."""
    logit_scale: float = 1.0
    logit_cap: float | None = None
    takes_trees: bool = True
    skips_layers: bool = True
    """Whether a layer gives the next nothing but the stream, so that those which nothing has changed need not run."""


def plan_of(family: Family, module: Any, opaque: Mapping[int, str]) -> Plan:
    """Return the plan of a model of this family. `opaque` names, by layer, a mixer that is to be one node."""
    config = module.config
    decoder = "" if module.base_model is module else module.base_model_prefix
    mlp = BranchPlan(family.mlp_norm, family.mlp, family.mlp_post_norm)
    layers = [
        LayerPlan(
            BranchPlan(family.attention_norm, opaque.get(layer, family.attention), family.attention_post_norm),
            mlp,
            None if layer in opaque else HeadsPlan(family.qkv, family.out, family.joint_key_norm),
        )
        for layer in range(len(getattr(module.base_model, family.blocks)))
    ]
    heads = config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    return Plan(
        decoder=decoder,
        blocks=family.blocks,
        final_norm=f"{decoder}.{family.final_norm}",
        layers=tuple(layers),
        shape=HeadShape(heads, getattr(config, "num_key_value_heads", None) or heads, (width, width, width)),
        parallel=is_parallel(family, config),
        interleaved=family.interleaved,
        gain_offset=family.gain_offset,
        logit_cap=getattr(config, "final_logit_softcapping", None),
        takes_trees=not opaque,  # a convolution or a recurrence would mix the texts of a packed row
    )
