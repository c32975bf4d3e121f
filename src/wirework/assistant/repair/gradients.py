"""The gradients of the two losses that a repair weighs: divergence from a recording, and the loss of the answers."""

from dataclasses import replace

import torch

from wirework.data.tokens import Pair, each_alone
from wirework.engine.budget import each_batch
from wirework.engine.divergence import Texts, token_losses
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime


def add_gradient(
    model: LanguageModel, texts: Texts, weight: float, runtime: Runtime, of_answers: float = 0, of_first: float = 0
) -> None:
    """Add the gradient of `weight` times a loss that is averaged by text, and then over the texts.

    The share `of_answers` of it is the answers' own loss, and the rest is the divergence from the recording. The share
    `of_first` of a text's first loss is added to its mean.
    """

    def job(part: list[Pair]) -> None:
        nats = token_losses(model, texts.at([pair.chunk for pair in part]), of_answers)
        means = torch.stack(
            [own.mean() + of_first * own[0] for own in nats.split([len(pair.answers[0]) for pair in part])]
        )
        (means.sum() * weight / len(texts)).backward()

    apart = each_alone(replace(pair, answers=pair.answers[:1], wrong=()) for pair in texts.pairs)
    for _ in each_batch(model, apart, job, runtime, "all"):
        pass
