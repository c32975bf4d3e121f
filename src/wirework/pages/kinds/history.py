"""A run over its steps: the curves, the events, how alike its circuits are, and the circuit at each step."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from matplotlib.figure import Figure

from wirework.assistant.monitor.history import History
from wirework.assistant.monitor.milestones import TASK
from wirework.assistant.monitor.next_step import WHY_BLAME
from wirework.assistant.reply_change import REPLIES
from wirework.circuit.circuit import Circuit
from wirework.engine.score import Score
from wirework.pages import reply_sections
from wirework.pages.groups import Labels
from wirework.pages.kinds import circuit
from wirework.pages.location_sections import location_sections
from wirework.pages.matrix import Matrix, matrix_section
from wirework.pages.plots.agreement import plot_agreement
from wirework.pages.plots.canvas import Canvas
from wirework.pages.plots.gain import plot_gain, plot_replies
from wirework.pages.plots.over_steps import plot_over_steps
from wirework.pages.sections import (
    Chapter,
    Fact,
    Section,
    facts_section,
    figure_section,
    line_section,
    made_section,
    notes_of,
    table_section,
    text_section,
    title_of,
)
from wirework.pages.view import View
from wirework.pages.viewer import viewer_section
from wirework.similarity.kernels import agreement, choose_kernel
from wirework.tracking.measurement import ABOUT_CEILING
from wirework.tracking.steps import TRAIN, VALIDATION, curve, kept_skills

STEPS = 120
"""The page holds the main probe's circuit at this many steps."""
SHARED = 120
"""The other probes share this many circuits."""
CLICKABLE = 16
CURVES = {
    "gain": ("Gain against damage", "Each point is one measured step. Up and to the left is better."),
    "replies": ("Replies, step by step", "Over all the prompts, with 95% intervals."),
    "grokking": (
        "Accuracy and stability",
        "Overlap is the share of their strongest edges that a set's subtasks have in common, and stability is how "
        "alike they rank all edges. The ceiling is the stability of random subtasks.",
    ),
    "probes": (
        "The probes, step by step",
        "Retention is how like the reference step's a circuit still is. Overlap and stability are how far its "
        "subtasks agree now, on their strongest edges and on all.",
    ),
    "losses": ("The probes, step by step", "Accuracy and loss on each probe's rows."),
}


def chapter(result: History, labels: Labels) -> Chapter:
    title = title_of("Training", result.made)
    notes = _notes(result)
    made = [made_section({"": {**result.made, **asdict(result.rules)}}), _probes(result)]
    what_next = [reply_sections.causes(result.causes)] if result.causes else []
    if step := result.next_step:
        what_next.append(line_section("What to do next", step.why, step.line))
        if step.blame:
            what_next.append(line_section("", WHY_BLAME, step.blame))
    finding, sections = result.finding, []
    if result.abilities:  # one sentence, the table and the next command come before all else
        finding, *others = result.sentences
        sections = [reply_sections.abilities(result.abilities), *what_next, text_section("In detail", " ".join(others))]
    else:
        made += what_next
    if change := result.diff.replies:
        sections.append(reply_sections.before_and_after(change))
    main = _main_probe(result)
    if main is None:
        return Chapter(title, finding, notes, [*sections, *made])
    sections += _at_grokking(result)
    if diagnoses := result.diagnoses:
        sections.append(reply_sections.lost_or_overridden(diagnoses))
    sections += _drawn(_of_model(result))
    if change and not result.abilities:
        sections.append(reply_sections.by_kind(change))
    if result.location:
        sections += location_sections(result.location)
    if result.probes.keys() - set(result.rules.unjudged):
        about = (
            "A probe is a small set of rows with answers. Here is each at the reference step, and at its last reading."
        )
        if result.reads_circuits:
            about += f" Edges are scored by {Score.recorded(result.made)}. {ABOUT_CEILING}"
        header = [name.capitalize() for name in result.header]
        sections.append(table_section("The probes" if sections else "", about, header, result.rows()))
        sections += _drawn(_curves(result))
    if result.events and (len(result.milestones) > 2 or not result.abilities):  # or they only repeat the verdict
        rows = [[event.text, f"{event.step:,}", _p_value(event.p_value)] for event in result.events]
        about = (
            f"Each was raised from earlier steps alone. Those with a p-value are false alarms in at most "
            f"{100 * result.rules.alpha:g}% of runs. A fall in retention is no test. Neither it nor a change in "
            "stability means that a skill is being lost."
        )
        sections.append(table_section("Events", about, ["What happened", "Step", "p"], rows))
    if result.correlations:
        sections.append(_correlations(result))
    if result.reads_circuits:
        sections += _circuits(result, main, labels)
    return Chapter(title, finding, notes, [*sections, *made])


def figures(result: History, labels: Labels, edges: int) -> dict[str, Figure]:
    main = _main_probe(result)
    if main is None:
        return {}
    if not result.reads_circuits:
        return {**_of_model(result), **_curves(result)}
    circuits = _sampled(result, main, STEPS)
    drawn = circuit.figures(circuits[max(circuits)], labels, edges)
    drawn.update(_of_model(result) | _curves(result))
    if len(circuits) > 1:
        drawn["steps"] = plot_agreement(_matrix(circuits))
    return drawn


def _main_probe(history: History) -> str | None:
    """Return the probe that the finding is about."""
    wanted = [VALIDATION, *(change.probe for change in history.diff.worse), *history.probes]
    figure = "stability" if history.reads_circuits else "loss"
    return next((probe for probe in wanted if curve(history.milestones, probe, figure)[0]), None)


