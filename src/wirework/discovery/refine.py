"""One ranking that is good at every size: EAP-IG's order, refined by running circuits of many sizes.

The random size and the soft top-k are from Matryoshka Attribution (arXiv 2609.25518), which starts from nothing.
"""

import math

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from wirework.circuit.circuit import Circuit, Scores, strongest_first
from wirework.circuit.graph import Indices
from wirework.discovery.faithfulness import keeping_first
from wirework.discovery.learning import learn
from wirework.discovery.search import Search
from wirework.engine.patch import Patch

START_ROWS, START_STEPS = 16, 3
"""The rows and the steps of the EAP-IG that gives the first order."""
SLOPE = 2.5
"""An edge's logit starts at minus this times the log of its rank."""
ROWS, RATE = 4, 0.4
SMALLEST, LARGEST_FOR_KL, LARGEST = 0.003, 0.25, 0.6
"""The sizes that are run, as shares of the graph. Past a quarter, any good order matches the model."""
GOLDEN = (math.sqrt(5) - 1) / 2
"""Steps of this length around a circle cover it more evenly than random draws do."""


def refine(search: Search, edges: int | None = None, faithfulness: float | None = None, steps: int = 96) -> Circuit:
    """Learn an order of the edges, and score each by one over its rank. Edges are kept as `eap_ig` keeps them."""
    size, matches_model = search.model.graph.size, search.metric.name == "kl"
    start = search.attribute(search.pairs[:START_ROWS], START_STEPS, resumable=False).sums[0].numpy()
    first_order = strongest_first(start, "magnitude" if matches_model else "signed")
    logits = torch.from_numpy(-SLOPE * np.log(_ranks(first_order))).float().requires_grad_()
    smallest, largest = max(SMALLEST * size, 1), (LARGEST_FOR_KL if matches_model else LARGEST) * size
    phase = np.random.default_rng(search.seed).random()

    def objective(batch: Patch, step: int, _: torch.Generator) -> Tensor:
        kept = smallest * (largest / smallest) ** ((phase + step * GOLDEN) % 1)
        return search.metric.loss(batch(soft_top(logits, kept))).mean().cpu()

    def slow_down(step: int) -> None:
        optimiser.param_groups[0]["lr"] = RATE * min(2 * (1 - step / steps), 1)

    optimiser = torch.optim.Adam([logits], RATE)
    learn(search, optimiser, objective, steps, ROWS, "interchange", slow_down)
    order = strongest_first(logits.detach().numpy(), "signed")
    circuit = search.probe.circuit(search.model, 1 / _ranks(order), search.probe.made(search.model))
    return keeping_first(search, circuit, order, edges, faithfulness)


def soft_top(logits: Tensor, count: float) -> Tensor:
    """Return sigmoid masks that sum to `count`. Raising one logit lowers every other mask, and the gradient says so."""
    fixed = logits.detach()
    low, high = fixed.min().item() - 20, fixed.max().item() + 20
    threshold = brentq(lambda level: torch.sigmoid(fixed - level).sum().item() - count, low, high, xtol=1e-5)
    slopes = torch.sigmoid(fixed - threshold) * torch.sigmoid(threshold - fixed)
    return torch.sigmoid(logits - threshold - (slopes * (logits - fixed)).sum() / slopes.sum())


def _ranks(order: Indices) -> Scores:
    return np.argsort(order) + 1.0
