"""The replies that are being written, and when each has ended."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from torch import Tensor
from transformers import LogitsProcessorList

from wirework.data.tokens import Pair, Tokens
from wirework.engine.decoding.rules import LogitsRule, penalised

LOOP_TOKENS, LONGEST_LOOP, LOOP_CHECKS = 48, 64, 16
"""A row is in a loop once this many tokens repeat those just before. That is looked for every so many tokens."""


@dataclass(eq=False)
class Row:
    place: int
    pair: Pair
    limit: int
    written: list[int]
    has_ended: bool = False

    @property
    def tokens(self) -> Tokens:
        return (*self.pair.prompt, *self.written)

    def __len__(self) -> int:
        return len(self.pair.prompt) + len(self.written)


@dataclass(frozen=True)
class Writer:
    """Adds one token to each row.

    Attributes:
        ends: The tokens that end a reply.
        choose: The rule for the next token.
        penalties: What changes the logits before that.
        until_loop: Whether a reply that is plainly going round in a loop ends there, before its limit.
        on_end: Is given each row's place and its reply, as that ends.
        on_step: Is called after each step.
    """

    ends: Collection[int]
    choose: LogitsRule
    penalties: LogitsProcessorList
    until_loop: bool
    on_end: Callable[[int, Tokens], None]
    on_step: Callable[[], None]

    def write(self, rows: Sequence[Row], logits: Tensor) -> None:
        if self.penalties:
            logits = penalised(self.penalties, [row.tokens for row in rows], logits)
        scores = self.choose([row.place for row in rows], [row.written for row in rows], logits)
        for row, token in zip(rows, scores.argmax(1).tolist(), strict=True):
            row.written.append(token)
            loops = self.until_loop and len(row.written) % LOOP_CHECKS == 0 and _in_loop(row.written)
            if token in self.ends or len(row.written) >= row.limit or loops:
                row.has_ended = True
                self.on_end(row.place, tuple(row.written))
        self.on_step()


def _in_loop(written: list[int]) -> bool:
    """Return whether the last tokens repeat those that came some period before."""
    spans = ((period, max(LOOP_TOKENS, period)) for period in range(1, LONGEST_LOOP + 1))
    return any(written[-span:] == written[-span - period : -period] for period, span in spans)
