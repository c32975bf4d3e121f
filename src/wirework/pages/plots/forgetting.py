"""Figures of tasks learned in turn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from wirework.pages.palette import LINES, MUTED
from wirework.pages.plots.canvas import PLAIN, Canvas, add_legend, shorten, stacked
from wirework.papers.forgetting.claims import Runs
from wirework.papers.forgetting.scores import Run

QUANTITIES = {
    "probe_accuracy": "probe accuracy",
    "stability": "stability",
    "retention": "retention",
    "fv_drift": "FV drift",
    "loss": "probe loss",
}


def plot_decay(runs: Sequence[Run]) -> Canvas:
    """Draw each earlier task from when it was learned: the mean over seeds, and their range."""
    figure, panels = _panels(list(QUANTITIES.values()), "training step", 0.72, len(runs[0].old))
    key = {}
    for number, task in enumerate(runs[0].old):
        timelines = [dict(run.timeline(task)) for run in runs]
        steps = [step for step in timelines[0] if all(step in own for own in timelines)]
        style = _style(number, task)
        style["ms"] = 2 if len(steps) < 12 else 0
        for quantity, axes in zip(QUANTITIES, panels, strict=True):
            values = [[timeline[step][quantity] for step in steps] for timeline in timelines]
            key[task] = _line(axes, steps, values, style)
    for axes in panels:
        for milestone in runs[0].milestones[min(runs[0].learned.values()) : -1]:
            axes.axvline(milestone["step"], color=MUTED, lw=0.5, ls=":")
    panels[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _as_shares(panels[0])
    add_legend(figure, [(line, task) for task, line in key.items()], columns=3)
    return figure


def plot_accuracy(runs: Runs) -> Canvas:
    """Draw accuracy with a panel for each task, and a line for each strategy."""
    first = next(iter(runs.values()))[0]
    figure, panels = _panels([shorten(task, 0.6) for task in first.learned], "after learning", 0.8, len(runs))
    key = {}
    places = range(len(first.milestones))
    for task, axes in zip(first.learned, panels, strict=True):
        axes.axhline(first.milestones[0]["tasks"][task]["majority"], color=MUTED, lw=0.5, ls=(0, (4, 3)))
        for number, (name, own) in enumerate(runs.items()):
            values = [[milestone["tasks"][task]["accuracy"] for milestone in run.milestones] for run in own]
            key[name] = _line(axes, places, values, _style(number, name))
        _as_shares(axes)
    names = ["nothing", *(shorten(task, 2.6 / len(places)) for task, at in first.learned.items() if at)]
    panels[-1].set_xticks(places, names, **PLAIN)
    add_legend(figure, [*((line, name) for name, line in key.items()), (axes.lines[0], "majority")], columns=2)
    return figure


def plot_trade(runs: Runs) -> Canvas:
    """Draw a mark for each run, by what it lost and what it gained. The best are at the top left."""
    figure, (axes,) = _panels(["accuracy gained on new tasks"], "accuracy lost on earlier tasks", 1.7, len(runs))
    key = []
    for number, (name, own) in enumerate(runs.items()):
        lost, gained = ([run.scores()[score] for run in own] for score in ("forgetting", "new_task_gain"))
        style: dict[str, Any] = _style(number, name) | {"ls": "", "ms": 4, "alpha": 0.8}
        (marks,) = axes.plot(np.array(lost), np.array(gained), **style)
        key.append((marks, name))
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    add_legend(figure, key, columns=2)
    return figure


def _style(number: int, label: str) -> dict[str, Any]:
    colours = (*LINES, "#8c510a", "#999933")
    colour, marker = colours[number % len(colours)], "os^Dv<>PX"[number % 9]
    return {"color": colour, "marker": marker, "ms": 2.5, "mew": 0, "lw": 0.9, "label": label}


def _line(axes: Axes, places: Sequence[int], values: Sequence[Sequence[float]], style: Mapping[str, Any]) -> Artist:
    axes.fill_between(places, np.min(values, 0), np.max(values, 0), color=style["color"], alpha=0.13, lw=0)
    return axes.plot(places, np.mean(values, 0), **style)[0]


def _as_shares(axes: Axes) -> None:
    axes.set_ylim(-0.05, 1.05)
    axes.set_yticks([0, 0.5, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _panels(names: Sequence[str], x: str, height: float, lines: int) -> tuple[Canvas, list[Axes]]:
    """Return stacked panels that are each `height` inches tall, with room for a legend of `lines`."""
    return stacked(0.4 + height * len(names) + 0.06 * lines, x, names)
