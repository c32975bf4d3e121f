"""Edge attribution patching (Syed et al. 2023), and with integrated gradients (Hanna et al. 2024)."""

import heapq
from dataclasses import replace

import numpy as np

from wirework.circuit.circuit import RANKINGS, Circuit, first_of, strongest_first
from wirework.circuit.graph import Indices
from wirework.discovery.faithfulness import faithfulness_on, smallest_reaching
from wirework.discovery.search import Search
from wirework.engine.diagnostics import diagnose_scores
from wirework.engine.metrics import Metric
from wirework.engine.score import IG_STEPS, Score
from wirework.errors import option, warn


def eap(
    search: Search,
    edges: int | None = None,
    faithfulness: float | None = None,
    rank: str = "magnitude",
    greedy: bool = False,
) -> Circuit:
    """Score every edge by the gradient at the prompt, and keep edges as `eap_ig` does."""
    return eap_ig(search, edges, faithfulness, rank, greedy, steps=0)


def eap_ig(
    search: Search,
    edges: int | None = None,
    faithfulness: float | None = None,
    rank: str = "magnitude",
    greedy: bool = False,
    steps: int = IG_STEPS,
) -> Circuit:
    """Score every edge, and keep the strongest `edges`, or the fewest that reach `faithfulness`, or else all."""
    model, pairs = search.model, search.probe.pairs
    scored = search.attribute(pairs, steps)
    scores = scored.sums[0].numpy() / len(pairs)
    notes = diagnose_scores(model, pairs, search.metric, steps, scored)
    made = search.probe.made(model, notes, accuracy=scored.correct.float().mean().item())
    circuit = search.probe.circuit(model, scores, made)
    if edges is None and faithfulness is None:
        return circuit
    if greedy and not model.graph.cuts_every_route:
        warn(f"{option('greedy')} is ignored on {model.graph}, where every node reaches the logits.")
        greedy = False
    order = from_the_logits(circuit, rank) if greedy else strongest_first(scores, rank)
    if faithfulness is None:
        return replace(circuit, kept=first_of(order, edges or 0, len(order)))
    kept, reached = smallest_reaching(faithfulness_on(search, search.pairs), order, faithfulness)
    return replace(circuit, kept=kept, made={**made, "faithfulness_reached": reached})


def refuse_zero_gradient(metric: Metric) -> None:
    """Refuse a metric whose gradient at the prompt is always zero."""
    Score.for_metric(metric, "eap")


def from_the_logits(circuit: Circuit, rank: str) -> Indices:
    """Return the edges in greedy order: always the strongest one into a node that already leads to the logits."""
    graph = circuit.graph
    strength = RANKINGS[rank](circuit.scores).tolist()
    waiting: list[tuple[float, int]] = []
    order: list[int] = []
    joined: set[int] = set()
    node = graph.logits_node
    while True:
        if node not in joined:
            joined.add(node)
            for edge in np.flatnonzero(graph.edge_targets == node).tolist():
                heapq.heappush(waiting, (-strength[edge], edge))
        if not waiting:
            return np.array(order)
        order.append(heapq.heappop(waiting)[1])
        node = int(graph.edge_senders[order[-1]])
