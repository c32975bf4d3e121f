"""What training gained against what it damaged, and the model's replies over the steps."""

from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from wirework.assistant.monitor.history import History
from wirework.assistant.summary import estimate
from wirework.pages.palette import INK, LINES, MUTED, PALE
from wirework.pages.plots.canvas import SMALL, Canvas, add_legend, column, stacked

LABELLED = 8
"""The most points that are labelled with their step."""
SHARES = {"right": "right", "stopped": "stop", "label": "just a label", "loops": "loop"}


def plot_gain(history: History) -> Canvas:
    """Draw each milestone's fall in the task's loss against its damage, joined in the order of training."""
    choice = history.choice
    keep = choice.keep if choice.unharmed else None
    losses = [(one, one.learned.loss) for one in history.compared if one.learned]
    changes = [history.rules.diff(history.compared[0].snapshot, one.snapshot) for one, _ in losses]
    points = [(change.damage, losses[0][1] - loss) for change, (_, loss) in zip(changes, losses, strict=True)]
    across = "damage: divergence from the base" if history.diff.replies else "damage: mean rise in the probes' loss"
    figure, axes = column(2.3, across, "gain: fall in the task's loss")
    axes.grid(True, color=PALE, lw=0.5)
    axes.margins(0.1)
    axes.plot(*zip(*points, strict=True), color=MUTED, lw=0.7)
    key: dict[str, Artist] = {}
    for number, ((milestone, _), point) in enumerate(zip(losses, points, strict=True)):
        is_harmed = number > 0 and not changes[number].passed
        name, marker, colour = ("harmed", "X", LINES[1]) if is_harmed else ("unharmed", "o", LINES[0])
        (key[name],) = axes.plot(*point, marker=marker, color=colour, ms=4, ls="", label=milestone.label)
        if milestone is keep:
            (key["to keep"],) = axes.plot(*point, marker="o", mfc="none", mec=INK, mew=0.7, ms=9, ls="")
        if milestone is keep or number % (len(points) // LABELLED + 1) == 0:
            axes.annotate(f"{milestone.step:,}", point, (4, -8), textcoords="offset points", fontsize=SMALL, color=INK)
    add_legend(figure, [(handle, name) for name, handle in key.items()], columns=3)
    return figure


def plot_replies(history: History) -> Canvas:
    """Draw the divergence with its interval, and where replies were generated, the shares of them."""
    read = [one for one in history.milestones if one.replies]
    is_generated = estimate(read[-1].replies, "stopped") is not None
    figure, panels = stacked(2.8 if is_generated else 1.7, "step", ["divergence", "replies"][: 1 + is_generated])
    key: list[tuple[Artist, str]] = []
    for number, name in enumerate(["divergence", *(SHARES if is_generated else ())]):
        found = {one.step: own for one in read if (own := estimate(one.replies, name))}
        if not found:
            continue
        axes, colour = panels[min(number, 1)], LINES[number - 1] if number else INK
        means = [own.mean for own in found.values()]
        (line,) = axes.plot(list(found), means, color=colour, lw=1, marker="o", ms=2, label=SHARES.get(name, name))
        low, high = zip(*(own.interval or (own.mean, own.mean) for own in found.values()), strict=True)
        axes.fill_between(list(found), low, high, color=colour, alpha=0.12, lw=0)
        if number:
            key.append((line, SHARES[name]))
    panels[0].axhline(history.rules.tolerance.divergence, color=MUTED, lw=0.6, ls=(0, (4, 3)))
    panels[0].xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if is_generated:
        panels[1].set_ylim(-0.04, 1.04)
        panels[1].yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, [*key, (Line2D([], [], color=MUTED, lw=0.6, ls=(0, (4, 3))), "tolerance")], columns=3)
    return figure
