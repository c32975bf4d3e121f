"""DPO's rows, in which one reply is chosen and one rejected. They may be text or messages, with a prompt or without."""

import re
from os.path import commonprefix

from wirework.data.conversation import Conversation, Message, written
from wirework.data.example import Example
from wirework.data.published import chat
from wirework.data.published.messages import MessageReader, is_messages
from wirework.data.record import SPELLINGS, Record
from wirework.errors import option

_REPLIES = ["chosen", "rejected"]
_EMPTY = "the chosen or the rejected reply is empty."
_SPEAKERS = {"Human": "user", "Assistant": "assistant"}


def has_no_other_answer(row: Record) -> bool:
    return not any(name in row.fields for name in SPELLINGS["answer"] if name not in ("label", "response"))


def preference(row: Record) -> Example:
    """Read a row whose chosen reply is the answer, and whose rejected one is the wrong answer."""
    if all(name in row.fields for name in _REPLIES):
        sides = ["" if row.fields[name] is None else str(row.fields[name]).strip() for name in _REPLIES]
        if sides[0] == sides[1]:
            row.leave_out("the chosen and the rejected reply are the same.")
        if not all(sides):
            row.leave_out(_EMPTY)
    if any(is_messages(row.structure(name)) for name in (*_REPLIES, "prompt", *chat.LISTS)):
        return _of_messages(row)
    chosen, rejected = row.text("chosen"), row.text("rejected")
    if "instruction" in row.fields and "prompt" not in row.fields:
        return chat.instructed(row, [chosen], [rejected], _REPLIES)
    column = row.spelling("prompt")
    if not column:
        return _of_whole_texts(row, chosen, rejected)
    if chat.has_framing(row):
        return _of_messages(row)
    return row.example(row.text(column), [chosen], wrong=[rejected], passage=None, used=[column, *_REPLIES])


def _of_messages(row: Record) -> Example:
    """Read a row whose two sides each hold either a reply alone, or the whole conversation."""
    reader = MessageReader(row)
    chosen, rejected = (reader.messages(column, "assistant") for column in _REPLIES)
    if chosen[0]["role"] == "assistant" and (len(chosen) == 1 or row.spelling("prompt")):
        asked, used = chat.opening(reader)
        if asked[-1:] == chosen:  # the list of messages ends with the chosen reply already
            asked = asked[:-1]
        chosen, rejected = asked + chosen, asked + rejected
    else:
        used = [name for name in ("prompt", *chat.LISTS) if _repeats(reader, name, chosen)]
    fork = next((at for at in range(min(len(chosen), len(rejected))) if chosen[at] != rejected[at]), 0)
    if not fork or not chosen[fork]["role"] == rejected[fork]["role"] == "assistant":
        row.refuse("'chosen' and 'rejected' should begin with the same messages, and first differ in the assistant's.")
    if not (written(chosen[fork]).strip() and written(rejected[fork]).strip()):
        row.leave_out(_EMPTY)
    if max(len(chosen), len(rejected)) > fork + 1:
        reader.unread.append("the messages after the first replies that differ")
    return chat.answered(reader, chosen[:fork], chosen[fork], rejected[fork], [*used, *_REPLIES])


def _repeats(reader: MessageReader, column: str, whole: list[Message]) -> bool:
    if not is_messages(reader.row.structure(column)):
        return False
    messages = reader.messages(column)
    return messages == whole[: len(messages)]


def _of_whole_texts(row: Record, chosen: str, rejected: str) -> Example:
    """Read two whole texts. The prompt is the words that both begin with, in HH-RLHF up to the last `Assistant:`."""
    common = commonprefix([chosen, rejected])  # noqa: RUF071 - these are texts, not paths
    if "\n\nAssistant:" in common:
        prompt = "".join(common.rpartition("\n\nAssistant:")[:2])
    else:
        common = common[: min(len(chosen.rstrip()), len(rejected.rstrip())) - 1]  # leave each a reply
        prompt = re.match(r"(?s).*(?=\s)|.*", common)[0]  # type: ignore[index]
    if not prompt.strip():
        row.refuse(
            "has no prompt column, and 'chosen' and 'rejected' do not begin alike. Use "
            f"{option('columns', {'prompt': 'NAME'})}."
        )
    answer, wrong = chosen[len(prompt) :], rejected[len(prompt) :]
    if not (answer.strip() and wrong.strip()):
        row.leave_out(_EMPTY)
    return row.example(prompt, [answer], wrong=[wrong], passage=None, conversation=_turns_of(prompt), used=_REPLIES)


def _turns_of(prompt: str) -> Conversation | None:
    """Return the messages of a prompt that is written as HH-RLHF's are, so that a chat template gets them as turns."""
    if not (prompt.startswith("\n\nHuman:") and prompt.endswith("\n\nAssistant:")):
        return None
    _, *parts = re.split(r"\n\n(Human|Assistant):", prompt.removesuffix("\n\nAssistant:"))
    turns = zip(parts[::2], parts[1::2], strict=True)
    return Conversation(prompt, tuple({"role": _SPEAKERS[speaker], "content": text.strip()} for speaker, text in turns))
