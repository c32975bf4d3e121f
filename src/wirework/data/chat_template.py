"""A conversation and its replies as the model's own chat template writes them."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from wirework.data.conversation import REASONING, Conversation, Message
from wirework.errors import InputError

TODAY = datetime(2024, 7, 26)
"""Templates that write the date would otherwise give other tokens every day."""
_DATE_PARTS = {f"%{code}": TODAY.strftime(f"%{code}") for code in "aAbBcCdDeFgGhHIjmMprRSTuUVwWxXyYzZ"}
_DATE_PARTS |= {f"%-{code}": str(int(_DATE_PARTS[f"%{code}"])) for code in "dejmHIMS"}
# A template can be given only plain data, so the clock that `transformers` lends it is replaced by a macro.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code, part in date_parts.items() %}{% set date.text = date.text.replace(code, part) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)

_OPENING = r"<(?:\w+:)?(?:think|thinking|thought|reasoning)>|\[THINK\]"
_CLOSING = r"</(?:\w+:)?(?:think|thinking|thought|reasoning)>|\[/THINK\]"
_LAST_BLOCK = re.compile(rf"(?P<opening>{_OPENING})\s*(?P<closing>{_CLOSING})?\s*\Z")
_MARKER = "wireworkmarker"
_MARKED_REPLY = {"role": "assistant", "content": _MARKER}


class ChatTemplate:
    """A tokenizer's chat template. Thinking is turned off, unless a reply of the row brings its own reasoning."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def prompt(self, conversation: Conversation, replies: Sequence[str], where: str) -> str:
        """Return the text up to the reply. It ends inside a block of reasoning only if the model is to think."""
        if conversation.thinking:
            return self._render(conversation.messages, conversation.tools, where, thinking=True)
        text = self._asking(conversation, replies, where)
        block = _LAST_BLOCK.search(text)
        if block and _has_reasoning(replies):
            return text[: block.start()]  # the reply has the block
        if block and not block["closing"]:
            opening = block["opening"]
            return f"{text}\n{opening[0]}/{opening[1:]}\n\n"
        if conversation.calls or _has_reasoning(replies):
            return text
        return text + self._lead_in + self._lead(conversation, text + self._lead_in)

    def replies(self, conversation: Conversation, replies: Sequence[str], where: str) -> tuple[str, ...]:
        """Return the replies as they follow `prompt`, without the end of their turn."""
        texts = [self._with_calls(conversation, reply, where) or reply for reply in replies]
        if _has_reasoning(replies) and (block := _LAST_BLOCK.search(self._asking(conversation, replies, where))):
            # Rows made for a template that opens the block have only its closing tag.
            opening = block["opening"] + "\n"
            return tuple(opening + text if _lacks_opening(text) else text for text in texts)
        return tuple(texts)

    def with_reasoning(self, conversation: Conversation, reply: str, where: str) -> str:
        """Return a reply after the block that the template makes of its field of reasoning, if it makes one."""
        message = conversation.reasoned.get(reply)
        if message is None or reply in conversation.calls or _has_reasoning([reply]):
            return reply
        field = next(name for name in REASONING if name in message)
        marked = [*conversation.messages, {**message, field: _MARKER}]
        text = self._render(marked, conversation.tools, where, ask=False, thinking=True)
        block = re.search(rf"(?:{_OPENING})\s*{_MARKER}\s*(?:{_CLOSING})\s*", text)
        return block[0].replace(_MARKER, message[field].strip()) + reply if block else reply

    def remarks(self, conversation: Conversation, replies: Sequence[str], where: str) -> list[str]:
        """Say what was done about reasoning, and which parts of the row the template passes over."""
        remarks = []
        block = _LAST_BLOCK.search(self._asking(conversation, replies, where))
        if _has_reasoning(replies):
            remarks.append("Rows whose reply has its own reasoning, which is scored with it")
        elif block and not block["closing"]:
            remarks.append(f"The chat template opens {block['opening']}. Rows where it was closed before the answer")
        ignored = self._ignored(conversation, where)
        if any(self._with_calls(conversation, reply, where) is None for reply in conversation.calls):
            remarks.append("The chat template cannot write a reply's tool calls. Rows where they are scored as JSON")
        return remarks + [f"The chat template leaves out {part}. Rows that lose them" for part in ignored]

    def around_turns(self) -> tuple[str, str]:
        """Return what the template writes before a user's first words, and what it writes after a reply."""
        return self._around_user()[0], self._trial(_MARKED_REPLY).partition(_MARKER)[2]

    def first_turns(self, texts: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the user's first words in each of these written chats, and the reply. One that is not found is ""."""
        (before_user, after_reply), before_reply = self.around_turns(), self._around_user()[2]
        mark = before_user.strip().rpartition("\n")[2]
        if not (mark and before_reply and after_reply.strip()):
            return [], []
        chats = [text.partition(before_reply) for text in texts]
        asked = [head.rpartition(mark)[2].strip() if mark in head else "" for head, _, _ in chats]
        return asked, [rest.partition(after_reply.strip())[0] for _, _, rest in chats]

    def _around_user(self) -> tuple[str, str, str]:
        return self._render([{"role": "user", "content": _MARKER}], (), "The built-in prompts").partition(_MARKER)

    def _lead(self, conversation: Conversation, text: str) -> str:
        if not conversation.lead or text[-1].isspace() or self._joins_reply:
            return conversation.lead
        return f" {conversation.lead}"

    def needs_no_space(self, conversation: Conversation, reply: str) -> bool:
        """Return whether the reply follows the prompt directly, whatever running text would put between them."""
        if conversation.lead:
            return False
        return self._joins_reply or reply in conversation.calls or _has_reasoning([reply])

    @cached_property
    def _lead_in(self) -> str:
        """What a template writes before every reply and leaves out when it asks for one, such as its channel."""
        asking, answered = self._trial(), self._trial(_MARKED_REPLY)
        lead_in, marker, _ = answered.removeprefix(asking).partition(_MARKER)
        if not (marker and asking and answered.startswith(asking)) or asking[-1].isspace() or _has_reasoning([lead_in]):
            return ""
        return lead_in.rstrip(" ")

    @cached_property
    def _joins_reply(self) -> bool:
        """Whether a reply follows the prompt with no space, as it does after `<|assistant|>` in some templates."""
        before, marker, _ = self._trial(_MARKED_REPLY).partition(_MARKER)
        return bool(marker) and before.endswith((">", "]"))

    def _trial(self, *reply: Message) -> str:
        """Return the shortest conversation, with a reply or asking for one. It is empty if the template refuses it."""
        try:
            return self._render([{"role": "user", "content": "a"}, *reply], (), "", ask=not reply)
        except InputError:
            return ""

    def _asking(self, conversation: Conversation, replies: Sequence[str], where: str) -> str:
        return self._render(conversation.messages, conversation.tools, where, thinking=_has_reasoning(replies))

    def _with_calls(self, conversation: Conversation, reply: str, where: str) -> str | None:
        """Return a reply that calls a tool, in the template's words. It lies where a reply of plain text would."""
        if reply not in conversation.calls:
            return None
        message = conversation.calls[reply]
        whole, silent, marked = (
            self._render([*conversation.messages, last], conversation.tools, where, ask=False)
            for last in (message, _without_calls(message), _MARKED_REPLY)
        )
        before, _, after = marked.partition(_MARKER)
        starts = (before, before.rstrip(), self._asking(conversation, (), where))
        start = next((start for start in starts if whole.startswith(start)), None)
        if whole == silent or start is None:
            return None
        return whole.removeprefix(start).removesuffix(after)

    def _ignored(self, conversation: Conversation, where: str) -> list[str]:
        """Return the parts that can be changed with no effect on the text."""
        messages, tools = conversation.messages, conversation.tools
        changed: dict[str, tuple[Sequence[Message], Sequence[Any]]] = {}
        if tools:
            changed["the tools"] = messages, ()
        if any("tool_calls" in message for message in messages):
            changed["tool calls"] = [_without_calls(message) for message in messages], tools
        for role in sorted({message["role"] for message in messages if message["content"]} - {"user", "assistant"}):
            marked = [{**message, "content": _MARKER} if message["role"] == role else message for message in messages]
            changed[f"{role} messages"] = marked, tools
        ignored = []
        for part, other in changed.items():
            try:
                if self._render(*other, where) == self._render(messages, tools, where):
                    ignored.append(part)
            except InputError:
                continue  # a template that cannot do without the part does read it
        return ignored

    def _render(
        self, messages: Sequence[Message], tools: Sequence[Any], where: str, ask: bool = True, thinking: bool = False
    ) -> str:
        if not messages:  # the assistant speaks first, and no template takes an empty conversation
            return self._render([_MARKED_REPLY], tools, where, False, thinking).partition(_MARKER)[0]
        try:
            template = self.tokenizer.get_chat_template(None, list(tools) or None)
            if "strftime_now" in template:
                template = _FIXED_CLOCK + template
            return self.tokenizer.apply_chat_template(
                list(messages),
                chat_template=template,
                tools=list(tools) or None,
                tokenize=False,
                add_generation_prompt=ask,
                enable_thinking=thinking,
                date_string="26 Jul 2024",
                date_parts=_DATE_PARTS,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            written = [_with_text_arguments(message) for message in messages]
            if written != list(messages):
                return self._render(written, tools, where, ask, thinking)
            raise InputError(f"{where}: the model's chat template refuses this row ({error}).") from error


def _has_reasoning(replies: Sequence[str]) -> bool:
    return any(re.search(_CLOSING, reply) for reply in replies)


def _lacks_opening(reply: str) -> bool:
    return _has_reasoning([reply]) and not re.search(_OPENING, reply)


def _with_text_arguments(message: Message) -> Message:
    """Return the message with its calls' arguments as JSON text, the only form that DeepSeek's templates take."""
    calls = []
    for call in message.get("tool_calls", ()):
        arguments = call["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
        calls.append({**call, "function": {**call["function"], "arguments": text}})
    return {**message, "tool_calls": calls} if calls else message


def _without_calls(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != "tool_calls"}