def _at_grokking(history: History) -> list[Section]:
    """State each set's stability at the first grokking event, beside its first and last readings."""
    step = next((event.step for event in history.events if event.kind == "grokking"), None)
    facts = []
    for probe, rows in {VALIDATION: "validation rows", TRAIN: "training rows"}.items():
        steps, values = curve(history.milestones, probe, "stability")
        if step not in steps:
            continue
        then = next(one.probes[probe] for one in history.milestones if one.step == step)
        about = []
        if then.interval:
            about.append("95% interval {:z.2f} to {:z.2f}.".format(*then.interval))
        if then.ceiling is not None:
            about.append(f"Its ceiling is {then.ceiling:z.2f}.")
        about.append(f"It is {values[0]:z.2f} at step {steps[0]:,}, and {values[-1]:z.2f} at step {steps[-1]:,}.")
        facts.append(Fact(f"On {rows}", f"{then.stability:z.2f}", " ".join(about)))
    return [facts_section(facts, f"Stability at the grokking event, step {step:,}")] if facts else []


def _drawn(curves: dict[str, Canvas]) -> list[Section]:
    return [figure_section(*CURVES[name], figure, CURVES[name][0]) for name, figure in curves.items()]


def _of_model(history: History) -> dict[str, Canvas]:
    curves = {}
    if history.diff.has_compared and sum(bool(one.learned) for one in history.compared) > 1:
        curves["gain"] = plot_gain(history)
    if history.diff.replies and sum(bool(one.replies) for one in history.milestones) > 2:
        curves["replies"] = plot_replies(history)
    return curves


def _curves(history: History) -> dict[str, Canvas]:
    skills = kept_skills(history.probes)
    if not history.reads_circuits:
        return {"losses": plot_over_steps(history, list(history.probes), ["accuracy", "loss"], [])}
    curves = {}
    has_overlap = any(curve(history.milestones, probe, "overlap")[0] for probe in history.probes)
    of_subtasks = ["overlap", "stability"] if has_overlap else ["stability"]  # an earlier release read no overlap
    if len(skills) < len(history.probes):
        curves["grokking"] = plot_over_steps(
            history, [TRAIN, VALIDATION], ["accuracy", *of_subtasks, "loss"], [TRAIN, VALIDATION]
        )
    if skills:
        banded = skills
        if len(skills) > 2:  # more bands would hide each other
            main = _main_probe(history)
            banded = [main] if main in skills else [skills[0]]
        curves["probes"] = plot_over_steps(history, skills, ["accuracy", "loss", "retention", *of_subtasks], banded)
    return curves


def _circuits(history: History, main: str, labels: Labels) -> list[Section]:
    own = _sampled(history, main, STEPS)
    others = [probe for probe in history.probes if probe != main]
    shown = {main: own} | {probe: _sampled(history, probe, max(SHARED // len(others), 2)) for probe in others}
    views = [View(f"{main}, latest", own[max(own)])]
    for probe, circuits in shown.items():
        views += [View(f"{probe}, step {step:,}", circuits[step]) for step in circuits]
    viewer = viewer_section("The circuit at each step", views, labels, choice="Task and step")
    if len(own) == 1:
        return [viewer]
    title = "How alike the steps are"
    about = f"The circuit for {main} at each step, against every other step's."
    if len(own) > CLICKABLE:
        return [figure_section(title, about, plot_agreement(_matrix(own)), title), viewer]
    about += " Choose a step to see its circuit."
    return [matrix_section(title, about, _matrix(own), first_view=1), viewer]


def _sampled(history: History, probe: str, most: int) -> dict[int, Circuit]:
    steps = curve(history.milestones, probe, "stability")[0]
    places = np.linspace(0, len(steps) - 1, min(most, len(steps))).round().astype(int)
    return {steps[place]: history.circuit_at(steps[place], probe) for place in places}


def _matrix(circuits: dict[int, Circuit]) -> Matrix:
    values = agreement(np.stack([circuits[step].scores for step in circuits]), choose_kernel("spearman"))
    return Matrix([[str(step) for step in circuits]], values, "step", "rank correlation")


def _correlations(history: History) -> Section:
    def at(step: int | None) -> str:
        return "no clear move" if step is None else f"step {step:,}"

    rows = [
        [
            name,
            f"{correlation.r:z.2f}",
            _p_value(correlation.p_value),
            f"{correlation.effective_milestones:.0f}",
            at(correlation.stability_moves_at),
            at(correlation.accuracy_moves_at),
        ]
        for name, correlation in history.correlations.items()
    ]
    about = "Neighbouring milestones are alike, so the p-value counts them as fewer independent ones."
    header = ["Stability on", "r", "p", "Milestones' worth", "Stability moves", "Accuracy moves"]
    return table_section("Stability against validation accuracy", about, header, rows)


def _probes(history: History) -> Section:
    keys = {"data": "Data", "rows": "Rows", "by": "Subtasks by", "metric": "Metric", "data_fingerprint": "Fingerprint"}
    rows = [[name, *(str(made.get(key, "")) for key in keys)] for name, made in history.probes.items()]
    return table_section("", "", ["Rows tracked", *keys.values()], rows)


def _notes(history: History) -> Sequence[str]:
    of_run = notes_of(history.made)
    notes = list(dict.fromkeys(of_run))
    for probe in dict.fromkeys([*history.probes, REPLIES, TASK]):
        notes += [f"{probe}: {note}" for note in notes_of(history.probes.get(probe, {})) if note not in of_run]
        if lost := [milestone for milestone in history.milestones if probe in milestone.missing]:
            more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
            notes.append(f"{probe} is missing at {lost[0].label}{more}: {lost[0].missing[probe]}")
    return notes


def _p_value(value: float | None) -> str:
    if value is None:
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"
