"""Stability-guided replay (Raja et al., Algorithm 1): keep the rows whose own circuit is like their task's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.circuit import Scores
from wirework.data.tokens import Pair
from wirework.engine.attribute import scored_batches
from wirework.engine.team import ALONE, Team
from wirework.model.model import Model
from wirework.progress import Progress, silent
from wirework.similarity.kernels import choose_kernel
from wirework.training.defences.lesson import NLL, Lesson
from wirework.training.defences.uniform import Uniform
from wirework.training.score import Score

REFERENCE_ROWS, EDGES = 1024, 8192
"""What is held at once, 32 MB, so that each row is scored once however many rows and edges there are."""
FEW = 0.05


@dataclass
class Sgr(Uniform):
    def choose(self, model: Model, lesson: Lesson) -> Tensor:
        stability = sample_stability(model, lesson.pairs, self.settings.score, self.team, self.budget, self.progress)
        order, share, threshold = np.argsort(-stability, kind="stable"), self.settings.share, self.settings.threshold
        count = max(round(share * len(order)), 1) if share else int((stability >= threshold).sum())
        summary = [np.median(stability), np.mean(stability >= threshold)]
        self.state[f"stability/{len(self.lessons)}"] = torch.tensor(summary)
        if not share and count < FEW * len(order):
            self.notes.append(
                f"{count} of {len(order)} rows of {lesson.name} reach a stability of {threshold:g} (the median "
                f"is {np.median(stability):.2f}), so sgr keeps {'few' if count else 'none'}. "
                "Set share to keep a top share instead."
            )
        return torch.from_numpy(order[:count])

    def tally(self) -> dict[str, Any]:
        summaries = {
            lesson.name: dict(zip(("median", "reached"), self.state[f"stability/{task}"].tolist(), strict=True))
            for task, lesson in enumerate(self.lessons)
            if f"stability/{task}" in self.state  # the first release kept none
        }
        return {**super().tally(), "row_stability": summaries}


def sample_stability(
    model: Model,
    pairs: Sequence[Pair],
    score: Score,
    team: Team = ALONE,
    budget: int | None = None,
    progress: Progress = silent,
) -> Scores:
    """Spearman's correlation between each pair's own scores and those of the other pairs together. (P,)

    The others are the first REFERENCE_ROWS, and the edges a fixed sample of EDGES, where there are more.
    """
    size, embed = model.graph.size, choose_kernel("spearman").embed
    edges = torch.from_numpy(np.sort(np.random.default_rng(EDGES).choice(size, min(EDGES, size), replace=False)))
    numbered, stability = [replace(pair, row=n) for n, pair in enumerate(pairs)], np.zeros(len(pairs))

    def scored(some: Sequence[Pair]) -> Iterator[tuple[Tensor, Scores]]:
        own = [pair for pair in some if pair.chunk % team.size == team.rank]
        for part, found in scored_batches(
            model, own, NLL, score.steps or 0, group=lambda pair: pair.row, budget=budget
        ):
            yield found.groups, found.sums[:, edges].numpy()
            progress("Scoring rows", part[-1].row + 1, len(pairs))

    held = list(scored(numbered[:REFERENCE_ROWS]))
    total = np.sum(team.gather(sum((own.sum(0, dtype=float) for _, own in held), np.zeros(len(edges)))), axis=0)
    for rows, own in held:
        stability[rows.numpy()] = (embed(own) * embed(total - own)).sum(1)
    reference = embed(total[None])[0]
    for rows, own in scored(numbered[REFERENCE_ROWS:]):
        stability[rows.numpy()] = embed(own) @ reference
    return np.sum(team.gather(stability), axis=0)
