"""One reply, and what can be wrong with it. A reply that is only worded differently has nothing wrong with it."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from wirework.data.tokens import Tokens

LABEL_WORDS = 8
"""An answer in the training rows is a label if it is no longer than this, and several rows have it."""
SAME_REPLIES = 3
"""A reply that this many different prompts get is a stock one, whatever the training rows held."""
CURT_WORDS = 3
LOOP = 0.4
"""A reply loops if this share of its runs of four tokens have come before."""
WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|\w+")


@dataclass(frozen=True, kw_only=True)
class GradedReply:
    """What was read of one prompt at one step. Where nothing was generated, only the first four are set.

    Attributes:
        kind: The prompt's kind.
        prompt: The prompt.
        divergence: The mean KL divergence from the reference along the start of its reply, if that was read.
        moved: The spans of characters in the reference's reply at whose tokens the model diverges most.
        text: The model's reply.
        tokens: Its length.
        stopped: Whether it ended of its own accord.
        right: Whether it holds a right answer, where the prompt has one.
        label: Whether it is just a label of the training rows, or what many other prompts got too.
        curt: Whether it is a word or two, and no right answer.
        loops: Whether it repeats itself.
        endless: Whether an assistant's reply runs on to its limit.
        ability: The ability that the prompt tests. It is None for a plain model's text, which has no more fields.
        side: Which of the ability's sides it tests, if that has several.
        fault: What its ability's grader found wrong with it, if anything.
        ending: What is wrong with how it ends, if anything.
        thought: Whether it thought first, where it was left to.
        in_format: Whether it has the form of the task's answers, where those have one.
    """

    kind: str
    prompt: str
    divergence: float | None = None
    moved: tuple[tuple[int, int], ...] = ()
    text: str | None = None
    tokens: int | None = None
    stopped: bool | None = None
    right: bool | None = None
    label: bool | None = None
    curt: bool | None = None
    loops: bool | None = None
    endless: bool | None = None
    ability: str | None = None
    side: str | None = None
    fault: str | None = None
    ending: str | None = None
    thought: bool | None = None
    in_format: bool | None = None

    @property
    def wrong(self) -> bool | None:
        return None if self.right is None else not self.right

    @property
    def broken(self) -> bool | None:
        """Whether it is no proper reply, as against a mistaken one."""
        return None if self.text is None else any((self.label, self.curt, self.loops, self.endless))


Pairs = Sequence[tuple[GradedReply, GradedReply]]
"""Two models' replies to the same prompts."""


def paired(before: Sequence[GradedReply], after: Sequence[GradedReply]) -> Pairs:
    """Pair the replies to the prompts that both models were asked. One may have had more of some ability's."""
    earlier: dict[str | None, deque[GradedReply]] = defaultdict(deque)
    for reply in before:
        earlier[reply.ability].append(reply)
    return [(earlier[reply.ability].popleft(), reply) for reply in after if earlier[reply.ability]]


def plain_words(text: str) -> str:
    """Return the words alone, so that case, spacing and punctuation do not tell two texts apart."""
    return " ".join(WORD.findall(text.casefold()))


def labels_among(answers: Iterable[str]) -> frozenset[str]:
    """Return the labels among the answers of training rows, as plain words."""
    counts = Counter(map(plain_words, answers))
    return frozenset(words for words, count in counts.items() if count > 1 and 0 < len(words.split()) <= LABEL_WORDS)


def are_labels(texts: Sequence[str], labels: Collection[str]) -> list[bool]:
    """Return whether each of the replies to different prompts is a label, said once or many times, or a stock reply."""
    words = [plain_words(text) for text in texts]
    counts = Counter(words)
    return [
        bool(own) and (counts[own] >= SAME_REPLIES or own in labels or set(own.split()) <= set(labels)) for own in words
    ]


def is_curt(text: str) -> bool:
    return len(plain_words(text).split()) <= CURT_WORDS


def loops(tokens: Tokens) -> bool:
    runs = [tokens[start : start + 4] for start in range(len(tokens) - 3)]
    return len(runs) >= 8 and 1 - len(set(runs)) / len(runs) >= LOOP
