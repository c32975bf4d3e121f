"""Score every row of the file by how its loss rises when a fault is undone, and say which rows stand out.

A fault is undone twice, from two halves of its replies. A row that merely shares some words with one of the prompts
rises for one half alone, so a token counts by the lesser of its two rises. A row's score is that of its highest token,
since a fault often hangs on one: the start of a refusal, or the place where a reply should have ended.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from wirework.assistant.blame.undoing import State, Undoing
from wirework.assistant.local_model import LIKELY
from wirework.data.conversation import CUE, Conversation, transcript, written
from wirework.data.example import Example
from wirework.data.numbered import NumberedRow
from wirework.data.published.chat import is_to_be_learnt
from wirework.data.tokens import Encoder, Pair
from wirework.errors import InputError
from wirework.inputs.task_rows import pair_of
from wirework.runtime.runtime import Runtime

AT_ONCE = 128
"""How many rows each process holds at a time."""
CUSHION = 0.3
"""A rise is the logarithm of the ratio of two losses, each with this many nats added. A plain difference would favour
rows that are hard to fit, and a plain ratio the tokens that are certain."""
SECOND_LOOK = 0.5
"""Only a reply that rises this much for a fault's first half is read again for its second."""
LEAST_LEAD, SPREADS = 0.9, 5
"""A row stands out if its score exceeds the median row's by this much, and by this many of the rows' spreads."""
NORMAL_SPREAD = 1.4826
"""Turns a median absolute deviation into a standard deviation."""


@dataclass(frozen=True)
class Scorer:
    undoing: Undoing
    faults: Sequence[Sequence[State]]
    """Each fault's weights, for both halves of its replies, or for its only reply."""
    encoder: Encoder
    end: int | None
    """The token that a trainer puts after a reply."""

    def replies(self, row: NumberedRow) -> list[tuple[Example | str, Pair]]:
        """Return each reply that the row teaches, with its tokens. One that cannot be read is left out."""
        found = []
        for turn in _turns(row.content):
            with suppress(InputError):
                pair = pair_of(turn, self.encoder, row.where)[0]
                has_room = len(pair.prompt) + len(pair.answers[0]) < self.encoder.max_tokens
                if isinstance(turn, Example) and self.end is not None and pair.answers[0][-1] != self.end and has_room:
                    pair = replace(pair, answers=((*pair.answers[0], self.end),))
                found.append((turn, pair))
        return found

    def by_token(self, pairs: Sequence[Pair]) -> list[Tensor]:
        """Return the rise at each of a pair's tokens, for each fault. (F, T) each"""
        tuned = self.undoing.losses(pairs)

        def rises(places: Sequence[int], state: State) -> dict[int, Tensor]:
            undone = zip(places, self.undoing.losses([pairs[place] for place in places], state), strict=True)
            return {place: ((nats + CUSHION) / (tuned[place] + CUSHION)).log() for place, nats in undone}

        of_faults = []
        for first, *others in self.faults:
            found = rises(range(len(pairs)), first)
            for state in others:
                again = rises([place for place, own in found.items() if own.max() >= SECOND_LOOK], state)
                found |= {place: torch.minimum(found[place], own) for place, own in again.items()}
            of_faults.append(found)
        stacked = [torch.stack([found[place] for found in of_faults]) for place in range(len(pairs))]
        for pair, nats, own in zip(pairs, tuned, stacked, strict=True):
            if pair.answers[0][-1] == self.end and nats[-1] > LIKELY:  # so it was not trained on
                own[:, -1] = 0
        return stacked

    def scores(self, rows: Iterable[NumberedRow], count: int, runtime: Runtime) -> np.ndarray:
        """Return each row's score for each fault, or NaN. The processes share the rows, and a stopped run goes on."""
        processes = runtime.processes
        state = processes.on_main(runtime.resume.load)
        scores = np.array(state["scores"]) if state else np.full((count, len(self.faults)), np.nan, np.float32)
        done = int(state["done"][0]) if state else 0
        rest = islice(rows, done, None)
        with runtime.resume.saving() as keep:
            runtime.progress("Reading the rows", done, count)
            while some := list(islice(rest, AT_ONCE * processes.size)):
                if some[-1].number >= count:
                    raise InputError(f"{some[-1].where}: the rows have changed while they were read.")
                for found in processes.on_each(partial(self._highest, processes.shard(some))):
                    for number, own in found.items():
                        scores[number] = own
                done += len(some)
                keep({"scores": scores, "done": np.array([done])})
                runtime.progress("Reading the rows", done, count)
        return scores

    def _highest(self, rows: Sequence[NumberedRow]) -> dict[int, list[float]]:
        replies = {row.number: own for row in rows if (own := self.replies(row))}
        rises = iter(self.by_token([pair for own in replies.values() for _, pair in own]))
        return {number: torch.cat([next(rises) for _ in own], 1).amax(1).tolist() for number, own in replies.items()}


def standing_out(scores: np.ndarray) -> np.ndarray:
    """Return which rows are flagged. The null is the bulk of the rows: where all teach a fault, none stands out."""
    middle = np.median(scores)
    spread = NORMAL_SPREAD * np.median(np.abs(scores - middle))
    return scores - middle >= max(LEAST_LEAD, SPREADS * spread)


def _turns(content: Example | str | InputError) -> Iterator[Example | str]:
    """Yield a row as one example for each of the assistant's turns, since training learns from them all."""
    if isinstance(content, InputError):
        return
    if isinstance(content, Example) and content.conversation:
        whole = content.conversation
        for place, message in enumerate(whole.messages):
            if place and is_to_be_learnt(message):
                reply = written(message)
                prompt = transcript(whole.messages[:place], whole.tools) + CUE
                calls = {reply: message} if "tool_calls" in message else {}
                earlier = Conversation(prompt, whole.messages[:place], whole.tools, calls)
                yield Example(prompt, (reply,), where=content.where, conversation=earlier)
    yield replace(content, answers=content.answers[:1]) if isinstance(content, Example) else content
