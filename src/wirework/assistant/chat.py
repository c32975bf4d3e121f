"""What an assistant is asked, and what it says back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Prompt:
    """A conversation that is waiting for the assistant's turn.

    Attributes:
        messages: The turns so far, in the chat-completions format. An earlier call's arguments are a mapping, as
            chat templates want them.
        tools: The tools on offer, as JSON schemas for `apply_chat_template`.
        thinking: Whether the model is asked to think.
        expected: What the ability's grader needs to know, as plain JSON values.
        is_opening: Whether its text is plain text to go on from, outside any chat template.
        where: Where in the user's files it is from. It is empty for a built-in one.
    """

    messages: tuple[Mapping[str, Any], ...]
    tools: tuple[Mapping[str, Any], ...] = ()
    thinking: bool = False
    expected: Mapping[str, Any] = field(default_factory=dict)
    is_opening: bool = False
    where: str = ""

    @property
    def text(self) -> str:
        """The last thing that the user said."""
        content = next((turn["content"] for turn in reversed(self.messages) if turn["role"] == "user"), "")
        if isinstance(content, str):
            return content
        return "\n".join(part["text"] for part in content if "text" in part)


class Cue(NamedTuple):
    """The start of a prompt for a model to finish, and what goes before it only to set the subject."""

    before: str
    start: str


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool.

    Attributes:
        name: The tool's name, or an empty string if not even that could be read.
        arguments: Its arguments, or None where they did not parse.
    """

    name: str
    arguments: Mapping[str, Any] | None


@dataclass(frozen=True)
class Reply:
    """The assistant's turn.

    Attributes:
        text: The answer as a user sees it, without thinking or calls.
        stopped: Whether it ended of its own accord, and not at the limit.
        tokens: How many tokens it took in all.
        thinking: What it thought first, or None if it never began to.
        tool_calls: The tools that it called.
        written: All that it wrote, with its thinking and its calls, where that is more than `text`.
        ids: The tokens of that, where the model shows them.
    """

    text: str
    stopped: bool
    tokens: int
    thinking: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    written: str = ""
    ids: tuple[int, ...] = ()
