"""What is plainly wrong with a training file. Finding it takes the tokenizer, and no model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from wirework.assistant.abilities.ability import ask, words
from wirework.assistant.abilities.stopping import ending_fault
from wirework.assistant.chat import Reply
from wirework.assistant.graded_reply import LABEL_WORDS, SAME_REPLIES
from wirework.assistant.prompt_encoder import end_of_turn
from wirework.data.chat_template import ChatTemplate
from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.data.numbered import NumberedRow
from wirework.errors import InputError

KINDS = {
    "no-end-token": "end without the end token, which teaches a model not to stop",
    "cut": "look cut by a length limit, which takes their ending away",
    "next-turn": "go on to write the next turn",
    "template-twice": "already hold the chat template's marks, so the template is applied twice",
    "empty": "have no reply",
    "unreadable": "cannot be read as the others are",
    "loop": "say the same thing over and over",
    "duplicate": "repeat an earlier row",
    "repeated-reply": "have a long reply that other prompts get too",
    "dominant-answer": "have one and the same answer",
}
"""Each completes "These rows ..."."""
NAMED = 100
"""How many rows of each kind are named."""
FEWEST_CUT, CUT_SPREAD, SHORTEST_LIMIT = 3, 2, 16
"""So many unfinished replies within so many tokens of the longest, if that is this long, show a limit."""
DOMINANT, OF_NEXT, FEWEST_ROWS = 0.5, 4, 10
"""An answer dominates if it has this share of at least so many rows, and this many times the next one's."""
_FINISHED = re.compile(r"""[.!?\u2026\u3002\uff01\uff1f"'\u201d\u2019)\]}>`*;]\s*\Z""")
_OF_ENDINGS = {"writes the next turn": "next-turn", "loops": "loop"}
Place = tuple[int, str]


@dataclass(frozen=True)
class Flaw:
    """One kind of flaw, how many rows have it, and the positions and the lines of the first of them."""

    kind: str
    count: int
    rows: list[int]
    lines: list[str]

    @property
    def text(self) -> str:
        return f"Rows that {KINDS[self.kind]}: {self.count:,} ({self.named(5)})."

    def named(self, most: int) -> str:
        return ", ".join([*(line.rpartition(", ")[2] for line in self.lines[:most]), *["..."] * (self.count > most)])


@dataclass
class _Tally:
    """Counts rows by some key, and names the first few of each."""

    counts: Counter[Any] = field(default_factory=Counter)
    named: dict[Any, list[Place]] = field(default_factory=lambda: defaultdict(list))

    def add(self, key: Any, row: NumberedRow) -> None:
        self.counts[key] += 1
        if self.counts[key] <= NAMED:
            self.named[key].append((row.number, row.where))

    def flaw(self, kind: str, keys: Iterable[Any]) -> Flaw:
        keys = list(keys)
        places = sorted(place for key in keys for place in self.named[key])[:NAMED]
        count = sum(self.counts[key] for key in keys)
        return Flaw(kind, count, [number for number, _ in places], [where for _, where in places])


