"""What every method is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.graph import Mask
from wirework.data.tokens import Pair
from wirework.engine.attribute import Scored, attribute
from wirework.engine.doubts import task_doubts
from wirework.engine.metrics import Measure, Metric
from wirework.engine.patch import patch
from wirework.engine.probe import Probe
from wirework.engine.team import ALONE, Team
from wirework.model.model import Model
from wirework.progress import Progress, silent
from wirework.store.resume import NOWHERE, Resume

DOUBTED_ROWS = 128
"""So many rows, which come in a random order, show whether the model can do the task."""


@dataclass(frozen=True)
class Search:
    model: Model
    probe: Probe
    metric: Metric
    seed: int = 0
    budget: int | None = None
    progress: Progress = silent
    resume: Resume = NOWHERE
    team: Team = ALONE

    @cached_property
    def pairs(self) -> Sequence[Pair]:
        return self.metric.fit(self.probe.pairs)

    def attribute(self, pairs: Sequence[Pair], steps: int, resume: Resume = NOWHERE) -> Scored:
        return attribute(
            self.model,
            pairs,
            self.metric,
            steps=steps,
            budget=self.budget,
            progress=self.progress,
            resume=resume,
            team=self.team,
        )

    def doubts(self) -> list[str]:
        """Warn, before a long search, of what would make its circuit mean little."""
        ends = [np.full(self.model.graph.size, kept) for kept in (True, False)]
        pairs = self.pairs[:DOUBTED_ROWS]
        full, empty = self.patch(pairs, ends, lambda out: torch.stack([self.metric.loss(out), out.correct], 1))
        return task_doubts(self.model, pairs, full[:, 1], (empty - full)[:, 0].mean().item())

    def patch(self, pairs: Sequence[Pair], kept: Sequence[Mask], measure: Measure, **more: Any) -> Tensor:
        weights = [torch.from_numpy(mask) for mask in kept]
        return patch(
            self.model, pairs, weights, measure, budget=self.budget, progress=self.progress, team=self.team, **more
        )
