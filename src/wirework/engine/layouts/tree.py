"""The tree layout: pairs packed so that no token is computed twice.

The prefix that a prompt shares with its counterfactual runs once, in the context pass, and is cached. A counterfactual
that is another pair's prompt is read from the main pass, for free. docs/architecture.md has a picture.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from wirework.data.tokens import Pair, Tokens
from wirework.engine.layouts.batch import (
    WITH_COUNTERFACTUALS,
    Answers,
    Batch,
    Span,
    as_indices,
    common_start,
    shared_prefix,
)
from wirework.engine.layouts.packing import ROOT, Forest, stack


class Place(NamedTuple):
    in_main: bool
    row: int
    column: int


def cached_tokens(pair: Pair, span: Span) -> int:
    """Return how many of a prompt's tokens go in the context pass. Its last token never does."""
    if span in ("all", "shared"):
        return 0
    if span == "last":
        return len(pair.prompt) - 1
    if span == "differing":
        return shared_prefix(pair)
    unpaired = max(len(pair.prompt) - len(pair.other), 0)
    return min(shared_prefix(pair) + unpaired, len(pair.prompt) - 1)


def main_tokens(pair: Pair, span: Span) -> int:
    branches = {answer[:n] for answer in pair.answers + pair.wrong for n in range(1, len(answer))}
    return len(pair.prompt) - cached_tokens(pair, span) + len(branches)


def pack(pairs: Sequence[Pair], width: int, span: Span = "differing") -> Batch:
    """Lay pairs out for a model whose stream is `width` wide."""
    starts = [cached_tokens(pair, span) for pair in pairs]
    clean_runs = {(pair.prompt, pair.answers[0]): p for p, pair in enumerate(pairs)}
    lenders = [clean_runs.get((pair.other, pair.other_answer or ())) for pair in pairs]
    mirrored = span == "paired" and _is_mirrored(pairs, lenders)
    if mirrored:  # a lender must be in the main pass wherever its borrower is
        borrowed_from = dict(zip(lenders, starts, strict=True))
        starts = [min(start, borrowed_from[p]) for p, start in enumerate(starts)]
    sizes = [main_tokens(pair, "all") - start for pair, start in zip(pairs, starts, strict=True)]
    common = common_start(pairs) if span == "shared" else 0  # such as a system prompt, which runs once in each row
    rows = _choose_rows([size - common for size in sizes], starts, width, common)
    forests = _Forests(max(rows) + 1, span == "shared")

    prompts = [
        forests.add_prompt(pair.prompt, start, row) for pair, start, row in zip(pairs, starts, rows, strict=True)
    ]
    chains = [
        [forests.continued(prompt, answer) for answer in pair.answers + pair.wrong]
        for pair, prompt in zip(pairs, prompts, strict=True)
    ]
    partners: dict[Place, Place] = {}
    if span in WITH_COUNTERFACTUALS:
        for p, (pair, lender) in enumerate(zip(pairs, lenders, strict=True)):
            other = forests.add_context(pair.other, rows[p]) if lender is None else prompts[lender]
            # After the shared prefix, line up from the boundary between prompt and answer, both ways.
            start = shared_prefix(pair)
            partners |= zip(reversed(prompts[p][start:]), reversed(other[start:]), strict=False)
            for answer, chain in zip(pair.answers + pair.wrong, chains[p], strict=True):
                partners |= zip(chain, forests.continued(other, pair.other_answer or answer), strict=False)

    context = stack(forests.context) if any(forest.tokens for forest in forests.context) else None
    main = stack(forests.main, context)

    def slot(place: Place) -> int:
        return place.row * main.width + place.column

    def slot_in_either(place: Place) -> int:
        if context is None:
            return slot(place)
        return context.tokens.numel() + slot(place) if place.in_main else place.row * context.width + place.column

    owner_of = {
        slot(place): p
        for p in range(len(pairs))
        for text in (prompts[p], *chains[p])
        for place in text
        if place.in_main
    }
    owners = torch.zeros(main.tokens.numel(), dtype=torch.long)
    owners[list(owner_of)] = as_indices(list(owner_of.values()))
    return Batch(
        context=context,
        main=main,
        answers=Answers.of(pairs, [[[slot(place) for place in chain] for chain in own] for own in chains]),
        owners=owners,
        ends=as_indices([slot(prompt[-1]) for prompt in prompts]),
        paired=as_indices([slot(place) for place in partners]),
        partners=as_indices([slot_in_either(place) for place in partners.values()]),
        mirrored=mirrored,
    )


class _Forests:
    """The rows of both passes, while texts are added to them."""

    def __init__(self, rows: int, shares_prompts: bool) -> None:
        self.shares_prompts = shares_prompts
        self.context, self.main = [Forest() for _ in range(rows)], [Forest() for _ in range(rows)]

    def add_context(self, text: Tokens, row: int) -> list[Place]:
        return [Place(False, row, column) for column in self.context[row].grow(text)]

    def add_prompt(self, prompt: Tokens, start: int, row: int) -> list[Place]:
        """The tokens before `start` go in the context pass. Add every prompt before any other text."""
        if self.shares_prompts:
            return [Place(True, row, column) for column in self.main[row].grow(prompt)]
        prefix, main = self.add_context(prompt[:start], row), self.main[row]
        first = main.add(prompt[start], start, ROOT, prefix[-1].column if prefix else ROOT)
        columns = [first, *main.grow(prompt[start + 1 :], first)]
        main.inherited = len(self.context[row].tokens)  # prefixes come first in a row, so they cache as one slice
        return prefix + [Place(True, row, column) for column in columns]

    def continued(self, prompt: list[Place], answer: Tokens) -> list[Place]:
        """Add an answer after a prompt, and return the places that predict each of its tokens."""
        in_main, row, end = prompt[-1]
        forest = self.main[row] if in_main else self.context[row]
        return [Place(in_main, row, column) for column in [end, *forest.grow(answer[:-1], end)]]


def _is_mirrored(pairs: Sequence[Pair], lenders: list[int | None]) -> bool:
    """Whether every pair lends to one other, with a prompt as long and a place for each of its answers' tokens."""
    if set(lenders) != set(range(len(pairs))):
        return False
    return all(
        len(pair.prompt) == len(pair.other)
        and len(pair.answers[0]) <= len(pair.other_answer or ())
        and all(len(answer) == 1 for answer in pair.answers[1:] + pair.wrong)
        for pair in pairs
    )


def _choose_rows(sizes: list[int], prefixes: list[int], width: int, common: int) -> list[int]:
    """Return a row for each pair. Few wide rows waste attention, and many narrow ones waste padding."""

    def balanced(count: int) -> tuple[float, list[int]]:
        loads, rows = [(0, row) for row in range(count)], [0] * len(sizes)
        for p in sorted(range(len(sizes)), key=lambda p: -sizes[p]):
            load, rows[p] = loads[0]
            heapq.heapreplace(loads, (load + sizes[p], rows[p]))
        widest = max(loads)[0] + common
        seen = widest + sum(prefixes) / count
        # Attending over about three times the stream's width costs as much as the rest of a layer.
        return count * widest * (1 + seen / (3 * width)), rows

    counts = np.unique(np.geomspace(1, len(sizes), 12).round().astype(int))
    return min((balanced(int(count)) for count in counts), key=lambda option: option[0])[1]