@dataclass
class Inspection:
    """Is shown every row, and then gives the flaws. `most_tokens` is the training's own limit, if that is known."""

    tokenizer: Any
    most_tokens: int | None = None
    _rows: int = 0
    _of_kind: _Tally = field(default_factory=_Tally)
    _answers: _Tally = field(default_factory=_Tally)
    _unfinished: _Tally = field(default_factory=_Tally)
    _longest: Counter[str] = field(default_factory=Counter)
    _seen: set[int] = field(default_factory=set)

    def see(self, row: NumberedRow) -> None:
        self._rows += 1
        content = row.content
        if isinstance(content, InputError):
            if "is false" not in str(content):
                self._of_kind.add("empty" if re.search("empty|no reply", str(content)) else "unreadable", row)
            return
        prompt, reply = ("", content) if isinstance(content, str) else (content.prompt, content.answers[0])
        if not reply.strip():  # corpora keep the blank lines between paragraphs as rows
            return
        for kind in self._of_text(content) if isinstance(content, str) else self._of_example(content):
            self._of_kind.add(kind, row)
        if hash((prompt, reply)) in self._seen:
            self._of_kind.add("duplicate", row)
        else:
            self._seen.add(hash((prompt, reply)))
            self._answers.add((hash(reply.strip()), len(words(reply)) > LABEL_WORDS), row)

        own, asked = (len(self.tokenizer.tokenize(text)) for text in (reply, prompt))
        if self.most_tokens and own + asked > self.most_tokens:
            self._of_kind.add("cut", row)
            return
        for unit, length in {"tokens": own, "whole": own + asked, "characters": len(reply)}.items():
            self._longest[unit] = max(self._longest[unit], length)
            if own >= SHORTEST_LIMIT and not _FINISHED.search(reply):
                self._unfinished.add((unit, length), row)

    def flaws(self) -> list[Flaw]:
        found = {kind: self._of_kind.flaw(kind, [kind]) for kind in self._of_kind.counts}
        if self._of_kind.counts["ended"] == 0 and self._of_kind.counts["templated"] == 0:
            found.pop("no-end-token", None)  # a trainer adds it to every plain text
        piles = [
            self._unfinished.flaw("cut", ((unit, longest - less) for less in range(CUT_SPREAD + 1)))
            for unit, longest in self._longest.items()
        ]
        if piles and (pile := max(piles, key=lambda one: one.count)).count >= FEWEST_CUT:
            found.setdefault("cut", pile)
        answers = self._answers.counts
        counts = [count for _, count in answers.most_common(2)] + [0, 0]
        if self._rows >= FEWEST_ROWS and counts[0] >= max(DOMINANT * self._rows, OF_NEXT * counts[1]):
            found["dominant-answer"] = self._answers.flaw("dominant-answer", [answers.most_common(1)[0][0]])
        elif repeated := [key for key, count in answers.items() if key[1] and count >= SAME_REPLIES]:
            found["repeated-reply"] = self._answers.flaw("repeated-reply", repeated)
        return [found[kind] for kind in KINDS if kind in found]

    def _of_example(self, row: Example) -> Iterator[str]:
        """A trainer adds the template and the end token to such a row."""
        messages = Conversation.of(row.prompt, row.conversation).messages
        reply = row.answers[0].strip()
        for end in self._ends:
            reply = reply.removesuffix(end)
        texts = [reply, *(message["content"] for message in messages)]
        # A prompt and its completion are not conversations, and may well be written out in the template.
        if row.conversation and any(mark in text for mark in self._marks for text in texts):
            yield "template-twice"
        elif kind := _OF_ENDINGS.get(ending_fault(ask(row.prompt), Reply(reply, True, 0)) or ""):
            yield kind

    def _of_text(self, text: str) -> Iterator[str]:
        """Such a row is trained on as it stands."""
        if any(mark in text for mark in self._marks):
            yield "templated"
        yield "ended" if text.rstrip().endswith(self._ends) else "no-end-token"
        opening, closing = self._template
        openers = "|".join(re.escape(mark) for mark in self._marks if mark in opening and mark not in closing)
        if openers and re.search(rf"({openers})\w*\s*\1", text):
            yield "template-twice"

    @cached_property
    def _template(self) -> tuple[str, str]:
        return ChatTemplate(self.tokenizer).around_turns() if self.tokenizer.chat_template else ("", "")

    @cached_property
    def _marks(self) -> list[str]:
        """The special tokens that the chat template writes."""
        return [
            token for token in self.tokenizer.get_added_vocab() if token.strip() and token in "".join(self._template)
        ]

    @cached_property
    def _ends(self) -> tuple[str, ...]:
        of_turn = end_of_turn(self.tokenizer) if self.tokenizer.chat_template else ()
        return tuple(filter(None, [*self.tokenizer.convert_ids_to_tokens(list(of_turn)), self.tokenizer.eos_token]))
