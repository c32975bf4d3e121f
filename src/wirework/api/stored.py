"""Open whatever was stored."""

import hashlib
import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wirework.circuit.circuit import Circuit, complement_of, provenance
from wirework.circuit.graph import Graph, Mask
from wirework.circuit.imports import NeedsGraphError, from_names, open_circuit
from wirework.circuit.names import named
from wirework.errors import InputError, choose
from wirework.inputs.declared import PathLike
from wirework.store.arrays import kind_of
from wirework.store.run import read_run

if TYPE_CHECKING:
    from wirework.inputs.options import Options

CircuitLike = Circuit | PathLike | Sequence[str]
"""A circuit, its file, an `eap-json` file, or a list of heads or its file."""
FILE_ENDINGS = (".circuit", ".json", ".txt")

# Each job's reader, imported when it is needed.
READERS = {
    "stability": "similarity.result:read_stability",
    "evaluate": "discovery.evaluation:read_evaluation",
    "explain": "explaining.result:read_explanation",
    "monitor": "assistant.monitor.history:read_history",
    "watch": "assistant.monitor.history:read_history",
    "grok": "assistant.monitor.history:read_history",
    "repair": "assistant.repair.stored:read_repair",
    "blame": "assistant.blame.result:read_blame",
    "forget": "papers.forgetting.result:read_forgetting",
    "skills": "papers.skill_paths.stored:read_skills",
}


def load(path: PathLike | Sequence[str], *, model: Any = None) -> Any:
    """Open a stored result, or a circuit that was made elsewhere.

    Args:
        path: A circuit or vector file, a run folder, an `eap-json` file, or a list of names or its file. Names are
            those of heads, MLPs or edges, such as `a9.h6`, `m0` and `a9.h6->logits`.
        model: The model, which is needed only for a list of names.

    Returns:
        The result that was stored there, of the same class that its job returned. Names become a `Circuit`.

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
        return import_module("wirework.papers.function_vectors.vector").read_vector(Path(path))
    return as_circuit(path, graph_for(model))


def as_circuit(source: CircuitLike, graph: Graph | None = None) -> Circuit:
    """Return the circuit that `source` stands for. A run folder or a result stands for the circuit in it."""
    if isinstance(source, str | os.PathLike):
        source = load(source) if Path(source).is_dir() else open_circuit(Path(source), graph)
    circuit = getattr(source, "circuit", source)
    if isinstance(circuit, Circuit):
        return circuit
    if isinstance(source, list | tuple | set):
        return from_names(source, graph)
    raise InputError(f"Expected a circuit, its file or a list of heads, not {type(source).__name__}.")


def with_model(source: CircuitLike, model: Any, family: Any) -> Circuit:
    """Return the circuit. The model is read only for a list of heads, since others may bring their own family."""
    try:
        return as_circuit(source)
    except NeedsGraphError:
        return as_circuit(source, graph_for(model, family))


def with_source(circuit: CircuitLike, model: Any, options: "Options") -> tuple[Circuit, Any]:
    """Open the circuit, and return it with the model that is given, or else with the one that it names."""
    from wirework.model.load import recorded_source

    if model is None:
        found = with_model(circuit, None, options.family)
        return found, options.source(recorded_source(provenance(found)))
    source = options.source(model)
    return with_model(circuit, source, options.family), source


def require_graph(circuit: Circuit, graph: Graph | None, model: Any) -> None:
    """Refuse a model whose graph is known, and is not the circuit's."""
    from wirework.model.load import name_of

    if graph and graph != circuit.graph:
        raise InputError(f"The circuit is on {circuit.graph}, but {name_of(model)} has {graph}.")


def digest_of(circuit: Circuit) -> str:
    return hashlib.sha256(circuit.scores.tobytes() + circuit.kept.tobytes()).hexdigest()[:16]


def edges_of(source: CircuitLike, graph: Graph, to_cut: bool) -> Mask:
    """Return a circuit's edges in this graph. Names that are `to_cut` stand for their own edges and no others."""
    if isinstance(source, str) and not Path(source).exists() and Path(source).suffix not in FILE_ENDINGS:
        source = [source]
    if to_cut and isinstance(source, list | tuple | set):
        return named(graph, source).all_edges(graph)
    circuit = as_circuit(source, graph)
    if circuit.graph != graph:
        raise InputError(f"The circuit is on {circuit.graph}, but the model has {graph}.")
    return ~complement_of(circuit) if to_cut else circuit.kept


def as_found(circuit: Circuit, data: object) -> dict[str, Any]:
    """Return the options that run a circuit the way it was found. Those of its file apply to no other data."""
    names = ["bos", "chat", "max_tokens", "family"]
    if isinstance(data, str | os.PathLike) and os.fspath(data) == provenance(circuit).data:
        names += ["columns", "encoding"]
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
