"""What a linear layer multiplies by, whether it is plain, under an adapter, or in four bits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from wirework.model.foreign import own_parameters
from wirework.model.hooks import Hooks


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # (in, out)
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight.to(inputs) + self.bias.to(inputs)


def layer_under(module: Any) -> Any:
    """Return the layer under any adapter."""
    return module.get_base_layer() if hasattr(module, "get_base_layer") else module


def is_linear(module: nn.Module) -> bool:
    return isinstance(layer_under(module), nn.Linear | Conv1D)


def is_four_bit(module: nn.Module) -> bool:
    return type(layer_under(module)).__name__ == "Linear4bit"


def is_readable(module: nn.Module) -> bool:
    """Whether its weights are known. Eight-bit layers round their inputs too, so they are not linear."""
    layer = layer_under(module)
    if not is_linear(module) or "8bit" in type(layer).__name__:
        return False
    return is_four_bit(module) or type(layer.weight) in (nn.Parameter, Tensor)


def is_plain(module: nn.Module) -> bool:
    """Whether it is readable, and of no subclass that might compute something else."""
    return is_four_bit(module) or (is_readable(module) and type(layer_under(module)) in (nn.Linear, Conv1D))


def is_plain_lora(layer: Any) -> bool:
    """Whether it adds one product of two matrices to a linear layer, and does nothing more."""
    if type(layer).__module__ not in ("peft.tuners.lora.layer", "peft.tuners.lora.bnb"):
        return False
    if type(layer).__name__ not in ("Linear", "Linear4bit") or layer.merged or layer.disable_adapters:
        return False
    names = layer.active_adapters
    if len(names) != 1 or names[0] not in layer.lora_A or names[0] in layer.lora_variant:
        return False
    up = layer.lora_B[names[0]]
    return up.bias is None and type(up.weight) in (nn.Parameter, Tensor) and not up.weight.is_meta


def lora_factors(layer: Any) -> tuple[Tensor, Tensor]:
    """Return the two matrices whose product a plain LoRA adds to the weight. -> (in, r), (r, out)"""
    (adapter,) = layer.active_adapters
    return layer.lora_A[adapter].weight.T, layer.scaling[adapter] * layer.lora_B[adapter].weight.T


def linear_of(module: nn.Module) -> Linear:
    """Read a layer. Call it in `eval_mode`, with gradients enabled only if they should reach weights."""
    return Linear(*map(as_now, effective(module)))


def reader_of(module: nn.Module) -> Callable[[], Linear]:
    """Return a function that gives `linear_of`. Four-bit weights are unpacked at each call, so that none are kept."""
    if is_four_bit(module):
        return partial(torch.set_grad_enabled(torch.is_grad_enabled())(linear_of), module)
    found = linear_of(module)
    return lambda: found


def effective(module: Any) -> tuple[Tensor, Tensor]:
    """Return a linear layer's weight, input first, and its bias, with any adapters added in. -> (in, out), (out,)"""
    base = layer_under(module)
    if is_four_bit(base):
        weight = import_module("bitsandbytes").functional.dequantize_4bit(base.weight.data, base.weight.quant_state).T
    else:
        weight = base.weight if type(base) is Conv1D else base.weight.T
    bias = weight.new_zeros(weight.shape[1]) if base.bias is None else base.bias
    if module is base:
        return weight, bias
    exact = torch.promote_types(weight.dtype, torch.float32)
    if is_plain_lora(module):
        down, up = (one.to(exact) for one in lora_factors(module))
        return torch.addmm(weight.T.to(exact), up.T, down.T).T.to(weight.dtype), bias.to(weight.dtype)
    # An adapter is not in `.weight`, but the layer's output on a basis gives it away, of whatever kind.
    # In half precision a large bias would round the weight away, so the layer runs in float32.
    basis = torch.eye(len(weight) + 1, len(weight), dtype=exact, device=weight.device)  # its last row is zero

    def unpacked(inputs: Tensor) -> Tensor:
        product = nn.functional.pad(weight, (0, 0, 0, 1)) if inputs is basis else inputs @ weight.to(exact)
        return product.to(exact) + bias.to(exact)

    with Hooks() as hooks:
        for part in module.modules():
            for name, value in list(own_parameters(part).items()):
                if type(value) is nn.Parameter and value.is_floating_point() and value.dtype != exact:
                    hooks.parameter(part, name, value.to(exact))
        if is_four_bit(base):
            hooks.attribute(base, "forward", unpacked)
        output = type(module).forward(module, basis)
    return (output[:-1] - output[-1]).to(weight.dtype), output[-1].to(weight.dtype, copy=True)


def as_now(tensor: Tensor) -> Tensor:
    """Detach a weight unless gradients should reach it. A parameter asks for them again once it is handed back."""
    return tensor if torch.is_grad_enabled() and tensor.requires_grad else tensor.detach()
