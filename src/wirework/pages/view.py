"""What is drawn of a circuit: its strongest edges, and a total for each sender."""

from dataclasses import dataclass

import numpy as np

from wirework.circuit.circuit import Circuit, Scores, is_ranked
from wirework.circuit.graph import Indices

ROLES = ("q", "k", "v", "")
"""The input that an edge enters. An MLP and the logits have only one."""


@dataclass(frozen=True)
class View:
    """A circuit, with the words that say what its scores mean."""

    name: str
    circuit: Circuit
    quantity: str = "score"
    positive: str = "helps"
    negative: str = "hurts"

    def strongest(self, limit: int) -> Indices:
        """The first `limit` of `Circuit.edges`, without sorting the hundreds of thousands behind them."""
        edges = np.flatnonzero(self.circuit.kept)
        sizes = np.abs(self.circuit.scores[edges])
        if not is_ranked(self.circuit):  # every node shows first, by its edge to the logits; then edges among heads
            graph = self.circuit.graph
            among_heads = graph.having("head")[self.ends(edges)].all(1)
            sizes = 2.0 * (graph.edge_targets[edges] == graph.logits_node) + among_heads * (self.roles(edges) == 2)
        if len(edges) > limit:
            strong = sizes >= np.partition(sizes, -limit)[-limit]
            edges, sizes = edges[strong], sizes[strong]
        return edges[np.argsort(-sizes, kind="stable")[:limit]]

    def ends(self, edges: Indices) -> Indices:
        """The node that each edge leaves, and the node it enters. (N,) -> (N, 2)"""
        graph = self.circuit.graph
        return np.stack([graph.edge_senders[edges], graph.edge_targets[edges]], axis=1)

    def roles(self, edges: Indices) -> Indices:
        """Each edge's place in ROLES. (N,) -> (N,)"""
        graph = self.circuit.graph
        roles = np.array([ROLES.index(port) for port in graph.receiver_ports])
        return roles[graph.edge_receivers[edges]]

    def totals(self) -> Scores:
        """Each sender's total over its kept edges out; a layer's MLP follows its heads. (L, senders of a layer)"""
        graph, kept = self.circuit.graph, self.circuit.kept
        totals = np.bincount(graph.edge_senders[kept], self.circuit.scores[kept], len(graph.nodes))
        inside = (graph.node_layers >= 0) & (graph.node_layers < graph.layers)
        grid = np.zeros((graph.layers, graph.columns))
        grid[graph.node_layers[inside], graph.node_columns[inside]] = totals[inside]
        return grid
