"""Whether half precision ranks a model's edges as float32 does. Nothing in a config tells, so a few rows are tried."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np
import torch

from wirework.circuit.circuit import strongest_first
from wirework.data.tokens import Pair
from wirework.engine.attribute import attribute
from wirework.engine.metrics import Metric
from wirework.errors import InputError, option
from wirework.model.anatomy import HookedModel
from wirework.model.foreign import own_buffers, own_parameters
from wirework.model.hooks import Hooks
from wirework.model.linears import is_four_bit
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
    for weight in filter(_is_half, model.module.parameters()):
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
    """Within the block, float32 copies stand in for the model's weights, which are not touched."""
    copies = {
        weight: torch.nn.Parameter(weight.float(), False) for weight in filter(_is_half, model.module.parameters())
    }
    with Hooks() as hooks:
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


def _is_half(tensor: torch.Tensor) -> bool:
    """Four-bit weights may be stored as if they were bfloat16."""
    return tensor.dtype in (torch.float16, torch.bfloat16) and not hasattr(tensor, "quant_state")
