"""A figure one column wide, styled without pyplot or matplotlib's global settings."""

import io
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import QuadMesh
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from wirework.pages.palette import INK, MUTED, NEGATIVE, PALE, POSITIVE
from wirework.text import printable

WIDTH = 3.3  # inches
SMALL, NORMAL = 6, 7  # points
SIGNED = LinearSegmentedColormap.from_list("signed", [NEGATIVE, "#f7f7f7", POSITIVE], N=255)
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that may be the user's: a dollar sign is a dollar sign."""


class Canvas(Figure):
    """A figure that shows as a picture in a notebook. Outside pyplot, a plain `Figure` shows only its repr."""

    def png(self, dpi: int) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi)
        return buffer.getvalue()

    def svg(self) -> bytes:
        """Return the figure with its text left as text, so that the reader's own fonts draw any script."""
        for mesh in self.findobj(QuadMesh):
            mesh.set_rasterized(True)  # as shapes, a large matrix takes megabytes
        buffer = io.BytesIO()
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "wirework", "svg.image_inline": True}), _any_script():
            self.savefig(buffer, format="svg", dpi=330, metadata={"Date": None})
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png(dpi=170)


def blank(height: float) -> Canvas:
    """Return an empty figure one column wide and `height` inches tall."""
    return Canvas(figsize=(WIDTH, height), dpi=200, layout="constrained", facecolor="white")


def column(height: float, x: str, y: str) -> tuple[Canvas, Axes]:
    """Return a figure `height` inches tall, and its axes, labelled `x` and `y`."""
    figure = blank(height)
    axes = figure.add_subplot(facecolor="white")
    axes.set_xlabel(x, fontsize=NORMAL, color=INK, **PLAIN)
    axes.set_ylabel(y, fontsize=NORMAL, color=INK, **PLAIN)
    axes.spines[:].set_visible(False)
    _style(axes)
    return figure, axes


def stacked(height: float, x: str, ys: Sequence[str]) -> tuple[Canvas, list[Axes]]:
    """Return a figure `height` inches tall, with a panel for each label in `ys` over one axis labelled `x`."""
    figure = blank(height)
    panels = list(figure.subplots(len(ys), sharex=True, squeeze=False)[:, 0])
    for label, axes in zip(ys, panels, strict=True):
        axes.set_ylabel(label, fontsize=NORMAL, color=INK, **PLAIN)
        axes.spines[:].set_visible(False)
        axes.set(facecolor="white", axisbelow=True)
        axes.tick_params(labelsize=SMALL, length=0, pad=2, labelcolor=INK)
        axes.grid(True, color=PALE, lw=0.5)
    panels[-1].set_xlabel(x, fontsize=NORMAL, color=INK)
    figure.align_ylabels()
    return figure, panels


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]], columns: int) -> None:
    legend = figure.legend(
        [handle for handle, _ in entries],
        [shorten(name, 2.4 / columns) for _, name in entries],
        loc="outside lower center",
        ncols=columns,
        fontsize=SMALL,
        frameon=False,
        labelcolor=INK,
        columnspacing=1.2,
        handlelength=1.8,
        handletextpad=0.5,
        borderpad=0,
    )
    for text in legend.get_texts():
        text.set(**PLAIN)


def add_scale(figure: Figure, axes: Axes, image: ScalarMappable, label: str) -> Colorbar:
    bar = figure.colorbar(image, ax=axes, location="top", aspect=35, pad=0.02)
    bar.set_label(label, fontsize=NORMAL, color=INK, **PLAIN)
    bar.ax.spines[:].set_visible(False)
    _style(bar.ax)
    return bar


def shorten(text: str, inches: float) -> str:
    """Return one line of small text that fits. It loses its middle, since names that start alike often end apart."""
    text = line = printable(text).replace("\n", " ")
    font = FontProperties(size=SMALL)
    for kept in range(min(len(text), 40), 1, -1):
        line = text if kept == len(text) else f"{text[: kept - kept // 2]}…{text[-(kept // 2) :]}"
        with _any_script():
            width = text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]
        if width <= 72 * inches:
            break
    return line


def _any_script() -> AbstractContextManager[Any]:
    """Silence matplotlib's warnings of characters that its font lacks, which do no harm where text is only measured."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def _style(axes: Axes) -> None:
    axes.grid(False)
    axes.tick_params(labelsize=SMALL, length=2, width=0.5, pad=1.5, color=MUTED, labelcolor=INK)
    for axis in (axes.xaxis, axes.yaxis):
        axis.get_offset_text().set_fontsize(SMALL)
