"""Automatic circuit discovery (Conmy et al. 2023): from the output back, cut what the loss can spare."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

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
from wirework.store.arrays import Arrays

SHARE = 1 / 4000
"""The default threshold, as a share of the rise in loss when every edge is cut."""


def acdc(search: Search, threshold: float | None = None, one_at_a_time: bool = False) -> Circuit:
    """Cut every edge that raises the loss by less than the threshold, from the logits back.

    A kept edge's score is the rise in loss when it alone was cut. A cut edge's is its share of its block's.
    """
    model, graph, runtime = search.model, search.model.graph, search.runtime
    loss_of = partial(_mean_loss, search, PreparedBatches(search, "interchange"))
    if threshold is None:
        full = loss_of(np.ones(graph.size, bool))
        empty = loss_of(np.zeros(graph.size, bool))
        require_gap(full, empty, search.metric.name)
        threshold = SHARE * abs(empty - full)
    state = runtime.resume.load() or _first_state(search, one_at_a_time)
    cutter = _Cutter(loss_of, threshold, state["kept"].copy(), state["scores"].copy())
    with runtime.resume.saving() as keep:
        for receiver in reversed(range(int(state["left"]))):
            runtime.progress("Cutting edges", int((graph.edge_receivers > receiver).sum()), graph.size)
            node = graph.receiver_nodes[receiver]
            reaches_logits = node == graph.logits_node or not graph.cuts_every_route
            if not (reaches_logits or cutter.kept[graph.edge_senders == node].any()):
                cutter.attempt(np.flatnonzero(cutter.kept & (graph.edge_targets == node)))  # nothing reads it
            edges = graph.edges_into(receiver)
            edges = edges[cutter.kept[edges]]
            if one_at_a_time:
                for edge in edges[::-1]:
                    cutter.attempt(np.array([edge]))
            else:
                cutter.in_blocks(edges[np.argsort(state["estimates"][edges])], state["estimates"])
            keep({**state, "kept": cutter.kept.copy(), "scores": cutter.scores.copy(), "left": np.array(receiver)})
    cutter.attempt(np.flatnonzero(cutter.kept & ~graph.trim(cutter.kept)), scored=False)
    runtime.progress("Cutting edges", graph.size, graph.size)
    made = search.probe.made(model, threshold=threshold, final_loss=cutter.loss)
    return replace(search.probe.circuit(model, cutter.scores, made), kept=cutter.kept)


def _mean_loss(search: Search, prepared: PreparedBatches, kept: Mask) -> float:
    def summed(batch: Patch) -> float:
        return float(search.metric.loss(batch(torch.from_numpy(kept))).sum())

    with torch.no_grad():
        total = sum(value for _, value in prepared.each(search.pairs, summed))
    if not np.isfinite(total):
        raise InputError("The loss is not finite under a cut. Try float32.")
    return total / len(search.pairs)


def _first_state(search: Search, one_at_a_time: bool) -> Arrays:
    """Return the state before any cut. Its estimates only group the edges: every cut is decided by a run."""
    graph = search.model.graph
    if one_at_a_time:
        estimates = np.zeros(graph.size)
    else:
        estimates = search.attribute(search.pairs, IG_STEPS, resumable=False).sums[0].abs().numpy()
    return {
        "kept": np.ones(graph.size, bool),
        "scores": np.zeros(graph.size),
        "left": np.array(len(graph.receivers)),
        "estimates": estimates,
    }


class _Cutter:
    """The edges that are kept so far, with their loss, and the cuts that were tried and failed."""

    def __init__(self, loss_of: Callable[[Mask], float], threshold: float, kept: Mask, scores: Scores) -> None:
        self.loss_of = loss_of
        self.threshold = threshold
        self.kept = kept
        self.scores = scores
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
