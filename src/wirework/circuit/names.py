"""Nodes and edges by the names that people write: `a9.h6`, `9.6` or `L9H6`; `m0`; `a0.h1->m1`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wirework.circuit.graph import Graph, Mask
from wirework.circuit.groups import head_name
from wirework.errors import InputError

_HEAD = re.compile(r"(?:a|l)?(\d{1,4})(?:\.h?|h)(\d{1,4})", re.IGNORECASE)
_OTHER = re.compile(r"input|logits|[am]\d{1,4}|m\d{1,4}\.h\d{1,4}")


class Named(NamedTuple):
    nodes: Mask  # (nodes,)
    edges: Mask  # (E,)

    def all_edges(self, graph: Graph) -> Mask:
        """Return the named edges, and every edge into or out of a named node."""
        return self.edges | self.nodes[graph.edge_senders] | self.nodes[graph.edge_targets]


def in_full(name: object) -> str:
    """Return the name of a node or an edge as graphs spell it."""
    sender, arrow, receiver = (part.strip() for part in str(name).replace("→", "->").partition("->"))
    if not arrow:
        return _node(sender)
    node, bracket, port = receiver.partition("<")
    return f"{_node(sender)}->{_node(node)}{bracket}{port}"


def named(graph: Graph, names: Iterable[str]) -> Named:
    found = Named(np.zeros(len(graph.nodes), bool), np.zeros(graph.size, bool))
    for given in names:
        if not isinstance(given, str):  # as numbers, heads 4.1 and 4.10 are one
            raise InputError(f"Give each name as text of its own, such as 'a9.h6', and not {given!r}.")
        name = in_full(given)
        if "->" in name:
            found.edges[graph.edge_index(name)] = True
        elif name in graph.nodes:
            found.nodes[graph.nodes.index(name)] = True
        else:
            raise InputError(f"there is no {'head' if _HEAD.fullmatch(name) else 'node'} {name} in {graph}.")
    return found


def _node(name: str) -> str:
    if match := _HEAD.fullmatch(name):
        return head_name(int(match[1]), int(match[2]))
    if not _OTHER.fullmatch(name):
        raise InputError(f"{name!r} is not a head, or another node. Write heads as a9.h6 or 9.6, and MLPs as m0.")
    return name
