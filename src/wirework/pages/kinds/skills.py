"""Skill paths: the verdicts, each skill's graph, and the evidence."""

from matplotlib.figure import Figure

from wirework.pages import skill_tables as tables
from wirework.pages.groups import Labels
from wirework.pages.plots import skills as plots
from wirework.pages.plots.canvas import Canvas
from wirework.pages.plots.wiring import plot_wiring
from wirework.pages.sections import (
    Chapter,
    Fact,
    Section,
    facts_section,
    figure_section,
    made_section,
    table_section,
    title_of,
)
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section
from wirework.papers.skill_paths.claims import FEWEST_GROUPS
from wirework.papers.skill_paths.findings import shortened
from wirework.papers.skill_paths.result import Skills

CLAIMS = {
    "stratification": "a skill's paths lie deeper than those of the skills it builds on.",
    "inclusiveness": "a skill's paths hold the simpler skills' edges more often than the rest of its circuit does.",
}
FIGURES = {
    "checkpoints": ("Through training", "Each skill's accuracy beside its minimal paths, on the same samples."),
    "layers": ("Layers", "Where the edges of each skill's minimal paths arrive."),
    "outputs": ("Where the output goes", "Each point is the model's next-token distribution on one held-out sample."),
    "densities": ("Effects", "How many edges of the original circuits have each effect, and each skill effect."),
}


def chapter(result: Skills, labels: Labels) -> Chapter:
    found = result.findings
    drawn = _plots(result)
    header, rows = result.summary()

    def figure(name: str) -> Section | None:
        return figure_section(*FIGURES[name], drawn[name], FIGURES[name][1]) if name in drawn else None

    lead = (
        f"A skill path is a chain of at most {result.made['length']} edges that is whole in a group's original "
        f"circuit and in neither its background nor its self circuit, in more than {result.made['threshold']:.0%} of "
        "groups. No part of a minimal one is a skill path. The null has other samples of the skill as its background."
    )
    views = [
        View(f"{name}: {which} paths", skill.circuit(minimal))
        for which, minimal in {"minimal": True, "all": False}.items()
        for name, skill in sorted(result.skills.items(), key=lambda item: -len(item[1].minimal))
    ]
    views += [
        View(f"{name}: minimal paths of cluster {place}", shortened(cluster).circuit(minimal=True))
        for name in result.skills
        for place, cluster in enumerate(result.clusters(name), 1)
    ]
    sections = [
        facts_section([_verdict(result, claim) for claim in CLAIMS]),
        table_section("The skills", lead, [name.capitalize() for name in header], rows),
        tables.clusters(found),
        tables.cluster_members(found),
        figure("checkpoints"),
        tables.checkpoints(found),
        viewer_section("The skill graphs", views, labels, choice="Skill"),
        _leading_paths(result),
        tables.depths(found),
        figure("layers"),
        tables.overlaps(found),
        tables.methods(found, result.made["method"]),
        tables.nested(found),
        tables.receivers(found),
        tables.removals(found),
        tables.controls(found),
        figure("outputs"),
        tables.nearest(found),
        figure("densities"),
        tables.sweep(found),
        tables.variants(found),
        tables.mixed(found),
        tables.cases(found),
        tables.diagnosis(found),
        made_section({"": result.made}),
    ]
    shown = [section for section in sections if section and section.values.get("rows", True)]
    return Chapter(title_of("Skill paths", result.made), result.finding, result.notes, shown)


def figures(result: Skills, labels: Labels, edges: int) -> dict[str, Figure]:
    graphs = {
        f"graph {name}": plot_wiring(View(name, skill.circuit(minimal=True)), labels, edges)
        for name, skill in result.skills.items()
    }
    return {**graphs, **_plots(result)}


def _plots(result: Skills) -> dict[str, Canvas]:
    found = result.findings
    by_method = {result.made["method"]: found, **found["methods"]}
    drawn = {
        "layers": plots.plot_layers({name: own["stratification"]["layers"] for name, own in by_method.items()}),
        "densities": plots.plot_densities(found["densities"]),
    }
    if maps := {name: own["outputs"]["tsne"] for name, own in result.validation.items() if own["outputs"]["tsne"]}:
        drawn["outputs"] = plots.plot_outputs(maps)
    if found["checkpoints"]:
        drawn["checkpoints"] = plots.plot_checkpoints(found["checkpoints"])
    return drawn


def _verdict(result: Skills, claim: str) -> Fact:
    own = result.findings[claim]
    verdicts = [pair["verdict"] for pair in own["pairs"] if pair["verdict"]]
    if not verdicts:
        why = "No skill of this run builds on another, so there is nothing to test."
    elif min(skill.presence.groups for skill in result.skills.values()) < FEWEST_GROUPS:
        why = f"A skill needs {FEWEST_GROUPS} groups of samples to be judged."
    else:
        favour, against = verdicts.count("supported"), verdicts.count("contradicted")
        why = f"Pairs of skills tested: {len(verdicts)}. For it: {favour}. Against it: {against}."
    return Fact(claim.capitalize(), own["verdict"], f"The claim: {CLAIMS[claim]} {why}")


def _leading_paths(result: Skills) -> Section:
    rows = [
        [f"{name}: {tables.chain(path.edges)}", f"{path.effect:z.2f}", "{:z.2f} to {:z.2f}".format(*path.interval)]
        for name, skill in result.skills.items()
        for path in skill.paths(tables.LISTED, minimal=True)
    ]
    lead = f"Up to {tables.LISTED} minimal paths of each skill, by effect and then strength. skills.json lists all."
    return table_section("The leading paths", lead, ["Path", "Effect", "95% interval"], rows)
