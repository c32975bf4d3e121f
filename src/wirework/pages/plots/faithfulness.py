"""Faithfulness against the share of edges kept."""

from matplotlib.artist import Artist
from matplotlib.ticker import FuncFormatter

from wirework.discovery.evaluation import Evaluation
from wirework.pages.palette import INK, MUTED, NEGATIVE, PALE, POSITIVE
from wirework.pages.plots.canvas import Canvas, add_legend, column

CURVES = {
    "magnitude": ("by magnitude", POSITIVE, "o-"),
    "signed": ("by signed score", NEGATIVE, "s--"),
    "random": ("at random", MUTED, "^:"),
}


def plot_faithfulness(result: Evaluation) -> Canvas:
    figure, axes = column(2.5, "share of edges kept", "faithfulness (1 is the whole model)")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.3g}%"))
    axes.tick_params(which="minor", length=0)
    for level in (0, 1):
        axes.axhline(level, color=PALE, linewidth=1.5, zorder=0)
    entries: list[tuple[Artist, str]] = []
    for rank, (name, colour, style) in CURVES.items():
        values = result.curves[rank]["faithfulness"]
        (line,) = axes.plot(result.shares, values, style, color=colour, lw=1, ms=2.5, label=name)
        entries.append((line, name))
    share = len(result.circuit) / result.circuit.graph.size
    if 0 < share < 1:
        axes.plot([share, share], result.interval, color=INK, lw=0.8)
        (point,) = axes.plot(share, result.faithfulness, "D", color=INK, ms=3.5, label="this circuit")
        entries.append((point, "this circuit, 95% interval"))
    add_legend(figure, entries, columns=2)
    return figure
