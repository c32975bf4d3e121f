"""A language model is anything that maps tokens to logits. Loss, generation, replay and EWC need no more."""

from typing import Any

import torch
from torch import nn

from wirework.errors import InputError
from wirework.model import fingerprint
from wirework.model.configs import text_config
from wirework.model.linears import is_four_bit
from wirework.model.mixed import typical_layer

ABLATED = "wirework_ablated"
"""Is set on a model while it is ablated. Hooks laid over those would give wrong results."""


class LanguageModel:
    """The user's own `transformers` model, of any causal family, with its tokenizer. Nothing is copied."""

    takes_trees = False
    """Whether it is known to obey any attention mask and positions, so that texts can be packed as trees."""
    logit_scale: float = 1.0
    logit_cap: float | None = None
    """What turns the unembedding's output into logits, where the model's own forward pass is not left to do it."""

    def __init__(self, module: Any, tokenizer: Any, name: str) -> None:
        if vars(module).get(ABLATED):
            raise InputError(f"{name} is being ablated. Leave that block first, or name all that is cut in one call.")
        self.module, self.tokenizer, self.name = module, tokenizer, name
        self.config = text_config(module.config)
        self.unembedding = module.get_output_embeddings()
        if self.unembedding is None:
            raise InputError(f"{name} has no language-model head. Load it with AutoModelForCausalLM.")
        self.typical_layer = typical_layer(module)

    @property
    def device(self) -> torch.device:
        return self.module.get_input_embeddings().weight.device

    @property
    def dtype(self) -> torch.dtype:
        """The precision that it is measured in, which is that of most of its layers."""
        return self.typical_layer.weight.dtype

    @property
    def exact_dtype(self) -> torch.dtype:
        """The precision that sums are kept in, which is at least float32."""
        return torch.promote_types(self.dtype, torch.float32)

    @property
    def is_half_precision(self) -> bool:
        """Whether its stream has fewer than 32 bits, or the products of its four-bit layers do."""
        products = (getattr(layer, "compute_dtype", None) for layer in self.module.modules() if is_four_bit(layer))
        return any(dtype and dtype.itemsize < 4 for dtype in (self.dtype, *products))

    def forward(self, **inputs: Any) -> Any:
        """Run the class's own forward pass, since training may have wrapped the instance's in autocast."""
        return type(self.module).forward(self.module, **inputs)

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
        attention = heads * (vars(config).get("head_dim") or width // heads)  # it may differ by layer
        hidden = vars(config).get("intermediate_size")
        if not isinstance(hidden, int):
            hidden = 4 * width
        return config.num_hidden_layers * (8 * width + 10 * attention + 4 * hidden) * self.dtype.itemsize
