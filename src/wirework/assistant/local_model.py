"""How to ask a model for text: in its chat template if it is an assistant, and otherwise as text to go on with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from wirework.data.chat_template import ChatTemplate
from wirework.data.everyday import Prompt
from wirework.data.example import Example
from wirework.data.tokens import MAX_TOKENS, Encoder, Pair, Tokens
from wirework.engine.generate import continuations, end_tokens, sampling
from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.errors import InputError
from wirework.model.configs import context_of
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

OWN = "its own"
"""The kind of a prompt that the model wrote."""
QUESTION_TOKENS = 24
OPENING_TOKENS = 6
LIKELY = 3.0
"""A token whose loss is below this many nats is one that the model might well write."""
_SENTENCES = re.compile(r".+[.?!\u3002\uff1f](?=\s|\Z)", re.DOTALL)


@dataclass(frozen=True)
class LocalModel:
    model: LanguageModel
    chat: bool
    max_tokens: int | None = None

    @cached_property
    def ends(self) -> set[int]:
        """The tokens that end a reply."""
        return end_tokens(self.model) | set(self._end_of_turn)

    def pairs(self, prompts: Sequence[Prompt], room: int) -> tuple[list[Pair], int]:
        """Return the prompts as tokens with `room` left for a reply, and how many had to be shortened."""
        pairs, shortened = [], 0
        for prompt in prompts:
            encoder = self._plain if prompt.is_opening else self._encoder
            example = Example(prompt.text, (), conversation=prompt.conversation, where=prompt.where)
            tokens, is_cut = encoder.prompt(example, min(room, encoder.max_tokens // 2))
            pairs.append(Pair(tokens, (), where=prompt.where))
            shortened += is_cut
        return pairs, shortened

    def text(self, tokens: Tokens) -> str:
        """Return a reply as text, without the token that ended it."""
        return self.model.tokenizer.decode([token for token in tokens if token not in self.ends])

    def pieces(self, tokens: Tokens) -> list[str]:
        """Return the text of each token of a reply, but for the one that ended it."""
        return self._plain.pieces(tuple(token for token in tokens if token not in self.ends))

    def own_prompts(self, count: int, seed: Sequence[int], runtime: Runtime) -> list[Prompt]:
        """Return up to `count` different prompts that the model samples: users' turns, or openings of plain text."""
        if count == 0:
            return []
        tokenizer = self.model.tokenizer
        if self.chat:
            start, tokens = self._encoder.ids(ChatTemplate(tokenizer).around_turns()[0].rstrip(" ")), QUESTION_TOKENS
        else:
            start, tokens = self._plain.start or tuple(sorted(self.ends))[:1], OPENING_TOKENS
        if not start:
            raise InputError(f"{self.model.name} has no start token or end token to write from.")
        stops = self.ends | set(tokenizer.all_special_ids)
        starts = [Pair(start, (), where="The start of a text")] * (count + count // 4 + 1)
        texts = []
        for written in continuations(self.model, starts, tokens, stops, runtime, sampling(seed), "Writing prompts"):
            text = tokenizer.decode([token for token in written if token not in stops]).strip()
            whole = _SENTENCES.match(text)
            texts.append(whole[0] if self.chat and whole and written[-1] not in stops else text)
        return [Prompt(text, OWN, where="A prompt of the model's own") for text in dict.fromkeys(texts) if text][:count]

    @cached_property
    def _plain(self) -> Encoder:
        return Encoder(self.model.tokenizer, self.max_tokens or min(context_of(self.model.config), MAX_TOKENS))

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.model.tokenizer, self._plain.max_tokens, chat=self.chat)

    @cached_property
    def _end_of_turn(self) -> Tokens:
        """The special token that the chat template puts after a reply, if there is one."""
        if not self.chat:
            return ()
        first = self._plain.ids(ChatTemplate(self.model.tokenizer).around_turns()[1].lstrip())[:1]
        return first if first and first[0] in self.model.tokenizer.added_tokens_decoder else ()


def is_assistant(model: LanguageModel, runtime: Runtime) -> bool:
    """Return whether the model takes turns in a chat template.

    Some base models carry a template, or are given one for training. They can answer in it, but do not end their turn.
    """
    if not getattr(model.tokenizer, "chat_template", None):
        return False
    backend = LocalModel(model, chat=True)
    (asked,), _ = backend.pairs([Prompt("What is the capital of France?", "", where="The built-in prompts")], 0)
    lead, answer, stop = (backend._plain.ids(text) for text in ("The capital of France is", " Paris", "."))
    ends = tuple((token,) for token in backend._end_of_turn or sorted(backend.ends))
    if not ends:
        return True
    pairs = [
        replace(asked, prompt=asked.prompt + lead, answers=(answer,)),
        replace(asked, prompt=asked.prompt + lead + answer + stop, answers=ends),
    ]
    answering, ending = predict(model, pairs, nll, runtime).tolist()
    return ending < LIKELY or answering > LIKELY
