"""The rows that a circuit is found on, those that its size is chosen on, and those that it is reported on."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from wirework.circuit.circuit import Circuit
from wirework.data.example import Task
from wirework.data.generated import DEFAULT_ROWS, TASKS
from wirework.data.load import Data, load_task
from wirework.data.record import MAX_ROWS
from wirework.discovery.resampling import agreed_column, classes_of, with_partners
from wirework.errors import InputError, option, warn
from wirework.inputs.options import Options

FEWEST_TO_SPLIT, SHARE, MOST_HELD = 40, 0.25, 256
"""From so many rows on, `find` holds out this share of them, up to so many."""
SIZING_ROWS = 32
"""A size is chosen on half of the rows, up to so many. Fewer rows than this in all are too few to halve."""
POOL = 20_000
"""Under a limit, rows are chosen from a sample of at least so many, so that a huge file is never held whole."""


@dataclass(frozen=True)
class EvaluationRows:
    task: Task
    held_out: bool | None
    """Whether the circuit was found on none of them. It is None if the circuit does not remember its rows."""
    notes: tuple[str, ...] = ()
    sizing: Task | None = None
    """The rows to choose the circuit's size on, if it needs one."""
    for_curves: Task | None = None
    """If `task` gave rows up for that, what it would have been. Curves take every size, so they can use those too."""

    @property
    def sized_on_others(self) -> bool:
        return self.sizing is not None and _marks(self.sizing).isdisjoint(_marks(self.task))

    @property
    def contrasted(self) -> bool:
        """Whether every row has a wrong answer."""
        return all(row.wrong for task in (self.task, self.sizing, self.for_curves) if task for row in task.examples)


def is_built_in(data: Data) -> bool:
    """Return whether the data is a task that makes as many rows as are asked for."""
    return isinstance(data, str) and data in TASKS


def rows_to_find_on(
    data: Data, options: Options, held_out: int | None, agree_on: str | None
) -> tuple[Task, int | None]:
    """Return the rows to find a circuit on, and how many that leaves for testing it, unless they are too many to count.

    Rows that have one prompt count as one, and stay together. What a limit leaves out counts as held out.
    """
    pool = _pool(options.limit, held_out or 0)
    task = replace(options, limit=pool).task(data)
    prompts = _marks(task)
    if held_out is None:
        held_out = min(int(SHARE * len(prompts)), MOST_HELD) if len(task.examples) >= FEWEST_TO_SPLIT else 0
    elif held_out >= len(prompts):
        raise InputError(f"{option('held_out', held_out)} leaves nothing of {len(prompts):,} different prompts.")
    used = load_task(task, limit=options.limit, seed=options.seed)
    if len(prompts - _marks(used)) < held_out:
        rest = _without(task, _drawn(task, held_out, agree_on, options.seed))
        used = load_task(rest, limit=options.limit, seed=options.seed)
    if len(task.examples) == pool:
        return used, None
    return used, len(_without(task, _marks(used)).examples)


def _pool(limit: int | None, besides: int) -> int | None:
    """Return how many rows to read, so that `limit` of them are left beside so many others."""
    return None if limit is None else min(max(POOL, 2 * (limit + besides)), MAX_ROWS)


def _drawn(task: Task, count: int, agree_on: str | None, seed: int) -> list[int]:
    """Draw the marks of prompts to hold out. Those that will be resampled go in twos that agree, up to half of them."""
    random = np.random.default_rng([seed, FEWEST_TO_SPLIT])  # a stream apart from those that draw and pair rows
    if not agree_on:
        return random.permutation(sorted(_marks(task)))[:count].tolist()
    twos: list[tuple[int, int]] = []
    for members in classes_of(task, agree_on, seed):
        marks = list(dict.fromkeys(task.examples[row].mark for row in members))
        twos += zip(marks[::2], marks[1::2], strict=False)
    chosen = random.permutation(len(twos))[: min(count, len(twos)) // 2]
    return [mark for number in chosen for mark in twos[number]]


def unseen_rows(circuit: Circuit, data: Data, options: Options, choose_size: bool = False) -> EvaluationRows:
    """Return the rows that the circuit was not found on, or with a warning, all rows if too few are left.

    The rows to choose a size on do not depend on the limit, so that `evaluate` and `explain` choose the same.
    """
    seen = set(circuit.extras["seen"].tolist()) if "seen" in circuit.extras else set()
    limit, pool = options.limit, _pool(options.limit, len(seen))
    if is_built_in(data):
        limit = limit or DEFAULT_ROWS
        pool = limit + len(seen) + (SIZING_ROWS if choose_size else 0)
    task = replace(options, limit=pool).task(data)
    fresh = _without(task, seen)
    held_out = len(fresh.examples) > 1 if seen else None
    if held_out:
        task = fresh
    elif seen:
        warn(
            "The circuit was found on these same rows, which flatters it. "
            f"Give others, or find it again with {option('held_out', max(int(SHARE * len(seen)), 2))}."
        )
    whole = load_task(task, limit=limit, seed=options.seed)
    if not choose_size:
        return EvaluationRows(whole, held_out)
    sizing = _rows_for_size(task, is_built_in(data), options.seed)
    rest = _without(task, _marks(sizing))
    if len(rest.examples) < 2:
        return EvaluationRows(whole, held_out, sizing=sizing)
    if is_built_in(data):  # which made more rows for the size
        whole = unseen_rows(circuit, data, options).task
    return EvaluationRows(load_task(rest, limit=limit, seed=options.seed), held_out, sizing=sizing, for_curves=whole)


def _rows_for_size(task: Task, is_generated: bool, seed: int) -> Task:
    if is_generated:  # in a random order, which more rows only extend
        return replace(task, examples=task.examples[:SIZING_ROWS])
    if len(task.examples) < SIZING_ROWS:
        return task
    return load_task(task, limit=min(len(task.examples) // 2, SIZING_ROWS), seed=seed)


def rows_to_resample(circuit: Circuit, data: Data, options: Options, choose_size: bool = False) -> EvaluationRows:
    """Return unseen rows that each agree with another. The limit is applied last, so that none loses its partner.

    A size is chosen on the same rows, since halving them would part too many.
    """
    pool = max(options.limit or 0, DEFAULT_ROWS) if is_built_in(data) else _pool(options.limit, 0)
    unseen = unseen_rows(circuit, data, replace(options, limit=pool))
    task, notes = with_partners(unseen.task, agreed_column(circuit), options.limit, options.seed)
    return EvaluationRows(task, unseen.held_out, tuple(notes), task if choose_size else None)


def _marks(task: Task) -> set[int]:
    return {row.mark for row in task.examples}


def _without(task: Task, marks: Collection[int]) -> Task:
    left_out = set(marks)
    return replace(task, examples=tuple(row for row in task.examples if row.mark not in left_out))
