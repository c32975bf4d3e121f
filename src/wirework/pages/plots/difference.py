"""The edges whose scores differ most between two circuits."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.ticker import MaxNLocator

from wirework.pages.palette import INK, MUTED, PALE
from wirework.pages.plots.canvas import PLAIN, Canvas, add_legend, column


def plot_difference(changes: Sequence[Mapping[str, Any]], names: tuple[str, str]) -> Canvas:
    """Draw each edge's score in both circuits. `changes` are as `Comparison.differences` gives them."""
    figure, axes = column(0.65 + 0.135 * len(changes), "score (positive helps)", "edge")
    rows = range(len(changes))
    first, second = ([change[key] for change in changes] for key in ("first", "second"))
    axes.grid(True, axis="y", color=PALE, linewidth=0.5)
    axes.set_axisbelow(True)
    axes.axvline(0, color=MUTED, linewidth=0.5)
    axes.hlines(rows, first, second, color=MUTED, linewidth=1)
    (before,) = axes.plot(first, rows, "o", ms=4, mec=INK, mfc="white", mew=0.7, color=MUTED, label=names[0])
    (after,) = axes.plot(second, rows, "o", ms=3.2, color=INK, label=names[1])
    axes.set_yticks(rows, [change["edge"] for change in changes], **PLAIN)
    axes.set_ylim(len(changes) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.spines["bottom"].set(visible=True, color=MUTED, linewidth=0.5)
    add_legend(figure, [(before, names[0]), (after, names[1])], columns=2)
    return figure
