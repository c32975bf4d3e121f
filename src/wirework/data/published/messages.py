"""Messages in the forms of OpenAI, Anthropic, TRL and ShareGPT, all read as `transformers` has them."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from wirework.data.conversation import REASONING, Message
from wirework.data.record import MAX_DEPTH, Number, Record

_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "ai", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
}
_PASSED_ON = ("name", "tool_call_id", "weight", *REASONING)


class _Content(NamedTuple):
    text: str
    calls: list[Any]
    results: list[Message]


def is_messages(value: Any) -> bool:
    """Return whether this is a message, or a list of them."""
    items = value if isinstance(value, list | tuple) else [value]
    return any(str(key).lower() in ("role", "from") for item in items if isinstance(item, Mapping) for key in item)


class MessageReader:
    """A reader of one row's messages, which keeps the names of the parts that it leaves out."""

    def __init__(self, row: Record) -> None:
        self.row = row
        self.unread: list[str] = []

    def messages(self, column: str, role: str | None = None) -> list[Message]:
        """Return the column's messages. Given a `role`, it may instead hold the text of one."""
        value = self.row.structure(column)
        if role and not is_messages(value):
            return [{"role": role, "content": self.row.text(column)}]
        if value == []:
            self.row.leave_out(f"{column!r} has no messages.")
        if not is_messages(value):
            self.row.refuse(f"{column!r} should be a list of messages, each with a role and a content.")
        items = [value] if isinstance(value, Mapping) else value
        messages = []
        for number, item in enumerate(items, 1):
            messages += self._read(Record.of(item, f"{self.row.where}, message {number}"))
        return messages

    def text(self, column: str) -> str:
        """Return a column's text, which may be a list of lines or of typed parts."""
        value = self.row.fields.get(column)
        if isinstance(value, list | tuple) and any(isinstance(part, Mapping) for part in value):
            return self._content(self.row, column).text
        return "\n".join(self.row.texts(column))

    def tools(self, column: str) -> tuple[Any, ...]:
        if not isinstance(self.row.fields.get(column), list | tuple | Mapping) and not self.row.peek(column).strip():
            return ()
        return tuple(_objects(self.row, column))

    def _read(self, turn: Record) -> list[Message]:
        """Return the message, after any tool results that it carries as parts."""
        speaker_key = "from" if "from" in turn.fields and not turn.peek("role") else "role"
        content_key = next((key for key in ("content", "value", "parts") if key in turn.fields), "content")
        speaker = turn.text(speaker_key).strip().lower()
        role = _ROLES.get(speaker, speaker)
        call_keys = [key for key in ("tool_calls", "function_call") if turn.fields.get(key)]
        if speaker == "function_call":
            call_keys = [content_key]
            content, calls, results = _Content("", [], [])
        else:
            content, calls, results = self._content(turn, content_key)
        calls += [_call(turn, call) for key in call_keys for call in _objects(turn, key)]
        if not content.strip() and not calls:
            if results:
                return results
            if role in ("user", "assistant") and content_key not in turn.fields:
                turn.missing(content_key)
            if role == "user" and not isinstance(turn.fields[content_key], str):
                turn.leave_out(f"{content_key!r} has no text.")
        message: dict[str, Any] = {"role": role, "content": content}
        message |= {key: turn.peek(key) for key in _PASSED_ON if turn.peek(key)}
        if calls:
            message["tool_calls"] = calls
        read = {speaker_key, content_key, *call_keys, *message}
        others = [key for key, value in turn.fields.items() if value and key not in read and "." not in key]
        self.unread += [f"a message's {key}" for key in others]
        return [*results, message]

    def _content(self, turn: Record, key: str, depth: int = 0) -> _Content:
        """Return the text, the calls and the tool results, of a content that is text or a list of typed parts."""
        value = turn.fields.get(key)
        if not isinstance(value, list | tuple | Mapping):
            return _Content(turn.peek(key), [], [])
        if depth > MAX_DEPTH:
            turn.refuse(f"is nested deeper than the limit of {MAX_DEPTH} levels.")
        parts = [value] if isinstance(value, Mapping) else value
        typed = all(isinstance(part, Mapping) and ("type" in part or "text" in part) for part in parts)
        if not typed and _ROLES.get(turn.peek("role"), turn.peek("role")) == "tool":  # a result may be any JSON
            return _Content(json.dumps(_with_numbers(turn, value), ensure_ascii=False, default=str), [], [])
        text = ""
        calls = []
        results: list[Message] = []
        for item in parts:
            fields = {"text": item} if isinstance(item, str) else item
            part = Record.of(fields, turn.where)
            kind = part.peek("type") or ("text" if "text" in part.fields else next(iter(part.fields), "empty"))
            if kind in ("text", "input_text", "output_text"):
                text += part.peek(next((name for name in ("text", "content", "value") if part.peek(name)), "text"))
            elif kind == "tool_use":
                arguments = part.fields.get("input")
                calls.append(_call(turn, {"id": part.peek("id"), "name": part.text("name"), "arguments": arguments}))
            elif kind == "tool_result":
                result = self._content(part, "content", depth + 1).text
                results.append({"role": "tool", "content": result, "tool_call_id": part.peek("tool_use_id")})
            else:
                self.unread.append(f"a message's {kind} part")
        return _Content(text, calls, results)


def _objects(row: Record, name: str) -> list[Any]:
    """Return a column's JSON objects. It may hold one or a list of them, perhaps written out as text."""
    value = _with_numbers(row, row.structure(name))
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        row.refuse(f"{name!r} should be a JSON object, or a list of them.")
    return items


def _call(turn: Record, call: dict[str, Any]) -> dict[str, Any]:
    """Return a tool call as templates take it, with its arguments as an object. OpenAI's rows have them as text."""
    function = Record.of(call.get("function") or call, turn.where)
    key = "arguments" if "arguments" in function.fields else "parameters"
    arguments = _with_numbers(turn, function.structure(key))
    named = {"id": call["id"]} if call.get("id") else {}
    return {**named, "type": "function", "function": {"name": function.text("name"), "arguments": arguments or {}}}


def _with_numbers(row: Record, value: Any, depth: int = 0) -> Any:
    """Turn JSON's numbers into numbers again, so that a template does not put them in quotes."""
    if depth > MAX_DEPTH:
        row.refuse(f"is nested deeper than the limit of {MAX_DEPTH} levels.")
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _with_numbers(row, item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(row, item, depth + 1) for item in value]
    return json.loads(value) if isinstance(value, Number) and len(value) < 1000 else value
