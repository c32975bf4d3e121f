"""A circuit that was run: its faithfulness, beside random circuits'."""

from matplotlib.figure import Figure

from wirework.circuit.size import SIZE_CHOSEN
from wirework.discovery.evaluation import Evaluation
from wirework.pages.groups import Labels
from wirework.pages.kinds import circuit
from wirework.pages.plots.faithfulness import plot_faithfulness
from wirework.pages.sections import (
    Chapter,
    Fact,
    facts_section,
    figure_section,
    made_section,
    notes_of,
    table_section,
    title_of,
)
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section

TABLES = {
    "runs": (
        "The circuit and its controls",
        "The complement keeps all but the circuit's edges, or all but the heads of a list. Random ones are means.",
    ),
    "curves": ("The curves in numbers", "Faithfulness at each share of edges."),
    "exact": ("Exact scores", "The rise in loss when one edge alone is cut, beside the circuit's score for it."),
}


def chapter(result: Evaluation, labels: Labels) -> Chapter:
    sections = [facts_section(_facts(result))]
    if result.curves:
        lead = "The strongest edges are kept, by two rankings, and the rest are cut."
        described = "Its numbers are in a table below."
        sections.append(figure_section("Faithfulness by size", lead, plot_faithfulness(result), described))
    sections += [
        *(table_section(*TABLES[name], *content) for name, content in result.tables().items()),
        viewer_section("The circuit", [View("", result.circuit)], labels),
        made_section({"Evaluated": result.made, "Found": result.circuit.made}),
    ]
    return Chapter(title_of("Faithfulness of a circuit", result.made), result.finding, notes_of(result.made), sections)


def figures(result: Evaluation, labels: Labels, edges: int) -> dict[str, Figure]:
    drawn = circuit.figures(result.circuit, labels, edges)
    if result.curves:
        drawn["faithfulness"] = plot_faithfulness(result)
    return drawn


def _facts(result: Evaluation) -> list[Fact]:
    if result.by_accuracy:
        circuit, complement, full = (result.runs[name]["accuracy"] for name in ("circuit", "complement", "full"))
        guess = f" Guessing gives {result.chance:.2f}." if result.chance else ""
        return [
            Fact("Accuracy", f"{circuit:.2f}", f"With the circuit's edges alone. The whole model has {full:.2f}."),
            Fact("Complement's accuracy", f"{complement:.2f}", f"With all the other edges.{guess}"),
            Fact("Share of edges", f"{result.circuit.kept.mean():.1%}", f"Of {result.circuit.graph.size:,}."),
        ]
    kept = Fact("Faithfulness", f"{result.faithfulness:z.2f}", "0 is the model with every edge cut, and 1 with none.")
    if "agree_on" in result.made:
        meaning = "0 is the model's loss on random rows' prompts, and 1 its loss on each row's own."
        kept = Fact("Loss recovered", f"{result.faithfulness:z.2f}", meaning)
    if not result.curves:
        return [kept]
    cpr = f"The area under the signed curve. Higher is better, and random gives {result.random_cpr:z.2f}."
    cmd = f"The area between the magnitude curve and 1. Lower is better, and random gives {result.random_cmd:.2f}."
    areas = [
        Fact("Circuit performance ratio (CPR)", f"{result.cpr:z.2f}", cpr),
        Fact("Circuit-model distance (CMD)", f"{result.cmd:.2f}", cmd),
    ]
    if result.circuit.kept.all():  # its faithfulness is 1 by definition
        return areas
    edges, all_edges = len(result.circuit), result.circuit.graph.size
    if chosen := result.made.get(SIZE_CHOSEN):
        size = Fact("Edges needed", f"{edges:,}", f"Of {all_edges:,}, for a faithfulness of {chosen['target']}.")
    else:
        size = Fact("Edges", f"{edges:,}", f"Of {all_edges:,}.")
    return [size, kept, *areas]
