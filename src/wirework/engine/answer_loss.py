"""The loss that a language model is trained on: each token of a pair's first answer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from wirework.data.tokens import Pair, Tokens
from wirework.engine.predict import logits_at
from wirework.model.language_model import LanguageModel
from wirework.model.load import unwrap

IGNORED = -100


def collate(pairs: Sequence[Pair], end: Tokens = ()) -> dict[str, Tensor]:
    """Return prompts with their first answers and `end`. Each of the `labels` is the next token. (P, W) each

    Padding is on the right, where a causal model never looks, so there is no mask.
    """
    rows = [(*pair.prompt, *pair.answers[0], *end) for pair in pairs]
    width = max(map(len, rows))
    tokens = np.array([row + (IGNORED,) * (width - len(row)) for row in rows])
    in_prompt = np.arange(1, width) < np.array([[len(pair.prompt)] for pair in pairs])
    return {
        "input_ids": torch.from_numpy(tokens[:, :-1].clip(min=0)),
        "labels": torch.from_numpy(np.where(in_prompt, IGNORED, tokens[:, 1:])),
    }


def answer_losses(module: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """Return the loss of every answer token of a collated batch, row after row. The module may be wrapped. (M,)"""
    answered = batch["labels"] != IGNORED
    logits = logits_at(module, unwrap(module).get_output_embeddings(), batch["input_ids"], answered.flatten())
    exact = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return nn.functional.cross_entropy(exact, batch["labels"][answered].to(logits.device), reduction="none")


def summed_loss(model: LanguageModel, pairs: Sequence[Pair]) -> Tensor:
    """Return the sum of the losses of these pairs' answer tokens, with its gradient."""
    batch = {name: value.to(model.device) for name, value in collate(pairs).items()}
    return answer_losses(model.module, batch).sum()
