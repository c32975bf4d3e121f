"""Where each family of models keeps its parts. A new family is one line in the table."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from wirework.errors import InputError, choose


@dataclass(frozen=True, kw_only=True)
class Family:
    """Where a `transformers` model keeps its parts, as attribute names. The defaults are Llama's.

    wirework traces a model that it has no family for. To overrule that, give one as `family=`, and run `check`.

    Args:
        blocks: The list of layers, in the model's decoder.
        final_norm: The norm after the last layer.
        attention_norm: A block's norm before attention, or None.
        attention: A block's attention module.
        attention_post_norm: A block's norm on attention's output, or None.
        mlp_norm: A block's norm before the MLP, or None.
        mlp: A block's MLP.
        mlp_post_norm: A block's norm on the MLP's output, or None.
        qkv: The attention module's three projections, or the one that makes q, k and v together.
        interleaved: Whether that one holds q, k and v head by head, rather than all of q first.
        out: The attention module's output projection.
        joint_key_norm: The attention module's norm over the keys of all heads together, or None.
        mlp_gate: The MLP's gate projection, or None. Only the component graph reads the MLP's parts.
        mlp_up: The MLP's up projection, or None where the MLP cannot be split.
        mlp_activation: The MLP's activation.
        mlp_down: The MLP's down projection.
        parallel_flag: The config's switch for running the MLP beside attention, or None.
        gain_offset: What is added to a norm's weight to give its gain.

    Example:
        >>> gpt2 = ww.Family(
        ...     blocks="h", final_norm="ln_f", attention_norm="ln_1", attention="attn", mlp_norm="ln_2",
        ...     qkv=("c_attn",), out="c_proj",
        ... )
        >>> ww.check(model, family=gpt2).passed
        True
    """

    blocks: str = "layers"
    final_norm: str = "norm"
    # In a block:
    attention_norm: str | None = "input_layernorm"
    attention: str = "self_attn"
    attention_post_norm: str | None = None
    mlp_norm: str | None = "post_attention_layernorm"
    mlp: str = "mlp"
    mlp_post_norm: str | None = None
    # In the attention module:
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    interleaved: bool = False
    out: str = "o_proj"
    joint_key_norm: str | None = None
    # In the MLP, for the component graph alone:
    mlp_gate: str | None = "gate_proj"
    mlp_up: str | None = "up_proj"
    mlp_activation: str = "act_fn"
    mlp_down: str = "down_proj"
    parallel_flag: str | None = None
    gain_offset: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.qkv, str) or len(self.qkv) not in (1, 3):
            raise InputError(f"A family's qkv is a list of one name or of three, not {self.qkv!r}.")
        object.__setattr__(self, "qkv", tuple(self.qkv))


_GEMMA = Family(
    attention_post_norm="post_attention_layernorm",
    mlp_norm="pre_feedforward_layernorm",
    mlp_post_norm="post_feedforward_layernorm",
    mlp_up=None,
    gain_offset=1.0,
)

FAMILIES = {
    "gpt2": Family(
        blocks="h",
        final_norm="ln_f",
        attention_norm="ln_1",
        attention="attn",
        mlp_norm="ln_2",
        qkv=("c_attn",),
        out="c_proj",
        mlp_gate=None,
        mlp_up="c_fc",
        mlp_activation="act",
        mlp_down="c_proj",
    ),
    "gpt_neox": Family(
        final_norm="final_layer_norm",
        attention="attention",
        qkv=("query_key_value",),
        interleaved=True,
        out="dense",
        mlp_up=None,
        parallel_flag="use_parallel_residual",
    ),
    "llama": Family(),
    "mistral": Family(),
    "qwen2": Family(),
    "qwen3": Family(),
    "gemma2": _GEMMA,
    "gemma3_text": _GEMMA,
    "olmo2": replace(_GEMMA, attention_norm=None, mlp_norm=None, joint_key_norm="k_norm", gain_offset=0.0),
    "phi3": Family(qkv=("qkv_proj",), mlp_up=None),
}


def is_parallel(family: Family, config: Any) -> bool:
    return bool(family.parallel_flag and getattr(config, family.parallel_flag))


def as_family(given: Any) -> Family:
    """Return the family that the user gave as a `Family`, a known one's name, or a mapping of its fields."""
    if isinstance(given, Mapping):
        for name in given:
            choose({field.name: field for field in fields(Family)}, name, "field of a family")
        return Family(**given)
    return given if isinstance(given, Family) else choose(FAMILIES, given, "family")
