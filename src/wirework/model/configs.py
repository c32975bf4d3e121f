"""What a model's config says about how far it sees and how it attends."""

import inspect
import re
from functools import cache
from typing import Any

from wirework.data.tokens import MAX_TOKENS
from wirework.errors import InputError

_LIMITS = re.compile(r"window|chunk|local_att|sparse_att|block_size|index_top|attn_temperature")
_UNDERSTOOD = {
    *("sliding_window", "use_sliding_window", "max_window_layers", "sliding_window_pattern", "_sliding_window_pattern"),
    *("chunk_size_feed_forward", "mamba_chunk_size"),
}


def text_config(config: Any) -> Any:
    """Return the settings of the text decoder, which a multimodal model keeps apart."""
    return getattr(config, "text_config", None) or config


def context_of(config: Any) -> int:
    """Return the length of the longest text that the model reads in one way throughout."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # beyond this, a row's positions would depend on its batch
        return rope["original_max_position_embeddings"]
    stated = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    return stated if stated and stated > 0 else MAX_TOKENS  # a recurrent model states no limit


def window_of(config: Any, layer: int) -> int | None:
    """Return how many tokens a layer's attention can see, if it is not all of them."""
    kinds = _declared(config, "layer_types")
    kind = kinds[layer] if kinds and layer < len(kinds) else "sliding_attention"
    if kind not in ("sliding_attention", "full_attention"):
        raise InputError(f"Layer {layer} of this {config.model_type} model has {kind}, which wirework cannot read.")
    return _declared(config, "sliding_window") if kind == "sliding_attention" else None


def has_unknown_windows(config: Any) -> bool:
    """Whether attention may be limited in a way that `window_of` does not know, and a short check would not meet."""
    kinds = set(_declared(config, "layer_types") or ())
    named = (name for name in _settings_of(config.__class__) if _LIMITS.search(name) and name not in _UNDERSTOOD)
    return bool(kinds - {"sliding_attention", "full_attention"}) or any(getattr(config, name, None) for name in named)


def caps_attention(config: Any) -> bool:
    """Whether attention logits have a soft cap, which the SDPA kernel leaves out."""
    return _declared(config, "attn_logit_softcapping") is not None


def _declared(config: Any, name: str) -> Any:
    """Return a setting, if this kind of model has it. A config also keeps keys of its file that the model ignores."""
    return getattr(config, name, None) if name in _settings_of(config.__class__) else None


@cache
def _settings_of(kind: type) -> set[str]:
    return {*dir(kind), *inspect.signature(kind).parameters}


def is_quantised(config: Any) -> bool:
    return bool(getattr(config, "quantization_config", None))
