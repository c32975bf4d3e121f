"""How pairs become a batch: packed as trees where the model allows it, and otherwise padded."""

from collections.abc import Sequence

import torch

from wirework.data.tokens import Pair
from wirework.engine.layouts import padded, tree
from wirework.engine.layouts.batch import Batch, Span
from wirework.model.language_model import LanguageModel


def lay_out(
    model: LanguageModel, pairs: Sequence[Pair], span: Span = "differing", device: torch.device | None = None
) -> Batch:
    """Return the pairs as a batch, on the model's device unless another is given."""
    batch = tree.pack(pairs, model.config.hidden_size, span) if model.takes_trees else padded.pad(pairs, span)
    return batch.to(device or model.device)


def main_tokens(model: LanguageModel, pair: Pair, span: Span = "differing") -> int:
    """Return how many tokens a pair takes in the main pass."""
    layout = tree if model.takes_trees else padded
    return layout.main_tokens(pair, span)
