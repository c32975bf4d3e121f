"""Automatic circuit discovery (Conmy et al. 2023): from the output back, cut what the loss can spare."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from wirework.circuit.circuit import Circuit, Scores
from wirework.circuit.graph import Indices, Mask
from wirework.discovery.faithfulness import require_gap
from wirework.discovery.prepared import PreparedBatches
from wirework.discovery.search import Search
from wirework.engine.patch import Patch
from wirework.engine.score import IG_STEPS
from wirework.errors import InputError

SHARE = 1 / 4000
"""The default threshold, as a share of the rise in loss when every edge is cut."""


def acdc(search: Search, threshold: float | None = None, one_at_a_time: bool = False) -> Circuit:
    """A kept edge's score is the rise in loss when it alone was cut; a cut one's, its share of its block's."""
    model, graph, pairs = search.model, search.model.graph, search.pairs
    prepared = PreparedBatches(search, "interchange")

    def loss_of(kept: Mask) -> float:
        def summed(batch: Patch) -> float:
            return float(search.metric.loss(batch(torch.from_numpy(kept))).sum())

        with torch.no_grad():
            total = sum(value for _, value in prepared.each(pairs, summed))
        if not np.isfinite(total):
            raise InputError("The loss is not finite under a cut. Try float32.")
        return total / len(pairs)

    if threshold is None:
        full, empty = (loss_of(np.full(graph.size, kept)) for kept in (True, False))
        require_gap(full, empty, search.metric.name)
        threshold = SHARE * abs(empty - full)
    state = search.runtime.resume.load() or {
        "kept": np.ones(graph.size, bool),
        "scores": np.zeros(graph.size),
        "left": np.array(len(graph.receivers)),
        # Estimates only decide which edges are tried together. Every cut is decided by a run.
        "estimates": np.zeros(graph.size) if one_at_a_time else _estimates(search),
    }
    cutter = _Cutter(loss_of, threshold, state["kept"].copy(), state["scores"].copy())
    with search.runtime.resume.saving() as keep:
        for receiver in reversed(range(int(state["left"]))):
            edges, node = graph.edges_into(receiver), graph.receiver_nodes[receiver]
            if len(edges):
                search.runtime.progress("Cutting edges", graph.size - 1 - int(edges[-1]), graph.size)
            reaches_logits = node == graph.logits_node or not graph.cuts_every_route
            if not (reaches_logits or cutter.kept[graph.edge_senders == node].any()):
                cutter.attempt(np.flatnonzero(cutter.kept & (graph.edge_targets == node)))  # nothing reads it
            edges = edges[cutter.kept[edges]]
            if one_at_a_time:
                for edge in edges[::-1]:
                    cutter.attempt(np.array([edge]))
            else:
                cutter.in_blocks(edges[np.argsort(state["estimates"][edges])], state["estimates"])
            keep(
                {
                    **state,
                    "kept": cutter.kept.copy(),
                    "scores": cutter.scores.copy(),
                    "left": np.array(receiver),
                }
            )
    cutter.attempt(np.flatnonzero(cutter.kept & ~graph.trim(cutter.kept)), scored=False)
    search.runtime.progress("Cutting edges", graph.size, graph.size)
    made = search.probe.made(model, threshold=threshold, final_loss=cutter.loss)
    return replace(search.probe.circuit(model, cutter.scores, made), kept=cutter.kept)


def _estimates(search: Search) -> Scores:
    return search.attribute(search.pairs, IG_STEPS, resumable=False).sums[0].abs().numpy()


class _Cutter:
    def __init__(self, loss_of: Callable[[Mask], float], threshold: float, kept: Mask, scores: Scores) -> None:
        self.loss_of, self.threshold, self.kept, self.scores = loss_of, threshold, kept, scores
        self.loss = loss_of(kept)
        self.failed: dict[bytes, float] = {}

    def attempt(self, edges: Indices, scored: bool = True) -> bool:
        """Cut these edges if, together, they raise the loss by less than the threshold."""
        if not len(edges):
            return True
        trial = self.kept.copy()
        trial[edges] = False
        # Once half of a block that failed is cut, cutting the other half is that same trial again.
        key = hashlib.sha256(trial.tobytes()).digest()
        loss = self.failed[key] if key in self.failed else self.loss_of(trial)
        if scored:
            self.scores[edges] = max(loss - self.loss, 0) / len(edges)
        if loss - self.loss >= self.threshold:
            self.failed[key] = loss
            return False
        self.kept, self.loss = trial, loss
        return True

    def in_blocks(self, edges: Indices, estimates: Scores) -> None:
        """Try edges, weakest first, as one block. Split one that fails into halves of equal strength."""
        if self.attempt(edges) or len(edges) == 1:
            return
        strength = np.cumsum(estimates[edges] + 1e-12)
        middle = int(np.clip(np.searchsorted(strength, strength[-1] / 2), 1, len(edges) - 1))
        self.in_blocks(edges[:middle], estimates)
        self.in_blocks(edges[middle:], estimates)
