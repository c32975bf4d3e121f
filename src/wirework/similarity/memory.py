"""The memory that stability's tables take, which stops growing with the rows once they fill the blocks."""

from collections.abc import Sequence

from wirework.data.pairing import CHUNK
from wirework.data.tokens import Pair
from wirework.engine.tables import shortage, table_bytes
from wirework.errors import InputError, option
from wirework.similarity.statistics import BLOCKS, Blocks

SUBTASK_BYTES = 8
"""For each edge of each subtask, beside its total: its rank in float64, and later its place in a circuit."""
SORTING_BYTES = 64
"""For each edge, while one circuit is ranked."""


def stability_bytes(pairs: Sequence[Pair], edges: int, itemsize: int = 4) -> int:
    """Return the most that the tables take, while the rows are scored or while their blocks are compared."""
    blocks = Blocks.of(pairs)
    line = edges * itemsize
    scoring = table_bytes(pairs, lambda pair: blocks.of_chunk[pair.chunk], line)
    each_subtask = line + edges * SUBTASK_BYTES
    return max(scoring, len(blocks.rows) * line + len(blocks.names) * each_subtask + edges * SORTING_BYTES)


def stability_shortage(pairs: Sequence[Pair], edges: int, itemsize: int = 4) -> str | None:
    """Return why stability cannot be measured in the memory that is free, if it cannot."""
    what = f"Scores of {edges:,} edges for {len(pairs):,} rows in {len({pair.subtask for pair in pairs})} subtasks"
    enough = min(len(pairs), CHUNK * BLOCKS)
    advice = f"Use fewer subtasks ({option('by')}), or fewer rows ({option('limit')}) than {enough}."
    return shortage(stability_bytes(pairs, edges, itemsize), what, advice)


def require_room(pairs: Sequence[Pair], edges: int, itemsize: int = 4) -> None:
    if problem := stability_shortage(pairs, edges, itemsize):
        raise InputError(problem)
