"""Fine-tuning rows: conversations and instructions."""

from collections.abc import Sequence

from wirework.data.conversation import CUE, REASONING, Conversation, Message, transcript, written
from wirework.data.example import Example
from wirework.data.published.messages import MessageReader, is_messages
from wirework.data.record import Record

LISTS = ("messages", "conversations", "conversation")
"""The names of a column that holds a whole conversation."""
_SYSTEM = ("system", "system_prompt", "system_message")
_TOOLS = ("tools", "functions")


def is_conversation(row: Record) -> bool:
    """Return whether the row is a conversation. UltraChat has a `prompt` too, but no answer beside it."""
    if "prompt" in row.fields and row.spelling("answer"):
        return False
    return "messages" in row.fields or any(is_messages(row.structure(name)) for name in LISTS)


def prompt_is_messages(row: Record) -> bool:
    return is_messages(row.structure("prompt")) or is_messages(row.fields.get("completion"))


def has_system_prompt(row: Record) -> bool:
    return has_framing(row) and bool(row.spelling("prompt")) and row.spelling("answer") == "response"


def has_filled_system_prompt(row: Record) -> bool:
    """Return whether a prompt and its completion have a system prompt. Without one, they are used as typed."""
    return bool(row.spelling("prompt")) and "choices" not in row.fields and any(map(row.fields.get, _SYSTEM))


def has_framing(row: Record) -> bool:
    """Return whether the row has a column for a system prompt, a history or tools."""
    return any(name in row.fields for name in (*_SYSTEM, "history", *_TOOLS))


def is_instruction(row: Record) -> bool:
    return "output" in row.fields or (bool(_reply_column(row)) and row.spelling("prompt") in (None, "input"))


def conversation(row: Record) -> Example:
    """Read a conversation. The assistant's last message is the answer, and all before it the prompt."""
    reader = MessageReader(row)
    messages, used = opening(reader)
    if not messages or messages[-1]["role"] != "assistant" or used[0] not in LISTS:
        column = _reply_column(row)
        if column:
            messages += reader.messages(column, "assistant")
            used.append(column)
    replies = [at for at, message in enumerate(messages) if is_to_be_learnt(message)]
    if not replies:
        row.leave_out("the conversation has no reply of the assistant's to score.")
    if replies[-1] < len(messages) - 1:
        reader.unread.append("the messages after the last reply to learn")
    return answered(reader, messages[: replies[-1]], messages[replies[-1]], None, used)


def opening(reader: MessageReader) -> tuple[list[Message], list[str]]:
    """Return the row's list of messages, or else its prompt as the user's; and the column that was read."""
    row = reader.row
    if column := _first(row, LISTS):
        return reader.messages(column), [column]
    column = row.spelling("prompt") or row.missing("prompt")
    return reader.messages(column, "user"), [column]


def answered(
    reader: MessageReader, messages: Sequence[Message], right: Message, wrong: Message | None, used: Sequence[str]
) -> Example:
    """Return the row for these messages and replies, with the system prompt, history and tools of its columns."""
    row = reader.row
    earlier, tools, framing = _framing(reader, messages)
    messages = [*earlier, *messages]
    prompt = transcript(messages, tools) + CUE
    replies = [right, wrong] if wrong else [right]
    calls = {written(reply): reply for reply in replies if "tool_calls" in reply}
    reasoned = {written(reply): reply for reply in replies if not reply.keys().isdisjoint(REASONING)}
    used = [*used, *framing]
    if row.peek("prompt") and row.peek("prompt").strip() in prompt:  # it only repeats a message
        used.append("prompt")
    return row.example(
        prompt,
        [written(right)],
        wrong=[written(reply) for reply in replies[1:]],
        text=written(messages[-1]) if messages else "",
        passage=(0, len(transcript(messages[:-1], tools))),
        conversation=Conversation(prompt, tuple(messages), tools, calls, reasoned=reasoned),
        unread=reader.unread,
        used=used,
    )


def instruction(row: Record) -> Example:
    column = "output" if "output" in row.fields else _reply_column(row) or row.missing("output")
    if column in row.fields and not "".join(row.texts(column)).strip():
        row.leave_out(f"{column!r} is empty, so there is no reply to score.")
    return instructed(row, row.texts(column), (), [column])


def instructed(row: Record, answers: Sequence[str], wrong: Sequence[str], used: Sequence[str]) -> Example:
    """Read a row of Alpaca, which may have a system prompt and a history, or of Dolly, which has a context.

    Plain text gets a label before each part. In a chat template the user's turn is the parts alone, a line each.
    """
    task = row.text("instruction")
    context = "\n".join(row.texts("context"))
    given = "\n".join(row.texts("input"))
    asked = f"Instruction: {task}\n"
    passage = (0, 0)
    if context.strip():
        asked += "Context: "
        passage = (len(asked), len(asked) + len(context))
        asked += f"{context}\n"
    if given.strip():
        asked += f"Input: {given}\n"
    asked += "Response:"
    earlier, tools, framing = _framing(MessageReader(row), [])
    before = transcript(earlier, tools)
    turn = {"role": "user", "content": "\n".join(part for part in (task, context, given) if part.strip())}
    whole = Conversation(before + asked, (*earlier, turn), tools, passage=context.strip())
    if before:
        passage = (len(before) + passage[0], len(before) + passage[1]) if any(passage) else (0, len(before))
    used = ["instruction", "context", "input", *framing, *used]
    return row.example(before + asked, answers, wrong=wrong, text=task, passage=passage, conversation=whole, used=used)


def _framing(reader: MessageReader, messages: Sequence[Message]) -> tuple[list[Message], tuple[object, ...], list[str]]:
    """Return what other columns put before the messages, the tools, and the names of those columns."""
    row = reader.row
    earlier: list[Message] = []
    used = ["history"]
    column = _first(row, _SYSTEM)
    system = reader.text(column) if column else ""
    if column and system.strip():
        if not messages or messages[0]["role"] != "system":
            earlier.append({"role": "system", "content": system})
            used.append(column)
        elif messages[0]["content"] == system:
            used.append(column)
    earlier += _history(reader)
    tools = _first(row, _TOOLS) or "tools"
    return earlier, reader.tools(tools), [*used, tools]


def _history(reader: MessageReader) -> list[Message]:
    """Return the earlier exchanges, which a row gives as pairs of a question and its reply, or as messages."""
    row = reader.row
    history = row.structure("history")
    if is_messages(history):
        return reader.messages("history")
    if not isinstance(history, list | tuple):
        return [{"role": "user", "content": text} for text in row.texts("history")]
    messages: list[Message] = []
    for pair in history:
        texts = Record.of({"history": pair}, row.where).texts("history")
        if len(texts) != 2:
            row.refuse("'history' should be a list of pairs, each of a question and its reply.")
        messages += [{"role": "user", "content": texts[0]}, {"role": "assistant", "content": texts[1]}]
    return messages


def _reply_column(row: Record) -> str | None:
    return _first(row, ("answer", "completion", "output", "response", "target"))


def _first(row: Record, names: Sequence[str]) -> str | None:
    return next((name for name in names if row.fields.get(name) is not None), None)


def is_to_be_learnt(message: Message) -> bool:
    """Return whether this is a reply that says something. OpenAI gives a weight of 0 to one that is not wanted."""
    return (
        message["role"] == "assistant" and bool(written(message).strip()) and message.get("weight") not in ("0", "0.0")
    )
