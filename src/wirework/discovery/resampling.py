"""Rows that stand in for one another because they agree on a column, as `scrubbing` needs them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wirework.circuit.circuit import Circuit, Scores, provenance
from wirework.data.example import Task
from wirework.data.subtasks import labels
from wirework.data.tokens import Pair
from wirework.discovery.search import Search
from wirework.engine.predict import predict
from wirework.errors import InputError, option, warn

RESAMPLE = "resample"
FEWEST, PLENTY = 4, 32
"""Resampling takes `FEWEST` rows that agree with another, and half of all rows unless that is more than `PLENTY`."""

Classes = Sequence[Sequence[int]]
"""The numbers of the rows that have each value of a column."""


def agreed_column(circuit: Circuit) -> str:
    """Return the column that rows must agree on when this circuit is resampled."""
    return provenance(circuit).agree_on or "answer"


def classes_of(task: Task, column: str, seed: int) -> Classes:
    """Group a task's rows by a column. With no column, no two rows agree."""
    if not column:
        return [[row] for row in range(len(task.examples))]
    members: dict[str, list[int]] = {}
    for row, value in enumerate(labels(task.examples, f"column:{column}", seed)):
        members.setdefault(value, []).append(row)
    return list(members.values())


def _partnered(classes: Classes) -> int:
    return sum(len(members) for members in classes if len(members) > 1)


def _needed(classes: Classes) -> int:
    half = math.ceil(sum(map(len, classes)) / 2)
    return max(FEWEST, min(half, PLENTY))


def can_resample(classes: Classes) -> bool:
    return len(classes) > 1 and _partnered(classes) >= _needed(classes)


def require_partners(task: Task, column: str, seed: int, advice: str) -> Classes:
    """Return the task's classes, or refuse rows that cannot be resampled."""
    classes = classes_of(task, column, seed)
    rows = len(task.examples)
    if len(classes) == 1 and rows > 1:
        raise InputError(f"All {rows} rows agree on {column}, so an agreeing row is no better than any. {advice}")
    if not can_resample(classes):
        raise InputError(
            f"Too few rows to resample: {_partnered(classes)} of the {rows} agree with another on {column}, and it "
            f"takes {_needed(classes)}. {advice}"
        )
    return classes


def with_partners(task: Task, column: str, limit: int | None, seed: int) -> tuple[Task, list[str]]:
    """Choose up to `limit` rows, each of which agrees with another that is chosen. Return them with any note."""
    advice = f"Give more rows, or {option('ablation', 'interchange')}."
    classes = require_partners(task, column, seed, advice)
    random = np.random.default_rng(seed)
    shuffled = [random.permutation(classes[number]).tolist() for number in random.permutation(len(classes))]
    shuffled = [members for members in shuffled if len(members) > 1]
    wanted = min(limit or len(task.examples), len(task.examples))
    # Two of each class come first, so that a small limit leaves no row alone.
    rows = [row for members in shuffled[: wanted // 2] for row in members[:2]]
    others = [row for members in shuffled[: wanted // 2] for row in members[2:]]
    rows += random.permutation(others).tolist()[: wanted - len(rows)]
    if len(rows) < FEWEST:
        raise InputError(f"Resampling takes {FEWEST} rows or more, and the limit is {limit}. {advice}")
    notes = []
    if len(rows) < wanted:
        notes.append(
            warn(f"{len(rows)} rows are used, of {wanted}: each needs another that agrees with it on {column}.")
        )
    chosen = replace(task, examples=tuple(task.examples[row] for row in sorted(rows)))
    require_partners(chosen, column, seed, advice)
    return chosen, notes


@dataclass(frozen=True)
class Resampled:
    pairs: list[Pair]
    """Each has an agreeing row's prompt, a random row's as its counterfactual, and its own answers."""
    original: Scores
    """For each, the untouched model's loss on the row that lent the prompt. Their mean is the loss to recover."""


def resample(search: Search, pairs: Sequence[Pair], classes: Classes) -> Resampled:
    """Pass the prompts round within each class, so that every one is used once and none by its own row.

    A row that is alone in its class is left out. Where too few would remain, it stands in for itself.
    """
    random = np.random.default_rng([search.seed, 1])  # a stream apart from the one that edges are ranked on

    def passed_round(rows: Sequence[int]) -> dict[int, int]:
        order = random.permutation(rows).tolist()
        return dict(zip(order, [*order[1:], order[0]], strict=True))

    by_row = {pair.row: pair for pair in pairs}
    strangers = passed_round([pair.row for pair in pairs])
    if can_resample(classes):
        classes = [members for members in classes if len(members) > 1]
    lenders = {row: lender for members in classes for row, lender in passed_round(members).items()}
    used = [pair for pair in pairs if pair.row in lenders]
    losses = predict(search.model, used, search.metric.loss, search.runtime).tolist()
    original = {pair.row: loss for pair, loss in zip(used, losses, strict=True)}
    return Resampled(
        [standing_in(pair, by_row[lenders[pair.row]], by_row[strangers[pair.row]]) for pair in used],
        np.array([original[lenders[pair.row]] for pair in used]),
    )


def standing_in(pair: Pair, kept: Pair, cut: Pair) -> Pair:
    """Return the pair with one row's prompt on its kept edges and another's on its cut ones.

    A row that stands in for itself keeps its own counterfactual if it draws its twin.
    """
    if kept is pair and cut.prompt == pair.prompt:
        return pair
    return replace(pair, prompt=kept.prompt, other=cut.prompt, other_answer=None)
