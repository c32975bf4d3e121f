"""Cheaper forms of the same layers, for the many small passes of generation."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel
from wirework.model.linears import effective, is_four_bit, layer_under
from wirework.runtime.devices import free_bytes

UNPACKED_SHARE = 0.25
"""A CPU unpacks four-bit weights at every step, so it keeps them unpacked if they take no more of the free memory."""


def make_lean(model: LanguageModel, hooks: Hooks) -> None:
    layers: list[Any] = [layer for layer in model.module.modules() if "forward" not in vars(layer)]
    for layer in filter(_is_plain_lora, layers):
        (adapter,) = layer.active_adapters
        down, up = layer.lora_A[adapter].weight.T, layer.scaling[adapter] * layer.lora_B[adapter].weight.T
        hooks.attribute(
            layer, "forward", partial(_with_lora, layer.base_layer, down.to(model.dtype), up.to(model.dtype))
        )
    packed = [layer for layer in layers if is_four_bit(layer) and layer is layer_under(layer)]
    size = sum(layer.in_features * layer.out_features for layer in packed) * model.dtype.itemsize
    if packed and model.device.type == "cpu" and size <= UNPACKED_SHARE * free_bytes(model.device):
        for layer in packed:
            weight, bias = (one.to(layer.compute_dtype or model.dtype) for one in effective(layer))
            hooks.attribute(layer, "forward", partial(_unpacked, weight.T.contiguous(), bias))


def _is_plain_lora(layer: Any) -> bool:
    if type(layer).__module__ not in ("peft.tuners.lora.layer", "peft.tuners.lora.bnb"):
        return False
    if type(layer).__name__ not in ("Linear", "Linear4bit") or layer.merged or layer.disable_adapters:
        return False
    names = layer.active_adapters
    if len(names) != 1 or names[0] not in layer.lora_A or names[0] in layer.lora_variant:
        return False
    up = layer.lora_B[names[0]]
    return up.bias is None and type(up.weight) in (nn.Parameter, Tensor) and not up.weight.is_meta


def _with_lora(base: nn.Module, down: Tensor, up: Tensor, inputs: Tensor) -> Tensor:
    """peft takes a dozen operations for this, three of them over the whole output."""
    rows = inputs.flatten(0, -2)
    output = base(rows)
    return output.addmm_(rows.to(output) @ down.to(output), up.to(output)).unflatten(0, inputs.shape[:-1])


def _unpacked(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    return torch.nn.functional.linear(inputs.to(weight), weight, bias).to(inputs)
