"""Gain against damage for every candidate of a repair, and where the damage lies by layer."""

from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator, PercentFormatter

from wirework.assistant.location import Location
from wirework.assistant.repair.result import Repair
from wirework.pages.palette import INK, LINES, NEGATIVE, PALE, POSITIVE
from wirework.pages.plots.canvas import Canvas, add_legend, column

MARKERS = "os^vD"


def plot_candidates(repair: Repair) -> Canvas:
    """With no task, the size of the change that is left stands in for the gain."""
    base, tuned, *trials = repair.trials
    has_task = base.loss is not None
    up = "gain: fall in the task's loss" if has_task else "share of the weight change that is left"
    figure, axes = column(2.7, "damage: divergence from the base", up)
    points = {
        one: (one.damage, (base.loss or 0) - (one.loss or 0) if has_task else one.size / tuned.size)
        for one in repair.trials
        if one.loss is not None or not has_task
    }
    key: dict[str, Artist] = {}
    (key[tuned.candidate],) = axes.plot(*points[tuned], "X", color=INK, ms=5, label=tuned.candidate)
    (key[base.candidate],) = axes.plot(*points[base], "P", color=INK, ms=5, label=base.candidate)
    for number, name in enumerate(dict.fromkeys(one.name for one in trials)):
        if own := sorted(points[one] for one in trials if one.name == name and one in points):
            style = {"marker": MARKERS[number % len(MARKERS)], "color": LINES[number], "ms": 3, "lw": 0.7}
            (key[name],) = axes.plot(*zip(*own, strict=True), label=name, **style)  # type: ignore[arg-type]
    if repair.chosen:
        (key["chosen"],) = axes.plot(*points[repair.chosen], "o", mfc="none", mec=INK, mew=0.7, ms=9)
    axes.grid(True, color=PALE, lw=0.5)
    axes.margins(0.08)
    add_legend(figure, [(handle, name) for name, handle in key.items()], columns=2)
    return figure


def plot_layers(location: Location) -> Canvas:
    layers = [one for one in location.layers if one.name.isdecimal()]
    figure, axes = column(1.9, "layer", "share of the whole")
    key: list[tuple[Artist, str]] = []
    for name, colour in {"damage": NEGATIVE, "gain": POSITIVE}.items():
        if whole := getattr(location.whole, name):
            shares = [getattr(one, name) / whole for one in layers]
            numbers = [int(one.name) for one in layers]
            (line,) = axes.plot(numbers, shares, "o-", color=colour, lw=1, ms=2.5, label=name)
            key.append((line, name))
    axes.grid(True, color=PALE, lw=0.5)
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, key, columns=2)
    return figure
