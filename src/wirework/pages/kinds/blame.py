"""The flaws of a training file, and each bad reply beside the rows that taught it."""

from matplotlib.figure import Figure

from wirework.assistant.blame.flaws import KINDS
from wirework.assistant.blame.result import Blame, Fault
from wirework.pages.groups import Labels
from wirework.pages.sections import Chapter, Section, made_section, notes_of, table_section, text_section, title_of

UNFLAGGED_ROWS = 3


def chapter(result: Blame, labels: Labels) -> Chapter:
    finding, *others = result.sentences
    sections = []
    if result.flaws:
        rows = [[KINDS[flaw.kind], f"{flaw.count:,}", flaw.named(20)] for flaw in result.flaws]
        about = "These were found without the model. They are not flagged for that alone."
        sections.append(table_section("Flaws of the file", about, ["Rows that", "Count", "Where"], rows))
    sections.append(text_section("In detail", " ".join(others)))
    sections += [_fault(result, fault) for fault in result.faults]
    sections.append(made_section({"": result.made}))
    return Chapter(title_of("Blame", result.made), finding, notes_of(result.made), sections)


def figures(result: Blame, labels: Labels, edges: int) -> dict[str, Figure]:
    return {}


def _fault(result: Blame, fault: Fault) -> Section:
    flagged = result.flagged_for(fault)
    shown = [row for row in result.ranking if row.ability == fault.ability and row.where]
    if flagged:
        shown = [row for row in shown if row.flagged]
        first = f" Here are the first {len(shown)}." if len(shown) < len(flagged) else ""
        about = f"Rows that stand out: {len(flagged):,}.{first} The marked tokens carry the blame."
    else:
        shown, about = shown[:UNFLAGGED_ROWS], "No row stands out. These come nearest, and may well be harmless."
    return Section("blamed.html", f"What taught {fault.ability}", about, {"fault": fault, "rows": shown})
