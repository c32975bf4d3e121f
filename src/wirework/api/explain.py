"""Explain what a circuit's nodes do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from wirework.api.runs import running
from wirework.api.stored import CircuitLike, as_found, digest_of, require_graph, with_source
from wirework.circuit.circuit import Circuit, provenance
from wirework.circuit.names import in_full, named
from wirework.circuit.size import needs_size
from wirework.data.load import Data
from wirework.discovery.faithfulness import faithfulness_on
from wirework.discovery.held_out import unseen_rows
from wirework.discovery.search import Search
from wirework.discovery.sizing import smallest_faithful
from wirework.engine.metrics import METRICS
from wirework.errors import InputError, option
from wirework.explaining.nodes import explain as explain_nodes
from wirework.explaining.nodes import main_nodes
from wirework.explaining.result import Explanation, write_explanation
from wirework.inputs.declared import CommonOptions, PathLike
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.model.load import Source

ROWS, NODES = 32, 24


def explain(
    circuit: CircuitLike,
    data: Data,
    *,
    model: Source | None = None,
    nodes: int | Sequence[str] = NODES,
    edges: int | None = None,
    out: PathLike | None = None,
    **options: Unpack[CommonOptions],
) -> Explanation:
    """Show where a circuit's main nodes attend and matter, what they write, and which rows the circuit fails on.

    Args:
        circuit: A circuit, its file, an `eap-json` file, or a list of names, which needs its `model`.
        data: A built-in task's name, a file, or rows. It reads 32 that the circuit was not found on, or `limit`.
        model: The model to run. By default it is the one that the circuit was found on.
        nodes: How many of the strongest heads and MLPs to explain, or their names.
        edges: How many of the strongest edges to keep. By default it is the circuit's own size, or if it keeps every
            edge, the smallest that is faithful, as in `evaluate`.
        out: A folder for the result and its page.
        **options: The common options. The way of tokenising is the circuit's own unless given.

    Returns:
        The explanation, which prints as a table.

    Example:
        >>> result = ww.explain(["0.1", "1.0"], "ioi", model=model, nodes=["a1.h0"], limit=4)
        >>> result.nodes[0]["name"], len(result.nodes[0]["promotes"])
        ('a1.h0', 5)
    """
    found, source = with_source(circuit, model, Options.of(options))
    if edges is not None:
        found = found.top(edges)
    common = Options.of({**as_found(found, data), **options}).alone("explain")
    common = replace(common, limit=common.limit or ROWS)
    require_graph(found, common.stated_graph(source), source)
    _chosen(found, nodes)  # refused before the weights load
    rows = unseen_rows(found, data, common, needs_size(found))
    metric = METRICS["logit-diff" if rows.contrasted else "nll"]
    probe = prepare(source, rows.task, metric, common)
    sizing = rows.sizing and prepare(source, rows.sizing, metric, replace(common, limit=None), quiet=True)
    if rows.held_out is False:
        probe = replace(probe, notes=[*probe.notes, "The circuit was found on these same rows, which flatters it."])
    with running("explain", source, probe, common, {"circuit": digest_of(found)}, out) as run:
        require_graph(found, run.model.graph, source)
        recorded: dict[str, Any] = {"held_out": rows.held_out}
        if sizing:
            search, ablation = Search(run.model, probe, metric, common.seed, run.runtime), provenance(found).ablation
            found, size = smallest_faithful(replace(search, probe=sizing), found, ablation, rows.sized_on_others)
            (reached,) = faithfulness_on(search, search.pairs, ablation)([found.kept])
            recorded |= {**size, "faithfulness_reached": reached}
        result = explain_nodes(run.model, probe, found, _chosen(found, nodes), metric, run.runtime)
        result = replace(result, made={**result.made, **recorded})
        run.folder.finish(result, write_explanation)
    return result


def _chosen(circuit: Circuit, nodes: int | Sequence[str]) -> list[int]:
    graph = circuit.graph
    if isinstance(nodes, int):
        if nodes < 1:
            raise InputError(f"{option('nodes')} must be at least 1, and is {nodes}.")
        chosen = main_nodes(circuit, nodes)
    else:
        names = list(dict.fromkeys(map(in_full, [nodes] if isinstance(nodes, str) else nodes)))
        if named(graph, names).edges.any() or "logits" in names:
            raise InputError(f"{option('nodes')} takes heads and MLPs, such as a9.h6 and m0.")
        chosen = [graph.nodes.index(name) for name in names]
    if not chosen:
        raise InputError("There is no head or MLP to explain.")
    return chosen
