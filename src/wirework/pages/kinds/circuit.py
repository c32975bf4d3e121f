"""One circuit."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from wirework.circuit.circuit import Circuit, is_ranked, provenance
from wirework.pages.groups import Labels
from wirework.pages.plots.heads import plot_heads
from wirework.pages.plots.wiring import plot_wiring
from wirework.pages.sections import Chapter, made_section, notes_of, title_of
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section


def chapter(result: Circuit, labels: Labels) -> Chapter:
    sections = [viewer_section("The circuit", [View("", result)], labels), made_section({"": result.made})]
    return Chapter(title_of("Circuit", result.made), finding(result), notes_of(result.made), sections)


def figures(result: Circuit, labels: Labels, edges: int) -> dict[str, Figure]:
    view = View("", result)
    return {"circuit": plot_wiring(view, labels, edges), "heads": plot_heads(view, labels)}


def finding(circuit: Circuit) -> str:
    """Where the scores are. That is no claim that the circuit alone does the task."""
    sizes, size, kept = np.abs(circuit.scores, dtype=np.float64), circuit.graph.size, len(circuit)
    if not kept:
        return f"This circuit keeps none of the model's {size:,} edges."
    if not sizes[circuit.kept].any():
        return f"This circuit keeps {kept:,} of the model's {size:,} edges, and each has a score of zero."
    if not is_ranked(circuit):
        heads = [name for name in circuit.nodes() if name.startswith("a")]
        return f"This circuit keeps {kept:,} of the model's {size:,} edges, among {len(heads)} heads. It has no scores."
    if provenance(circuit).is_learned:
        return f"This circuit keeps {kept:,} of the model's {size:,} edges, by learned masks{_leaders(circuit)}."
    if kept < size:
        share = sizes[circuit.kept].sum() / sizes.sum()
        carried = f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{share:.2%}"
        return (
            f"This circuit keeps {kept:,} of the model's {size:,} edges, "
            f"with {carried} of the total score magnitude{_leaders(circuit)}."
        )
    half = np.searchsorted(np.sort(sizes)[::-1].cumsum(), sizes.sum() / 2) + 1
    return f"Half of the total score magnitude lies on {half:,} of the model's {size:,} edges{_leaders(circuit)}."


def _leaders(circuit: Circuit) -> str:
    """By magnitude, since a signed total hides a head whose edges cancel: GPT-2's name movers do."""
    sent = replace(circuit, scores=np.abs(circuit.scores)).nodes()
    names = [name for name, total in sent.items() if name.startswith("a") and total][:3]
    if len(names) > 1:
        return f"; among heads, {', '.join(names[:-1])} and {names[-1]} send the most"
    return f"; among heads, {names[0]} sends the most" if names else ""
