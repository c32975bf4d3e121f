"""The values on a figure's curves and where they lie, which `static/readout.js` shows under the pointer.

A curve is included if it was plotted with a `label`.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, PercentFormatter
from matplotlib.transforms import Affine2D, Transform

from wirework.text import printable

UNLABELLED = "_child"
"""How matplotlib's label begins for a line that was given none."""


def readout_panels(figure: Figure) -> list[dict[str, Any]]:
    """Describe each panel that has curves. The figure must have been drawn, since that settles its layout."""
    # From pixels to shares of the figure's width and height, measured from its top left.
    to_page = figure.transFigure.inverted() + Affine2D().scale(1, -1).translate(0, 1)
    panels = [_panel(axes, to_page) for axes in figure.axes]
    return [panel for panel in panels if panel["points"]]


def _panel(axes: Axes, to_page: Transform) -> dict[str, Any]:
    lines = [line for line in axes.lines if not str(line.get_label()).startswith(UNLABELLED)]
    is_horizontal = bool(axes.yaxis_inverted())  # names run down the side, and values across
    along, quantity = (axes.yaxis, axes.xaxis) if is_horizontal else (axes.xaxis, axes.yaxis)
    points = []
    for curve, line in enumerate(lines):
        values = np.asarray(line.get_xydata())  # (N, 2)
        values = values[np.isfinite(values).all(axis=1)]
        places = (axes.transData + to_page).transform(values).round(4)  # (N, 2)
        if is_horizontal:
            values = values[:, ::-1]
        for (x, y), (at, value) in zip(places.tolist(), values.tolist(), strict=True):
            points.append({"curve": curve, "x": x, "y": y, "at": _text(along, at), "value": _text(quantity, value)})
    return {
        "box": (axes.transAxes + to_page).transform([(0, 1), (1, 0)]).round(4).ravel().tolist(),
        "horizontal": is_horizontal,
        "along": _name(along),
        "quantity": axes.get_title() or _name(quantity),
        "curves": [_curve(line) for line in lines],
        "points": points,
    }


def _curve(line: Line2D) -> dict[str, str]:
    return {"name": printable(str(line.get_label())), "colour": to_hex(line.get_color())}


def _name(axis: Axis) -> str:
    """Return the axis's label. Where panels share one, only the last has it."""
    same_way = [axes.xaxis if axis is axis.axes.xaxis else axes.yaxis for axes in axis.axes.figure.axes]
    return next((one.get_label_text() for one in (axis, *reversed(same_way)) if one.get_label_text()), "")


def _text(axis: Axis, value: float) -> str:
    """Write a value in the axis's own terms, with more digits than a tick has."""
    formatter = axis.get_major_formatter()
    if isinstance(formatter, FuncFormatter):  # such as the names given to `set_xticks`
        return formatter(value)
    if isinstance(formatter, PercentFormatter):
        return f"{value:z.1%}"
    if value.is_integer() or abs(value) >= 1000:
        return f"{value:z,.0f}"
    return f"{value:z.3g}"
