"""What is drawn of a circuit: its strongest edges, and a total for each sender."""

from dataclasses import dataclass

import numpy as np

from wirework.circuit.circuit import Circuit, Scores, is_ranked, provenance
from wirework.circuit.graph import Indices

PORTS = ("q", "k", "v", "")
"""The input that an edge enters. An MLP and the logits have only one."""


@dataclass(frozen=True)
class View:
    """A circuit, with the words that say what its scores mean."""

    name: str
    circuit: Circuit
    quantity: str = "score"
    positive: str = "helps"
    negative: str = "hurts"
    colours: str = ""
    """What the colours mean, for a view of a change. A circuit's own scores need no such words."""

    @property
    def meaning(self) -> str:
        """A sentence or two on how to read the scores."""
        if self.colours:
            return self.colours
        if what := provenance(self.circuit).score_is:
            return f"An edge's score is {what}."
        if not is_ranked(self.circuit):
            return "These edges have no scores, so their order means nothing."
        errors = "" if self.circuit.errors is None else " After ± comes its standard error."
        return f"A positive score means that the edge helps: the loss is estimated to rise without it.{errors}"

    def strongest(self, limit: int) -> Indices:
        """Return the first `limit` of `Circuit.edges`, without sorting the hundreds of thousands behind them."""
        edges = np.flatnonzero(self.circuit.kept)
        sizes = np.abs(self.circuit.scores[edges]) if is_ranked(self.circuit) else self._priorities(edges)
        if len(edges) > limit:
            strong = sizes >= np.partition(sizes, -limit)[-limit]
            edges, sizes = edges[strong], sizes[strong]
        return edges[np.argsort(-sizes, kind="stable")[:limit]]

    def ends(self, edges: Indices) -> Indices:
        """Return the node that each edge leaves, and the node it enters. (N,) -> (N, 2)"""
        graph = self.circuit.graph
        return np.stack([graph.edge_senders[edges], graph.edge_targets[edges]], axis=1)

    def ports(self, edges: Indices) -> Indices:
        """Return the place in PORTS of the input that each edge enters. (N,) -> (N,)"""
        graph = self.circuit.graph
        ports = np.array([PORTS.index(port) for port in graph.receiver_ports])
        return ports[graph.edge_receivers[edges]]

    def totals(self) -> Scores:
        """Return each sender's total over its kept edges out, as a map of layers by the graph's columns. (L, C)

        A mixer fills the columns of the heads that it stands in for.
        """
        graph, kept = self.circuit.graph, self.circuit.kept
        totals = np.bincount(graph.edge_senders[kept], self.circuit.scores[kept], len(graph.nodes))
        inside = (graph.node_layers >= 0) & (graph.node_layers < graph.layers)
        grid = np.zeros((graph.layers, graph.columns))
        grid[graph.node_layers[inside], graph.node_columns[inside]] = totals[inside]
        for node in np.flatnonzero(graph.having("mixer")):
            grid[graph.node_layers[node], : graph.heads] = totals[node]
        return grid

    def _priorities(self, edges: Indices) -> Scores:
        """Rank edges that have no scores: those into the logits, which show every node, then heads' into values."""
        graph = self.circuit.graph
        into_logits = graph.edge_targets[edges] == graph.logits_node
        among_heads = graph.having("head")[self.ends(edges)].all(1)
        into_values = self.ports(edges) == PORTS.index("v")
        return np.select([into_logits, among_heads & into_values], [2.0, 1.0])
