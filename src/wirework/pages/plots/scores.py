"""Scores by name: edges with their error bars, edges by position, and the parts of a logit."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from wirework.circuit.circuit import Scores, strongest_first
from wirework.circuit.graph import Graph
from wirework.pages.palette import INK, MUTED, NEGATIVE, POSITIVE
from wirework.pages.plots.canvas import SIGNED, Canvas, add_scale, column
from wirework.pages.view import View

BARS, LINE = 16, 0.13
"""The most bars in a figure, and the inches for each."""


def plot_edges(view: View, limit: int) -> Canvas:
    """Draw the strongest edges, with two standard errors each way."""
    circuit, edges = view.circuit, view.strongest(min(limit, BARS))
    assert circuit.errors is not None
    names = [circuit.graph.edge_name(edge) for edge in edges]
    return _bars(names, circuit.scores[edges], "score, with two standard errors", 2 * circuit.errors[edges])


def plot_logit_parts(parts: Mapping[str, float]) -> Canvas:
    names, values = list(parts), np.array(list(parts.values()))
    largest = strongest_first(values)[: BARS - 1]
    rest = [values.sum() - values[largest].sum()] if len(values) > len(largest) else []
    shown = [names[place] for place in largest] + ["all others"] * len(rest)
    return _bars(shown, np.concatenate([values[largest], rest]), f"part of the answer's logit, {values.sum():z.2f}")


def plot_positions(scores: Scores, positions: Sequence[int], graph: Graph, limit: int) -> Canvas:
    """Draw a map of the strongest edges by position. (positions, E)"""
    edges = strongest_first(np.abs(scores).sum(0))[:limit]
    figure, axes = column(0.9 + LINE * len(edges), "position (−1 is the prompt's last token)", "")  # noqa: RUF001
    mesh = axes.pcolormesh(list(positions), np.arange(len(edges)), scores[:, edges].T, cmap=SIGNED, norm=CenteredNorm())
    axes.set_yticks(np.arange(len(edges)), [graph.edge_name(edge) for edge in edges])
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.invert_yaxis()
    add_scale(figure, axes, mesh, "score (blue helps)")
    return figure


def _bars(names: Sequence[str], values: Scores, label: str, margins: Scores | None = None) -> Canvas:
    figure, axes = column(0.5 + LINE * len(names), label, "")
    places, colours = np.arange(len(names)), [POSITIVE if value >= 0 else NEGATIVE for value in values]
    axes.barh(places, values, 0.7, color=colours, xerr=margins, error_kw={"ecolor": INK, "elinewidth": 0.7})
    axes.set_yticks(places, names)
    axes.axvline(0, color=MUTED, linewidth=0.5)
    axes.set_ylim(len(names) - 0.4, -0.6)
    return figure
