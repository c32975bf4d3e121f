"""How many tokens go in a batch, and what to do when that proves too many."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import psutil
import torch

from wirework.data.tokens import Pair
from wirework.engine.batch import Live, live_tokens
from wirework.engine.team import ALONE, Team
from wirework.errors import InputError
from wirework.model.model import Model

T = TypeVar("T")
CPU_BYTES = 600e6
"""A CPU gains no speed from a batch larger than this."""
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
TURN = 4
"""Batches that each process of a team runs before it waits for the others."""


class NotFiniteError(ArithmeticError):
    """Raised by a job, so that its batch is halved until the row at fault stands alone."""


def bytes_per_token(model: Model) -> int:
    """Roughly what a live token holds between its forward and its backward pass."""
    config, width = model.config, model.graph.width
    hidden = getattr(config, "intermediate_size", None) or 4 * width
    per_layer = 8 * width + 10 * model.heads * model.head_width + 4 * hidden
    per_layer += 6 * model.graph.per_layer * width * model.graph.of_components
    return model.graph.layers * per_layer * model.dtype.itemsize


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit is not in what the system reports
        free = min(free, int(CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def tokens_of(model: Model, pair: Pair, live: Live = "differing") -> float:
    """The memory that a pair takes, in live tokens."""
    alive = live_tokens(pair, live)
    still = len(pair.other) if pair.other_answer is None and live == "differing" else len(pair.prompt) - alive
    logits = 3 * 4 * model.config.vocab_size * len(pair.answers[0])
    return alive + max(still, 0) / 6 + logits / bytes_per_token(model)


def batches(
    model: Model,
    pairs: Sequence[Pair],
    budget: int | None,
    live: Live,
    device: torch.device | None = None,
    most_rows: int | None = None,
) -> Iterator[list[Pair]]:
    """Runs of pairs within a token budget, and within `most_rows`.

    A chunk stays whole if it can: its rows serve one another.
    """
    if budget is not None and budget < 1:
        raise InputError(f"batch_tokens must be at least 1, and is {budget}.")
    device = device or model.device
    each, free = bytes_per_token(model), free_bytes(device)
    most = budget or min(int(0.4 * free / each), 32768)
    wanted = budget or (min(most, max(int(CPU_BYTES / each), 256)) if device.type == "cpu" else most)

    def cost(pair: Pair) -> float:
        tokens = tokens_of(model, pair, live)
        # A CPU that runs out kills the process rather than raise, so this is said beforehand.
        if device.type == "cpu" and not budget and tokens * each > free:
            raise InputError(
                f"{pair.where}: this row of {len(pair.prompt)} tokens needs about {tokens * each / 1e9:.1f} GB, and "
                f"{free / 1e9:.1f} GB is free. Lower --max-tokens, or set --batch-tokens to try anyway."
            )
        return tokens

    batch: list[Pair] = []
    used = 0.0
    for _, members in groupby(pairs, key=lambda pair: pair.chunk):
        chunk = [(pair, cost(pair)) for pair in members]
        whole = sum(size for _, size in chunk) <= most
        for unit in [chunk] if whole else [[member] for member in chunk]:
            size = sum(size for _, size in unit)
            too_many = most_rows is not None and len(batch) + len(unit) > most_rows
            if batch and (used + size > wanted or too_many):
                yield batch
                batch, used = [], 0.0
            batch += [pair for pair, _ in unit]
            used += size
    if batch:
        yield batch


def each_batch(
    model: Model,
    pairs: Sequence[Pair],
    job: Callable[[list[Pair]], T],
    budget: int | None = None,
    live: Live = "differing",
    team: Team = ALONE,
    most_rows: int | None = None,
) -> Iterator[tuple[list[Pair], T]]:
    """Run a job over the pairs in order, halving any batch that runs out of memory."""
    if team.size > 1:
        yield from _in_turns(model, pairs, job, budget, live, team, most_rows)
        return
    largest = len(pairs)
    for batch in batches(model, pairs, budget, live, most_rows=most_rows):
        while batch:
            part = batch[:largest]
            try:
                result = job(part)
            except (RuntimeError, MemoryError, NotFiniteError) as error:
                problem = _problem(error, model, part[0])
                if len(part) == 1:
                    raise InputError(f"{part[0].where}: {problem}") from error
                largest = len(part) // 2
            else:
                yield part, result
                del result  # before the next one is made
                batch = batch[len(part) :]


def _in_turns(
    model: Model,
    pairs: Sequence[Pair],
    job: Callable[[list[Pair]], T],
    budget: int | None,
    live: Live,
    team: Team,
    most_rows: int | None,
) -> Iterator[tuple[list[Pair], T]]:
    """In each turn every process takes a run of chunks, and then all see every result."""

    def own_results(turn: Sequence[Pair]) -> list[tuple[list[Pair], T]]:
        chunks = [list(members) for _, members in groupby(turn, key=lambda pair: pair.chunk)]
        first, last = (len(chunks) * rank // team.size for rank in (team.rank, team.rank + 1))
        own = [pair for chunk in chunks[first:last] for pair in chunk]
        return list(each_batch(model, own, job, budget, live, most_rows=most_rows))

    # The leader decides, since free memory differs.
    sizes = team.lead(lambda: [len(batch) for batch in batches(model, pairs, budget, live, most_rows=most_rows)])
    step, start = TURN * team.size, 0
    for first in range(0, len(sizes), step):
        stop = start + sum(sizes[first : first + step])
        for results in team.each(partial(own_results, pairs[start:stop])):
            yield from results
        start = stop


def _problem(error: Exception, model: Model, pair: Pair) -> str:
    if isinstance(error, NotFiniteError):
        advice = "Try float32." if model.dtype.itemsize < 4 else "Check the model's weights and the metric."
        return f"the model's output or its gradient is not finite on this row. {advice}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        phrase in str(error) for phrase in ("out of memory", "can't allocate memory")
    ):
        return f"this row of {len(pair.prompt)} tokens does not fit in memory alone. Lower --max-tokens."
    raise error
