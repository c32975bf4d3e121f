"""A circuit whose nodes were explained."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from wirework.explaining.result import LOOKS_AT, Explanation, looks_at
from wirework.pages.groups import Labels
from wirework.pages.kinds import circuit
from wirework.pages.plots.scores import plot_logit_parts
from wirework.pages.sections import Chapter, figure_section, made_section, notes_of, title_of, words_section
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section
from wirework.text import on_one_line, printable


def chapter(result: Explanation, labels: Labels) -> Chapter:
    explained = {node["name"]: _explained(result, node) for node in result.nodes}
    viewer = viewer_section(
        "The circuit", [View("", result.circuit)], labels or _own_labels(result), explained=explained
    )
    tables, example = result.tables(), result.examples[0]
    lead = (
        "Choose a node to see it on real rows, where blue helps and orange hurts. What it adds is a mean over all "
        f"rows. The tokens are those of the row {''.join(example['tokens'])!r}, answered {example['answer']!r}. "
        f"{LOOKS_AT}"
    )
    header, rows = tables["nodes"]
    sections = [
        viewer,
        words_section("What the main nodes do", lead, header, [[[name], *rest] for name, *rest in rows]),
    ]
    if result.labels:
        lead = (
            "Every head of the model is tested on repeated random tokens. Only the main nodes are tested for copying."
        )
        heads = [[label, names] for label, names in result.labels.items()]
        sections.append(words_section("Heads by label", lead, ["label", "heads"], heads))
    if result.logit_parts:
        lead = "What each node adds directly, as a mean over rows. The parts sum to the logit, less the mean logit."
        figure = plot_logit_parts(result.logit_parts)
        sections.append(figure_section("The answer's logit", lead, figure, "Its numbers are in the table above."))
    if result.failures:
        lead = (
            "The model is right on these, and the circuit alone is not. Where a row has wrong answers, to be right is "
            "to beat them, even if another token is likelier still. p is the probability of a right answer."
        )
        sections.append(words_section("Where the circuit fails", lead, *tables["failures"]))
    sections.append(made_section({"Explained": result.made, "Found": result.circuit.made}))
    return Chapter(title_of("Explanation of a circuit", result.made), result.finding, notes_of(result.made), sections)


def figures(result: Explanation, labels: Labels, edges: int) -> dict[str, Figure]:
    drawn = circuit.figures(result.circuit, labels or _own_labels(result), edges)
    if result.logit_parts:
        drawn["logit"] = plot_logit_parts(result.logit_parts)
    return drawn


def _own_labels(result: Explanation) -> Labels:
    """A head takes the colour of its first label, so those about the task's own rows come first."""
    return dict(sorted(result.labels.items(), key=lambda item: not item[0].startswith("copy")))


def _explained(result: Explanation, node: Mapping[str, Any]) -> dict[str, Any]:
    facts = [f"{label.capitalize()}. {evidence}" for label, evidence in node["labels"].items()]
    if node["logit"] is not None:
        error = "" if node["logit_error"] is None else f" ±{node['logit_error']:.2f}"
        lead = "" if node["lead"] is None else f", and {node['lead']:+z.2f} to its lead over a wrong one"
        facts.append(f"It adds {node['logit']:+z.2f}{error} to the answer's logit{lead}.")
    rows = [
        {
            **own,
            "tokens": list(map(on_one_line, example["tokens"])),
            "looks_at": own["attention"] and printable(looks_at(example["tokens"], own["attention"])),
            "answer": printable(example["answer"]),
            "promotes": list(map(on_one_line, own["promotes"])),
        }
        for own, example in zip(node["rows"], result.examples, strict=True)
    ]
    return {"facts": facts, "rows": rows}
