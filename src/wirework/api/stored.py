"""Open whatever was stored."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from wirework.circuit.circuit import Circuit, provenance
from wirework.circuit.graph import Graph
from wirework.circuit.imports import NeedsGraphError, from_heads, open_circuit
from wirework.errors import InputError, choose
from wirework.inputs.declared import PathLike
from wirework.store.arrays import kind_of
from wirework.store.run import read_run

CircuitLike = Circuit | PathLike | Sequence[str]
"""A circuit, its file, an `eap-json` file, or a list of heads or its file."""

# Each job's reader, imported when it is needed.
READERS = {
    "stability": "similarity.result:read_stability",
    "evaluate": "discovery.evaluation:read_evaluation",
    "monitor": "monitor.history:read_history",
    "watch": "monitor.history:read_history",
    "grok": "monitor.history:read_history",
    "repair": "mending.result:read_repair",
    "forget": "experiments.forgetting.result:read_forgetting",
    "skills": "paths.stored:read_skills",
}


def load(path: PathLike | Sequence[str], *, model: Any = None) -> Any:
    """Open a stored result, or a circuit that was made elsewhere.

    Args:
        path: A circuit or vector file, a run folder, an `eap-json` file, or a list of heads or its file.
        model: The model, which is needed only for a list of heads.

    Returns:
        The result that was stored there, of the same class that its job returned. Heads become a `Circuit`.

    Example:
        >>> found = ww.find(model, "addition", limit=4, edges=20, out="found.circuit")
        >>> ww.load("found.circuit").edges() == found.edges()
        True
        >>> "a0.h1" in ww.load(["0.1", "1.0"], model=model).nodes()
        True
    """
    if isinstance(path, str | os.PathLike) and Path(path).is_dir():
        job, _ = read_run(Path(path))
        module, reader = choose(READERS, job, "kind of run").split(":")
        return getattr(import_module(f"wirework.{module}"), reader)(Path(path))
    if isinstance(path, str | os.PathLike) and Path(path).is_file() and kind_of(Path(path)) == "vector":
        return import_module("wirework.vectors.vector").read_vector(Path(path))
    return as_circuit(path, graph_for(model))


def as_circuit(source: CircuitLike, graph: Graph | None = None) -> Circuit:
    """Return the circuit that `source` stands for. A run folder or a result stands for the circuit in it."""
    if isinstance(source, str | os.PathLike):
        source = load(source) if Path(source).is_dir() else open_circuit(Path(source), graph)
    circuit = getattr(source, "circuit", source)
    if isinstance(circuit, Circuit):
        return circuit
    if isinstance(source, list | tuple | set):
        return from_heads(source, graph)
    raise InputError(f"Expected a circuit, its file or a list of heads, not {type(source).__name__}.")


def with_model(source: CircuitLike, model: Any, family: Any) -> Circuit:
    """Return the circuit. The model is read only for a list of heads, since others may bring their own family."""
    try:
        return as_circuit(source)
    except NeedsGraphError:
        return as_circuit(source, graph_for(model, family))


def as_found(circuit: Circuit, data: object) -> dict[str, Any]:
    """Return the options that run a circuit the way it was found. Columns carry over only to the same data."""
    names = ["bos", "chat", "max_tokens", "family"]
    if isinstance(data, str | os.PathLike) and os.fspath(data) == provenance(circuit).data:
        names.append("columns")
    return {"graph": circuit.graph.kind} | {name: circuit.made[name] for name in names if name in circuit.made}


def graph_for(model: Any, family: Any = None) -> Graph | None:
    """Return a model's head graph, for which one that must be traced is loaded."""
    if model is None:
        return None
    from wirework.engine.reading import read_anatomy
    from wirework.model.anatomy import graph_of
    from wirework.model.language_model import LanguageModel
    from wirework.model.load import load_module, name_of, unwrap, whole_config

    if graph := graph_of(whole_config(model), family):
        return graph
    module = load_module(model, None, None, merged=False) if isinstance(model, str | os.PathLike) else unwrap(model)
    return read_anatomy(LanguageModel(module, None, name_of(model))).graph
