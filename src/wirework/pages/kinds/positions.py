"""Edge scores by position."""

from typing import Any

from matplotlib.figure import Figure

from wirework.errors import InputError, option
from wirework.pages.groups import Labels
from wirework.pages.plots.canvas import Canvas
from wirework.pages.plots.scores import BARS, plot_positions
from wirework.pages.sections import Chapter, figure_section


def chapter(result: Any, labels: Labels) -> Chapter:
    figure, totals = _plot(result, BARS), abs(result.scores).sum(1)
    peak = totals.argmax()
    finding = f"Position {result.groups[peak]} has most of the score magnitude: {totals[peak] / totals.sum():.0%}."
    lead = "Positions count back from the prompt's end. Tokens before the first that differs have no score."
    return Chapter(
        "Edge scores by position", finding, [], [figure_section("The strongest edges", lead, figure, finding)]
    )


def figures(result: Any, labels: Labels, edges: int) -> dict[str, Figure]:
    return {"positions": _plot(result, edges)}


def _plot(result: Any, edges: int) -> Canvas:
    if not isinstance(result.groups, range):
        raise InputError(f"Only scores by position can be drawn. Use {option('per', 'position')}, or `find`.")
    return plot_positions(result.scores, result.groups, result.graph, edges)
