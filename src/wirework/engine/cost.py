"""What scoring will cost, counted from the model's shape and the rows' tokens. No weights are needed."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from wirework.data.tokens import Pair
from wirework.engine.attribute import span_for
from wirework.engine.budget import batches, tokens_of
from wirework.engine.edge_sums import tile_tokens
from wirework.engine.layouts import lay_out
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
    """Multiplications and additions."""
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
    graph, inner = model.graph, model.heads * model.head_width
    layer_weights = sum(weight.numel() for layer in model.layers for weight in layer.block.parameters())
    passes = 1 + 2 * steps if steps else 2  # a backward pass without weight gradients costs one forward pass
    per_pair = 2 * graph.width * (graph.size + 4 * inner * graph.layers)  # edges, senders' outputs, receivers
    mlp_parts = 0  # where the MLP is split, it also runs on each head
    if graph.traits.mlp_split:
        mlp_parts = (
            2 * graph.heads * sum(w.numel() for layer in model.layers[1:] for w in layer.mlp.module.parameters())
        )
    parts = list(batches(model, metric.fit(pairs), runtime, "differing", device))
    sample, operations = parts[:: math.ceil(len(parts) / SAMPLED)], 0.0
    for part in sample:
        batch = lay_out(model, part, span_for(steps), torch.device("cpu"))
        for inputs, count in ((batch.context, 1), (batch.main, passes - int(batch.mirrored))):
            if inputs is not None:
                attention = 4 * inner * graph.layers * (inputs.cached + inputs.width)
                each = count * (2 * layer_weights + attention) + mlp_parts
                operations += inputs.tokens.numel() * each
        operations += len(batch.paired) * per_pair
        if metric.name != "logit-diff" or batch.answers.lengths.max() > 1:
            operations += passes * len(batch.answers.reads) * 2 * graph.width * model.config.vocab_size
    largest = max(sum(tokens_of(model, pair) for pair in part) for part in parts)
    # For each token of a tile: every sender's output, and a few copies of its products with one layer's receivers.
    per_tile_token = len(graph.senders) * (graph.width + 4 * 3 * graph.heads) * model.exact_dtype.itemsize
    return Cost(
        operations * len(parts) / len(sample),
        sum(weight.numel() for weight in model.module.parameters()) * model.dtype.itemsize,
        int(largest * model.activation_bytes() + min(largest, tile_tokens(model, device)) * per_tile_token),
    )


def operations_per_second(device: torch.device, dtype: torch.dtype) -> float:
    """Return what a run can expect of this device, from timing a matrix product on it now."""
    size = 768 if device.type == "cpu" else 4096
    left, right, times = torch.ones(size // 2, size, dtype=dtype), torch.ones(size, 4 * size, dtype=dtype), []
    left, right = left.to(device), right.to(device)
    for _ in range(5):
        start = time.perf_counter()
        (left @ right)[0, 0].item()
        times.append(time.perf_counter() - start)
    return IN_PRODUCTS * 4 * size**3 / min(times)
