"""Tasks learned in turn: the strategies side by side, the paper's claims, and the edges that each task lost."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from wirework.pages.groups import Labels
from wirework.pages.plots.forgetting import plot_accuracy, plot_decay, plot_trade
from wirework.pages.sections import Chapter, Section, figure_section, made_section, notes_of, table_section, title_of
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section
from wirework.papers.forgetting.result import Forgetting
from wirework.papers.forgetting.tables import tables

EDGES = 4
COLOURS = (
    "Here and on the map, blue means that an edge's signed share of the circuit rose after the task was learned, and "
    "orange that it fell. Neither says whether the edge helps: one that came to hurt less is blue."
)
LATER_TABLES = ("stability", "decay", "warnings", "ablation", "vector", "rows", "check")


def chapter(result: Forgetting, labels: Labels) -> Chapter:
    shown = {name: table_section(*table) for name, table in tables(result.runs).items()}
    name = result.baseline[0].strategy
    seeds = "Lines are means over seeds, and bands their range."
    trade = "One mark for each strategy and seed. A good defence is at the top left."
    decay = f"Each earlier task under {name}, from when it was learned. A dotted line starts a new task. {seeds}"
    sections = [
        shown["scores"],
        figure_section("New tasks against old", trade, plot_trade(result.runs), "The first table, drawn."),
        replace(shown["claims"], template="claims.html"),
        figure_section("Each task's accuracy", seeds, plot_accuracy(result.runs), "The next table, drawn."),
        shown["accuracy"],
        shown["three ways"],
        shown["skill"],
        figure_section("When it was forgotten", decay, plot_decay(result.baseline), "The next tables sum this up."),
        *(shown[key] for key in LATER_TABLES if key in shown),
        *_lost_edges(result, labels),
        made_section({"": result.made}),
    ]
    return Chapter(title_of("Forgetting", result.made), result.finding, notes_of(result.made), sections)


def figures(result: Forgetting, labels: Labels, edges: int) -> dict[str, Figure]:
    runs = result.runs
    return {"accuracy": plot_accuracy(runs), "decay": plot_decay(result.baseline), "trade": plot_trade(runs)}


def _lost_edges(result: Forgetting, labels: Labels) -> list[Section]:
    run = result.baseline[0]
    views = []
    for task in run.old:
        then, end = result.circuits(task)
        before, after = (circuit.scores / (np.abs(circuit.scores).sum() or 1) for circuit in (then, end))
        shift = replace(end, scores=after - before)
        change = View(f"{task}: the change", shift, "change in share", "gained", "lost", COLOURS)
        views += [change, View(f"{task}: just learned", then), View(f"{task}: at the end", end)]
    rows = [
        [f"{task}: {edge['edge']}", f"{edge['then']:z.2%}", f"{edge['now']:z.2%}"]
        for task, edges in run.milestones[-1]["lost_edges"].items()
        for edge in edges[:EDGES]
    ]
    lead = f"Under {run.strategy}, seed {run.seed}. Each score is a share of the circuit's total size; positive helps."
    return [
        table_section("The edges that each task lost", lead, ["task: edge", "just learned", "at the end"], rows),
        viewer_section("The circuits", views, labels),
    ]
