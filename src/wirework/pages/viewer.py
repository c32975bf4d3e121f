"""The circuit viewer's section: the data that `static/viewer.js` draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wirework.circuit.circuit import Scores
from wirework.circuit.graph import Indices
from wirework.pages.groups import Labels, read_groups
from wirework.pages.layout import place
from wirework.pages.palette import NEGATIVE, POSITIVE
from wirework.pages.sections import Section
from wirework.pages.view import View
from wirework.text import printable

EMBEDDED = 3000
"""The most edges that the page holds of one view."""
SHARED = 40_000
"""The views after the first share this many edges."""
FEWEST = 100
"""Each view has at least this many, however many views there are."""
COLUMNS = {"wide": 11, "narrow": 5}


def viewer_section(
    title: str,
    views: Sequence[View],
    labels: Labels,
    choice: str = "Circuit",
    explained: Mapping[str, Any] | None = None,
) -> Section:
    """Return the viewer of circuits of one graph, drawn one at a time. `choice` labels the list of them.

    `explained` has, by name, what `static/explained.js` shows of a chosen node.
    """
    graph = views[0].circuit.graph
    share = min(EMBEDDED, max(FEWEST, SHARED // len(views)))
    edges = [views[0].strongest(EMBEDDED), *(view.strongest(share) for view in views[1:])]
    # One layout serves every view, so that a node stays in its column when the view changes.
    ends = views[0].ends(np.concatenate(edges))
    layouts = {}
    for name, columns in COLUMNS.items():
        rows, across = place(graph, ends, columns)
        layouts[name] = {"columns": columns, "rows": rows.tolist(), "across": across.tolist()}
    groups = read_groups(labels, graph)
    data = {
        "nodes": graph.nodes,
        "layers": graph.node_layers.tolist(),
        "columns": graph.node_columns.tolist(),
        "roles": [node.role for group in graph.groups for node in group.nodes],
        "heads": graph.heads,
        "layouts": layouts,
        "groups": [group._asdict() for group in groups],
        "colours": {"positive": POSITIVE, "negative": NEGATIVE},
        "explained": explained or {},
        "views": [_view(view, strongest) for view, strongest in zip(views, edges, strict=True)],
    }
    lead = "Information flows up, from the input to the logits. Choose a node to see its edges."
    mixers = np.flatnonzero(graph.having("mixer"))
    values = {
        "data": data,
        "choice": choice,
        "components": len(graph.mlp_columns) > 1,
        "mixer": graph.nodes[mixers[0]] if len(mixers) else None,
    }
    return Section("viewer.html", title, lead, values)


def _view(view: View, edges: Indices) -> dict[str, Any]:
    senders, targets = view.ends(edges).T.tolist()
    return {
        "name": printable(view.name),
        "quantity": view.quantity,
        "positive": view.positive,
        "negative": view.negative,
        "meaning": view.meaning,
        "kept": len(view.circuit),
        "senders": senders,
        "targets": targets,
        "ports": view.ports(edges).tolist(),
        "scores": _rounded(view.circuit.scores[edges]),
        "errors": None if view.circuit.errors is None else _rounded(view.circuit.errors[edges], 2),
        "totals": _rounded(view.totals().ravel()),
    }


def _rounded(scores: Scores, digits: int = 4) -> list[float]:
    return [float(f"{score:.{digits}g}") for score in scores.tolist()]
