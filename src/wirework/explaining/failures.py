"""The rows that the model gets right and the circuit alone does not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wirework.circuit.circuit import Circuit, provenance
from wirework.data.tokens import Pair
from wirework.engine.metrics import Readout, kl
from wirework.engine.patch import patch
from wirework.model.anatomy import HookedModel
from wirework.model.masks import stored_masks
from wirework.runtime.runtime import Runtime


def failures_of(
    model: HookedModel, circuit: Circuit, pairs: Sequence[Pair], runtime: Runtime
) -> tuple[int, list[dict[str, Any]]]:
    """Return how many rows the model gets right, and those of them that the circuit does not, furthest off first."""
    weights = [torch.ones(circuit.graph.size), torch.from_numpy(circuit.kept)]
    masks = [{}, stored_masks(model, circuit.extras)]
    whole, alone = patch(model, pairs, weights, _read, runtime, masks=masks, ablation=provenance(circuit).ablation)
    decode = model.tokenizer.decode

    def said(figures: Tensor) -> dict[str, Any]:
        return {"says": decode([int(figures[2])]), "probability": float(figures[3])}

    failures = [
        {
            "where": pair.where,
            "prompt": decode(pair.prompt, skip_special_tokens=True),
            "answer": decode(pair.answers[0]),
            "wrong": [decode(wrong) for wrong in pair.wrong],
            "model": said(own),
            "circuit": said(cut),
            "kl": float(cut[1]),
        }
        for pair, own, cut in zip(pairs, whole, alone, strict=True)
        if own[0] and not cut[0]
    ]
    return int(whole[:, 0].sum()), sorted(failures, key=lambda failure: -failure["kl"])


def _read(out: Readout) -> Tensor:
    """Return whether each row is right, its KL, its likeliest next token, and the right answers' probability."""
    lengths = out.answers.lengths.sum(1)
    likeliest = out.logits.argmax(-1)[out.answers.read[lengths.cumsum(0) - lengths]]
    probability = (out.answer_log_probs.exp() * out.answers.right).sum(1)
    return torch.stack([out.correct.to(probability), kl(out), likeliest.to(probability), probability], 1)
