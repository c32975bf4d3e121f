"""Cheaper forms of the same layers, for passes that read only the model's output."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wirework.model.foreign import has_onednn, in_onednn_order, onednn_linear, using_kernel
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel
from wirework.model.linears import effective, is_four_bit, is_plain_lora, layer_under, lora_factors
from wirework.runtime.devices import free_bytes

UNPACKED_SHARE = 0.25
"""A CPU unpacks four-bit weights at every step, so it keeps them unpacked if they take no more of the free memory."""
COPIED_BYTES = 800e6
"""Weights of up to this size in all are copied in the order in which a CPU reads them."""
TYPICAL_ROWS, FEWEST_WEIGHTS = 64, 2**16
NARROW = 384
"""Attention's own scores are kept for rows of up to this many tokens. They take about as much memory as the rest."""


def make_lean(model: LanguageModel, hooks: Hooks) -> None:
    """Prepare the model for the many small passes of generation."""
    layers = _unpatched(model)
    if model.device.type == "cpu" and has_onednn(model.dtype):
        _use_onednn(model, layers, hooks)
    fuse_lora(model, hooks)
    packed = [layer for layer in layers if is_four_bit(layer) and layer is layer_under(layer)]
    size = sum(layer.in_features * layer.out_features for layer in packed) * model.dtype.itemsize
    if packed and model.device.type == "cpu" and size <= UNPACKED_SHARE * free_bytes(model.device):
        for layer in packed:
            weight, bias = (one.to(layer.compute_dtype or model.dtype) for one in effective(layer))
            hooks.attribute(layer, "forward", partial(_unpacked, weight.T.contiguous(), bias))


def make_lean_for_training(model: LanguageModel, hooks: Hooks, width: int) -> None:
    """Prepare the model for one pass with gradients, over rows of this width."""
    if model.dtype != torch.float16:  # in which an adapter's gradient would underflow
        fuse_lora(model, hooks)
    # In bfloat16 a CPU's fused kernel takes up to three times as long as plain products do.
    if model.device.type == "cpu" and model.dtype == torch.bfloat16 and width <= NARROW:
        hooks.enter_context(using_kernel(model.config, "eager"))


def fuse_lora(model: LanguageModel, hooks: Hooks) -> None:
    """Run each plain LoRA with its weights as they are now, in the model's own precision."""
    dtype = model.dtype
    for layer in filter(is_plain_lora, _unpatched(model)):
        down, up = lora_factors(layer)
        if up.is_cpu and not (up.requires_grad or up.any()):  # scaled to zero; a GPU would have to stop to tell
            hooks.attribute(layer, "forward", layer.base_layer.__call__)
        else:
            hooks.attribute(layer, "forward", partial(_with_lora, layer.base_layer, down.to(dtype), up.to(dtype)))


def _unpatched(model: LanguageModel) -> list[Any]:
    return [layer for layer in model.module.modules() if "forward" not in vars(layer)]


def _use_onednn(model: LanguageModel, layers: list[Any], hooks: Hooks) -> None:
    """On AMD's CPUs it is half as fast again in float32. On any, reordering a weight takes most of a small step."""
    plain = [layer for layer in layers if type(layer) is nn.Linear and _is_ordinary(layer.weight, model.dtype)]
    plain = [layer for layer in plain if layer.weight.numel() >= FEWEST_WEIGHTS]
    has_room = sum(layer.weight.nbytes for layer in plain) <= min(
        COPIED_BYTES, UNPACKED_SHARE * free_bytes(model.device)
    )
    can_merge = has_room and model.dtype == torch.float32  # bfloat16 would round away most of an adapter's change
    adapters = {layer.base_layer: layer for layer in layers if can_merge and is_plain_lora(layer)}
    for layer in plain:
        weight = effective(adapters[layer])[0].T.contiguous() if layer in adapters else layer.weight
        weight = in_onednn_order(weight, TYPICAL_ROWS) if has_room else weight
        hooks.attribute(adapters.get(layer, layer), "forward", partial(onednn_linear, weight, layer.bias))


def _is_ordinary(weight: Tensor, dtype: torch.dtype) -> bool:
    return type(weight) in (nn.Parameter, Tensor) and weight.is_cpu and weight.dtype == dtype


def _with_lora(base: nn.Module, down: Tensor, up: Tensor, inputs: Tensor) -> Tensor:
    """peft takes a dozen operations for this, three of them over the whole output."""
    rows = inputs.flatten(0, -2)
    output = base(rows)
    add = output.addmm if torch.is_grad_enabled() else output.addmm_
    return add(rows.to(output) @ down.to(output), up.to(output)).unflatten(0, inputs.shape[:-1])


def _unpacked(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    return torch.nn.functional.linear(inputs.to(weight), weight, bias).to(inputs)
