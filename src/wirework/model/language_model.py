"""A language model is anything that maps tokens to logits. Loss, generation, replay and EWC need no more."""

from typing import Any

import torch
from torch import nn

from wirework.errors import InputError
from wirework.model import fingerprint


class LanguageModel:
    """The user's own `transformers` model, of any causal family, with its tokenizer. Nothing is copied."""

    takes_trees = False
    """Whether it is known to obey any attention mask and positions, so that texts can be packed as trees."""

    def __init__(self, module: Any, tokenizer: Any, name: str) -> None:
        self.module, self.tokenizer, self.name = module, tokenizer, name
        self.config = module.config
        self.unembedding = module.get_output_embeddings()
        if self.unembedding is None:
            raise InputError(f"{name} has no language-model head. Load it with AutoModelForCausalLM.")

    @property
    def device(self) -> torch.device:
        return self.module.get_input_embeddings().weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.module.get_input_embeddings().weight.dtype

    @property
    def exact_dtype(self) -> torch.dtype:
        """The precision that sums are kept in, which is at least float32."""
        return torch.promote_types(self.dtype, torch.float32)

    @property
    def is_half_precision(self) -> bool:
        return self.dtype.itemsize < 4

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.module.named_parameters() if weight.requires_grad}

    def fingerprint(self) -> str:
        """Return a hash of every weight and of the adapters' state, as they are now."""
        return fingerprint.of_module(self.module)

    def identity(self) -> dict[str, str]:
        """Return what a stored result records, to tell later whether it is of these weights."""
        return {"model_fingerprint": self.fingerprint(), "dtype": str(self.dtype).removeprefix("torch.")}

    def activation_bytes(self) -> int:
        """Return roughly what one token holds between its forward and its backward pass."""
        config, width = self.config, self.config.hidden_size
        heads = getattr(config, "num_attention_heads", 1)
        attention = heads * (getattr(config, "head_dim", None) or width // heads)
        hidden = getattr(config, "intermediate_size", None) or 4 * width
        return config.num_hidden_layers * (8 * width + 10 * attention + 4 * hidden) * self.dtype.itemsize
