"""Edge attribution patching (Syed et al. 2023), and with integrated gradients (Hanna et al. 2024)."""

import heapq

import numpy as np

from wirework.circuit.circuit import RANKINGS, Circuit, strongest_first
from wirework.circuit.error_bars import with_errors
from wirework.circuit.graph import Indices
from wirework.discovery.faithfulness import keeping_first
from wirework.discovery.search import Search
from wirework.engine.diagnostics import diagnose_scores
from wirework.engine.metrics import Metric
from wirework.engine.score import IG_STEPS, Score
from wirework.errors import option, warn

BLOCKS, BLOCK_BYTES = 32, 250e6
"""The most blocks of chunks that are summed apart, and the most memory that their sums may take."""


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
    block_of = _blocks(search)
    scored = search.attribute(pairs, steps, group=lambda pair: block_of[pair.chunk])
    sums = scored.sums.numpy()
    scores = sums.sum(0) / len(pairs)
    notes = diagnose_scores(model, pairs, search.metric, steps, scored)
    made = search.probe.made(model, notes, accuracy=scored.correct.float().mean().item())
    rows = np.bincount([block_of[pair.chunk] for pair in pairs])
    circuit = with_errors(search.probe.circuit(model, scores, made), sums, rows)
    if edges is None and faithfulness is None:
        return circuit
    if greedy and not model.graph.cuts_every_route:
        warn(f"{option('greedy')} is ignored on {model.graph}, where every node reaches the logits.")
        greedy = False
    order = from_the_logits(circuit, rank) if greedy else strongest_first(scores, rank)
    return keeping_first(search, circuit, order, edges, faithfulness)


def _blocks(search: Search) -> dict[int, int]:
    """Return the block of each chunk, for error bars. A search that an earlier release began has only one."""
    chunks = dict.fromkeys(pair.chunk for pair in search.probe.pairs)
    count = max(min(len(chunks), BLOCKS, int(BLOCK_BYTES / (4 * search.model.graph.size))), 1)
    count = search.runtime.processes.on_main(lambda: len(search.runtime.resume.load().get("sums", ()))) or count
    return {chunk: place * count // len(chunks) for place, chunk in enumerate(chunks)}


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
