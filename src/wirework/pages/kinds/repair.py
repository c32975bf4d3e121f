"""A repair: what it undid and kept, the candidates, the models' replies and probes, and where the damage was."""

from matplotlib.figure import Figure

from wirework.assistant.repair.result import ABILITY_HEADER, HEADER, Repair
from wirework.assistant.repair.verdict import MODELS
from wirework.pages.groups import Labels
from wirework.pages.location_sections import location_sections
from wirework.pages.plots.repair import plot_candidates, plot_layers
from wirework.pages.sections import (
    Chapter,
    Exchange,
    Fact,
    Section,
    facts_section,
    figure_section,
    made_section,
    notes_of,
    replies_section,
    table_section,
    title_of,
)


def chapter(result: Repair, labels: Labels) -> Chapter:
    sections = [_facts(result)] if result.written else []
    if result.written and result.after.abilities:
        header = [name.capitalize() for name in ABILITY_HEADER]
        about = "The share of sound replies, and the task's score."
        sections.append(table_section("Abilities", about, header, result.ability_rows()))
    sections.append(_replies(result))
    if result.trials:
        about = "On held-out texts, and a sample of the task's rows. Up and to the left is better."
        sections.append(figure_section("Gain against damage", about, plot_candidates(result), "Every candidate"))
        sections.append(table_section("", "", [name.capitalize() for name in HEADER], result.rows()))
    sections.append(_probes(result))
    if result.location:
        sections += location_sections(result.location)
    sections.append(made_section({"": result.made}))
    return Chapter(title_of("Repair", result.made), result.finding, notes_of(result.made), sections)


def figures(result: Repair, labels: Labels, edges: int) -> dict[str, Figure]:
    drawn: dict[str, Figure] = {"candidates": plot_candidates(result)} if result.trials else {}
    return drawn | ({"layers": plot_layers(result.location)} if result.location else {})


def _facts(result: Repair) -> Section:
    facts = [Fact("Damage undone", f"{result.undone:z.0%}", "Of the divergence from the base, on unseen prompts.")]
    if result.task:
        _, tuned, repaired = result.task
        about = (
            f"The repair's score and the fine-tune's, on {'held-out' if result.made.get('eval') else 'training'} rows."
        )
        facts.append(Fact("Task kept", f"{repaired.score:.0%} of {tuned.score:.0%}", about))
    else:
        facts.append(Fact("Task kept", "not measured", "No rows of the task were given."))
    return facts_section(facts)


def _replies(result: Repair) -> Section:
    rows: list[Exchange] = []
    for tuned, repaired in result.exchanges():
        texts = [[(text, False) for text, _ in tuned.marked_before], tuned.marked_after]
        texts += [repaired.marked_after] if repaired else []
        faults = (repaired or tuned).new_faults
        rows.append(
            Exchange(tuned.after.prompt, ", ".join([tuned.after.kind, *faults]), texts, tuned.after.kind, faults)
        )
    names = [name.capitalize() for name in MODELS[: 2 + result.written]]
    return replies_section("Replies", "Marked words are those that the base's reply does not have there.", names, rows)


def _probes(result: Repair) -> Section:
    forms = {"accuracy": ".0%", "loss": "z.2f"}
    models = ", the ".join(MODELS[: 2 + result.written])
    about = f"Each is a small set of questions with known answers. A cell gives the {models}."
    has_circuits = any(one.has_circuit for one in result.snapshots[0].probes.values())
    if has_circuits:
        forms |= {"retention": "z.2f", "cosine": "z.2f"}
        about += " Retention and the cosine set a circuit against the base's. The cosine weighs its strong edges."

    def cell(name: str, figure: str) -> str:
        values = [getattr(one.probes[name], figure) for one in result.snapshots]
        return ", ".join("-" if value is None else format(value, forms[figure]) for value in values)

    rows = [[name, *(cell(name, figure) for figure in forms)] for name in result.snapshots[0].probes]
    title = "Did the old circuits come back?" if result.written and has_circuits else "Skills"
    return table_section(title, about, ["Skill", *map(str.capitalize, forms)], rows)
