"""Whether half precision ranks a model's edges as float32 does. Nothing in a config tells, so a few rows are tried."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from wirework.circuit.circuit import strongest_first
from wirework.data.tokens import Pair
from wirework.engine.attribute import attribute
from wirework.engine.metrics import Metric
from wirework.errors import InputError, option
from wirework.model.anatomy import HookedModel
from wirework.model.foreign import own_buffers, own_parameters
from wirework.model.hooks import Hooks
from wirework.model.linears import is_four_bit
from wirework.model.mixed import WIDENS
from wirework.runtime.devices import free_bytes

ROWS, EDGES = 4, 1000
LEAST_CORRELATION = 0.98
ROOM = 0.5
"""The most of a device's free memory that float32 copies of its weights may take."""
_SAID: WeakKeyDictionary[HookedModel, list[str]] = WeakKeyDictionary()
"""A job that finds many circuits in one model tries it once."""


def precision_notes(model: HookedModel, pairs: Sequence[Pair], metric: Metric, steps: int) -> list[str]:
    """Return a note if the model is in half precision, unless float32 is seen to agree with it."""
    if not model.is_half_precision:
        return []
    if model not in _SAID:
        correlation = _correlation(model, pairs[:ROWS], metric, steps)
        if correlation is None:
            _SAID[model] = ["Half precision can reorder edges, and there is no room to compare it with float32."]
        elif correlation < LEAST_CORRELATION:
            _SAID[model] = [
                f"Half precision reorders this model's edges: on {len(pairs[:ROWS])} rows, the strongest scores "
                f"correlate at {correlation:.2f} with float32's. Use {option('dtype', 'float32')}."
            ]
        else:
            _SAID[model] = []
    return _SAID[model]


def _correlation(model: HookedModel, pairs: Sequence[Pair], metric: Metric, steps: int) -> float | None:
    needed = dict[torch.device, int]()
    for weight in _copied(model):
        needed[weight.device] = needed.get(weight.device, 0) + 2 * weight.nbytes
    if any(size > ROOM * free_bytes(device) for device, size in needed.items()):
        return None
    half = attribute(model, pairs, metric, steps=steps).sums[0].numpy()
    try:
        with _in_float32(model):
            exact = attribute(model, pairs, metric, steps=steps).sums[0].numpy()
    except InputError:  # a row that fits in half precision need not in float32
        return None
    top = strongest_first(exact)[:EDGES]
    if not half[top].std():  # every score was rounded away, unless there was none
        return float(not exact[top].std())
    return float(np.corrcoef(exact[top], half[top])[0, 1])


@contextmanager
def _in_float32(model: HookedModel) -> Iterator[None]:
    """Within the block, the model computes in float32. Its weights are not touched."""
    copies = {weight: nn.Parameter(weight.float(), False) for weight in _copied(model)}
    with Hooks() as hooks:
        for layer in _widening(model):
            hooks.attribute(layer, WIDENS, True)
            hooks.attribute(layer, "forward", partial(_widened, layer))
        for part in model.module.modules():
            for name, weight in own_parameters(part).items():
                if weight in copies:
                    hooks.parameter(part, name, copies[weight])
            for name, buffer in own_buffers(part).items():
                if buffer is not None and _is_half(buffer):
                    hooks.buffer(part, name, buffer.float())
            if is_four_bit(part):
                hooks.attribute(part, "compute_dtype", torch.float32)
        yield


def _widening(model: HookedModel) -> list[nn.Linear]:
    """Return the layers that need no lasting copy.

    A model of no known family might read their weights itself, and one layer's weight says what precision it is in.
    """
    layers = [one for one in model.decoder.modules() if model.has_known_family and one is not model.typical_layer]
    return [one for one in layers if type(one) is nn.Linear and _is_half(one.weight) and "forward" not in vars(one)]


def _copied(model: HookedModel) -> list[nn.Parameter]:
    spared = {layer.weight for layer in _widening(model)}
    return [weight for weight in model.module.parameters() if _is_half(weight) and weight not in spared]


class _WideProduct(torch.autograd.Function):
    """Multiplies by a weight in float32, and converts it again for the backward pass, so that no copy is kept."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        return nn.functional.linear(inputs, weight.float())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] @ context.weight.float(), None


def _widened(layer: nn.Linear, inputs: Tensor) -> Tensor:
    product: Tensor = _WideProduct.apply(inputs.float(), layer.weight)
    return product if layer.bias is None else product + layer.bias


def _is_half(tensor: Tensor) -> bool:
    """Four-bit weights may be stored as if they were bfloat16."""
    return tensor.dtype in (torch.float16, torch.bfloat16) and not hasattr(tensor, "quant_state")
