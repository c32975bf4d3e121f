"""How a model does on the task's rows, and how far it is from its base."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import torch
from torch import Tensor

from wirework.assistant.abilities.task import TASK
from wirework.assistant.snapshot import Snapshot
from wirework.data.tokens import Pair, each_alone
from wirework.engine.budget import without_gradients
from wirework.engine.divergence import Texts, divergences
from wirework.engine.metrics import Readout, nll
from wirework.engine.predict import predict
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

LONG = 16
"""Answers of more tokens than this are seldom given word for word, so they are scored by the token."""
LOSS_SLACK, LEAST_SLACK = 5, 0.1
"""The share of the gain in loss, and the probability, that may go: this many times the tolerance, or the second."""


@dataclass(frozen=True)
class TaskScore:
    """Each row's loss and score: whether greedy decoding gives its answer, or for long ones, how many tokens of it."""

    scores: Sequence[float]
    losses: Sequence[float]

    @property
    def score(self) -> float:
        return fmean(self.scores)

    @property
    def loss(self) -> float:
        return fmean(self.losses)

    @property
    def probability(self) -> float:
        """How likely the right answers are. Most of a gain in loss may be the format, with the choice still lost."""
        return fmean(math.exp(-loss) for loss in self.losses)

    def keeps(self, base: "TaskScore", tuned: "TaskScore", tolerance: float, is_in_format: bool = False) -> bool:
        """Return whether this is the fine-tune's score within the tolerance, with most of its gain and its certainty.

        Where rows are right or wrong, one row may always go, or one close call would decide. A model that is known to
        write in the task's format, and that scores clearly higher, need not keep the gain in loss too.
        """
        rows = len(self.scores)
        allowed = max(tolerance, 1 / rows) if set(self.scores) <= {0, 1} else tolerance
        slack = max(LOSS_SLACK * tolerance, LEAST_SLACK)
        keeps_gain = self.loss <= tuned.loss + slack * max(base.loss - tuned.loss, 0) + 1e-6
        is_better = is_in_format and self.score > tuned.score + allowed + 1e-9
        keeps_certainty = self.probability >= tuned.probability - slack
        return self.score >= tuned.score - allowed - 1e-9 and (keeps_gain or is_better) and keeps_certainty


def writes_in_format(taken: Snapshot) -> bool:
    """Return whether the task has a format, which most of a model's replies to it are in."""
    formats = [reply.in_format for reply in taken.of(TASK)]
    return formats.count(True) > len(formats) / 2


def are_long(pairs: Sequence[Pair]) -> bool:
    return median(len(pair.answers[0]) for pair in pairs) > LONG


def task_score(model: LanguageModel, pairs: Sequence[Pair], runtime: Runtime, by_row: bool = False) -> TaskScore:
    """With `by_row`, even a long answer is right only if all of it is."""
    is_long = are_long(pairs) and not by_row

    def measure(out: Readout) -> Tensor:
        hits = (out.logits.argmax(-1)[out.answers.read] == out.answers.token).float()
        share = out.per_answer(hits)[:, 0] / out.answers.lengths[:, 0]
        return torch.stack([share if is_long else out.greedy.float(), nll(out).float()], 1)

    apart = each_alone(pairs)
    scores, losses = predict(model, apart, measure, without_gradients(model, runtime)).T.tolist()
    return TaskScore(scores, losses)


def damage(model: LanguageModel, texts: Texts, runtime: Runtime) -> float:
    """Return the divergence from the base, averaged over each text and then over the texts, as the monitor's is."""
    return fmean(nats.mean().item() for nats in divergences(model, texts.pairs, texts.recording, runtime))
