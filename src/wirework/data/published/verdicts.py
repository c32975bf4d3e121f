"""KTO's rows, in which each reply is labelled as wanted or not."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from wirework.data.example import Example
from wirework.data.published.chat import LISTS
from wirework.data.record import Record
from wirework.errors import InputError

_VERDICTS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}


def column_of(first_rows: Sequence[Record], renamed: Collection[str]) -> str | None:
    """Return the column that says of each reply whether it is wanted, if these rows have one."""
    names = {*first_rows[0].fields, *renamed}
    has_reply = not names.isdisjoint(("completion", *LISTS)) or "instruction" in names
    candidates = ("kto_tag", "label") if has_reply else ("kto_tag",)
    for column in candidates:
        if column == "label" and first_rows[0].spelling("answer") == "label" and names.isdisjoint((*LISTS, "response")):
            continue  # it is the answer itself
        if 2 * sum(_verdict(row, column) is not None for row in first_rows) > len(first_rows):
            return column
    return None


def accepted(
    rows: Iterable[Record], read: Callable[[Record], Example], column: str, name: str, notes: list[str]
) -> Iterator[Example]:
    """Return the rows labelled true. A reply labelled false is a wrong answer to the rows that have its prompt."""
    wanted: list[Example] = []
    unwanted: dict[str, list[Example]] = {}
    for row in rows:
        verdict = _verdict(row, column)
        if verdict is None:
            row.refuse(f"{column!r} is {row.peek(column)[:80]!r}, and should be true or false as in the other rows.")
        example = read(row)
        if verdict:
            wanted.append(example)
        else:
            unwanted.setdefault(example.prompt, []).append(example)
    if not wanted:
        raise InputError(f"{name}: every reply has a {column} of false, so there is no right answer to score.")
    if unwanted:
        prompts = {example.prompt for example in wanted}
        paired = sum(len(group) for prompt, group in unwanted.items() if prompt in prompts)
        alone = sum(map(len, unwanted.values())) - paired
        notes.append(
            f"{name}: a reply with a {column} of false is not a right answer. Made a wrong answer to the same "
            f"prompt: {paired:,}. Left out, since no true reply has their prompt: {alone:,}."
        )
    return (_against(example, unwanted.get(example.prompt, [])) for example in wanted)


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


def _verdict(row: Record, column: str) -> bool | None:
    return _VERDICTS.get(row.peek(column).strip().lower())
