"""What can be done with circuits without a model."""

from pathlib import Path
from typing import Any, Literal

from wirework.api.stored import CircuitLike, as_circuit, graph_for
from wirework.circuit import exports
from wirework.circuit.imports import NeedsGraphError
from wirework.inputs.declared import PathLike
from wirework.similarity import comparison
from wirework.similarity.kernels import TOP


def compare(first: CircuitLike, second: CircuitLike, *, top: int = TOP, model: Any = None) -> comparison.Comparison:
    """How alike two circuits are. Precision and recall take the second as the truth."""
    graph = graph_for(model)
    try:
        a = as_circuit(first, graph)
    except NeedsGraphError:
        a = as_circuit(first, as_circuit(second).graph)
    return comparison.compare(a, as_circuit(second, a.graph), top)


def export(
    circuit: CircuitLike,
    to: Literal["eap-json", "eap-pt", "mib", "csv", "dot"] | str,
    out: PathLike,
    *,
    edges: int | None = None,
    name: str | None = None,
    model: Any = None,
) -> Path:
    """Write a circuit, or its strongest `edges`, as `eap-json`, `eap-pt`, `mib`, `csv` or `dot`. Returns the file."""
    found = as_circuit(circuit, graph_for(model))
    return exports.export(found if edges is None else found.top(edges), to, Path(out), name, circuit)
