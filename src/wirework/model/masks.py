"""Run a model as if some of its weights were zero, without changing them."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wirework.errors import InputError
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks

MASK_PREFIX = "weights/"


def maskable(model: HookedModel) -> dict[str, Tensor]:
    """Return the matrices inside the layers, by their names in the decoder."""
    weights = model.decoder.named_parameters()
    return {name: w for name, w in weights if w.ndim == 2 and name.startswith(f"{model.plan.blocks}.")}


@contextmanager
def masked(model: HookedModel, masks: Mapping[str, Tensor]) -> Iterator[None]:
    """Within the block, each of these weights is multiplied by its mask."""
    with Hooks() as hooks:
        for name, mask in masks.items():
            path, _, leaf = name.rpartition(".")
            owner = model.decoder.get_submodule(path)
            weight = getattr(owner, leaf)
            hooks.parameter(owner, leaf, weight.detach() * mask.to(weight))
        yield


def stored_masks(model: HookedModel, extras: Mapping[str, NDArray[Any]]) -> dict[str, Tensor]:
    """Unpack the masks that a circuit holds."""
    weights, masks = maskable(model), {}
    for key, bits in extras.items():
        if not key.startswith(MASK_PREFIX):
            continue
        name = key.removeprefix(MASK_PREFIX)
        if name not in weights or bits.dtype != np.uint8 or bits.size != math.ceil(weights[name].numel() / 8):
            raise InputError(f"The circuit masks a weight, {name}, that does not fit {model.name}.")
        masks[name] = torch.from_numpy(np.unpackbits(bits, count=weights[name].numel())).view(weights[name].shape)
    return masks
