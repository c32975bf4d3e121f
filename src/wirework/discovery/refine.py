"""One ranking that is good at every size: EAP-IG's order, refined by running circuits of many sizes.

The random size and the soft top-k are from Matryoshka Attribution (arXiv 2609.25518), which starts from nothing.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from wirework.circuit.circuit import Circuit, Scores, strongest_first
from wirework.circuit.graph import Indices
from wirework.discovery.faithfulness import keeping_first
from wirework.discovery.learning import learn
from wirework.discovery.search import Search
from wirework.engine.diagnostics import diagnose_task, whole_effect
from wirework.engine.patch import Patch

START_STEPS = 3
"""The steps of the EAP-IG that gives the first order."""
ROWS, SMALLEST = 4, 0.003
"""The rows of one step, and the smallest circuit that is run, as a share of the graph."""
SHARPENING = 3
"""By the last step the logits count this many times, so that the masks are nearly those of a real circuit."""
GOLDEN = (math.sqrt(5) - 1) / 2
"""Steps of this length around a circle cover it more evenly than random draws do."""


class Recipe(NamedTuple):
    start_rows: int
    rank: str
    slope: float
    """An edge's logit starts at minus this times the log of its rank."""
    largest: float
    rate: float
    momentum: float
    floor: float | None
    """If given, each gradient is scaled to length one, and an edge with less than this of it hardly moves."""


MATCHING = Recipe(48, "magnitude", slope=2.5, largest=0.06, rate=0.25, momentum=0.7, floor=1e-4)
"""EAP-IG orders the weak edges well enough to match the model, and noise would only shuffle them."""
MAXIMISING = Recipe(16, "signed", slope=0.4, largest=0.6, rate=0.4, momentum=0.5, floor=None)
"""Far from the model its gradients say little, so the first order is held loosely."""


def refine(search: Search, edges: int | None = None, faithfulness: float | None = None, steps: int = 96) -> Circuit:
    """Learn an order of the edges, and score each by one over its rank. Edges are kept as `eap_ig` keeps them."""
    recipe = MATCHING if search.metric.name == "kl" else MAXIMISING
    model, sample = search.model, search.pairs[: recipe.start_rows]
    start = search.attribute(sample, START_STEPS, resumable=False)
    notes = diagnose_task(model, sample, start.correct, whole_effect(model, start), search.metric, START_STEPS)
    first_ranks = _ranks(strongest_first(start.sums[0].numpy(), recipe.rank))
    logits = torch.from_numpy(-recipe.slope * np.log(first_ranks)).float().requires_grad_()
    smallest, largest = (max(share * model.graph.size, 1) for share in (SMALLEST, recipe.largest))
    if edges and edges < model.graph.size:  # a size that was asked for is always among those that are run
        smallest, largest = min(smallest, edges), max(largest, edges)
    phase = np.random.default_rng(search.seed).random()

    def objective(batch: Patch, step: int, _: torch.Generator) -> Tensor:
        size = smallest * (largest / smallest) ** ((phase + step * GOLDEN) % 1)
        sharpened = logits * (1 + (SHARPENING - 1) * step / steps)
        return search.metric.loss(batch(soft_top(sharpened, size))).mean().cpu()

    def before_step(step: int) -> None:
        optimiser.param_groups[0]["lr"] = recipe.rate * min(2 * (1 - step / steps), 1)
        if recipe.floor and logits.grad is not None:
            logits.grad = torch.nn.functional.normalize(logits.grad, dim=0)

    optimiser = torch.optim.Adam([logits], betas=(recipe.momentum, 0.999), eps=recipe.floor or 1e-8)
    learn(search, optimiser, objective, steps, ROWS, "interchange", before_step)
    order = strongest_first(logits.detach().numpy(), "signed")
    circuit = search.probe.circuit(model, 1 / _ranks(order), search.probe.made(model, notes))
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
