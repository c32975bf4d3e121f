"""From faults to rows: undo each fault, score every row, rank them, and mark the tokens of the first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from torch import Tensor

from wirework.assistant.blame.faults import Contrast, Faults
from wirework.assistant.blame.result import BlamedRow, Fault, Traced
from wirework.assistant.blame.scoring import Scorer, standing_out
from wirework.assistant.blame.undoing import undoing
from wirework.assistant.local_model import LocalModel
from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.data.numbered import NumberedRow
from wirework.data.tokens import Encoder, Pair
from wirework.errors import InputError
from wirework.model.change.weight_change import WeightChange
from wirework.runtime.runtime import Runtime

LISTED, SHOWN = 1000, 20
"""How many rows of each ranking are kept, beside any more that are flagged, and how many with their text."""
MARKED = 0.5
"""A token is marked if it rises by this share of the most that any in its reply does."""


@dataclass(frozen=True)
class TrainingRows:
    read: Callable[[], Iterator[NumberedRow]]
    count: int
    encoder: Encoder


def ranked(
    backend: LocalModel, change: WeightChange, faults: Faults, rows: TrainingRows, runtime: Runtime
) -> tuple[list[Fault], list[BlamedRow], int]:
    """Return the faults whose replies differ from the better ones, their rankings, and how many rows have no score."""
    undone, states = [], []
    with undoing(backend.model, change, runtime.alone()) as undo:
        for done, (name, contrasts) in enumerate(faults.items()):
            runtime.progress("Undoing the faults", done, len(faults))
            if usable := [(one, pairs) for one in contrasts if (pairs := one.pairs(backend))]:
                states.append(
                    [undo.undone([pairs for _, pairs in half]) for half in (usable[::2], usable[1::2]) if half]
                )
                undone.append(Fault(name, [_traced(one) for one, _ in usable]))
        runtime.progress("Undoing the faults", len(faults), len(faults))
        if not undone:
            return [], [], 0
        scorer = Scorer(undo, states, rows.encoder, backend.end if rows.encoder.chat else None)
        scores = scorer.scores(rows.read(), rows.count, runtime)
        if np.isnan(scores).all():
            raise InputError("None of the rows has a reply that the model can read.")
        rankings = [_ranking(own, fault.ability) for own, fault in zip(scores.T, undone, strict=True)]
        wanted = {row.row for ranking in rankings for row in ranking[:SHOWN]}
        shown = {row.number: row for row in rows.read() if row.number in wanted}
        for ranking, own in zip(rankings, states, strict=True):
            ranking[:SHOWN] = _with_texts(ranking[:SHOWN], shown, replace(scorer, faults=[own]))
    every = sorted((row for ranking in rankings for row in ranking), key=lambda row: (not row.flagged, -row.score))
    return undone, every, int(np.isnan(scores[:, 0]).sum())


def _traced(contrast: Contrast) -> Traced:
    return Traced(contrast.prompt.text, *((one.written or one.text).strip() for one in (contrast.bad, contrast.good)))


def _ranking(scores: np.ndarray, ability: str) -> list[BlamedRow]:
    (numbers,) = np.isfinite(scores).nonzero()
    numbers = numbers[np.argsort(-scores[numbers], kind="stable")]
    flagged = int(standing_out(scores[numbers]).sum())
    first = enumerate(numbers[: max(LISTED, flagged)].tolist())
    return [BlamedRow(number, round(float(scores[number]), 3), ability, place < flagged) for place, number in first]


def _with_texts(first: Sequence[BlamedRow], rows: Mapping[int, NumberedRow], scorer: Scorer) -> list[BlamedRow]:
    """Of a row with several replies, the one that rises most is shown."""
    replies = [scorer.replies(rows[one.row]) for one in first]
    rises = iter(scorer.by_token([pair for own in replies for _, pair in own]))
    found = []
    for one, own in zip(first, replies, strict=True):
        turn, pair, rise = max(((*reply, next(rises)[0]) for reply in own), key=lambda reply: reply[2].max())
        found.append(_with_text(replace(one, where=rows[one.row].where), turn, pair, rise, scorer.encoder))
    return found


def _with_text(row: BlamedRow, turn: Example | str, pair: Pair, rises: Tensor, encoder: Encoder) -> BlamedRow:
    pieces, marks = encoder.pieces(pair.answers[0]), ((rises >= MARKED * rises.max()) & (rises > 0)).tolist()
    if isinstance(turn, str):
        prompt, pieces, marks = "", [*encoder.pieces(pair.prompt), *pieces], [False] * len(pair.prompt) + marks
    else:
        if not marks[-1] and not turn.answers[0].rstrip().endswith(pieces[-1].strip()):  # the end token, which we added
            pieces, marks = pieces[:-1], marks[:-1]
        messages = Conversation.of(turn.prompt, turn.conversation).messages
        prompt = messages[-1]["content"] if messages else ""
    runs = groupby(zip(pieces, marks, strict=True), key=lambda both: both[1])
    return replace(row, prompt=prompt, reply=[("".join(text for text, _ in run), mark) for mark, run in runs])
