"""Stability: its figures, the matrix between subtasks, and each subtask's circuit."""

import numpy as np
from matplotlib.figure import Figure

from wirework.pages.groups import Labels
from wirework.pages.kinds import circuit
from wirework.pages.matrix import Matrix, matrix_section
from wirework.pages.plots.agreement import plot_agreement
from wirework.pages.sections import (
    Chapter,
    Fact,
    facts_section,
    made_section,
    notes_of,
    table_section,
    title_of,
)
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section
from wirework.similarity.kernels import strongest_count
from wirework.similarity.result import HEADER, Stability, subtask_rows

KERNELS = {"spearman": "rank correlation", "cosine": "cosine similarity", "overlap": "top-edge overlap"}


def chapter(result: Stability, labels: Labels) -> Chapter:
    matrix = _matrix(result)
    views = [View("All subtasks together", result.circuit)]
    views += [View(name, result.circuits[name]) for name in matrix.names]
    lead = "Subtasks with similar circuits sit side by side. Choose a row's name to see its circuit."
    header = [name.capitalize() for name in HEADER]
    rows = sorted(subtask_rows(result), key=lambda row: matrix.names.index(row[0]))
    sections = [
        facts_section(_facts(result, matrix.quantity)),
        matrix_section("Agreement between subtasks", lead, matrix, first_view=1),
        viewer_section("The circuits", views, labels, choice="Subtask"),
        table_section(
            "The subtasks",
            "Each one's size, and its mean agreement with the others.",
            header,
            rows,
        ),
        made_section({"": result.made}),
    ]
    return Chapter(title_of("Stability", result.made), result.finding, notes_of(result.made), sections)


def figures(result: Stability, labels: Labels, edges: int) -> dict[str, Figure]:
    return {**circuit.figures(result.circuit, labels, edges), "subtasks": plot_agreement(_matrix(result))}


def _matrix(result: Stability) -> Matrix:
    numbers = {name: number for number, name in enumerate(result.subtasks)}
    order = [numbers[name] for cluster in result.clusters for name in cluster]
    quantity = KERNELS.get(str(result.made.get("kernel")), "agreement")
    return Matrix(result.clusters, np.array(result.matrix)[np.ix_(order, order)], "subtask", quantity)


def _ceiling(result: Stability) -> Fact:
    if result.ceiling is None:
        return Fact("Ceiling", f"{result.stability:z.2f}", "Random halves are their own ceiling.")
    meaning = "The stability of random subtasks of the same sizes. Chance can exceed it."
    return Fact("Ceiling", f"{result.ceiling:z.2f}", meaning)


def _facts(result: Stability, quantity: str) -> list[Fact]:
    low, high = result.interval
    facts = [
        Fact(
            "Stability",
            f"{result.stability:z.2f}",
            f"The mean {quantity} between two subtasks' circuits. Identical circuits give 1.",
        ),
        _ceiling(result),
        Fact(
            "95% interval",
            f"{low:z.2f} to {high:z.2f}",
            "For the stability expected at this sample size. More rows tend to raise it.",
        ),
    ]
    if result.overlap is not None:
        count = strongest_count(result.circuit.graph.size)
        meaning = f"The share of their {count:,} strongest edges that two subtasks have in common."
        facts.insert(0, Fact("Overlap", f"{result.overlap:.0%}", meaning))
    if result.p_value is not None:
        meaning = "Small when these subtasks differ more than random ones do."
        facts.append(Fact("p-value", f"{result.p_value:.3f}", meaning))
    return facts
