"""Cut edges for as long as the model's top token holds, as the code of Chen et al. does.

They try one edge at a time, which takes a pass for each. Here the edges are ordered by their scores, and a cut takes
the weaker half of what is left. Every cut is still decided by a run.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from wirework.circuit.circuit import Circuit
from wirework.discovery.prepared import PreparedBatches
from wirework.discovery.search import Search
from wirework.engine.patch import Patch

FIRST_WEIGHTS = (0.25, 0.75)
"""Edges are first scored with all of them at each of these weights."""
OF_FAILED = 0.5
"""How much the scores at a failed cut count, beside the first."""


def top_token(search: Search, edges: int | None = None, ablation: str = "zero", retries: int = 2) -> Circuit:
    """Halve the circuit until `edges` are left, or a cut changes some row's top token. Cutting all is tried first.

    A failed cut is scored again, which shows the edges that it missed, and is then retried.
    """
    size, runtime = search.model.graph.size, search.runtime
    prepared = PreparedBatches(search, ablation)
    kept = torch.ones(size, dtype=torch.bool)
    wanted = _top_tokens(search, prepared, kept)
    if _top_tokens(search, prepared, ~kept) == wanted:
        return _circuit(search, torch.zeros(size), ~kept)
    first = [_scores(search, prepared, torch.full((size,), weight)) for weight in FIRST_WEIGHTS]
    scores = normalize(torch.stack(first).sum(0), dim=0)
    fewest = edges or 1
    while (count := int(kept.sum())) > fewest:
        runtime.progress("Cutting edges", size - count, size)
        stronger = scores.masked_fill(~kept, -torch.inf).topk(max(count // 2, fewest)).indices
        trial = torch.zeros_like(kept).index_fill(0, stronger, True)
        if _top_tokens(search, prepared, trial) == wanted:
            kept = trial
        elif retries:
            retries -= 1
            scores += OF_FAILED * normalize(_scores(search, prepared, trial.float()), dim=0)
        else:
            break
    runtime.progress("Cutting edges", size, size)
    return _circuit(search, scores, kept)


def _circuit(search: Search, scores: Tensor, kept: Tensor) -> Circuit:
    made = search.probe.made(search.model)
    return replace(search.probe.circuit(search.model, scores.numpy(), made), kept=kept.numpy())


def _top_tokens(search: Search, prepared: PreparedBatches, kept: Tensor) -> list[int]:
    """Return the likeliest token at each place of each row's answers."""

    def likeliest(batch: Patch) -> list[int]:
        out = batch(kept)
        return out.logits.argmax(-1)[out.answers.read].tolist()

    with torch.no_grad():
        return [token for _, tokens in prepared.each(search.pairs, likeliest) for token in tokens]


def _scores(search: Search, prepared: PreparedBatches, weights: Tensor) -> Tensor:
    """Return how fast the loss falls with each edge's weight. (E,) -> (E,)"""
    weights = weights.requires_grad_()

    def gradient(batch: Patch) -> Tensor:
        return torch.autograd.grad(search.metric.loss(batch(weights)).sum(), weights)[0]

    with torch.enable_grad():
        return -torch.stack([own for _, own in prepared.each(search.pairs, gradient)]).sum(0)
