"""Figures over the steps of a run: Figure 1 of Raja et al., and every probe side by side."""

from collections.abc import Container, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from wirework.monitor.history import History
from wirework.monitor.milestones import Measurement, series
from wirework.pages.palette import INK, MUTED, NEGATIVE, PALE, POSITIVE
from wirework.pages.plots.canvas import NORMAL, SMALL, Canvas, add_legend, column

# Okabe and Ito's colours. Beyond these, the marker tells lines apart.
LINES = (POSITIVE, NEGATIVE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK)
MARKERS = "osD"
EVENTS = {"stability-rise": "^", "stability-fall": "v", "retention-fall": "v", "forgetting": "X"}
ON_PANEL = {
    "stability": ("stability-rise", "stability-fall"),
    "retention": ("retention-fall",),
    "accuracy": ("forgetting",),
}
NARROWEST = 0.1
"""A panel spans at least this, so that rounding noise does not look like a change."""


def plot_course(history: History, probes: Sequence[str], quantities: Sequence[str], banded: Container[str]) -> Canvas:
    """A panel for each quantity, and a line for each probe. Only the `banded` get error bars and baselines."""
    figure, panels = _panels(quantities, len(probes))
    key: dict[str, Artist] = {}
    extras: dict[str, Artist] = {}
    for number, probe in enumerate(probes):
        steps, readings = series(history.milestones, probe)
        colour, marker = LINES[number % len(LINES)], MARKERS[number // len(LINES) % len(MARKERS)]
        style: dict[str, Any] = {"color": colour, "lw": 1, "marker": marker, "ms": 2 if len(steps) <= 30 else 0}
        for quantity, axes in panels.items():
            values = [float("nan") if (value := getattr(x, quantity)) is None else value for x in readings]
            (key[probe],) = axes.plot(steps, values, **style)
            for event in history.events:
                if event.probe == probe and event.kind in ON_PANEL.get(quantity, ()):
                    look: dict[str, Any] = {"marker": EVENTS[event.kind], "ms": 4.5, "mec": INK, "mew": 0.5, "ls": ""}
                    axes.plot(event.step, values[steps.index(event.step)], mfc=colour, zorder=5, **look)
                    extras["forgetting" if event.kind == "forgetting" else event.kind.partition("-")[2]] = Line2D(
                        [], [], mfc="white", **look
                    )
        if "stability" in panels and probe in banded:
            extras |= _band(panels["stability"], steps, readings, colour)
        if "accuracy" in panels and probe in banded and "majority" in history.probes[probe]:
            panels["accuracy"].axhline(history.probes[probe]["majority"], color=colour, lw=0.5, ls=(0, (4, 3)))
            extras["majority"] = Line2D([], [], color=MUTED, lw=0.5, ls=(0, (4, 3)))
    for event in history.events:
        for axes in panels.values() if event.kind == "grokking" and event.probe in probes else ():
            extras["grokking"] = axes.axvline(event.step, color=INK, lw=0.7, ls="--")
    for milestone in history.milestones:
        for axes in panels.values() if milestone.missing.keys() & set(probes) else ():
            extras["missing"] = axes.axvline(milestone.step, color=MUTED, lw=2, alpha=0.25)
    for axes in panels.values():
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, (low + high - NARROWEST) / 2), max(high, (low + high + NARROWEST) / 2))
    if "accuracy" in panels:
        panels["accuracy"].set_ylim(-0.04, 1.04)
        panels["accuracy"].yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, [(handle, name) for name, handle in (*key.items(), *extras.items())], columns=4)
    return figure


def _band(axes: Axes, steps: Sequence[int], readings: Sequence[Measurement], colour: str) -> dict[str, Artist]:
    low, high = zip(*(x.interval or (float("nan"), float("nan")) for x in readings), strict=True)
    axes.fill_between(steps, low, high, color=colour, alpha=0.18, lw=0)
    key: dict[str, Artist] = {"95% interval": Patch(color=MUTED, alpha=0.3, lw=0)}
    if ceilings := [x.ceiling for x in readings if x.ceiling is not None]:
        axes.plot(steps, ceilings, color=colour, lw=0.7, ls=":")
        key["ceiling"] = Line2D([], [], color=MUTED, lw=0.7, ls=":")
    return key


def _panels(quantities: Sequence[str], lines: int) -> tuple[Canvas, dict[str, Axes]]:
    figure, first = column(0.55 + 1.1 * len(quantities) + 0.03 * lines, "", "")
    first.remove()
    panels = dict(zip(quantities, figure.subplots(len(quantities), sharex=True, squeeze=False)[:, 0], strict=True))
    for quantity, axes in panels.items():
        axes.set_ylabel(quantity, fontsize=NORMAL, color=INK)
        axes.spines[:].set_visible(False)
        axes.set(facecolor="white", axisbelow=True)
        axes.tick_params(labelsize=SMALL, length=0, pad=2, labelcolor=INK)
        axes.grid(True, color=PALE, lw=0.5)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("step", fontsize=NORMAL, color=INK)
    figure.align_ylabels()
    return figure, panels
