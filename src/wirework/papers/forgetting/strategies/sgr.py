"""Stability-guided replay (Raja et al., Algorithm 1): keep the rows whose own circuit is like their task's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.assistant.defence.strategy import hooked
from wirework.assistant.defence.train_task import TrainTask
from wirework.assistant.defence.uniform import Uniform
from wirework.circuit.circuit import Scores
from wirework.circuit.graph import Indices
from wirework.data.tokens import Pair, Tokens
from wirework.engine.attribute import scored_batches
from wirework.engine.score import Score
from wirework.errors import option
from wirework.model.anatomy import HookedModel
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.similarity.kernels import choose_kernel

REFERENCE_ROWS = 1024
EDGES = 8192
"""The scores of so many rows and edges, 32 MB, are held at once. So each row is scored once, however many there are."""
FEW = 0.05
"""The user is told if a smaller share of a task's rows than this reaches the threshold."""


@dataclass
class Sgr(Uniform):
    """Replays each task's most stable rows."""

    reads = (*Uniform.reads, "threshold", "share", "by_answer", "method", "steps")
    needs_anatomy = True

    def choose(self, model: LanguageModel, task: TrainTask) -> Tensor:
        stability = sample_stability(hooked(model), task, self.settings.score, self.runtime)
        threshold, median = self.settings.threshold, np.median(stability)
        reached = stability >= threshold
        self.state[f"stability/{len(self.tasks)}"] = torch.tensor([median, reached.mean()])
        if self.settings.share:
            count = max(round(self.settings.share * len(stability)), 1)
        else:
            count = int(reached.sum())
            if count < FEW * len(stability):
                self.notes.append(
                    f"{count} of {len(stability)} rows of {task.name} reach a stability of {threshold:g} (the median "
                    f"is {median:.2f}), so sgr keeps {'few' if count else 'none'}. "
                    f"Set {option('share')} to keep a top share instead."
                )
        order = np.argsort(-stability, kind="stable")
        if self.settings.by_answer:
            order = order[_spread([task.pairs[place].answers[0] for place in order])]
        return torch.from_numpy(order[:count])

    def summary(self) -> dict[str, Any]:
        summaries = {}
        for number, task in enumerate(self.tasks):
            if f"stability/{number}" in self.state:  # the first release kept none
                median, reached = self.state[f"stability/{number}"].tolist()
                summaries[task.name] = {"median": median, "reached": reached}
        return {**super().summary(), "row_stability": summaries}


def _spread(answers: Sequence[Tokens]) -> Indices:
    """Reorder ranked rows so that any beginning holds each answer's best, in proportion to how common that answer is.

    The most stable rows of all share a few answers, and replaying those teaches the model to give only them.
    """
    totals, seen = Counter(answers), Counter[Tokens]()
    shares = []
    for rank, answer in enumerate(answers):
        shares.append((seen[answer] + rank / len(answers)) / totals[answer])
        seen[answer] += 1
    return np.argsort(shares, kind="stable")


def sample_stability(model: HookedModel, task: TrainTask, score: Score, runtime: Runtime = DEFAULT) -> Scores:
    """Return Spearman's correlation between each pair's own scores and those of the other pairs together. (P,)

    The others are the first REFERENCE_ROWS, and the edges a fixed sample of EDGES, where there are more.
    """
    pairs, processes = task.pairs, runtime.processes
    embed = choose_kernel("spearman").embed
    sample = np.random.default_rng(EDGES).choice(model.graph.size, min(EDGES, model.graph.size), replace=False)
    edges = torch.from_numpy(np.sort(sample))
    numbered = [replace(pair, row=row) for row, pair in enumerate(pairs)]

    def scored(some: Sequence[Pair]) -> Iterator[tuple[Tensor, Scores]]:
        """Yield the numbers and the scores of this process's rows, a batch at a time. (B,), (B, EDGES)"""
        own = [pair for pair in some if pair.chunk % processes.size == processes.rank]
        batches = scored_batches(model, own, task.metric, runtime.alone(), score.ig_steps, group=lambda pair: pair.row)
        for part, found in batches:
            yield found.groups, found.sums[:, edges].numpy()
            runtime.progress("Scoring rows", part[-1].row + 1, len(pairs))

    held = list(scored(numbered[:REFERENCE_ROWS]))
    total = np.zeros(len(edges))
    for _, scores in held:
        total += scores.sum(0, dtype=float)
    total = np.sum(processes.gather(total), axis=0)

    stability = np.zeros(len(pairs))
    for rows, scores in held:
        stability[rows.numpy()] = (embed(scores) * embed(total - scores)).sum(1)
    reference = embed(total[None])[0]
    for rows, scores in scored(numbered[REFERENCE_ROWS:]):
        stability[rows.numpy()] = embed(scores) @ reference
    return np.sum(processes.gather(stability), axis=0)
