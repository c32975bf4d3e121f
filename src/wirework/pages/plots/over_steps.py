"""Figures over the steps of a run: Figure 1 of Raja et al., and every probe side by side."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from wirework.assistant.monitor.history import History
from wirework.pages.palette import INK, LINES, MUTED
from wirework.pages.plots.canvas import Canvas, add_legend, stacked
from wirework.tracking.measurement import Measurement
from wirework.tracking.steps import series

MARKERS = "osD"
"""Once the colours run out, the marker tells lines apart."""
EVENTS = {  # the name in the legend, and the marker
    "stability-rise": ("rise", "^"),
    "stability-fall": ("fall", "v"),
    "retention-fall": ("fall", "v"),
    "forgetting": ("forgetting", "X"),
}
ON_PANEL = {
    "stability": ("stability-rise", "stability-fall"),
    "retention": ("retention-fall",),
    "accuracy": ("forgetting",),
}
NARROWEST = 0.1
"""A panel spans at least this, so that rounding noise does not look like a change."""


Panels = Mapping[str, Axes]
"""The panel of each quantity."""
Key = dict[str, Artist]
"""The entries of a legend, by name."""


def plot_over_steps(
    history: History, probes: Sequence[str], quantities: Sequence[str], banded: Container[str]
) -> Canvas:
    """Draw a panel for each quantity, and a line for each probe. Only the `banded` get error bars and baselines."""
    figure, panels = _panels(quantities, len(probes))
    key: Key = {}
    extras: Key = {}
    for number, probe in enumerate(probes):
        steps, measurements = series(history.milestones, probe)
        colour = LINES[number % len(LINES)]
        marker = MARKERS[number // len(LINES) % len(MARKERS)]
        marker_size = 2 if len(steps) <= 30 else 0
        for quantity, axes in panels.items():
            values = np.array([getattr(measurement, quantity) for measurement in measurements], float)  # None is a gap
            (line,) = axes.plot(steps, values, color=colour, lw=1, marker=marker, ms=marker_size, label=probe)
            if np.isfinite(values).any():
                key[probe] = line
            for event in history.events:
                if event.probe == probe and event.kind in ON_PANEL.get(quantity, ()):
                    extras |= _mark_event(axes, event.kind, event.step, values[steps.index(event.step)], colour)
        if "stability" in panels and probe in banded:
            extras |= _band(panels["stability"], probe, steps, measurements, colour)
        if "accuracy" in panels and probe in banded and "majority" in history.probes[probe]:
            panels["accuracy"].axhline(history.probes[probe]["majority"], color=colour, lw=0.5, ls=(0, (4, 3)))
            extras["majority"] = Line2D([], [], color=MUTED, lw=0.5, ls=(0, (4, 3)))
    extras |= _mark_steps(panels, history, probes)
    _set_limits(panels)
    add_legend(figure, [(handle, name) for name, handle in (*key.items(), *extras.items())], columns=4)
    return figure


def _mark_event(axes: Axes, kind: str, step: int, value: float, colour: str) -> Key:
    name, marker = EVENTS[kind]
    style: dict[str, Any] = {"marker": marker, "ms": 4.5, "mec": INK, "mew": 0.5, "ls": ""}
    axes.plot(step, value, mfc=colour, zorder=5, **style)
    return {name: Line2D([], [], mfc="white", **style)}


def _mark_steps(panels: Panels, history: History, probes: Sequence[str]) -> Key:
    """Draw a line through every panel where one of the probes groks, or is missing."""
    grokking = [event.step for event in history.events if event.kind == "grokking" and event.probe in probes]
    missing = [milestone.step for milestone in history.milestones if milestone.missing.keys() & set(probes)]
    key: Key = {}
    for axes in panels.values():
        for step in grokking:
            key["grokking"] = axes.axvline(step, color=INK, lw=0.7, ls="--")
        for step in missing:
            key["missing"] = axes.axvline(step, color=MUTED, lw=2, alpha=0.25)
    return key


def _set_limits(panels: Panels) -> None:
    for axes in panels.values():
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, (low + high - NARROWEST) / 2), max(high, (low + high + NARROWEST) / 2))
    if "accuracy" in panels:
        panels["accuracy"].set_ylim(-0.04, 1.04)
        panels["accuracy"].yaxis.set_major_formatter(PercentFormatter(1))


def _band(axes: Axes, probe: str, steps: Sequence[int], measurements: Sequence[Measurement], colour: str) -> Key:
    if not any(measurement.interval for measurement in measurements):
        return {}
    low, high = zip(*(measurement.interval or (np.nan, np.nan) for measurement in measurements), strict=True)
    axes.fill_between(steps, low, high, color=colour, alpha=0.18, lw=0)
    key: Key = {"95% interval": Patch(color=MUTED, alpha=0.3, lw=0)}
    ceilings = np.array([measurement.ceiling for measurement in measurements], float)  # None is a gap
    if np.isfinite(ceilings).any():
        axes.plot(steps, ceilings, color=colour, lw=0.7, ls=":", label=f"{probe}, ceiling")
        key["ceiling"] = Line2D([], [], color=MUTED, lw=0.7, ls=":")
    return key


def _panels(quantities: Sequence[str], lines: int) -> tuple[Canvas, Panels]:
    figure, panels = stacked(0.55 + 1.1 * len(quantities) + 0.03 * lines, "step", quantities)
    for axes in panels:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:,.0f}")
    return figure, dict(zip(quantities, panels, strict=True))
