"""How pairs become a batch: packed as trees where the model allows it, and otherwise padded."""

from collections.abc import Sequence

from wirework.data.tokens import Pair
from wirework.engine.layouts import padded, tree
from wirework.engine.layouts.batch import Batch, Span
from wirework.model.language_model import LanguageModel

FUSED_WORTH = 1.1
"""Flash attention takes no mask, and so no tree. Padding that lets it run may take this many times the tokens."""


def lay_out(model: LanguageModel, pairs: Sequence[Pair], span: Span = "differing") -> Batch:
    """Return the pairs as a batch on the model's device."""
    return lay_out_on_host(model, pairs, span).to(model.device)


def lay_out_on_host(model: LanguageModel, pairs: Sequence[Pair], span: Span) -> Batch:
    if not model.takes_trees:
        return padded.pad(pairs, span)
    packed = tree.pack(pairs, model.config.hidden_size, span)
    if span == "last" or model.device.type != "cuda" or model.dtype.itemsize > 2:
        return packed
    plain = padded.pad(pairs, span)
    return plain if plain.tokens <= FUSED_WORTH * packed.tokens else packed


def main_tokens(model: LanguageModel, pair: Pair, span: Span = "differing") -> int:
    """Return how many tokens a pair takes in the main pass."""
    layout = tree if model.takes_trees else padded
    return layout.main_tokens(pair, span)
