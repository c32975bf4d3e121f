"""One circuit."""

from dataclasses import replace
from itertools import compress

import numpy as np
from matplotlib.figure import Figure

from wirework.circuit.circuit import Circuit, is_ranked, provenance
from wirework.pages.groups import Labels
from wirework.pages.plots.heads import plot_heads
from wirework.pages.plots.scores import BARS, plot_edges
from wirework.pages.plots.wiring import plot_wiring
from wirework.pages.sections import Chapter, figure_section, made_section, notes_of, title_of
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section


def chapter(result: Circuit, labels: Labels) -> Chapter:
    view = View("", result)
    sections = [viewer_section("The circuit", [view], labels), made_section({"": result.made})]
    if result.errors is not None and len(result):
        lead = "The bars reach two standard errors each way, from the spread over chunks of rows."
        sections.insert(
            1, figure_section("The strongest edges", lead, plot_edges(view, BARS), "They are listed above.")
        )
    return Chapter(title_of("Circuit", result.made), finding(result), notes_of(result.made), sections)


def figures(result: Circuit, labels: Labels, edges: int) -> dict[str, Figure]:
    view = View("", result)
    drawn: dict[str, Figure] = {"circuit": plot_wiring(view, labels, edges), "heads": plot_heads(view, labels)}
    if result.errors is not None and len(result):
        drawn["edges"] = plot_edges(view, edges)
    return drawn


def finding(circuit: Circuit) -> str:
    """Say where the scores lie. That is no claim that the circuit alone does the task."""
    sizes = np.abs(circuit.scores, dtype=np.float64)
    size = circuit.graph.size
    kept = len(circuit)
    if not kept:
        return f"This circuit keeps none of the model's {size:,} edges."
    if not sizes[circuit.kept].any():
        return f"This circuit keeps {kept:,} of the model's {size:,} edges, and each has a score of zero."
    if not is_ranked(circuit):
        heads = _head_totals(circuit)
        return f"This circuit keeps {kept:,} of the model's {size:,} edges, among {len(heads)} heads. It has no scores."
    if provenance(circuit).score_is:
        return f"This circuit keeps {kept:,} of the model's {size:,} edges, by a search{_strongest_heads(circuit)}."
    if kept < size:
        share = sizes[circuit.kept].sum() / sizes.sum()
        carried = f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{share:.2%}"
        return (
            f"This circuit keeps {kept:,} of the model's {size:,} edges, "
            f"with {carried} of the total score magnitude{_strongest_heads(circuit)}."
        )
    half = np.searchsorted(np.sort(sizes)[::-1].cumsum(), sizes.sum() / 2) + 1
    return (
        f"Half of the total score magnitude lies on {half:,} of the model's {size:,} edges{_strongest_heads(circuit)}."
    )


def _strongest_heads(circuit: Circuit) -> str:
    """Name the heads that send most by magnitude. Signed totals hide those whose edges cancel: name movers do."""
    sent = _head_totals(replace(circuit, scores=np.abs(circuit.scores)))
    names = [name for name, total in sent.items() if total][:3]
    if len(names) > 1:
        return f"; among heads, {', '.join(names[:-1])} and {names[-1]} send the most"
    return f"; among heads, {names[0]} sends the most" if names else ""


def _head_totals(circuit: Circuit) -> dict[str, float]:
    heads = set(compress(circuit.graph.nodes, circuit.graph.having("head")))
    return {name: total for name, total in circuit.nodes().items() if name in heads}
