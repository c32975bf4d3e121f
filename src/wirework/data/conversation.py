"""A row's messages, as a chat template takes them and as plain text."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Message = Mapping[str, Any]
"""A `role` and a `content` that is text, and perhaps `tool_calls`, as `transformers` has them."""
REASONING = ("reasoning_content", "reasoning", "thinking")
"""What templates call the field of a message that holds its reasoning."""
ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
CUE = "Assistant:"
"""What follows a transcript, for a model to write the reply."""


@dataclass(frozen=True)
class Conversation:
    text: str
    """The prompt that stands for these messages where there is no template."""
    messages: tuple[Message, ...]
    tools: tuple[Any, ...] = ()
    calls: Mapping[str, Message] = field(default_factory=dict)
    """The replies that call a tool, by their `written` form. Each template has its own way to write them."""
    lead: str = ""
    """Words that the reply is made to begin with, after which the answer follows."""
    thinking: bool = False
    """Whether the model is left to think before it replies, if its template lets it."""
    passage: str = ""
    """A part of the last message that may be cut, from its start, to fit."""
    reasoned: Mapping[str, Message] = field(default_factory=dict)
    """The replies whose reasoning is in a field of its own, by their `written` form. Only some templates write it."""

    @staticmethod
    def asking(prompt: str, words: str) -> "Conversation":
        """Return one message from the user, of a row's own `words`, without the labels that its prompt adds."""
        return Conversation(prompt, ({"role": "user", "content": words},))

    @staticmethod
    def of(prompt: str, own: "Conversation | None") -> "Conversation":
        """Return the row's own conversation if this is still its prompt, and otherwise one message from the user."""
        if own is not None and own.text == prompt:
            return own
        return Conversation.asking(prompt, prompt)

    @property
    def has_tools(self) -> bool:
        return bool(self.tools or self.calls) or any("tool_calls" in message for message in self.messages)

    @property
    def came_as_messages(self) -> bool:
        """Whether its text is only our own transcript, which no trainer would have shown a model with a template."""
        return self.text == transcript(self.messages, self.tools) + CUE

    def later_starts(self) -> list[int]:
        """Return the places at which a shorter conversation could start: those of the user's messages but the first."""
        places = range(len(self._system) + 1, len(self.messages))
        return [place for place in places if self.messages[place]["role"] == "user"]

    def starting_at(self, place: int) -> "Conversation":
        """Return the conversation without the messages before this one. The system prompt stays."""
        return replace(self, messages=self._system + self.messages[place:])

    @property
    def _system(self) -> tuple[Message, ...]:
        return tuple(message for message in self.messages[:1] if message["role"] in ("system", "developer"))


def written(message: Message) -> str:
    """Return a message's text, and then a line for each of its calls."""
    calls = [_as_json(call.get("function", call)) for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [message["content"], *calls]))


def transcript(messages: Sequence[Message], tools: Sequence[Any] = ()) -> str:
    """Return a line for the tools, if there are any, and one for each message that is not empty."""
    lines = [f"Tools: {_as_json(tools)}\n"] if tools else []
    for message in messages:
        if text := written(message):
            lines.append(f"{message['role'].capitalize()}: {text}\n")
    return "".join(lines)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
