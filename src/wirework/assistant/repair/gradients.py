"""The gradients of the losses that a repair weighs: how far it is from a recording, and the loss of the answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from wirework.data.tokens import Pair, each_alone
from wirework.engine.budget import each_batch
from wirework.engine.divergence import Texts, answer_logits, kl, odds_gaps, own_losses
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime


class Loss(NamedTuple):
    """`weight` times a loss that is averaged by text, and then over the texts."""

    texts: Texts
    weight: float
    of_answers: float = 0
    """The share that is the answers' own loss. The rest is the divergence from the recording."""
    of_first: float = 0
    """This share of a text's first loss is added to its mean."""
    of_odds: float = 0
    """This share of the gap in its first token's log-odds is added too."""
    of_worst: float = 0
    """And this share of its largest divergence."""

    def by_token(self, length: int) -> Tensor:
        """Return the weights of the divergence, the answer's loss and the odds at each token of a text. (T, 3)"""
        shares = torch.full((length,), 1 / length)
        shares[0] += self.of_first
        weights = shares.outer(torch.tensor([1.0 - self.of_answers, self.of_answers, 0]))
        weights[0, 2] = self.of_odds
        return weights * self.weight / len(self.texts)


def add_gradient(model: LanguageModel, losses: Sequence[Loss], runtime: Runtime) -> None:
    """Add the gradient of the losses' sum. Their texts share batches, since a pass costs much however short it is."""
    texts = Texts.joined([one.texts for one in losses])
    weights = [one.by_token(length) for one in losses for length in one.texts.recording.lengths]
    of_worst = [one.of_worst * one.weight / len(one.texts) for one in losses for _ in one.texts.pairs]

    def job(part: list[Pair]) -> None:
        places = [pair.chunk for pair in part]
        logits = answer_logits(model, part)
        of_recording, of_answers, of_odds = torch.cat([weights[place] for place in places]).to(logits).T
        tokens, expected = (one.to(logits.device) for one in texts.recording.of(places))
        nats = kl(logits, tokens, expected)
        by_text = zip(places, nats.split([len(weights[place]) for place in places]), strict=True)
        loss = of_recording @ nats + sum(of_worst[place] * own.max() for place, own in by_text if of_worst[place])
        if (held := of_odds > 0).any():
            loss = loss + of_odds[held] @ odds_gaps(logits[held], tokens[held], expected[held])
        if of_answers.any():
            loss = loss + of_answers @ own_losses(logits, part)
        loss.backward()

    apart = each_alone(replace(pair, answers=pair.answers[:1], wrong=()) for pair in texts.pairs)
    for _ in each_batch(model, apart, job, runtime, "all"):
        pass
