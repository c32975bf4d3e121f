"""Edge Pruning (Bhaskar et al. 2024): hard-concrete masks on edges and nodes, held to a target size."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from wirework.circuit.circuit import Circuit, first_of, strongest_first
from wirework.discovery.learning import learn, logistic_noise
from wirework.discovery.search import Search
from wirework.engine.patch import Patch

TEMPERATURE, LOW, HIGH = 2 / 3, -0.1, 1.1
SHARE = 0.02
"""The share of edges that is kept when no size is given."""
ROWS = 16
"""The rows of one step."""
STIFFNESS = 5.0
"""The weight of the squared gap between the expected size and the target."""
WARM_UP = 0.7
"""The share of training over which the target shrinks from the whole graph to its size."""


def edge_pruning(search: Search, edges: int | None = None, steps: int = 300) -> Circuit:
    """Learn the masks, and score each edge by the chance that its own and its sender's are both open."""
    model, graph = search.model, search.model.graph
    target = min(edges or math.ceil(SHARE * graph.size), graph.size)
    on_edges = torch.full((graph.size,), 3.0, requires_grad=True)  # log alpha
    on_nodes = torch.full((len(graph.senders),), 6.0, requires_grad=True)
    multiplier = torch.zeros((), requires_grad=True)
    senders = torch.from_numpy(graph.edge_senders)

    def chances() -> Tensor:
        return open_chance(on_edges) * open_chance(on_nodes)[senders]

    def objective(batch: Patch, step: int, noise: torch.Generator) -> Tensor:
        weights = hard_concrete(on_edges, noise) * hard_concrete(on_nodes, noise)[senders]
        # The gap is in the log of the size, so that 1% is reached as exactly as 50%.
        wanted = math.log(graph.size) + min(step / steps / WARM_UP, 1) * math.log(target / graph.size)
        gap = chances().sum().log() - wanted
        return search.metric.loss(batch(weights)).mean().cpu() + multiplier * gap + STIFFNESS * gap.square()

    optimiser = torch.optim.Adam(
        [
            {"params": [on_edges], "lr": 0.3},
            {"params": [on_nodes], "lr": 0.1},
            {"params": [multiplier], "lr": 0.003, "maximize": True},
        ],
        eps=1e-12,  # one edge's gradient is tiny
    )
    learn(search, optimiser, objective, steps, ROWS, "interchange")
    scores = chances().detach().numpy()
    made = search.probe.made(model, expected_edges=float(scores.sum()))
    kept = first_of(strongest_first(scores), target, graph.size)
    return replace(search.probe.circuit(model, scores, made), kept=kept)


def hard_concrete(log_alpha: Tensor, noise: torch.Generator) -> Tensor:
    """Draw masks between zero and one, which are often exactly either."""
    soft = torch.sigmoid((log_alpha + logistic_noise(log_alpha, noise)) / TEMPERATURE)
    return (soft * (HIGH - LOW) + LOW).clamp(0, 1)


def open_chance(log_alpha: Tensor) -> Tensor:
    """Return the chance that `hard_concrete` is above zero."""
    return torch.sigmoid(log_alpha - TEMPERATURE * math.log(-LOW / HIGH))
