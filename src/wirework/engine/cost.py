"""What scoring will cost, counted from the model's shape and the rows' tokens. No weights are needed."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from wirework.data.tokens import Pair
from wirework.engine.attribute import span_for
from wirework.engine.budget import batches, tokens_of
from wirework.engine.edge_sums import BAND, tile_tokens
from wirework.engine.layouts import lay_out_on_host
from wirework.engine.layouts.batch import Batch, Inputs
from wirework.engine.metrics import Metric
from wirework.model.anatomy import HookedModel
from wirework.runtime.runtime import DEFAULT, Runtime

SAMPLED = 16
"""How many batches are laid out, to stand for all."""
IN_PRODUCTS = 0.8
"""The share of its best speed at one large matrix product that a device keeps up over a whole run."""


@dataclass(frozen=True)
class Cost:
    operations: float
    """The number of multiplications and additions."""
    weight_bytes: int
    work_bytes: int
    """The most that is held beside the weights, apart from the tables of scores."""


def cost_of(
    model: HookedModel,
    pairs: Sequence[Pair],
    metric: Metric,
    steps: int,
    device: torch.device,
    runtime: Runtime = DEFAULT,
) -> Cost:
    graph = model.graph
    parts = list(batches(model, metric.fit(pairs), runtime, "differing", device))
    sample = parts[:: math.ceil(len(parts) / SAMPLED)]
    laid_out = (lay_out_on_host(model, part, span_for(steps)) for part in sample)
    operations = sum(_operations(model, batch, metric, steps) for batch in laid_out)
    largest = max(sum(tokens_of(model, pair) for pair in part) for part in parts)
    # For each token of a tile: every sender's output, and the gradients of a band of receivers.
    tile_token_bytes = (len(graph.senders) + BAND + 3 * graph.heads) * graph.width * model.exact_dtype.itemsize
    work_bytes = largest * model.activation_bytes() + min(largest, tile_tokens(model, device)) * tile_token_bytes
    weight_bytes = _count_weights([model.module]) * model.dtype.itemsize
    return Cost(operations * len(parts) / len(sample), weight_bytes, int(work_bytes))


def _operations(model: HookedModel, batch: Batch, metric: Metric, steps: int) -> int:
    """Count the operations that scoring one batch takes. docs/reference.md has the formula."""
    graph, heads_width = model.graph, model.heads * model.head_width
    layer_weights = _count_weights(layer.block for layer in model.layers)
    more_mlps = max(len(graph.mlp_columns) - 1, 0)  # where the MLP is split, it also runs on each head
    mlp_parts = 2 * more_mlps * _count_weights(layer.mlp.module for layer in model.layers[1:] if layer.mlp)

    def of_passes(inputs: Inputs, count: int) -> int:
        attention = 4 * heads_width * graph.layers * (inputs.cached + inputs.width)
        return inputs.tokens.numel() * (count * (2 * layer_weights + attention) + mlp_parts)

    passes = 1 + 2 * steps if steps else 2  # a backward pass without weight gradients costs one forward pass
    total = of_passes(batch.main, passes - 1 if batch.mirrored else passes)
    if batch.context is not None:
        total += of_passes(batch.context, 1)
    # For each paired token: the edges' product, and the senders' outputs and receivers' gradients that go into it.
    total += len(batch.paired) * 2 * graph.width * (graph.size + 4 * heads_width * graph.layers)
    if metric.name != "logit-diff" or batch.answers.longest > 1:
        total += passes * len(batch.answers.reads) * 2 * graph.width * model.config.vocab_size
    return total


def _count_weights(modules: Iterable[nn.Module]) -> int:
    return sum(weight.numel() for module in modules for weight in module.parameters())


def operations_per_second(device: torch.device, dtype: torch.dtype) -> float:
    """Return what a run can expect of this device, from timing a matrix product on it now."""
    size = 768 if device.type == "cpu" else 4096
    left = torch.ones(size // 2, size, dtype=dtype, device=device)
    right = torch.ones(size, 4 * size, dtype=dtype, device=device)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        (left @ right)[0, 0].item()
        times.append(time.perf_counter() - start)
    return IN_PRODUCTS * 4 * size**3 / min(times)
