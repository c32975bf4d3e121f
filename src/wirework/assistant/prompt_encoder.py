"""A prompt as one model's tokens: in its chat template if it is an assistant, and otherwise as text to go on with."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

from wirework.assistant.chat import Prompt
from wirework.data.chat_template import ChatTemplate
from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.data.tokens import Encoder, Pair, Tokens
from wirework.errors import InputError
from wirework.model.configs import context_of
from wirework.model.load import Source, load_config

_THINKING = re.compile(r"think|<\|channel\|>analysis", re.IGNORECASE)
TOOL = {
    "type": "function",
    "function": {"name": "wirework_tool", "description": "A tool.", "parameters": {"type": "object", "properties": {}}},
}


class PromptReader(Protocol):
    """What decides which prompts a model can be asked: its tokenizer, or its server."""

    def fits(self, prompt: Prompt, room: int) -> bool: ...

    def offers(self, need: str) -> bool: ...


@dataclass(frozen=True)
class PromptEncoder:
    tokenizer: Any
    chat: bool
    max_tokens: int
    """The most tokens that a prompt and its reply may take together."""
    bos: bool = True
    """Whether plain text begins with a start token."""

    @classmethod
    def of(cls, source: Source, tokenizer: Any, chat: bool, max_tokens: int | None = None) -> "PromptEncoder":
        return cls(tokenizer, chat, max_tokens or context_of(load_config(source)))

    def encode(self, prompt: Prompt, room: int) -> tuple[Pair, bool]:
        """Return a prompt's tokens with `room` left for a reply, and whether it had to be shortened for that."""
        where = prompt.where or "A built-in prompt"
        if prompt.is_opening or not self.chat:
            encoder, example = self.plain, Example(prompt.text, (), where=where)
        else:
            conversation = Conversation(prompt.text, prompt.messages, prompt.tools, thinking=prompt.thinking)
            conversation = replace(conversation, passage=prompt.text.rpartition("\n")[0] or prompt.text[:-1])
            encoder, example = self.templated, Example(prompt.text, (), conversation=conversation, where=where)
        tokens, is_cut = encoder.prompt(example, min(room, self.max_tokens // 2))
        return Pair(tokens, (), where=where), is_cut

    def fits(self, prompt: Prompt, room: int) -> bool:
        """Return whether the template takes the prompt, and the context holds it whole."""
        try:
            return not self.encode(prompt, room)[1]
        except InputError:
            return False

    def offers(self, need: str) -> bool:
        """Return whether the chat template has a place for `tools`, or for `thinking`."""
        if need == "thinking":
            return bool(_THINKING.search(str(self.tokenizer.chat_template)))
        conversation = replace(Conversation.of("Hello", None), tools=(TOOL,))
        try:
            return "wirework_tool" in ChatTemplate(self.tokenizer).prompt(conversation, (), "")
        except InputError:
            return False

    @cached_property
    def plain(self) -> Encoder:
        return Encoder(self.tokenizer, self.max_tokens, self.bos)

    @cached_property
    def templated(self) -> Encoder:
        return Encoder(self.tokenizer, self.max_tokens, chat=True)

    @cached_property
    def end_of_turn(self) -> Tokens:
        return end_of_turn(self.tokenizer) if self.chat else ()


def end_of_turn(tokenizer: Any) -> Tokens:
    """Return the special token that the chat template puts after a reply, if there is one."""
    first = Encoder(tokenizer).ids(ChatTemplate(tokenizer).around_turns()[1].lstrip())[:1]
    return first if first and first[0] in tokenizer.added_tokens_decoder else ()
