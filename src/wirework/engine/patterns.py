"""Attention patterns, as the model's own attention modules make them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wirework.model.anatomy import HookedModel
from wirework.model.foreign import using_kernel
from wirework.model.modes import eval_mode


@torch.no_grad()
def attention_patterns(model: HookedModel, tokens: Tensor, heads: Sequence[int]) -> dict[int, Tensor]:
    """Return the patterns of these heads on equally long texts, by node. (B, T) -> (B, T, T) each, on the CPU

    A head is left out if its module does not show its pattern.
    """
    graph, found = model.graph, dict[int, Tensor]()
    shape = (len(tokens), model.heads, tokens.shape[1], tokens.shape[1])

    def keep(layer: int, output: Any) -> None:
        for pattern in output if isinstance(output, tuple) else ():
            if isinstance(pattern, Tensor) and pattern.shape == shape:
                for node in heads:
                    if graph.node_layers[node] == layer:
                        found[node] = pattern[:, graph.node_columns[node]].to("cpu", model.exact_dtype, copy=True)

    with eval_mode(model) as hooks:
        hooks.enter_context(using_kernel(model.config, "eager"))
        hooks.before(model.unembedding, lambda stream: stream[:1, :1])
        for number, layer in enumerate(model.layers):
            if layer.heads:
                hooks.after(layer.mixer.module, partial(keep, number))
        model.forward(input_ids=tokens.to(model.device), use_cache=False)
    return found
