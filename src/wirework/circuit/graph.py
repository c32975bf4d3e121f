"""The graph of a model: who writes to the residual stream, who reads it, and the edges between."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wirework.circuit.groups import KINDS, GraphKind, Group, Node, Receiver, Role, Shape, head_name
from wirework.errors import InputError

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Graph:
    """An ordered table of groups, one for each sublayer, and the lookups that follow from it.

    Senders are in the order in which they write, so each receiver reads one run of them. Edges are numbered
    receiver by receiver. The nodes are the senders, and then the logits.
    """

    layers: int
    heads: int
    width: int
    parallel: bool = False
    """Whether a layer's MLP reads the stream beside its attention, rather than after it."""
    kind: str = "heads"
    opaque: tuple[int, ...] = ()
    """The layers that have one node in the place of their heads."""
    whole: tuple[int, ...] = ()
    """Those of them in which that node is the whole layer, so that they have no MLP."""

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> "Graph":
        return cls(**{**header, **{name: tuple(header.get(name, ())) for name in ("opaque", "whole")}})

    def to_header(self) -> dict[str, Any]:
        """Return what a file stores of the graph."""
        return {name: value for name, value in asdict(self).items() if value != ()}

    @property
    def traits(self) -> GraphKind:
        return KINDS[self.kind]

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        return tuple(self.traits.build(Shape(self.layers, self.heads, self.parallel, self.opaque, self.whole)))

    @property
    def size(self) -> int:
        """The number of edges."""
        return self.groups[-1].edges.stop

    @property
    def into_logits(self) -> slice:
        """The edges into the logits."""
        return self.groups[-1].edges

    @property
    def cuts_every_route(self) -> bool:
        """Whether every route from the input to the logits is made of edges. If not, each node has its own."""
        return self.groups[-1].size > 0

    # Nodes

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        return tuple(node.name for node in self._nodes)

    @property
    def senders(self) -> tuple[str, ...]:
        return self.nodes[:-1]

    @property
    def logits_node(self) -> int:
        return len(self.nodes) - 1

    @cached_property
    def node_layers(self) -> Indices:
        """Each node's layer: -1 for the input, and one past the last for the logits."""
        return np.array([group.layer for group in self.groups for _ in group.nodes])

    @cached_property
    def node_columns(self) -> Indices:
        """Each node's column in a map of layers by heads."""
        return np.array([node.column for node in self._nodes])

    @property
    def columns(self) -> int:
        """The width of that map."""
        return int(self.node_columns.max()) + 1

    @property
    def mlp_columns(self) -> list[int]:
        """The columns of a layer's MLP: one, or one for the layer's input and then one for each head."""
        return np.unique(self.node_columns[self.having("mlp")]).tolist()

    def having(self, role: Role) -> Mask:
        """Return which nodes have this role."""
        return np.array([node.role == role for node in self._nodes])

    def head_node(self, layer: int, head: int) -> int:
        """Return a head's number among the nodes, which is also its number among the senders."""
        return self._node_numbers[head_name(layer, head)]

    # Receivers

    @cached_property
    def receivers(self) -> tuple[str, ...]:
        return tuple(receiver.name for receiver in self._receivers)

    @cached_property
    def receiver_ports(self) -> tuple[str, ...]:
        """For each receiver, `q`, `k` or `v`, or nothing where its node has only the one."""
        return tuple(receiver.port for receiver in self._receivers)

    @cached_property
    def receiver_nodes(self) -> Indices:
        """The node that each receiver belongs to. (R,)"""
        return np.array([self._node_numbers[receiver.node] for receiver in self._receivers])

    def edges_into(self, receiver: int) -> Indices:
        return np.arange(self._first_edges[receiver], self._first_edges[receiver + 1])

    # Edges

    @cached_property
    def edge_receivers(self) -> Indices:
        return np.repeat(np.arange(len(self.receivers)), np.diff(self._first_edges))

    @cached_property
    def edge_senders(self) -> Indices:
        return np.arange(self.size) + (self._first_senders - self._first_edges[:-1])[self.edge_receivers]

    @cached_property
    def edge_targets(self) -> Indices:
        """The node that each edge goes into. (E,)"""
        return self.receiver_nodes[self.edge_receivers]

    def edge_name(self, edge: int) -> str:
        """Return an edge's name, such as `a4.h11->a5.h1<k>`."""
        return f"{self.nodes[self.edge_senders[edge]]}->{self.receivers[self.edge_receivers[edge]]}"

    def edge_index(self, name: str) -> int:
        """Return the number of the edge with this name."""
        sender_name, _, receiver_name = name.partition("->")
        sender, receiver = self._node_numbers.get(sender_name), self._receiver_numbers.get(receiver_name)
        if sender is not None and receiver is not None:
            edge = self._first_edges[receiver] + sender - self._first_senders[receiver]
            if self._first_edges[receiver] <= edge < self._first_edges[receiver + 1]:
                return int(edge)
        if f"{receiver_name}<q>" in self._receiver_numbers:
            raise InputError(f"{name!r} is not an edge: a head has three inputs, so end it with <q>, <k> or <v>.")
        raise InputError(f"{name!r} is not an edge of {self}. Edges look like {self.traits.example_edge!r}.")

    def fits(self, edges: int) -> bool:
        """Whether a graph from a file's header has this many edges. It is bounded before its table is built."""
        all_heads = (self.layers - len(set(self.opaque))) * self.heads
        bounded = self.kind in KINDS and 0 < self.layers < edges and 0 < self.heads < 4096 and 0 <= all_heads < edges
        return bounded and self.size == edges

    def touched(self, kept: Mask) -> Mask:
        """Return which nodes have a kept edge in or out."""
        ends = np.concatenate([self.edge_senders[kept], self.edge_targets[kept]])
        return np.bincount(ends, minlength=len(self.nodes)) > 0

    def among(self, nodes: Mask) -> Mask:
        """Return which edges have both ends among these nodes."""
        return nodes[self.edge_senders] & nodes[self.edge_targets]

    def trim(self, kept: Mask) -> Mask:
        """Drop the edges of nodes with no kept edge in, or none out, until there is no such node."""
        if not self.cuts_every_route:
            return kept
        while True:
            fed = np.bincount(self.edge_targets[kept], minlength=len(self.nodes)) > 0
            read = np.bincount(self.edge_senders[kept], minlength=len(self.nodes)) > 0
            fed[0] = read[-1] = True  # the input needs no source, and the logits no reader
            alive = kept & fed[self.edge_senders] & read[self.edge_targets]
            if np.array_equal(alive, kept):
                return alive
            kept = alive

    def __str__(self) -> str:
        parallel = ", parallel" if self.parallel else ""
        coarse = f", with one node for the heads in {len(self.opaque)} of them" if self.opaque else ""
        shape = f"{self.layers} layers of {self.heads} heads"
        return f"a {self.traits.title} of {shape} (width {self.width}{parallel}{coarse})"

    @cached_property
    def _nodes(self) -> list[Node]:
        return [node for group in self.groups for node in group.nodes]

    @cached_property
    def _receivers(self) -> list[Receiver]:
        return [receiver for group in self.groups for receiver in group.receivers]

    @cached_property
    def _node_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.nodes)}

    @cached_property
    def _receiver_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.receivers)}

    @cached_property
    def _first_senders(self) -> Indices:
        """The first sender that each receiver reads. (R,)"""
        return np.array([group.reads.start for group in self.groups for _ in group.receivers])

    @cached_property
    def _first_edges(self) -> Indices:
        """Each receiver's first edge, and then the number of edges. (R + 1,)"""
        return np.cumsum([0, *(group.shape[1] for group in self.groups for _ in group.receivers)])
