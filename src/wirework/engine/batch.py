"""Pairs laid out for two passes, with each token lined up against its counterfactual.

The *still* pass runs once and without gradients: the prefixes that prompts share with their
counterfactuals, and the counterfactuals' other tokens. The *live* pass runs the rest of each prompt
and its answers. A counterfactual that is another pair's prompt is read from the live pass, for free.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from wirework.data.tokens import Pair, Tokens
from wirework.engine.lanes import ROOT, Lane, Lanes, stack

Live = Literal["differing", "paired", "all", "last"]
"""Which of a prompt's tokens are live.

`paired` is `differing` laid out for EAP-IG's many passes: the tokens that a shorter counterfactual leaves without a
partner never move, so they are still. Only these two run counterfactuals.
"""
WITH_COUNTERFACTUALS = ("differing", "paired")

Spot = tuple[bool, int, int]  # live or still, lane, place in it


@dataclass(frozen=True)
class Answers:
    """Every token of every answer, flattened. Each pair has C places for answers, right ones first."""

    reads: Tensor  # (M,) the live slots whose output predicts an answer's token
    read: Tensor  # for each token, which of the reads predicts it
    token: Tensor
    answer: Tensor  # for each token, its answer, as pair * C + place
    lengths: Tensor  # (P, C), zero for an empty place
    right: Tensor  # (P, C)


@dataclass(frozen=True)
class Batch:
    """A slot is an index into a pass's flattened lanes."""

    still: Lanes | None
    live: Lanes
    answers: Answers
    owners: Tensor  # (B * W,) the pair of each live slot
    ends: Tensor  # (P,) the live slot of each prompt's last token
    paired: Tensor  # (N,) the live slots that have a counterfactual
    partners: Tensor  # (N,) where it is: in the still slots, then the live ones
    mirrored: bool = False
    """Whether each pair, given its counterfactual's embeddings, would repeat another pair's live pass exactly."""


def shared_prefix(pair: Pair, live: Live = "differing") -> int:
    """How many tokens are still. A prompt's last token is always live."""
    if live == "paired":
        unpaired = max(len(pair.prompt) - len(pair.other), 0)
        return min(shared_prefix(pair) + unpaired, len(pair.prompt) - 1)
    if live != "differing":
        return len(pair.prompt) - 1 if live == "last" else 0
    most = max(min(len(pair.prompt), len(pair.other)) - 1, 0)
    return next((i for i in range(most) if pair.prompt[i] != pair.other[i]), most)


def live_tokens(pair: Pair, live: Live = "differing") -> int:
    branches = {answer[:n] for answer in pair.answers + pair.wrong for n in range(1, len(answer))}
    return len(pair.prompt) - shared_prefix(pair, live) + len(branches)


def pack(pairs: Sequence[Pair], width: int, device: torch.device, live: Live = "differing") -> Batch:
    """Lay pairs out for a model whose stream is `width` wide."""
    starts = [shared_prefix(pair, live) for pair in pairs]
    clean_runs = {(pair.prompt, pair.answers[0]): p for p, pair in enumerate(pairs)}
    lenders = [clean_runs.get((pair.other, pair.other_answer or ())) for pair in pairs]
    mirrored = live == "paired" and _mirrored(pairs, lenders)
    if mirrored:  # a lender must be live wherever its borrower is
        borrowed_from = dict(zip(lenders, starts, strict=True))
        starts = [min(start, borrowed_from[p]) for p, start in enumerate(starts)]
    sizes = [live_tokens(pair, "all") - start for pair, start in zip(pairs, starts, strict=True)]
    homes = _choose_lanes(sizes, starts, width)
    stills, lives = ([Lane() for _ in range(max(homes) + 1)] for _ in range(2))

    prompts: list[list[Spot]] = []
    for pair, start, b in zip(pairs, starts, homes, strict=True):
        prefix = stills[b].grow(pair.prompt[:start])
        first = lives[b].add(pair.prompt[start], start, ROOT, prefix[-1] if prefix else ROOT)
        rest = [first, *lives[b].grow(pair.prompt[start + 1 :], first)]
        prompts.append([(False, b, place) for place in prefix] + [(True, b, place) for place in rest])
        lives[b].inherited = len(stills[b].tokens)  # prefixes come first in a lane, so they cache as one slice

    def continued(prompt: list[Spot], answer: Tokens) -> list[Spot]:
        """The spots that predict each token of an answer."""
        is_live, b, end = prompt[-1]
        return [(is_live, b, place) for place in [end, *(lives if is_live else stills)[b].grow(answer[:-1], end)]]

    chains = [[continued(prompts[p], a) for a in pair.answers + pair.wrong] for p, pair in enumerate(pairs)]
    owners = {spot: p for p in range(len(pairs)) for spots in (prompts[p], *chains[p]) for spot in spots if spot[0]}

    partners: dict[Spot, Spot] = {}
    for p, pair in enumerate(pairs if live in WITH_COUNTERFACTUALS else ()):
        b, start, lender = homes[p], shared_prefix(pair), lenders[p]
        other = [(False, b, place) for place in stills[b].grow(pair.other)] if lender is None else prompts[lender]
        # After the shared prefix, line up from the boundary between prompt and answer, both ways.
        partners |= zip(reversed(prompts[p][start:]), reversed(other[start:]), strict=False)
        for answer, chain in zip(pair.answers + pair.wrong, chains[p], strict=True):
            partners |= zip(chain, continued(other, pair.other_answer or answer), strict=False)

    still = stack(stills) if any(lane.tokens for lane in stills) else None
    lanes = stack(lives, still)

    def slot(spot: Spot) -> int:
        return spot[1] * lanes.width + spot[2]

    def source(spot: Spot) -> int:
        if still is None:
            return slot(spot)
        return still.tokens.numel() + slot(spot) if spot[0] else spot[1] * still.width + spot[2]

    owner = torch.zeros(lanes.tokens.numel(), dtype=torch.long)
    owner[[slot(spot) for spot in owners]] = _long(list(owners.values()))
    batch = Batch(
        still=still,
        live=lanes,
        answers=_answers(pairs, [[[slot(spot) for spot in chain] for chain in own] for own in chains]),
        owners=owner,
        ends=_long([slot(prompt[-1]) for prompt in prompts]),
        paired=_long([slot(spot) for spot in partners]),
        partners=_long([source(spot) for spot in partners.values()]),
        mirrored=mirrored,
    )
    return moved(batch, device)


