"""The strongest edges, drawn by layer."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from wirework.circuit.circuit import Scores
from wirework.circuit.graph import Graph, Indices
from wirework.pages.groups import HeadGroup, Labels, first_groups, read_groups
from wirework.pages.layout import place
from wirework.pages.palette import INK, MUTED, NEGATIVE, PALE, POSITIVE
from wirework.pages.plots.canvas import NORMAL, PLAIN, SMALL, Canvas, add_legend, column
from wirework.pages.view import View

COLUMNS = 7
PORT_NAMES = ("query", "key", "value, MLP or logits")
DASHES: tuple[Any, ...] = ((0, (3, 1.2)), (0, (1, 1)), "solid", "solid")  # by port
PORT_OFFSETS = (-0.22, 0, 0.22, 0)  # where each port enters its node, in columns from the middle


def plot_wiring(view: View, labels: Labels, limit: int) -> Canvas:
    graph = view.circuit.graph
    edges = view.strongest(limit)
    groups = read_groups(labels, graph)
    if not len(edges):
        figure, axes = column(1, "", "")
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No edges to draw", ha="center", fontsize=NORMAL, color=MUTED)
        return figure

    ends = view.ends(edges)
    nodes = np.unique(ends)
    rows, x = place(graph, ends, COLUMNS)
    used = np.unique(rows[nodes])
    y = np.searchsorted(used, rows)
    member = first_groups(groups)
    shown = [groups[number] for number in sorted({member[node] for node in nodes if node in member})]

    caption = f"{len(edges):,} strongest of {len(view.circuit):,} edges; wider is stronger"
    pitch = float(np.clip(4.2 / len(used), 0.17, 0.42))  # inches per row
    legend_rows = max(5, len(shown)) if shown else 3
    figure, axes = column(pitch * len(used) + 0.3 + 0.125 * legend_rows, caption, "layer")
    axes.set(xlim=(0, COLUMNS), ylim=(-0.5, len(used) - 0.5), xticks=[])
    _mark_layers(axes, graph, nodes, y)
    _draw_edges(axes, view, edges, x, y, inset=0.055 / pitch)
    is_head = graph.having("head")
    for node in nodes:
        plain = "white" if is_head[node] else PALE
        fill = groups[member[node]].colour if node in member else plain
        box = {"boxstyle": "round,pad=0.2,rounding_size=0.4", "fc": fill, "ec": MUTED, "lw": 0.4}
        style = {"ha": "center", "va": "center", "fontsize": SMALL, "color": INK, **PLAIN}
        axes.text(x[node], y[node], graph.nodes[node], bbox=box, **style)

    _add_key(figure, view, edges, shown)
    return figure


def _add_key(figure: Canvas, view: View, edges: Indices, groups: list[HeadGroup]) -> None:
    """Add a legend of what is drawn.

    Lines fill its first column and groups its second, or else ports and signs have one each.
    """

    def line(name: str, colour: str, dashes: Any = "solid") -> tuple[Artist, str]:
        return Line2D([], [], color=colour, linestyle=dashes, linewidth=1.2), name

    is_negative = view.circuit.scores[edges] < 0
    signs = []
    if not is_negative.all():
        signs.append(line(view.positive, POSITIVE))
    if is_negative.any():
        signs.append(line(view.negative, NEGATIVE))
    ports = []
    if any(view.circuit.graph.receiver_ports):
        used = {DASHES[port] for port in view.ports(edges)}
        ports = [line(name, MUTED, dashes) for name, dashes in zip(PORT_NAMES, DASHES, strict=False) if dashes in used]
    right: list[tuple[Artist, str]]
    if groups:
        left = ports + signs
        right = [(Patch(fc=group.colour, ec=MUTED, lw=0.4), group.name) for group in groups]
    elif ports:
        left, right = ports, signs
    else:
        left, right = signs[:1], signs[1:]
    shorter = min(left, right, key=len)
    shorter += [(Line2D([], [], linestyle="none"), "")] * abs(len(left) - len(right))
    add_legend(figure, left + right, columns=2)


def _mark_layers(axes: Axes, graph: Graph, nodes: Indices, y: Indices) -> None:
    layers = graph.node_layers[nodes]
    inner = [layer for layer in np.unique(layers) if 0 <= layer < graph.layers]
    spans = [(y[nodes[layers == layer]].min(), y[nodes[layers == layer]].max()) for layer in inner]
    axes.set_yticks([(low + high) / 2 for low, high in spans], [str(layer) for layer in inner])
    axes.tick_params(length=0)
    for low, high in spans[::2]:
        axes.axhspan(low - 0.5, high + 0.5, color=PALE, alpha=0.55, linewidth=0, zorder=0)


def _draw_edges(axes: Axes, view: View, edges: Indices, x: Scores, y: Indices, inset: float) -> None:
    scores = view.circuit.scores[edges]
    strengths = np.sqrt(np.abs(scores) / (np.abs(scores).max() or 1))
    drawn = list(zip(view.ends(edges), view.ports(edges), scores, strengths, strict=True))
    for (start, end), port, score, strength in reversed(drawn):  # the strongest end on top
        x0, y0 = x[start], y[start] + inset
        x1, y1 = x[end] + PORT_OFFSETS[port], y[end] - inset
        bend = min((y1 - y0) / 2, 0.9)
        points = [(x0, y0), (x0, y0 + bend), (x1, y1 - bend), (x1, y1)]
        colour = NEGATIVE if score < 0 else POSITIVE
        curve = PathPatch(
            Path(points, [Path.MOVETO, *[Path.CURVE4] * 3]),
            fill=False,
            color=colour,
            linestyle=DASHES[port],
            linewidth=0.25 + 1.9 * strength**1.5,
            alpha=0.5 + 0.45 * float(strength),
        )
        axes.add_artist(curve)
