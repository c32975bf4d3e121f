"""DiscoGP (Yu et al. 2024): binary masks on edges, and on weights if asked, under zero ablation.

The circuit alone should do the task, and its complement should be at chance.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.circuit import Circuit, first_of, strongest_first
from wirework.discovery.learning import learn, logistic_noise
from wirework.discovery.search import Search
from wirework.engine.metrics import Readout
from wirework.engine.patch import Patch
from wirework.model.masks import MASK_PREFIX, maskable, masked

ROWS = 8
START = 4.0
WARM_UP = 0.5


def discogp(
    search: Search,
    edges: int | None = None,
    steps: int = 300,
    sparsity: float = 20.0,
    completeness: float = 1.0,
    mask_weights: bool = False,
) -> Circuit:
    """An edge's score is the chance that its mask is open. The user's weights are never changed."""
    model, graph = search.model, search.model.graph
    on_edges = torch.full((graph.size,), START, requires_grad=True)
    names = maskable(model) if mask_weights else {}
    on_weights = {name: torch.full(weight.shape, 2 * START, requires_grad=True) for name, weight in names.items()}

    def objective(batch: Patch, step: int, noise: torch.Generator) -> Tensor:
        weights = straight_through(on_edges, noise)
        with masked(model, {name: straight_through(x, noise) for name, x in on_weights.items()}):
            loss = search.metric.loss(batch(weights, changed=mask_weights)).mean()
        if completeness:
            loss = loss + completeness * from_chance(batch(1 - weights)).mean()
        density = on_edges.sigmoid().mean()
        if on_weights:
            opened = torch.stack([x.sigmoid().sum() for x in on_weights.values()]).sum()
            density = density + opened / sum(x.numel() for x in on_weights.values())
        return loss.cpu() + sparsity * min(step / steps / WARM_UP, 1) * density

    optimiser = torch.optim.Adam([on_edges, *on_weights.values()], lr=0.2, eps=1e-12)
    learn(search, optimiser, objective, steps, ROWS, "zero")
    logits = on_edges.detach()
    kept = (
        (logits > 0).numpy()
        if edges is None
        else first_of(strongest_first(logits.numpy(), "signed"), edges, graph.size)
    )
    masks = {name: (x.detach() > 0).numpy() for name, x in on_weights.items()}
    made = search.probe.made(model, ablation="zero")
    if masks:
        made["weights_kept"] = sum(int(m.sum()) for m in masks.values()) / sum(m.size for m in masks.values())
    circuit = search.probe.circuit(model, logits.sigmoid().numpy(), made)
    packed = {MASK_PREFIX + name: np.packbits(mask) for name, mask in masks.items()}
    return replace(circuit, kept=kept, extras={**circuit.extras, **packed})


def straight_through(logits: Tensor, noise: torch.Generator) -> Tensor:
    """A draw of zeros and ones that has the gradient of its Gumbel-sigmoid."""
    soft = torch.sigmoid(logits + logistic_noise(logits, noise))
    return (soft > 0.5).to(soft) + (soft - soft.detach())


def from_chance(out: Readout) -> Tensor:
    """KL from a guess: among a row's answers, or without wrong ones, among all tokens. (P,)"""
    if out.wrong.any(1).all():
        listed = out.answers.lengths > 0
        log_probs = out.answer_logits.masked_fill(~listed, -torch.inf).log_softmax(1).masked_fill(~listed, 0)
        return -log_probs.sum(1) / listed.sum(1) - listed.sum(1).log()
    divergence = -out.log_probs.mean(-1) - np.log(out.log_probs.shape[-1])
    return out.per_answer(divergence[out.answers.read])[:, 0] / out.answers.lengths[:, 0]
