"""How many tokens go in a batch, and what to do when that proves too many."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TypeVar

import torch

from wirework.data.tokens import Pair
from wirework.engine.layouts import main_tokens
from wirework.engine.layouts.batch import Span
from wirework.errors import InputError, option
from wirework.model.foreign import is_out_of_memory
from wirework.model.language_model import LanguageModel
from wirework.runtime.devices import free_bytes
from wirework.runtime.runtime import DEFAULT, Runtime

T = TypeVar("T")
CPU_BYTES = 600e6
"""A CPU gains no speed from a batch larger than this."""
MOST_TOKENS = 32768
BATCHES_PER_TURN = 4
"""How many batches each process runs before it waits for the others."""


class NotFiniteError(ArithmeticError):
    """Raised by a job, so that its batch is halved until the row at fault stands alone."""


def tokens_of(model: LanguageModel, pair: Pair, span: Span = "differing") -> float:
    """Return the memory that a pair takes, counted in tokens of the main pass."""
    main = main_tokens(model, pair, span)
    runs_own_counterfactual = pair.other_answer is None and span == "differing"
    context = len(pair.other) if runs_own_counterfactual else max(len(pair.prompt) - main, 0)
    logit_bytes = 3 * 4 * model.config.vocab_size * len(pair.answers[0])
    return main + context / 6 + logit_bytes / model.activation_bytes()


def without_gradients(model: LanguageModel, runtime: Runtime, times: int = 8) -> Runtime:
    """Return the runtime for passes that keep no activations, and so gain from batches `times` as large on a CPU.

    The size then counts as given, so no row is refused for its length, and a larger chunk is split. Work that needs
    that refusal, or whole chunks, gives `times` to `batches` instead.
    """
    if runtime.batch_tokens or model.device.type != "cpu":
        return runtime
    most = _tokens_that_fit(free_bytes(model.device), model.activation_bytes())
    return replace(runtime, batch_tokens=max(min(times * _enough_for_cpu(model), most), 1))


def _tokens_that_fit(free: float, token_bytes: float) -> int:
    return min(int(0.4 * free / token_bytes), MOST_TOKENS)


def _enough_for_cpu(model: LanguageModel) -> int:
    return max(int(CPU_BYTES / model.activation_bytes()), 256)


def batches(
    model: LanguageModel,
    pairs: Sequence[Pair],
    runtime: Runtime,
    span: Span,
    device: torch.device | None = None,
    most_rows: int | None = None,
    times: int = 1,
) -> Iterator[list[Pair]]:
    """Yield runs of pairs within the token budget, and within `most_rows`.

    A chunk stays whole if it can, since its rows serve as one another's counterfactuals. On a CPU with the memory for
    it, a batch whose size was not given is `times` the usual.
    """
    device = device or model.device
    token_bytes, free = model.activation_bytes(), free_bytes(device)
    most = wanted = runtime.batch_tokens or _tokens_that_fit(free, token_bytes)
    is_guessed_on_cpu = device.type == "cpu" and not runtime.batch_tokens
    if is_guessed_on_cpu:
        wanted = min(most, times * _enough_for_cpu(model))

    def cost(pair: Pair) -> float:
        tokens = tokens_of(model, pair, span)
        # A CPU that runs out kills the process rather than raise, so this is said beforehand.
        if is_guessed_on_cpu and tokens * token_bytes > free:
            raise InputError(
                f"{pair.where}: this row of {len(pair.prompt)} tokens needs about {tokens * token_bytes / 1e9:.1f} GB, "
                f"and {free / 1e9:.1f} GB is free. Lower {option('max_tokens')}, or set {option('batch_tokens')} to "
                "try anyway."
            )
        return tokens

    batch: list[Pair] = []
    used = 0.0
    for chunk in _chunks(pairs):
        costs = [cost(pair) for pair in chunk]
        units = [(chunk, sum(costs))]
        if sum(costs) > most:
            units = [([pair], size) for pair, size in zip(chunk, costs, strict=True)]
        for unit, size in units:
            too_many = most_rows is not None and len(batch) + len(unit) > most_rows
            if batch and (used + size > wanted or too_many):
                yield batch
                batch, used = [], 0.0
            batch += unit
            used += size
    if batch:
        yield batch


def each_batch(
    model: LanguageModel,
    pairs: Sequence[Pair],
    job: Callable[[list[Pair]], T],
    runtime: Runtime = DEFAULT,
    span: Span = "differing",
    most_rows: int | None = None,
    times: int = 1,
) -> Iterator[tuple[list[Pair], T]]:
    """Run a job over the pairs in order, in this process, and halve any batch that runs out of memory."""
    largest = len(pairs)
    for batch in batches(model, pairs, runtime, span, most_rows=most_rows, times=times):
        while batch:
            part = batch[:largest]
            try:
                result = job(part)
            except (RuntimeError, MemoryError, NotFiniteError) as error:
                if not (isinstance(error, NotFiniteError) or is_out_of_memory(error)):
                    raise
                if len(part) == 1:
                    raise InputError(f"{part[0].where}: {_problem(error, model, part[0])}") from error
                largest = len(part) // 2
            else:
                yield part, result
                del result  # before the next one is made
                batch = batch[len(part) :]


def each_shared_batch(
    model: LanguageModel,
    pairs: Sequence[Pair],
    job: Callable[[list[Pair]], T],
    runtime: Runtime,
    span: Span = "differing",
    most_rows: int | None = None,
    times: int = 1,
) -> Iterator[tuple[list[Pair], T]]:
    """Do what `each_batch` does, in turns. In each, every process takes some chunks, and then all see every result."""
    processes = runtime.processes
    if processes.size == 1:
        yield from each_batch(model, pairs, job, runtime, span, most_rows, times)
        return

    def own_results(turn: Sequence[Pair]) -> list[tuple[list[Pair], T]]:
        chunks = list(_chunks(turn))
        first, last = (len(chunks) * rank // processes.size for rank in (processes.rank, processes.rank + 1))
        own = [pair for chunk in chunks[first:last] for pair in chunk]
        return list(each_batch(model, own, job, runtime, span, most_rows, times))

    # The main process decides, since free memory differs.
    sizes = processes.on_main(
        lambda: [len(one) for one in batches(model, pairs, runtime, span, most_rows=most_rows, times=times)]
    )
    step, start = BATCHES_PER_TURN * processes.size, 0
    for first in range(0, len(sizes), step):
        stop = start + sum(sizes[first : first + step])
        for results in processes.on_each(partial(own_results, pairs[start:stop])):
            yield from results
        start = stop


def _chunks(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    return (list(members) for _, members in groupby(pairs, key=lambda pair: pair.chunk))


def _problem(error: Exception, model: LanguageModel, pair: Pair) -> str:
    if isinstance(error, NotFiniteError):
        advice = "Try float32." if model.is_half_precision else "Check the model's weights and the metric."
        return f"the model's output or its gradient is not finite on this row. {advice}"
    return f"this row of {len(pair.prompt)} tokens does not fit in memory alone. Lower {option('max_tokens')}."
