"""The user's names for groups of heads."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from wirework.circuit.graph import Graph
from wirework.errors import InputError
from wirework.pages.palette import GROUPS
from wirework.text import printable

Labels = Mapping[str, Sequence[str]]


class HeadGroup(NamedTuple):
    name: str
    colour: str
    nodes: list[int]


def read_groups(labels: Labels, graph: Graph) -> list[HeadGroup]:
    example = '{"name mover": ["a9.h6", "a9.h9"]}'
    if not isinstance(labels, Mapping):
        raise InputError(f"labels must map each name to its heads, as in {example}.")
    numbers = {name: number for number, name in enumerate(graph.nodes)}
    groups: list[HeadGroup] = []
    for name, heads in labels.items():
        if isinstance(heads, str) or not isinstance(heads, Iterable):
            raise InputError(f"The label {name!r} needs a list of heads, as in {example}.")
        nodes = []
        for head in heads:
            if not isinstance(head, str) or head not in numbers:
                raise InputError(f"The label {name!r} names {head!r}, which is not a head of {graph}.{_range(graph)}")
            nodes.append(numbers[head])
        groups.append(HeadGroup(printable(str(name)), GROUPS[len(groups) % len(GROUPS)], nodes))
    return groups


def _range(graph: Graph) -> str:
    heads = list(compress(graph.nodes, graph.having("head")))
    return f" Heads run from {heads[0]!r} to {heads[-1]!r}." if heads else ""


def first_groups(groups: list[HeadGroup]) -> dict[int, int]:
    """Return each labelled node's group. A node in several is drawn as one of the first."""
    return {node: number for number in reversed(range(len(groups))) for node in groups[number].nodes}
