"""Two circuits: how far they agree, and where they differ."""

from matplotlib.figure import Figure

from wirework.circuit.circuit import Circuit
from wirework.pages.groups import Labels
from wirework.pages.plots.difference import plot_difference
from wirework.pages.plots.heads import plot_heads
from wirework.pages.plots.wiring import plot_wiring
from wirework.pages.sections import Chapter, Fact, Section, facts_section, figure_section, made_section, notes_of
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section
from wirework.similarity.comparison import Comparison, compared_scores

CHANGES = 12
COLOURS = (
    "Here and on the map, blue means a higher score in the second circuit, and orange a higher score in the first. "
    "Neither says whether the edge helps: one that hurts less in the second is blue."
)


def chapter(result: Comparison, labels: Labels) -> Chapter:
    first, second = _names(result)
    views = [View(first, result.first), View(second, result.second)]
    sections = [facts_section(_facts(result))]
    if result.ranked:
        sections.append(_largest_differences(result))
        sections.append(viewer_section("The circuits and their difference", [_difference(result), *views], labels))
    else:
        sections.append(viewer_section("The circuits", views, labels))
    sections.append(made_section({"First": result.first.made, "Second": result.second.made}))
    notes = [f"First circuit: {note}" for note in notes_of(result.first.made)]
    notes += [f"Second circuit: {note}" for note in notes_of(result.second.made)]
    metrics = {str(made["metric"]) for made in (result.first.made, result.second.made) if "metric" in made}
    if len(metrics) > 1:
        notes.append("The metrics differ, so the two circuits' scores are in different units.")
    return Chapter(f"Two circuits compared: {first} and {second}", result.finding, notes, sections)


def figures(result: Comparison, labels: Labels, edges: int) -> dict[str, Figure]:
    view = _difference(result)
    return {
        "circuit": plot_wiring(view, labels, edges),
        "heads": plot_heads(view, labels),
        "difference": plot_difference(result.differences(min(edges, CHANGES)), _names(result)),
    }


def _largest_differences(result: Comparison) -> Section:
    changes = result.differences(CHANGES)
    described = "; ".join(f"{row['edge']}: {row['first']:+z.3g}, then {row['second']:+z.3g}" for row in changes)
    lead = "The edges whose scores differ most, with their score in each circuit."
    return figure_section("The largest differences", lead, plot_difference(changes, _names(result)), described)


def _difference(result: Comparison) -> View:
    first, second = result.first, result.second
    before, after = compared_scores(result)
    change = Circuit(first.graph, after - before, (first.kept | second.kept) & (before != after))
    return View("second minus first", change, "difference", "higher in second", "higher in first", COLOURS)


def _names(result: Comparison) -> tuple[str, str]:
    """Name each circuit by the first thing in its making that tells it from the other."""
    first, second = result.first.made, result.second.made
    for key in ("data", "model", "method", "metric"):
        if first.get(key) and second.get(key) and first[key] != second[key]:
            return f"first ({first[key]})", f"second ({second[key]})"
    return "first", "second"


def _facts(result: Comparison) -> list[Fact]:
    shared = f"The share of each circuit's {result.top} strongest edges that are among the other's."
    facts = [
        Fact("Rank correlation", f"{result.spearman:z.2f}", "Spearman's, over all edges. Weak ones count too."),
        Fact("Cosine", f"{result.cosine:z.2f}", "Between the two sets of scores. The strongest edges decide it."),
        Fact("Overlap", f"{result.overlap:.0%}", shared),
    ]
    if not result.pruned:
        return facts  # precision and recall would both be a meaningless 100%
    shares = [
        ("Precision", result.precision, "The share of the first circuit's kept edges that the second keeps."),
        ("Recall", result.recall, "The share of the second circuit's kept edges that the first keeps."),
        ("Head precision", result.head_precision, "The share of the first circuit's heads that the second has."),
        ("Head recall", result.head_recall, "The share of the second circuit's heads that the first has."),
    ]
    kept = [Fact(name, f"{share:.0%}", meaning) for name, share, meaning in shares if share is not None]
    return facts + kept if result.ranked else kept
