"""A circuit in other tools' formats."""

import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from wirework.circuit.circuit import Circuit, provenance
from wirework.circuit.graph import Graph
from wirework.errors import InputError, choose, option, warn
from wirework.store.atomic import write_bytes
from wirework.store.outputs import require_marked

MIB_MODELS = {  # by a part of the name, layers and heads
    ("gpt2", 12, 12): "gpt2",
    ("qwen2.5", 24, 14): "qwen2.5",
    ("gemma-2", 26, 8): "gemma2",
    ("llama-3", 32, 32): "llama3",
}
MIB_TASKS = {  # the models that MIB scores on each
    "ioi": ("gpt2", "qwen2.5", "gemma2", "llama3"),
    "mcqa": ("qwen2.5", "gemma2", "llama3"),
    "arithmetic-addition": ("llama3",),
    "arithmetic-subtraction": ("llama3",),
    "arc-easy": ("gemma2", "llama3"),
    "arc-challenge": ("llama3",),
}
MOST_DRAWN = 5000
MOST_JSON_BYTES = 2**30
"""The largest `eap-json` file that is read, which is about 14 million edges."""


def eap_json(circuit: Circuit) -> bytes:
    """Return the graph file of the EAP-IG library and the MIB benchmark."""
    graph = circuit.graph
    touched = graph.touched(circuit.kept).tolist()
    touched[graph.logits_node] = True  # the logits are always in
    edges = enumerate(zip(circuit.scores.tolist(), circuit.kept.tolist(), strict=True))
    content = {
        "cfg": _config(graph),
        "nodes": {name: {"in_graph": kept} for name, kept in zip(graph.nodes, touched, strict=True)},
        "edges": {graph.edge_name(edge): {"score": score, "in_graph": kept} for edge, (score, kept) in edges},
    }
    written = json.dumps(content).encode()
    if len(written) > MOST_JSON_BYTES:
        warn("This eap-json file is over 1 GB, which is more than wirework reads back. Keep the .circuit file too.")
    return written


def eap_pt(circuit: Circuit) -> bytes:
    """Return the EAP-IG library's graph file of tensors, which are tables of senders by receivers."""
    import torch

    graph = circuit.graph

    def dense(values: Any) -> Any:
        table = np.zeros((len(graph.senders), len(graph.receivers)), values.dtype)
        table[graph.edge_senders, graph.edge_receivers] = values
        return torch.from_numpy(table)

    content = {
        "cfg": _config(graph),
        "src_nodes": list(graph.senders),
        "dst_nodes": list(graph.receivers),
        "edges_scores": dense(circuit.scores.astype(np.float32)),
        "edges_in_graph": dense(circuit.kept),
        "nodes_in_graph": torch.from_numpy(graph.touched(circuit.kept)[:-1].copy()),
    }
    file = io.BytesIO()
    torch.save(content, file)
    return file.getvalue()


def csv(circuit: Circuit) -> bytes:
    """Return the kept edges, strongest first. No cell holds a user's text, or needs quoting."""
    rows = (f"{edge.name},{edge.sender},{edge.receiver},{edge.score:.7g}" for edge in circuit.edges())
    return "\n".join(["edge,sender,receiver,score", *rows, ""]).encode()


def dot(circuit: Circuit) -> bytes:
    """Return the kept edges for Graphviz: thick if strong, blue if they help."""
    if len(circuit) > MOST_DRAWN:
        raise InputError(
            f"{len(circuit):,} edges are too many to draw. Keep at most {MOST_DRAWN:,} with {option('edges')}."
        )
    edges = circuit.edges()
    largest = max((abs(edge.score) for edge in edges), default=0) or 1
    lines = ["digraph circuit {", "  rankdir=BT;", "  node [shape=box, style=rounded];"]
    for edge in edges:
        node, _, port = edge.receiver.removesuffix(">").partition("<")
        colour = "#0072b2" if edge.score >= 0 else "#d55e00"
        width = 0.5 + 4 * abs(edge.score) / largest
        lines.append(f'  "{edge.sender}" -> "{node}" [label="{port}", color="{colour}", penwidth={width:.2f}];')
    return "\n".join([*lines, "}", ""]).encode()


FORMATS: dict[str, tuple[Callable[[Circuit], bytes], bytes]] = {  # the writer, and a mark of its files
    "eap-json": (eap_json, b'{"cfg": '),
    "eap-pt": (eap_pt, b"src_nodes"),
    "mib": (eap_json, b'{"cfg": '),
    "csv": (csv, b"edge,sender,receiver,score"),
    "dot": (dot, b"digraph circuit {"),
}


def export(circuit: Circuit, to: str, out: Path, name: str | None = None, source: object = None) -> Path:
    """Write the file and return its path. For `mib`, `out` is the submission's folder."""
    write, mark = choose(FORMATS, to, "format")
    if to == "mib":
        out = out / (name or _mib_name(circuit)) / "importances.json"
    elif name:
        raise InputError(f"{option('name')} applies only to the mib format.")
    require_marked(out, mark, source)
    write_bytes(out, write(circuit))
    made = provenance(circuit)
    if made.ablation == "zero":
        masks = "" if made.weights_kept is None else " and with masks on weights"
        warn(f"This circuit was found under zero ablation{masks}, which the exported file does not record.")
    if made.is_head_list:
        warn("The file holds the list's edges, and not that they stand for heads. So its complement cuts the MLPs too.")
    return out


def _mib_name(circuit: Circuit) -> str:
    made = provenance(circuit)
    model = _mib_model(Path(str(made.model or "").lower()).name, circuit.graph)
    data = str(made.data or "").lower()
    # The hub's names are such as mib-bench/copycolors_mcqa:4_answer_choices:train and mib-bench/arc_easy.
    tasks = re.findall(rf"(?<![a-z])({'|'.join(MIB_TASKS)})(?![a-z])", re.sub("[_ .]", "-", data))
    if not (model and tasks):
        cause = "its data is not named as one of MIB's tasks" if model else "its model is not one of MIB's four"
        raise InputError(
            f"Cannot tell this circuit's MIB task and model: {cause}. Name its folder, as in "
            f"{option('name', 'ioi_gpt2')}."
        )
    task = tasks[-1]
    if model not in MIB_TASKS[task]:
        warn(f"MIB scores {task} only on {', '.join(MIB_TASKS[task])}, so it will pass over this folder.")
    return f"{task}_{model}"


def _mib_model(name: str, graph: Graph) -> str | None:
    for (part, layers, heads), mib_name in MIB_MODELS.items():
        if part in name and (layers, heads) == (graph.layers, graph.heads):
            return mib_name
    return None


def _config(graph: Graph) -> dict[str, Any]:
    if graph.opaque or not graph.traits.exportable:
        raise InputError(
            "Other tools' graph files hold only the head graph, with heads in every layer. Export this as csv or dot."
        )
    return {
        "n_layers": graph.layers,
        "n_heads": graph.heads,
        "parallel_attn_mlp": graph.parallel,
        "d_model": graph.width,
    }
