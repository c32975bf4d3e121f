"""What a run's page says of the model's replies, and of the skills that were harmed."""

from collections.abc import Mapping, Sequence

from wirework.assistant.ability_change import AbilityChange
from wirework.assistant.ability_table import ABILITY_HEADER, ability_rows
from wirework.assistant.causes import Cause
from wirework.assistant.local_model import SCORED_TOKENS
from wirework.assistant.reply_change import ReplyChange
from wirework.assistant.shown_replies import COLUMNS, BeforeAndAfter, a_few_first, kind_rows
from wirework.pages.sections import SHOWN_REPLIES, Exchange, Section, replies_section, table_section
from wirework.tracking.diagnosis import Diagnosis

FAULTS = {
    "label": "just a label",
    "endless": "does not stop",
    "curt": "curt",
    "wrong": "no longer right",
}


def abilities(changes: Mapping[str, AbilityChange]) -> Section:
    about = "The share of sound replies before and after training, to the same prompts."
    return Section("abilities.html", "", about, {"header": ABILITY_HEADER, "rows": ability_rows(changes)})


def causes(found: Sequence[Cause]) -> Section:
    about = "These are in the saved files, and need no training to put right."
    return Section("causes.html", "How it was saved", about, {"causes": found})


def before_and_after(change: ReplyChange) -> Section:
    rows = []
    for pair in a_few_first(change, SHOWN_REPLIES):
        faults = [FAULTS.get(fault, fault) for fault in pair.new_faults]
        remarks = [pair.after.kind, *faults]
        if not change.abilities:
            remarks.append(f"divergence {pair.after.divergence or 0:z.2f}")
        texts = [pair.marked_before, pair.marked_after]
        rows.append(Exchange(pair.after.prompt, ", ".join(remarks), texts, pair.after.kind, faults))
    about = "Marked on the left is where the model's predictions moved, and on the right the words that are new."
    if change.abilities:
        lost, gained = (sum(bool(BeforeAndAfter(*pair[::way]).new_faults) for pair in change.pairs) for way in (1, -1))
        about = f"Of {len(change.pairs)} replies, {lost} have a new fault and {gained} have lost one. {about}"
        if not change.harms and lost:
            about = f"Training changes replies both ways, and no ability clearly fell. {about}"
    return replies_section("The replies, worst first", about, ["Before", "After"], rows)


def by_kind(change: ReplyChange) -> Section:
    about = (
        f"From the reference to the last step, over each reply's first {SCORED_TOKENS} tokens, with the last step's "
        "95% interval. Divergence is how far the model's predictions moved, along the reference's own replies."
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
