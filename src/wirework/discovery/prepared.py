"""Batches for a search that runs the same rows many times."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from wirework.data.tokens import Pair
from wirework.discovery.search import Search
from wirework.engine.budget import each_batch, tokens_of
from wirework.engine.patch import ABLATIONS, Patch, preparer
from wirework.runtime.devices import free_bytes

T = TypeVar("T")
KEPT_BATCHES = 32
KEPT_SHARE = 0.25
"""At most so many batches keep their activations between runs, in at most this share of the free memory."""


class PreparedBatches:
    """Runs jobs within the token budget. When memory runs out, what was kept is let go and the budget is lowered."""

    def __init__(self, search: Search, ablation: str) -> None:
        self.model = search.model
        self.runtime = search.runtime
        self.span = ABLATIONS[ablation]
        self.prepare = preparer(search.model, search.pairs, ablation, search.runtime, clean=search.metric.name == "kl")
        self.kept: dict[tuple[int, ...], Patch] = {}
        self.kept_bytes = 0
        self.room = KEPT_SHARE * free_bytes(search.model.device)

    def each(self, pairs: Sequence[Pair], job: Callable[[Patch], T]) -> Iterator[tuple[list[Pair], T]]:
        """Yield each batch of some of the search's pairs, with the job's result. A job may be tried again."""
        return each_batch(self.model, pairs, partial(self._attempt, job), self.runtime, self.span)

    def _attempt(self, job: Callable[[Patch], T], part: list[Pair]) -> T:
        others_kept = bool(self.kept)
        try:
            return job(self._batch(part))
        except (RuntimeError, MemoryError):  # `each_batch` tells which of these mean that memory ran out
            self.kept.clear()
            self.room = self.kept_bytes / 2
            self.kept_bytes = 0
            if len(part) > 1:
                tokens = sum(tokens_of(self.model, pair, self.span) for pair in part)
                self.runtime = replace(self.runtime, batch_tokens=max(int(tokens / 2), 1))
                raise
            if not others_kept:
                raise
        return self._attempt(job, part)  # one row may fit in the memory that was let go

    def _batch(self, part: list[Pair]) -> Patch:
        key = tuple(map(id, part))
        if key in self.kept:
            return self.kept[key]
        batch = self.prepare(part)
        if len(self.kept) < KEPT_BATCHES and self.kept_bytes + batch.nbytes <= self.room:
            self.kept[key] = batch
            self.kept_bytes += batch.nbytes
        return batch
