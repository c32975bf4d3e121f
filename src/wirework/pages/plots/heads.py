"""The layer-by-head map."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from wirework.circuit.graph import Graph
from wirework.pages.groups import Labels, first_groups, read_groups
from wirework.pages.palette import INK
from wirework.pages.plots.canvas import SIGNED, SMALL, Canvas, add_legend, add_scale, column
from wirework.pages.view import View

# A few heads dwarf the rest, so colour follows the square root.
ROOT = (lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: np.sign(x) * np.square(x))


def plot_heads(view: View, labels: Labels) -> Canvas:
    graph = view.circuit.graph
    totals = view.totals()
    groups = read_groups(labels, graph)
    peak = float(np.abs(totals).max()) or 1
    cell = np.clip(2.8 / graph.columns, 0.1, max(0.1, min(0.35, 2.6 / graph.layers)))  # inches
    figure, axes = column(0.9 + cell * graph.layers + 0.125 * ((len(groups) + 1) // 2), "head", "layer")
    mesh = axes.pcolormesh(
        np.arange(graph.columns),
        np.arange(graph.layers),
        totals,
        cmap=SIGNED,
        norm=FuncNorm(ROOT, -peak, peak),
        edgecolors="white",
        linewidth=0.3,
    )
    _mark_columns(axes, graph)
    axes.yaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    bar = add_scale(figure, axes, mesh, f"total {view.quantity} of edges out (blue: {view.positive})")
    ticks = peak * np.array([-1, -0.25, 0, 0.25, 1])
    names = [f"{tick:.2g}" for tick in ticks]
    bar.set_ticks(ticks.tolist(), labels=names)

    marked = set()
    for node, number in first_groups(groups).items():
        layer, head = graph.node_layers[node], graph.node_columns[node]
        if 0 <= layer < graph.layers:
            colour = "white" if abs(totals[layer, head]) > peak / 2 else INK
            axes.text(head, layer, str(number + 1), ha="center", va="center_baseline", size=SMALL, color=colour)
            marked.add(number)
    if marked:
        blank = Line2D([], [], linestyle="none")
        add_legend(figure, [(blank, f"{number + 1}  {groups[number].name}") for number in sorted(marked)], columns=2)
    return figure


def _mark_columns(axes: Axes, graph: Graph) -> None:
    """Label the heads, the MLP, and in a component graph the MLP on each head, and set them apart."""
    mlp, *on_heads = graph.mlp_columns
    axes.axvline(mlp - 0.5, color="white", linewidth=2)
    step = math.ceil((graph.columns - 1) / 12)
    ticks = {head: str(head) for head in range(0, graph.heads - step + 1, step)} | {mlp: "MLP"}
    if on_heads:
        ticks |= {on_heads[head]: str(head) for head in range(step, graph.heads, step)}
        axes.axvline(mlp + 0.5, color="white", linewidth=2)
        axes.set_xlabel("head; the MLP on the layer's input; the MLP on each head")
    axes.set_xticks(list(ticks), list(ticks.values()))
