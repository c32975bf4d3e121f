"""From rows of text to pairs of token ids."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wirework.data.chat_template import ChatTemplate
from wirework.data.conversation import ROLES, Conversation
from wirework.data.example import Example
from wirework.data.pairing import Pairing
from wirework.errors import InputError, option

Tokens = tuple[int, ...]
MAX_TOKENS = 1024

_LAST_WORD = re.compile(r"\s?\S{0,32}\Z")
_UNSPACED = "[\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"  # Thai, Japanese and Chinese
# Matched against the prompt's last two characters, a NUL, and the answer's first two.
_NO_SPACE = re.compile(
    rf"""\s\0|\0\s|\d\0\d|[(\[{{“\u2018$]\0|\s["']\0|\0[.,;:!?)\]}}%”\u2019](?!\d)|\0's|{_UNSPACED}\0"""
)


@dataclass(frozen=True)
class Pair:
    """A prompt, what should and should not follow it, and its counterfactual."""

    prompt: Tokens
    answers: tuple[Tokens, ...]
    wrong: tuple[Tokens, ...] = ()
    other: Tokens = ()
    """The counterfactual prompt."""
    other_answer: Tokens | None = None
    """What follows it when it is another row's prompt. Otherwise this row's own answers do."""
    row: int = 0
    subtask: str = "all"
    chunk: int = 0
    where: str = ""
    unscored: frozenset[int] = frozenset()
    """The places in its one answer of tokens that are read but not predicted, such as a user's later turns."""


def each_alone(pairs: Iterable[Pair]) -> list[Pair]:
    """Make each pair a chunk of its own, numbered by its place, so that a batch may end after any of them."""
    return [replace(pair, chunk=place) for place, pair in enumerate(pairs)]


class Encoder:
    """A tokenizer, with our rules for the start token, the space before an answer, and long prompts."""

    def __init__(
        self, tokenizer: Any, max_tokens: int = MAX_TOKENS, bos: bool = True, chat: bool = False, context: int = 0
    ) -> None:
        """`context` is the model's own limit, where `max_tokens` is only our default and may give way to it."""
        if chat and not getattr(tokenizer, "chat_template", None):
            raise InputError(f"This model's tokenizer has no chat template. Leave out {option('chat')}.")
        self.tokenizer, self.max_tokens, self.chat = tokenizer, max_tokens, chat
        self._context = context
        has_start = bos and not chat and tokenizer.bos_token_id is not None  # a chat template brings its own
        self.start: Tokens = (tokenizer.bos_token_id,) if has_start else ()
        self._template = ChatTemplate(tokenizer)
        self._answers: dict[tuple[str, str], Tokens] = {}

    def whole(self) -> "Encoder":
        """Return an encoder that shortens a row only for the model's own limit, or for one that the user set."""
        longer = copy(self)
        longer.max_tokens = max(self.max_tokens, self._context)
        return longer

    def pairs(self, examples: Sequence[Example], pairing: Pairing) -> tuple[list[Pair], list[str]]:
        """Return the pairs chunk after chunk, and what the user should know of them."""
        encoded = [self.encode(example) for example in examples]
        rows = [pair for pair, _ in encoded]
        pairs = []
        for row, subtask, chunk, partner in pairing.places:
            pair = replace(rows[row], row=row, subtask=subtask, chunk=chunk)
            if partner is not None:
                pair = replace(pair, other=rows[partner].prompt, other_answer=rows[partner].answers[0])
            pairs.append(pair)
        notes = list(pairing.notes)
        if cut := sum(shortened for _, shortened in encoded):
            notes.append(f"Rows that lost the start of their passage to fit {self.max_tokens} tokens: {cut}.")
        return pairs, notes + self.remarks(examples)

    def remarks(self, examples: Sequence[Example]) -> list[str]:
        """Return what the user should know of how these rows reach the model."""
        remarks = Counter(remark for example in examples for remark in self._remarks(example))
        return [f"{remark}: {count}." for remark, count in remarks.items()]

    def alone(self, example: Example) -> Pair:
        """Encode one row, with no counterfactual but its own."""
        return self.encode(example)[0]

    def prompt(self, example: Example, room: int) -> tuple[Tokens, bool]:
        """Return a row's prompt with `room` tokens left for a reply, and whether it had to be shortened for that."""
        return self._prompt(example.prompt, example, self.max_tokens - room)

    def ids(self, text: str) -> Tokens:
        return tuple(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def pieces(self, tokens: Tokens) -> list[str]:
        """Return each token's text. A character that takes several tokens is shown at the last of them."""
        anchor = self.ids("a")[-1:]  # alone, a token may lose its leading space

        def text(run: Tokens) -> str:
            return self.tokenizer.decode(list(anchor + run), clean_up_tokenization_spaces=False)

        skip = len(text(()))
        pieces = []
        start = 0
        for end in range(1, len(tokens) + 1):
            piece = text(tokens[start:end])[skip:]
            if piece.endswith("\ufffd") and end < len(tokens) and end - start < 8:
                piece = ""
            else:
                start = end
            pieces.append(piece)
        return pieces

    def _remarks(self, example: Example) -> list[str]:
        """Return what the user should know of how this row reaches the model. Each is followed by a count of rows."""
        example = self._with_reasoning(example)
        conversation = Conversation.of(example.prompt, example.conversation)
        roles = dict.fromkeys(message["role"] for message in conversation.messages)
        remarks = [f"Rows with the unknown role {role[:40]!r}, kept as typed" for role in roles if role not in ROLES]
        if self.chat:
            remarks += self._template.remarks(conversation, example.answers + example.wrong, example.where)
        elif conversation.has_tools:
            remarks.append(
                f"Without {option('chat')}, tools and their calls are written out as JSON. Rows that have them"
            )
        if not conversation.reasoned.keys().isdisjoint(example.answers):
            remarks.append("Rows whose reply is scored without its field of reasoning, which no template writes here")
        if not self.chat and any("name" in one and one["role"] != "tool" for one in conversation.messages):
            remarks.append(f"Without {option('chat')}, the model does not see a message's name. Rows that have one")
        return remarks

    def encode(self, example: Example) -> tuple[Pair, bool]:
        """Return what `alone` does, and whether the prompt had to be shortened."""
        example = self._with_reasoning(example)
        ending, replies = self._replies(example)
        answers = self._answer_set(ending, replies[: len(example.answers)], example.where)
        wrong = self._answer_set(ending, replies[len(example.answers) :], example.where)
        if set(answers) & set(wrong):
            raise InputError(f"{example.where}: a right and a wrong answer come to the same tokens.")
        room = self.max_tokens - max(map(len, answers + wrong)) + 1  # an answer's last token is never input
        prompt, cut = self._prompt(example.prompt, example, room)
        other: Tokens = ()
        other_cut = False
        if example.counterfactual is not None:
            other, other_cut = self._prompt(example.counterfactual, example, room)
            if other == prompt:
                raise InputError(f"{example.where}: the counterfactual comes to the same tokens as the prompt.")
        return Pair(prompt, answers, wrong, other, where=example.where), cut or other_cut

    def _with_reasoning(self, example: Example) -> Example:
        conversation = Conversation.of(example.prompt, example.conversation)
        if not (self.chat and conversation.reasoned):
            return example
        whole = partial(self._template.with_reasoning, conversation, where=example.where)
        return replace(example, answers=tuple(map(whole, example.answers)), wrong=tuple(map(whole, example.wrong)))

    def _replies(self, example: Example) -> tuple[str, list[str]]:
        """Return the text before the answers, and the right and then the wrong ones as they follow it."""
        typed = example.answers + example.wrong
        if not self.chat:
            return example.prompt, [spaced(example.prompt, reply) for reply in typed]
        conversation = Conversation.of(example.prompt, example.conversation)
        ending = self._template.prompt(conversation, typed, example.where)
        return ending, [
            text if self._template.needs_no_space(conversation, reply) else spaced(ending, text)
            for reply, text in zip(typed, self._template.replies(conversation, typed, example.where), strict=True)
        ]

    def _prompt(self, prompt: str, example: Example, room: int) -> tuple[Tokens, bool]:
        """Return a prompt's tokens, shortened to fit in `room`, and whether they had to be shortened."""
        text = prompt.rstrip(" ")  # a last space belongs to the answer's first token
        conversation = Conversation.of(prompt, example.conversation)
        replies = example.answers + example.wrong
        if self.chat:
            text = self._template.prompt(conversation, replies, example.where)
        ids = self.ids(text)
        start = () if ids[:1] == self.start else self.start
        excess = len(start) + len(ids) - room
        if not ids:
            raise InputError(f"{example.where}: the prompt comes to no tokens.")
        if excess <= 0:
            return start + ids, False
        if self.chat and conversation is example.conversation:
            return self._shortened(conversation, example, room), True
        # With no passage marked, the last line of several is taken to be the question.
        first, last = example.passage or (0, max(prompt.rstrip().rfind("\n"), 0) or len(prompt) - 1)
        offset = max(text.find(prompt.strip()), 0) if self.chat else 0
        return start + self._without_passage_start(text, ids, (offset + first, offset + last), excess, example), True

    def _shortened(self, conversation: Conversation, example: Example, room: int) -> Tokens:
        """Return a conversation without as many of its oldest exchanges as need be, and then of its passage's start."""

        def written(shorter: Conversation) -> str:
            return self._template.prompt(shorter, example.answers + example.wrong, example.where)

        def fits(place: int) -> bool:
            return len(self.ids(written(conversation.starting_at(place)))) <= room

        if starts := conversation.later_starts():
            conversation = conversation.starting_at(starts[min(bisect_left(starts, True, key=fits), len(starts) - 1)])
        text = written(conversation)
        ids = self.ids(text)
        if len(ids) <= room:
            return ids
        if not conversation.passage or (first := text.rfind(conversation.passage)) < 0:
            raise InputError(
                f"{example.where}: the last message and its answer are over the limit of {self.max_tokens} tokens. "
                f"Raise {option('max_tokens')} if the model allows it."
            )
        span = first, first + len(conversation.passage)
        return self._without_passage_start(text, ids, span, len(ids) - room, example)

    def _without_passage_start(
        self, text: str, ids: Tokens, span: tuple[int, int], excess: int, example: Example
    ) -> Tokens:
        """Cut `excess` of the `ids` of `text`, from the start of the passage whose characters are `span`."""
        first, last = (len(self.ids(text[:edge].rstrip(" "))) for edge in span)
        if ids[:1] == self.start:  # a start token that the user typed stays
            first = max(first, 1)
        if first + excess > min(last, len(ids) - 1):
            raise InputError(
                f"{example.where}: the row is {excess} tokens over the limit of {self.max_tokens}, and cutting "
                f"that many would cut its question or answer. Raise {option('max_tokens')} if the model allows it."
            )
        return ids[:first] + ids[first + excess :]

    def _answer_set(self, prompt: str, answers: Sequence[str], where: str) -> tuple[Tokens, ...]:
        tail = _LAST_WORD.search(prompt.rstrip(" ")[-40:])
        anchor = tail[0] if tail else ""
        encoded = [self._answer(anchor, answer) for answer in answers]
        if not all(encoded):
            raise InputError(f"{where}: an answer comes to no tokens.")
        # An answer that merely continues another adds nothing to the set's probability.
        known, ends = set(encoded), set(map(len, encoded))
        return tuple(
            ids for ids in dict.fromkeys(encoded) if known.isdisjoint(ids[:end] for end in ends if end < len(ids))
        )

    def _answer(self, anchor: str, answer: str) -> Tokens:
        """Return the tokens that follow the prompt's own, even where the two would merge if read together."""
        if (anchor, answer) not in self._answers:
            for before in (anchor, "\n", ""):
                known, joint = self.ids(before), self.ids(before + answer)
                if joint[: len(known)] == known:
                    break
            self._answers[anchor, answer] = joint[len(known) :]
        return self._answers[anchor, answer]


def spaced(prompt: str, answer: str) -> str:
    """Return the answer as it would follow the prompt in running text, once the prompt's last spaces are gone."""
    if prompt.endswith(" "):
        return " " + answer.removeprefix(" ")
    return answer if _NO_SPACE.search(f"{prompt[-2:]}\0{answer[:2]}") else " " + answer
