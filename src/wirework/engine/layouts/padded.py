"""The padded layout: a row for each text, and no mask or cache. Any causal model can run it."""

from collections.abc import Sequence

import torch

from wirework.data.tokens import Pair, Tokens
from wirework.engine.layouts.batch import WITH_COUNTERFACTUALS, Answers, Batch, Inputs, Span, as_indices, shared_prefix

Place = tuple[int, int]  # a row, and a position in it


def main_tokens(pair: Pair, span: Span) -> int:
    """Return how many tokens a pair takes in the main pass, whatever the span."""
    return sum(len(pair.prompt) + len(branch) for branch in _branches(pair))


def pad(pairs: Sequence[Pair], span: Span) -> Batch:
    """A pair whose answers go different ways has a row for each way. Its scores add up over those rows."""
    rows: list[Tokens] = []
    owners: list[int] = []
    other_rows: dict[Tokens, int] = {}
    chains: list[list[list[Place]]] = []
    partners: dict[Place, Place] = {}
    for number, pair in enumerate(pairs):
        row_of = {branch: len(rows) + n for n, branch in enumerate(_branches(pair))}
        rows += [pair.prompt + branch for branch in row_of]
        owners += [number] * len(row_of)
        chains.append([_chain(pair, answer, row_of) for answer in pair.answers + pair.wrong])
        if span not in WITH_COUNTERFACTUALS:
            continue
        # After the shared prefix, line up from the boundary between prompt and answer, both ways.
        start, shift = shared_prefix(pair), len(pair.other) - len(pair.prompt)
        for branch, row in row_of.items():
            other = pair.other + (pair.other_answer[:-1] if pair.other_answer else branch)
            other_row = other_rows.setdefault(other, len(other_rows))
            for position in range(start, len(rows[row])):
                if start <= position + shift < len(other):
                    partners[row, position] = (other_row, position + shift)

    main = _padded(rows)
    context = _padded(list(other_rows)) if other_rows else None

    def slots(places: Sequence[Place], inputs: Inputs = main) -> list[int]:
        return [row * inputs.width + position for row, position in places]

    answer_slots = [[slots(chain) for chain in own] for own in chains]
    return Batch(
        context=context,
        main=main,
        answers=Answers.of(pairs, answer_slots),
        owners=as_indices(owners).repeat_interleave(main.width),
        ends=as_indices([own[0][0] for own in answer_slots]),
        paired=as_indices(slots(list(partners))),
        partners=as_indices(slots(list(partners.values()), context or main)),
    )


def _branches(pair: Pair) -> list[Tokens]:
    """Return the fewest continuations of the prompt that between them predict every token of every answer."""
    branches: list[Tokens] = []
    for answer in sorted(pair.answers + pair.wrong, key=len, reverse=True):
        if not any(_predicts(branch, answer) for branch in branches):
            branches.append(answer[:-1])
    return branches


def _predicts(branch: Tokens, answer: Tokens) -> bool:
    return branch[: len(answer) - 1] == answer[:-1]


def _chain(pair: Pair, answer: Tokens, row_of: dict[Tokens, int]) -> list[Place]:
    row = next(row for branch, row in row_of.items() if _predicts(branch, answer))
    return [(row, len(pair.prompt) - 1 + n) for n in range(len(answer))]


def _padded(rows: list[Tokens]) -> Inputs:
    width = max(map(len, rows))
    positions = torch.arange(width).repeat(len(rows), 1)
    real = positions < as_indices([[len(row)] for row in rows])
    return Inputs(as_indices([row + (0,) * (width - len(row)) for row in rows]), positions, real.flatten())
