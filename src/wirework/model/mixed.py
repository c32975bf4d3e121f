"""A model whose layers differ in precision, such as one in bfloat16 with float32 norms. It trains under autocast."""

import re
from typing import Any

import torch
from torch import nn

from wirework.model.foreign import kept_in_float32, own_parameters
from wirework.model.linears import is_linear, layer_under

Place = tuple[nn.Module, str]
"""A layer, and the name of one of its own weights."""
WIDENS = "wirework_widens"
"""Is set on a layer while it converts its weight to the precision of its input."""


def strays(module: Any) -> tuple[torch.dtype, list[Place]]:
    """Return the precision that most of the layers' weights are in, and the place of each weight that is not."""
    places = _places_by_precision(module)
    main = max(places, key=lambda dtype: _count(places[dtype]), default=module.dtype)
    return main, [place for dtype, own in places.items() if dtype != main for place in own]


def typical_layer(module: Any) -> Any:
    """Return a layer whose weight is in the model's main precision. That is the embedding, unless it is a stray."""
    embedding = module.get_input_embeddings()
    main, others = strays(module)
    if not any(own_parameters(layer)[name] is embedding.weight for layer, name in others):
        return embedding
    return next(layer for layer, name in _places_by_precision(module)[main] if name == "weight")


def _count(places: list[Place]) -> int:
    return sum(own_parameters(layer)[name].numel() for layer, name in places)


def _places_by_precision(module: Any) -> dict[torch.dtype, list[Place]]:
    """Leave out adapters, quantised weights and what the model keeps in float32 by design. Those convert inputs."""
    by_design = kept_in_float32(module)
    adapters: set[nn.Module] = set()
    places: dict[torch.dtype, list[Place]] = {}
    for path, layer in module.named_modules():
        if hasattr(type(layer), "get_base_layer"):
            adapters |= {*layer.modules()} - {*layer_under(layer).modules()}
        is_standard = is_linear(layer) or isinstance(layer, nn.Embedding | nn.Conv1d) or "Norm" in type(layer).__name__
        if layer in adapters or not is_standard or vars(layer).get(WIDENS):
            continue
        for name, weight in own_parameters(layer).items():
            is_plain = weight is not None and weight.is_floating_point() and not hasattr(weight, "quant_state")
            if is_plain and not any(re.search(pattern, f"{path}.{name}") for pattern in by_design):
                places.setdefault(weight.dtype, []).append((layer, name))
    return places
