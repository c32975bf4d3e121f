"""The matrix of agreement, in cluster order."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from wirework.pages.matrix import Matrix
from wirework.pages.palette import AGREEMENT, INK, PALE
from wirework.pages.plots.canvas import PLAIN, SMALL, Canvas, add_scale, column, shorten

NAMED = 26
"""The most rows whose names fit."""
NUMBERED = 7
"""The most rows whose values fit in their cells."""


def plot_agreement(matrix: Matrix) -> Canvas:
    count = len(matrix.names)
    step = math.ceil(count / NAMED)
    label = matrix.what if step == 1 else f"{matrix.what} (one name in {step})"
    height = 3.75 if count > 3 else 2.6
    figure, axes = column(height, label, label)
    low, high = matrix.span
    mesh = axes.pcolormesh(
        np.arange(count),
        np.arange(count),
        np.ma.masked_array(matrix.values, np.eye(count, dtype=bool)),
        cmap=colormaps[AGREEMENT].with_extremes(bad=PALE),
        vmin=low,
        vmax=high,
    )
    axes.invert_yaxis()
    names = [shorten(name, inches=0.8) for name in matrix.names[::step]]
    rotation = 0 if max(map(len, names)) * len(names) <= 40 else 90
    axes.set_xticks(range(0, count, step), names, rotation=rotation, **PLAIN)
    axes.set_yticks(range(0, count, step), names, **PLAIN)

    start = -0.5
    for size in map(len, matrix.clusters):
        if 1 < size < count:
            axes.add_artist(Rectangle((start, start), size, size, fill=False, ec=INK, lw=1, clip_on=False))
        start += size
    if count <= NUMBERED:
        for row, other in np.argwhere(~np.eye(count, dtype=bool)):
            colour = INK if matrix.shades[row, other] > 0.55 else "white"
            value = f"{matrix.values[row, other]:z.2f}"
            axes.text(other, row, value, ha="center", va="center", fontsize=SMALL, color=colour)
    boxed = "; clusters are boxed" if any(1 < len(cluster) < count for cluster in matrix.clusters) else ""
    add_scale(figure, axes, mesh, f"{matrix.quantity} of circuits{boxed}").locator = MaxNLocator(5)
    return figure
