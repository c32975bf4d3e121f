"""The rows of a graph's table, and one builder of them for each kind of graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

Role = Literal["input", "head", "mlp", "mixer", "logits"]
"""A `mixer` stands in the place of a layer's heads, as one node."""
SublayerName = Literal["input", "attention", "mixer", "mlp", "components", "logits"]


class Node(NamedTuple):
    name: str
    role: Role
    column: int = 0
    """Its place among its layer's nodes, in a map of layers by heads."""


class Receiver(NamedTuple):
    node: str
    port: str = ""
    """Which of the node's inputs it is, where the node has several: `q`, `k` or `v`."""

    @property
    def name(self) -> str:
        return f"{self.node}<{self.port}>" if self.port else self.node


@dataclass(frozen=True)
class Group:
    """One sublayer: the senders that it writes, and the receivers through which it reads the senders in `reads`."""

    name: SublayerName
    layer: int
    """It is -1 for the input, and one past the last layer for the logits."""
    nodes: tuple[Node, ...]
    receivers: tuple[Receiver, ...]
    senders: slice
    """Its own senders, among all the graph's."""
    reads: slice
    """The senders that each of its receivers has an edge from."""
    edges: slice
    """Those edges, among all the graph's: receiver by receiver, and then sender by sender."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of its edges, as a table of receivers by senders."""
        return len(self.receivers), self.reads.stop - self.reads.start

    @property
    def size(self) -> int:
        return self.edges.stop - self.edges.start


@dataclass(frozen=True)
class Shape:
    """What a builder needs to know of a model."""

    layers: int
    heads: int
    parallel: bool
    opaque: tuple[int, ...]
    whole: tuple[int, ...]


class _Table:
    """Numbers the senders and the edges as groups are added."""

    def __init__(self) -> None:
        self.senders, self.edges = 0, 0

    def add(self, name: SublayerName, layer: int, nodes: list[Node], receivers: list[Receiver], reads: slice) -> Group:
        sent = sum(node.role != "logits" for node in nodes)
        senders = slice(self.senders, self.senders + sent)
        edges = slice(self.edges, self.edges + len(receivers) * (reads.stop - reads.start))
        self.senders, self.edges = senders.stop, edges.stop
        return Group(name, layer, tuple(nodes), tuple(receivers), senders, reads, edges)


_NOTHING = slice(0, 0)


def head_name(layer: int, head: int) -> str:
    return f"a{layer}.h{head}"


def _heads(layer: int, count: int) -> list[Node]:
    return [Node(head_name(layer, head), "head", head) for head in range(count)]


def head_graph(shape: Shape) -> Iterator[Group]:
    """Each head reads through its q, k and v, and each MLP and the logits through one receiver."""
    table = _Table()
    yield table.add("input", -1, [Node("input", "input")], [], _NOTHING)
    for layer in range(shape.layers):
        earlier = slice(0, table.senders)
        if layer in shape.opaque:
            yield table.add("mixer", layer, [Node(f"a{layer}", "mixer")], [Receiver(f"a{layer}")], earlier)
        else:
            heads = _heads(layer, shape.heads)
            yield table.add(
                "attention", layer, heads, [Receiver(h.name, port) for port in "qkv" for h in heads], earlier
            )
        reads = earlier if shape.parallel else slice(0, table.senders)
        if layer not in shape.whole:
            yield table.add("mlp", layer, [Node(f"m{layer}", "mlp", shape.heads)], [Receiver(f"m{layer}")], reads)
    yield table.add("logits", shape.layers, [Node("logits", "logits")], [Receiver("logits")], slice(0, table.senders))


def component_graph(shape: Shape) -> Iterator[Group]:
    """A layer is its heads, the MLP on its input (`m4`), and the MLP on each head (`m4.h11`), with a receiver each.

    Edges run only between layers. What leaves the input or reaches the logits is never cut.
    """
    table = _Table()
    yield table.add("input", -1, [Node("input", "input")], [], _NOTHING)
    for layer in range(shape.layers):
        nodes = [*_heads(layer, shape.heads), Node(f"m{layer}", "mlp", shape.heads)]
        nodes += [Node(f"m{layer}.h{head}", "mlp", shape.heads + 1 + head) for head in range(shape.heads)]
        yield table.add("components", layer, nodes, [Receiver(node.name) for node in nodes], slice(1, table.senders))
    yield table.add("logits", shape.layers, [Node("logits", "logits")], [Receiver("logits")], _NOTHING)


@dataclass(frozen=True)
class GraphKind:
    """All that differs between kinds of graph, apart from their tables."""

    title: str
    build: Callable[[Shape], Iterator[Group]]
    example_edge: str
    mlp_split: str | None = None
    """How the MLP is shared out between the layer's input and its heads, if it is."""
    gradients_rank_well: bool = True
    exportable: bool = True
    """Whether other tools' graph files can hold it."""


KINDS = {
    "heads": GraphKind("head graph", head_graph, "input->a0.h1<k>"),
    "paper": GraphKind(
        "component graph (paper split)",
        component_graph,
        "a0.h1->m1.h0",
        mlp_split="paper",
        gradients_rank_well=False,
        exportable=False,
    ),
    "gated": GraphKind(
        "component graph (gated split)", component_graph, "a0.h1->m1.h0", mlp_split="gated", exportable=False
    ),
}
