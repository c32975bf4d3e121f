"""What every method is given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.graph import Mask
from wirework.data.tokens import Pair
from wirework.engine.attribute import Scored, attribute
from wirework.engine.diagnostics import diagnose_task
from wirework.engine.metrics import Measure, Metric
from wirework.engine.patch import patch
from wirework.engine.tables import Grouping
from wirework.inputs.probe import Probe
from wirework.model.anatomy import HookedModel
from wirework.runtime.runtime import DEFAULT, Runtime

DIAGNOSED_ROWS = 128
"""So many rows, which come in a random order, show whether the model can do the task."""


@dataclass(frozen=True)
class Search:
    model: HookedModel
    probe: Probe
    metric: Metric
    seed: int = 0
    runtime: Runtime = DEFAULT

    @cached_property
    def pairs(self) -> Sequence[Pair]:
        return self.metric.fit(self.probe.pairs)

    def with_notes(self, notes: Sequence[str]) -> "Search":
        """Return the search whose circuit will carry these notes too."""
        return replace(self, probe=replace(self.probe, notes=[*self.probe.notes, *notes]))

    def attribute(
        self, pairs: Sequence[Pair], steps: int, resumable: bool = True, group: Grouping = lambda pair: 0
    ) -> Scored:
        """Score the edges. A method that keeps a state of its own must not make this `resumable` too."""
        runtime = self.runtime if resumable else self.runtime.unsaved()
        return attribute(self.model, pairs, self.metric, runtime, steps=steps, group=group)

    def diagnose(self) -> list[str]:
        """Warn, before a long search, of what would make its circuit mean little."""
        ends = [np.full(self.model.graph.size, kept) for kept in (True, False)]
        pairs = self.pairs[:DIAGNOSED_ROWS]
        full, empty = self.patch(pairs, ends, lambda out: torch.stack([self.metric.loss(out), out.correct], 1))
        return diagnose_task(self.model, pairs, full[:, 1], (empty - full)[:, 0].mean().item())

    def patch(self, pairs: Sequence[Pair], kept: Sequence[Mask], measure: Measure, **more: Any) -> Tensor:
        """Return a measure of every pair under each mask of edges. -> (masks, P, ...)"""
        weights = [torch.from_numpy(mask) for mask in kept]
        return patch(self.model, pairs, weights, measure, self.runtime, **more)
