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
    """Measure how alike two circuits of one graph are.

    Args:
        first: A circuit, its file, an `eap-json` file, or a list of heads.
        second: Another of these. Precision and recall take it as the truth.
        top: How many of each circuit's strongest edges `overlap` compares.
        model: The model, which is needed only if both circuits are lists of heads.

    Returns:
        Their agreement: `spearman`, `cosine`, `overlap`, `precision` and `recall`, and the last two by heads too.

    Example:
        >>> circuit = ww.find(model, "addition", limit=4, edges=20)
        >>> comparison = ww.compare(circuit.top(5), circuit)
        >>> comparison.precision, comparison.recall
        (1.0, 0.25)
    """
    graph = graph_for(model)
    try:
        first = as_circuit(first, graph)
    except NeedsGraphError:  # a list of heads takes its graph from the other circuit
        second = as_circuit(second)
        first = as_circuit(first, second.graph)
    return comparison.compare(first, as_circuit(second, first.graph), top)


def export(
    circuit: CircuitLike,
    to: Literal["eap-json", "eap-pt", "mib", "csv", "dot"] | str,
    out: PathLike,
    *,
    edges: int | None = None,
    name: str | None = None,
    model: Any = None,
) -> Path:
    """Write a circuit in another tool's format.

    Args:
        circuit: A circuit, its file, an `eap-json` file, or a list of heads.
        to: `eap-json`, `eap-pt`, `mib`, `csv` or `dot`.
        out: The file to write, or for `mib` the submission's folder.
        edges: How many of the strongest edges to keep, or None for all that the circuit keeps.
        name: For `mib`, the folder for this task and model, such as `ioi_gpt2`. By default it is worked out.
        model: The model, which is needed only for a list of heads.

    Returns:
        The path of the file that was written.

    Example:
        >>> circuit = ww.find(model, "addition", limit=4)
        >>> ww.export(circuit, "csv", "edges.csv", edges=10).read_text().splitlines()[0]
        'edge,sender,receiver,score'
    """
    found = as_circuit(circuit, graph_for(model))
    if edges is not None:
        found = found.top(edges)
    return exports.export(found, to, Path(out), name, source=circuit)