def lenders_places(batch: Batch) -> tuple[Tensor, Tensor]:
    """In a mirrored batch, the live slot of each paired token's partner, and which read is each read's. (N,), (M,)"""
    slots = batch.partners - (batch.still.tokens.numel() if batch.still else 0)
    partner_of = torch.zeros_like(batch.owners).index_copy(0, batch.paired, slots)
    return slots, torch.searchsorted(batch.answers.reads, partner_of[batch.answers.reads])


def moved(value: Any, device: torch.device) -> Any:
    """A dataclass with its tensors, and its dataclasses' tensors, on a device."""
    if isinstance(value, Tensor):
        return value.to(device)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: moved(getattr(value, f.name), device) for f in fields(value)})
    return value


def _mirrored(pairs: Sequence[Pair], lenders: list[int | None]) -> bool:
    """Whether every pair lends to one other, with a prompt as long and a place for each of its answers' tokens."""
    if set(lenders) != set(range(len(pairs))):
        return False
    return all(
        len(pair.prompt) == len(pair.other)
        and len(pair.answers[0]) <= len(pair.other_answer or ())
        and all(len(answer) == 1 for answer in pair.answers[1:] + pair.wrong)
        for pair in pairs
    )


def _answers(pairs: Sequence[Pair], chains: list[list[list[int]]]) -> Answers:
    places = max(len(own) for own in chains)
    steps = [
        (slot, token, p * places + place)
        for p, pair in enumerate(pairs)
        for place, answer in enumerate(pair.answers + pair.wrong)
        for slot, token in zip(chains[p][place], answer, strict=True)
    ]
    slots, token, answer = _long(steps).unbind(1)
    reads, read = slots.unique(return_inverse=True)
    lengths = answer.bincount(minlength=len(pairs) * places).view(-1, places)
    right = torch.arange(places) < _long([[len(pair.answers)] for pair in pairs])
    return Answers(reads, read, token, answer, lengths, right)


def _choose_lanes(sizes: list[int], prefixes: list[int], width: int) -> list[int]:
    """A lane for each pair. Few wide lanes waste attention; many narrow ones waste padding."""

    def balanced(count: int) -> tuple[float, list[int]]:
        loads, homes = [(0, b) for b in range(count)], [0] * len(sizes)
        for p in sorted(range(len(sizes)), key=lambda p: -sizes[p]):
            load, homes[p] = loads[0]
            heapq.heapreplace(loads, (load + sizes[p], homes[p]))
        widest = max(loads)[0]
        seen = widest + sum(prefixes) / count
        # Attending over about three times the stream's width costs as much as the rest of a layer.
        return count * widest * (1 + seen / (3 * width)), homes

    counts = np.unique(np.geomspace(1, len(sizes), 12).round().astype(int))
    return min((balanced(int(count)) for count in counts), key=lambda option: option[0])[1]


def _long(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.int64))
