"""The figures of a study of skills. Each has a small panel for each skill or method, two to a row."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from wirework.pages.palette import GREEN, INK, MUTED, NEGATIVE, PALE, POSITIVE, YELLOW
from wirework.pages.plots.canvas import NORMAL, PLAIN, SMALL, Canvas, add_legend, blank, shorten

TEXTS = {"original": (NEGATIVE, "o"), "background": (GREEN, "s"), "self": (YELLOW, "^")}


def plot_layers(by_method: Mapping[str, Mapping[str, Sequence[int]]]) -> Canvas:
    """Draw the skill-path paper's Figure 4: a row for each skill, whose dots' areas sum to one."""
    skills = list(next(iter(by_method.values())))
    height = 0.35 + 0.15 * len(skills)
    figure, panels = _panels(list(by_method), "layer of the receiver", "", height, across=1)
    for axes, layers in zip(panels, by_method.values(), strict=True):
        for row, counts in enumerate(map(np.array, layers.values())):
            if counts.any():
                places = np.arange(len(counts))
                axes.scatter(places, np.full(len(counts), row), 200 * counts / counts.sum(), POSITIVE, lw=0, alpha=0.75)
                axes.scatter([places @ counts / counts.sum()], [row], 50, NEGATIVE, marker="|", lw=1.2)
        axes.set_yticks(range(len(skills)), [shorten(name, 0.9) for name in skills], **PLAIN)
        axes.set(xlim=(-0.6, len(counts) - 0.4), ylim=(len(skills) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    _legend(figure, {"share of edges": (POSITIVE, "o"), "mean layer": (NEGATIVE, "|")}, "none")
    return figure


def plot_densities(densities: Mapping[str, Any]) -> Canvas:
    styles = {**TEXTS, "skill": (POSITIVE, "D")}
    figure, panels = _panels(list(densities), "effect", "one-edge paths")
    for axes, own in zip(panels, densities.values(), strict=True):
        for name, (colour, marker) in styles.items():
            counts = own["histograms"][name]
            effects = np.linspace(0, 1, len(counts))
            axes.plot(effects[1:], counts[1:], color=colour, marker=marker, ms=2, lw=0.8, label=name)
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        highest = max(max(counts[1:]) for counts in own["histograms"].values())
        axes.set(xlim=(0.05, 1.05), ylim=(-0.2, 2 * max(1, highest)))
    _legend(figure, styles)
    return figure


def plot_outputs(maps: Mapping[str, Mapping[str, Any]]) -> Canvas:
    """Draw the skill-path paper's Figure 3: a t-SNE map of the outputs on each kind of text."""
    styles = {**TEXTS, "removed": (POSITIVE, "D")}
    figure, panels = _panels(list(maps), "t-SNE, first axis", "t-SNE, second axis", 1.4)
    for axes, points in zip(panels, maps.values(), strict=True):
        for name, (colour, marker) in styles.items():
            x, y = np.transpose(points[name])
            axes.scatter(x, y, 5, colour, marker=marker, lw=0, alpha=0.75)
        axes.set(xticks=[], yticks=[])
    _legend(figure, {**TEXTS, "paths removed": styles["removed"]}, "none")
    return figure


def plot_checkpoints(checkpoints: Sequence[Mapping[str, Any]]) -> Canvas:
    """Draw each skill's accuracy beside its paths, over the checkpoints."""
    skills = list(checkpoints[0]["skills"])
    places = np.arange(len(checkpoints))
    titles = [f"{shorten(name, 0.8)}: {what}" for name in skills for what in ("accuracy", "paths")]
    steps = [point["step"] for point in checkpoints]
    label = "step"
    if None in steps:
        steps = list(range(1, len(checkpoints) + 1))
        label = "checkpoint, in order"
    figure, panels = _panels(titles, label, "")
    curve: dict[str, Any] = {"color": INK, "marker": "o", "ms": 2, "lw": 0.8}
    for name, left, right in zip(skills, panels[::2], panels[1::2], strict=True):
        own = [point["skills"][name] for point in checkpoints]
        left.plot(places, np.array([skill["accuracy"] for skill in own], float), label="accuracy", **curve)
        left.set_ylim(-0.04, 1.04)
        if own[0]["accuracy"] is None:
            left.text(0.5, 0.5, "no answers given", ha="center", fontsize=SMALL, color=MUTED, transform=left.transAxes)
        right.bar(places, [len(skill["gained"]) for skill in own], 0.6, color=POSITIVE)
        right.bar(places, [-len(skill["lost"]) for skill in own], 0.6, color=NEGATIVE)
        right.plot(places, [skill["minimal_count"] for skill in own], label="minimal paths", **curve)
        right.set_ylim(min(right.get_ylim()[0], -0.2), max(right.get_ylim()[1], 1))
        right.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    shown = places[:: math.ceil(len(places) / 5)]
    for axes in panels:
        axes.set_xticks(shown)
        axes.xaxis.set_major_formatter(lambda place, _: str(steps[round(place)]))
    styles = {"minimal paths": (INK, "o")}
    for change, colour in {"gained": POSITIVE, "lost": NEGATIVE}.items():
        if any(skill[change] for point in checkpoints for skill in point["skills"].values()):
            styles[change] = (colour, "s")
    _legend(figure, styles, "none")
    return figure


def _panels(titles: Sequence[str], x: str, y: str, height: float = 1.05, across: int = 2) -> tuple[Canvas, list[Axes]]:
    across = min(across, len(titles))
    rows = math.ceil(len(titles) / across)
    figure = blank(rows * height + 0.5)
    panels = [figure.add_subplot(rows, across, number + 1) for number in range(len(titles))]
    for number, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.set_title(shorten(title, 2.8 / across), fontsize=NORMAL, color=INK, pad=2, **PLAIN)
        if number >= len(titles) - across:
            axes.set_xlabel(x, fontsize=NORMAL, color=INK)
        if number % across == 0:
            axes.set_ylabel(y, fontsize=NORMAL, color=INK)
        axes.spines[:].set_color(PALE)
        axes.tick_params(which="both", labelsize=SMALL, length=2, width=0.5, pad=1.5, color=MUTED, labelcolor=INK)
    return figure, panels


def _legend(figure: Canvas, styles: Mapping[str, tuple[str, str]], line: str = "solid") -> None:
    entries = [
        (Line2D([], [], color=colour, marker=marker, ms=3, lw=0.8, ls=line), name)
        for name, (colour, marker) in styles.items()
    ]
    columns = 3 if len(styles) == 3 else 2
    add_legend(figure, entries, columns)
