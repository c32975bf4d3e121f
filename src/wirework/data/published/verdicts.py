"""KTO's rows, in which each reply is labelled as wanted or not."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from wirework.data.example import Example
from wirework.data.odd_rows import read_each
from wirework.data.published.chat import LISTS
from wirework.data.record import SPELLINGS, Record
from wirework.data.spool import Spool
from wirework.errors import InputError

_NUMBERS = {"1": True, "0": False, "1.0": True, "0.0": False, "-1": False, "-1.0": False}
_WORDS = {
    **dict.fromkeys(("true", "yes", "chosen", "accepted", "desirable", "good"), True),
    **dict.fromkeys(("false", "no", "rejected", "undesirable", "bad"), False),
}
_VERDICTS = _NUMBERS | _WORDS
_OF_TRL = ("true", "false", "1", "0", "1.0", "0.0")


def column_of(first_rows: Sequence[Record], renamed: Collection[str]) -> str | None:
    """Return the column that says of each reply whether it is wanted, if these rows have one."""
    names = {*first_rows[0].fields, *renamed}
    if _mostly(first_rows, "kto_tag", _VERDICTS):
        return "kto_tag"
    reply = next((name for name in SPELLINGS["answer"] if name != "label" and name in first_rows[0].fields), None)
    has_conversation = not names.isdisjoint(LISTS)
    if reply is None and not has_conversation:  # the label is the answer itself
        return None
    is_kto_shaped = has_conversation or not names.isdisjoint(("completion", "instruction"))
    if is_kto_shaped and _mostly(first_rows, "label", _OF_TRL):
        return "label"
    # In other rows, a label is as likely to be the class of the answer, and a number to be a class's index.
    if reply and _is_class_of(reply, first_rows):
        return None
    return "label" if _mostly(first_rows, "label", _VERDICTS if is_kto_shaped else _WORDS) else None


def _mostly(rows: Sequence[Record], column: str, values: Collection[str]) -> bool:
    """Return whether most of the rows that fill this column have one of these values in it."""
    filled = [value for row in rows if (value := row.peek(column).strip().lower())]
    return 2 * sum(value in values for value in filled) > len(filled)


def _is_class_of(reply: str, rows: Sequence[Record]) -> bool:
    """Return whether each label always goes with one reply, and no prompt comes with two labels."""
    labels = {row.peek("label") for row in rows}
    has_one_reply_each = len({(row.peek("label"), row.peek(reply)) for row in rows}) == len(labels)
    prompts = [(row.peek(row.spelling("prompt") or ""), row.peek("label")) for row in rows]
    return has_one_reply_each and len(set(prompts)) == len(dict(prompts))


def accepted(
    rows: Iterable[Record],
    read: Callable[[Record], Example],
    column: str,
    name: str,
    notes: list[str],
    excused: type[InputError],
) -> Iterator[Example]:
    """Yield the rows labelled true. A reply labelled false is a wrong answer to the rows that have its prompt."""
    with Spool[Example]() as wanted, Spool[Example]() as unwanted:
        for verdict, example in read_each(partial(judged, read, column), rows, notes, excused):
            (wanted if verdict else unwanted).add(example, example.mark)
        if not wanted:
            raise InputError(f"{name}: every reply has a {column} of false, so there is no right answer to score.")
        if unwanted:
            paired = sum(wanted.has(example.mark) for example in unwanted)
            notes.append(
                f"{name}: a reply with a {column} of false is not a right answer. Made a wrong answer to the same "
                f"prompt: {paired:,}. Left out, since no true reply has their prompt: {len(unwanted) - paired:,}."
            )
        yield from read_each(lambda example: _against(example, unwanted.under(example.mark)), wanted, notes, excused)


def judged(read: Callable[[Record], Example], column: str, row: Record) -> tuple[bool, Example]:
    verdict = _VERDICTS.get(row.peek(column).strip().lower())
    if verdict is None:
        row.refuse(f"{column!r} is {row.peek(column)[:80]!r}, and should be true or false as in the other rows.")
    if row.spelling("answer") == column:  # as beside a `response`, which it would outrank
        row = replace(row, fields={name: value for name, value in row.fields.items() if name != column})
    return verdict, read(row)


def _against(example: Example, unwanted: Sequence[Example]) -> Example:
    right = {answer.strip() for answer in example.answers}
    wrong = dict.fromkeys(example.wrong)
    conversation = example.conversation
    for other in unwanted:
        if not right.isdisjoint(answer.strip() for answer in other.answers):
            raise InputError(f"{other.where}: this reply is labelled false, and true in {example.where}.")
        wrong |= dict.fromkeys(other.answers)
        if conversation and other.conversation:
            conversation = replace(conversation, calls={**conversation.calls, **other.conversation.calls})
    return replace(example, wrong=tuple(wrong), conversation=conversation)
