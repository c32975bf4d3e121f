"""Circuits made elsewhere: an `eap-json` file, or a paper's list of heads."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from wirework.circuit.circuit import Circuit, read_circuit
from wirework.circuit.exports import MOST_JSON_BYTES
from wirework.circuit.graph import Graph
from wirework.circuit.names import in_full, named
from wirework.circuit.provenance import EDGE_LIST, HEAD_LIST
from wirework.data.decode import read_text
from wirework.errors import InputError, option, warn

MOST_EDGES = 100_000_000


class NeedsGraphError(InputError):
    """A list of heads does not say which model they are in."""


def open_circuit(path: Path, graph: Graph | None = None) -> Circuit:
    """Read any kind of circuit file, by its ending."""
    if path.suffix.lower() in (".pt", ".pth", ".pkl"):
        raise InputError(f"{path} is a pickle, which wirework never opens. Save it as eap-json instead.")
    if path.suffix.lower() not in (".json", ".txt"):
        return read_circuit(path)
    text = read_text(path, MOST_JSON_BYTES)
    if path.suffix.lower() == ".txt":
        return from_names(re.sub("#.*", "", text).replace(",", " ").replace(";", " ").split(), graph, str(path))
    try:
        # As numbers, heads 0.1 and 0.10 would be one.
        content = json.loads(text, parse_float=str, object_hook=_compact)
        del text
        if isinstance(content, list):
            return from_names(map(str, content), graph, str(path))
        return _from_eap(content, path)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is neither an eap-json file nor a list of heads ({error!r}).") from error


def from_names(names: Iterable[str], graph: Graph | None, source: str = "a list of heads") -> Circuit:
    """Return the named edges, and every edge among the named nodes, the input and the logits, with score 1.

    A list of heads alone stands on all the MLPs too, as papers mean it.
    """
    try:
        names = [in_full(name) for name in names]
        found = named(graph, names) if graph else None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if not names:
        raise InputError(f"{source} names no heads.")
    if graph is None or found is None:
        raise NeedsGraphError(f"{source} does not say which model its heads are in. Give one with {option('model')}.")
    are_heads = not found.edges.any() and graph.having("head")[found.nodes].all()
    beside = ~graph.having("head") if are_heads else graph.having("input") | graph.having("logits")
    kept = found.edges | graph.among(found.nodes | beside) if found.nodes.any() else found.edges
    return Circuit(
        graph, kept.astype(np.float32), kept, {"method": HEAD_LIST if are_heads else EDGE_LIST, "source": source}
    )


def _compact(entry: dict[str, Any]) -> Any:
    """Return an edge as its score and whether it is kept. Millions of dicts would take gigabytes."""
    if "score" in entry and "in_graph" in entry and entry["score"] is not None:
        return float(entry["score"]), entry["in_graph"]
    return entry


def _from_eap(content: Any, path: Path) -> Circuit:
    config = content["cfg"]
    layers, heads, width = (int(float(config[key])) for key in ("n_layers", "n_heads", "d_model"))
    if min(layers, heads) < 1 or 1.5 * (layers * (heads + 1)) ** 2 > MOST_EDGES:
        raise InputError(f"{path}: {layers} layers of {heads} heads is not a graph that wirework can hold.")
    graph = Graph(layers, heads, width, bool(config["parallel_attn_mlp"]))
    scores = np.zeros(graph.size, np.float32)
    kept = np.zeros(graph.size, bool)
    for name, entry in content["edges"].items():
        try:
            edge = graph.edge_index(name)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if not (isinstance(entry, tuple) and abs(entry[0]) < 1e38 and entry[1] in (True, False)):
            raise InputError(f"{path}: edge {name} needs a finite score, and true or false for in_graph.")
        scores[edge], kept[edge] = entry
    if not kept.any():  # a file of scores alone, as MIB takes them
        warn(f"{path} marks no edge as in the graph, so it is read as scores alone, with every edge kept.")
        kept[:] = True
    return Circuit(graph, scores, kept, {"method": "imported", "source": str(path)})
