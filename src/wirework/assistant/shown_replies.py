"""The replies of a run as they are shown: before beside after, and as a table by kind."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.grading import OWN
from wirework.assistant.reply_change import FAULTS, ReplyChange
from wirework.assistant.summary import ALL, by_kind, estimate
from wirework.text import on_one_line, side_by_side

Marked = list[tuple[str, bool]]
"""A text in runs, each with whether it is marked."""
COLUMN = 48
SHOWN_CHARACTERS = 240
COLUMNS = {
    "divergence": "divergence",
    "tokens": "tokens",
    "stopped": "stop",
    "loops": "loop",
    "label": "just a label",
    "right": "right",
}
"""The figures of the table, and their headings."""


@dataclass(frozen=True)
class BeforeAndAfter:
    before: GradedReply
    after: GradedReply

    @property
    def new_faults(self) -> list[str]:
        before, after = self.before, self.after
        if after.ability is None:
            return [fault for fault in FAULTS if getattr(after, fault) and not getattr(before, fault)]
        faults = [now for then, now in ((before.fault, after.fault), (before.ending, after.ending)) if now and not then]
        if before.thought and not after.thought:
            faults.append("does not think")
        return list(dict.fromkeys(faults))

    def shows_fall_of(self, ability: str) -> bool:
        """Return whether the new reply has a fault of this ability's that the old one did not."""
        before, after = self.before, self.after
        return bool(
            (ability == after.ability and after.fault and not before.fault)
            or (ability == "stopping" and after.ending and not before.ending)
            or (ability == "thinking" and before.thought and not after.thought)
        )

    @property
    def marked_before(self) -> Marked:
        """The reference's reply, marked at the tokens where the model's prediction moved."""
        return _marked(self.before, self.after.moved)

    @property
    def marked_after(self) -> Marked:
        """The new reply, marked at the words that the reference's does not have there."""
        if self.after.text is None:
            return [("(not generated)", False)]
        old, new = (list(re.finditer(r"\w+|\S", reply.text or "")) for reply in (self.before, self.after))
        matcher = SequenceMatcher(None, [word[0] for word in old], [word[0] for word in new], autojunk=False)
        changed = [(start, stop) for how, _, _, start, stop in matcher.get_opcodes() if how in ("replace", "insert")]
        return _marked(self.after, [(new[start].start(), new[stop - 1].end()) for start, stop in changed])

    def to_json(self) -> dict[str, Any]:
        return {
            "prompt": self.after.prompt,
            "before": self.before.text,
            "after": self.after.text,
            "kind": self.after.kind,
            "ability": self.after.ability,
            "divergence": self.after.divergence,
            "faults": self.new_faults,
        }


def most_changed(change: ReplyChange | None) -> list[BeforeAndAfter]:
    """Return every pair of replies, worst first: by the abilities that fell, then by new faults, then by divergence."""
    if change is None:
        return []
    fallen = {name for name, one in change.abilities.items() if one.has_fallen}

    def rank(pair: BeforeAndAfter) -> tuple[bool, bool, bool, float]:
        before, after = pair.before, pair.after
        is_evidence = any(map(pair.shows_fall_of, fallen))
        return not is_evidence, not pair.new_faults, before.text == after.text, -(after.divergence or 0)

    return sorted((BeforeAndAfter(*pair) for pair in change.pairs), key=rank)


def a_few(change: ReplyChange | None, count: int) -> list[BeforeAndAfter]:
    """Return the pairs that changed most, of different kinds as far as there are any."""
    pairs = most_changed(change)
    firsts: dict[str, BeforeAndAfter] = {}
    candidates = [pair for pair in pairs if pair.new_faults] or pairs
    candidates = candidates[: max(len(pairs) // 3, count)]
    if change and (fallen := change.named("worse")):
        candidates = [pair for pair in candidates if pair.new_faults and pair.after.ability in fallen]
    for pair in candidates:
        if pair.after.kind != OWN:  # those are often hard to read
            firsts.setdefault(pair.after.kind, pair)
    return [*firsts.values(), *(pair for pair in pairs if pair not in firsts.values())][:count]


def a_few_first(change: ReplyChange, count: int) -> list[BeforeAndAfter]:
    """Return every pair, beginning with those that `a_few` gives."""
    few = a_few(change, count)
    return [*few, *(pair for pair in most_changed(change) if pair not in few)]


def shortened(text: str, has_ended: bool | None = True) -> str:
    return text if has_ended and len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]} …"


def as_text(pairs: Sequence[BeforeAndAfter]) -> str:
    """Return the pairs for a terminal."""

    def bracketed(runs: Marked) -> str:
        return "".join(re.sub(r"\S(.*\S)?", r"«\g<0>»", text, flags=re.DOTALL) if mark else text for text, mark in runs)

    def brief(reply: GradedReply) -> str:
        return shortened((reply.text or "").strip() or "(nothing)", reply.stopped)

    are_graded = any(pair.after.ability for pair in pairs)
    lines = side_by_side("Before" if are_graded else "Before («» marks what moved)", "After", COLUMN)
    for pair in pairs:
        faults = f"  [{', '.join(pair.new_faults)}]" if are_graded and pair.new_faults else ""
        lines.append(f"> {on_one_line(pair.after.prompt[-200:])}{faults}")
        if are_graded:
            lines += side_by_side(brief(pair.before), brief(pair.after), COLUMN)
        else:
            lines += side_by_side(bracketed(pair.marked_before), bracketed(pair.marked_after), COLUMN)
    return "\n".join(lines)


def kind_rows(change: ReplyChange, intervals: bool = False) -> list[list[str]]:
    """Return a row for all the prompts and one for each kind, under `kind`, `prompts` and COLUMNS."""
    before, after = ({ALL: replies} | by_kind(replies) for replies in (change.before, change.after))
    kinds = list(after) if len(after) > 2 else [ALL]
    return [
        [kind, str(len(after[kind])), *(_cell(before[kind], after[kind], figure, intervals) for figure in COLUMNS)]
        for kind in kinds
    ]


def _cell(before: Sequence[GradedReply], after: Sequence[GradedReply], figure: str, intervals: bool) -> str:
    then, now = estimate(before, figure), estimate(after, figure)
    if then is None or now is None:
        return "-"
    form = {"divergence": ".2f", "tokens": ".0f"}.get(figure, ".0%")
    cell = format(now.mean, form) if figure == "divergence" else f"{then.mean:{form}} to {now.mean:{form}}"
    if intervals and now.interval:
        low, high = (format(end, form) for end in now.interval)
        cell = cell.replace(" ", "\xa0") + f" ({low}\u2013\u2060{high})"  # a page may break only between the two
    return cell


def _marked(reply: GradedReply, spans: Sequence[tuple[int, int]]) -> Marked:
    text = reply.text or ""
    runs: Marked = []
    for place, character in enumerate(text):
        is_marked = any(start <= place < stop for start, stop in spans)
        if runs and runs[-1][1] == is_marked:
            runs[-1] = (runs[-1][0] + character, is_marked)
        else:
            runs.append((character, is_marked))
    if not reply.stopped:
        return [*runs, (" …", False)]
    return runs or [("(nothing)", False)]
