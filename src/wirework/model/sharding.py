"""A model that FSDP2 has spread over several processes, made whole for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from wirework.model.foreign import own_parameters, without_fsdp_hooks
from wirework.model.hooks import Hooks


def is_fully_sharded(module: nn.Module) -> bool:
    return bool(_units(module))


@contextmanager
def gathered(module: nn.Module) -> Iterator[None]:
    """Within the block every process has all the weights, so any one of them can run the model alone.

    All must enter it together. A model that is not sharded is left as it is.
    """
    with Hooks() as hooks:
        if units := _units(module):
            for unit in units:
                unit.reshard()  # a pass without gradients leaves the root whole, and perhaps in half precision
                hooks.enter_context(without_fsdp_hooks(unit))
            with torch.no_grad():
                shards = [weight for weight in module.parameters() if hasattr(weight, "full_tensor")]
                whole = {weight: nn.Parameter(weight.full_tensor(), weight.requires_grad) for weight in shards}
            for part in module.modules():
                for name, weight in own_parameters(part).items():
                    if weight in whole:
                        hooks.parameter(part, name, whole[weight])
        yield


def _units(module: nn.Module) -> list[Any]:
    return [part for part in module.modules() if hasattr(type(part), "reshard")]
