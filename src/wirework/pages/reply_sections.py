"""What a run's page says of the model's replies, and of the skills that were harmed."""

from collections.abc import Sequence

from wirework.assistant.reply_change import ReplyChange
from wirework.assistant.shown_replies import COLUMNS, a_few_first, kind_rows
from wirework.assistant.snapshot import TOKENS
from wirework.pages.sections import SHOWN_REPLIES, Section, replies_section, table_section
from wirework.tracking.diagnosis import Diagnosis

FAULTS = {
    "label": "just a label",
    "loops": "loops",
    "endless": "does not stop",
    "curt": "curt",
    "wrong": "no longer right",
}


def before_and_after(change: ReplyChange) -> Section:
    rows = []
    for pair in a_few_first(change, SHOWN_REPLIES):
        remarks = [
            pair.after.kind,
            f"divergence {pair.after.divergence:z.2f}",
            *map(FAULTS.__getitem__, pair.new_faults),
        ]
        rows.append((pair.after.prompt, ", ".join(remarks), [pair.marked_before, pair.marked_after]))
    about = (
        "Marked on the left are the tokens where the model's prediction moved, and on the right the words that are new."
    )
    return replies_section("The replies that changed most", about, ["Before", "After"], rows)


def by_kind(change: ReplyChange) -> Section:
    about = (
        f"From the reference to the last step, over each reply's first {TOKENS} tokens, with the last step's 95% "
        "interval. Divergence is in nats a token, along the reference's own replies."
    )
    header = [name.capitalize() for name in ("kind", "prompts", *COLUMNS.values())]
    return table_section("Replies by kind", about, header, kind_rows(change, intervals=True))


def lost_or_overridden(diagnoses: Sequence[Diagnosis]) -> Section:
    rows = [
        [
            f"{one.skill}: {one.meaning}",
            one.verdict,
            f"{one.before:.0%} to {one.after:.0%}",
            f"{one.chance:.0%}",
            "-" if one.cosine is None else f"{one.cosine:z.2f}",
        ]
        for one in diagnoses
    ]
    about = (
        "The model prefers the right answer if that is likelier than a wrong one, whatever it would write. "
        "The cosine is between the skill's circuit now and at the reference."
    )
    header = ["Skill", "Verdict", "Prefers the right answer", "Chance", "Circuit's cosine"]
    return table_section("Lost, or only overridden?", about, header, rows)
