"""Stability-guided replay (Raja et al., Algorithm 1): keep the rows whose own circuit is like their task's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.circuit import Scores
from wirework.data.tokens import Pair
from wirework.defences.strategy import hooked
from wirework.defences.train_task import NLL, TrainTask
from wirework.defences.uniform import Uniform
from wirework.engine.attribute import scored_batches
from wirework.engine.score import Score
from wirework.model.anatomy import HookedModel
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.similarity.kernels import choose_kernel

REFERENCE_ROWS, EDGES = 1024, 8192
"""What is held at once, 32 MB, so that each row is scored once however many rows and edges there are."""
FEW = 0.05


@dataclass
class Sgr(Uniform):
    reads = (*Uniform.reads, "threshold", "share", "method", "steps")
    needs_anatomy = True

    def choose(self, model: LanguageModel, task: TrainTask) -> Tensor:
        stability = sample_stability(hooked(model), task.pairs, self.settings.score, self.runtime)
        order, share, threshold = np.argsort(-stability, kind="stable"), self.settings.share, self.settings.threshold
        count = max(round(share * len(order)), 1) if share else int((stability >= threshold).sum())
        summary = [np.median(stability), np.mean(stability >= threshold)]
        self.state[f"stability/{len(self.tasks)}"] = torch.tensor(summary)
        if not share and count < FEW * len(order):
            self.notes.append(
                f"{count} of {len(order)} rows of {task.name} reach a stability of {threshold:g} (the median "
                f"is {np.median(stability):.2f}), so sgr keeps {'few' if count else 'none'}. "
                "Set share to keep a top share instead."
            )
        return torch.from_numpy(order[:count])

    def tally(self) -> dict[str, Any]:
        summaries = {
            task.name: dict(zip(("median", "reached"), self.state[f"stability/{number}"].tolist(), strict=True))
            for number, task in enumerate(self.tasks)
            if f"stability/{number}" in self.state  # the first release kept none
        }
        return {**super().tally(), "row_stability": summaries}


def sample_stability(model: HookedModel, pairs: Sequence[Pair], score: Score, runtime: Runtime = DEFAULT) -> Scores:
    """Spearman's correlation between each pair's own scores and those of the other pairs together. (P,)

    The others are the first REFERENCE_ROWS, and the edges a fixed sample of EDGES, where there are more.
    """
    processes = runtime.processes
    size, embed = model.graph.size, choose_kernel("spearman").embed
    edges = torch.from_numpy(np.sort(np.random.default_rng(EDGES).choice(size, min(EDGES, size), replace=False)))
    numbered, stability = [replace(pair, row=n) for n, pair in enumerate(pairs)], np.zeros(len(pairs))

    def scored(some: Sequence[Pair]) -> Iterator[tuple[Tensor, Scores]]:
        own = [pair for pair in some if pair.chunk % processes.size == processes.rank]
        for part, found in scored_batches(
            model, own, NLL, runtime.alone(), score.ig_steps, group=lambda pair: pair.row
        ):
            yield found.groups, found.sums[:, edges].numpy()
            runtime.progress("Scoring rows", part[-1].row + 1, len(pairs))

    held = list(scored(numbered[:REFERENCE_ROWS]))
    total = np.sum(processes.gather(sum((own.sum(0, dtype=float) for _, own in held), np.zeros(len(edges)))), axis=0)
    for rows, own in held:
        stability[rows.numpy()] = (embed(own) * embed(total - own)).sum(1)
    reference = embed(total[None])[0]
    for rows, own in scored(numbered[REFERENCE_ROWS:]):
        stability[rows.numpy()] = embed(own) @ reference
    return np.sum(processes.gather(stability), axis=0)
