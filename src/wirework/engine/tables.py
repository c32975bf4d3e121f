"""Tables of summed scores, a line for each group of rows. On a large graph they can outweigh the model."""

from collections.abc import Callable, Sequence

import torch

from wirework.data.tokens import Pair
from wirework.errors import InputError, option
from wirework.runtime.devices import free_bytes

Grouping = Callable[[Pair], int] | None
"""The group that a pair's scores are added to. None groups by distance from the prompt's end instead."""

BATCH_TABLE_BYTES = 200e6
"""About the most that one batch's own table may take."""


def count_groups(pairs: Sequence[Pair], group: Grouping) -> int:
    if group is None:
        return max(len(pair.prompt) for pair in pairs)
    return 1 + max(map(group, pairs))


def rows_per_batch(pairs: Sequence[Pair], group: Grouping, line_bytes: int) -> int | None:
    """Return how many rows keep a batch's table small. By position, fewer rows do not make it smaller."""
    if group is None or not pairs:
        return None
    lines, groups = max(int(BATCH_TABLE_BYTES / line_bytes), 1), len(set(map(group, pairs)))
    return None if groups <= lines else lines * len(pairs) // groups


def table_bytes(pairs: Sequence[Pair], group: Grouping, line_bytes: int) -> int:
    """Return the most that tables take while rows are scored: the whole one, and a batch's."""
    whole = count_groups(pairs, group) * line_bytes
    of_batch = whole if group is None else min(whole, max(int(BATCH_TABLE_BYTES), line_bytes))
    return whole + of_batch


def shortage(needed: int, what: str, advice: str) -> str | None:
    """Say why tables of this many bytes cannot be held, if so. They are on the CPU, whatever runs the model."""
    free = free_bytes(torch.device("cpu"))
    if needed <= free:
        return None
    return f"{what} need about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. {advice}"


def require_room(pairs: Sequence[Pair], group: Grouping, edges: int, itemsize: int = 4) -> None:
    """A CPU that runs out of memory kills the process rather than raise, so this is said beforehand."""
    groups = count_groups(pairs, group)
    if group is None:
        lines, advice = "positions", f"Lower {option('max_tokens')}."
    else:
        lines, advice = "groups of rows", f"Score fewer rows ({option('limit')}), or sum them by chunk or by set."
    what = f"Scores of {edges:,} edges for each of {groups:,} {lines}"
    if problem := shortage(table_bytes(pairs, group, edges * itemsize), what, advice):
        raise InputError(problem)
