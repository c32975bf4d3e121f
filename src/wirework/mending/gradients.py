"""The gradients of the two losses that a repair weighs: divergence from a recording, and the loss of the answers."""

from dataclasses import replace

import torch
from torch import nn

from wirework.data.tokens import Pair
from wirework.engine.answer_loss import logits_with_gradient
from wirework.engine.budget import each_batch
from wirework.engine.divergence import Texts, kl
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime


def add_gradient(model: LanguageModel, texts: Texts, weight: float, runtime: Runtime, of_answers: bool = False) -> None:
    """Add the gradient of `weight` times the divergence, or the answers' loss, averaged by text and then over them."""

    def job(part: list[Pair]) -> None:
        logits = logits_with_gradient(model, part)
        if of_answers:
            labels = torch.tensor([token for pair in part for token in pair.answers[0]], device=logits.device)
            nats = nn.functional.cross_entropy(logits, labels, reduction="none")
        else:
            nats = kl(logits, *texts.recording.of([pair.chunk for pair in part]))
        means = torch.stack([own.mean() for own in nats.split([len(pair.answers[0]) for pair in part])])
        (means.sum() * weight / len(texts)).backward()

    apart = [replace(pair, chunk=place) for place, pair in enumerate(texts.pairs)]
    for _ in each_batch(model, apart, job, runtime, "all"):
        pass
