"""Figures of a function vector."""

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from wirework.circuit.groups import head_name
from wirework.pages.palette import INK, MUTED, NEGATIVE, PALE, POSITIVE
from wirework.pages.plots.canvas import SIGNED, Canvas, add_legend, add_scale, column
from wirework.papers.function_vectors.vector import Vector


def plot_layers(vector: Vector) -> Canvas:
    figure, axes = column(2, "layer that the vector is added after", "accuracy")
    (swept,) = axes.plot(vector.by_layer, "o-", color=POSITIVE, lw=1, ms=2.5, label="with the vector")
    (chosen,) = axes.plot(vector.layer, vector.accuracy["vector"], "o", mec=INK, mfc="none", ms=6, mew=0.7)
    key = [(swept, "with the vector"), (chosen, "the layer reported")]
    for name, words, colour, dashes in [
        ("without", "without it", INK, "-"),
        ("random", "random vector", NEGATIVE, "--"),
        ("in_context", "in context", MUTED, ":"),
    ]:
        key.append((axes.axhline(vector.accuracy[name], color=colour, lw=0.8, ls=dashes), words))
    axes.set(ylim=(-0.04, 1.04), axisbelow=True)
    axes.grid(True, color=PALE, lw=0.5)
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, key, columns=3)
    return figure


def plot_gains(vector: Vector) -> Canvas:
    layers, heads = vector.gains.shape
    figure, axes = column(float(np.clip(0.9 + 0.14 * layers, 1.6, 3.4)), "head", "layer")
    mesh = axes.pcolormesh(range(heads), range(layers), vector.gains, cmap=SIGNED, norm=CenteredNorm())
    for layer, head in np.ndindex(layers, heads):
        if head_name(layer, head) in vector.heads:
            axes.add_artist(Rectangle((head - 0.5, layer - 0.5), 1, 1, fill=False, ec=INK, lw=0.7))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(16, integer=True))
    add_scale(figure, axes, mesh, "gain in the answer's probability").locator = MaxNLocator(5)
    return figure
