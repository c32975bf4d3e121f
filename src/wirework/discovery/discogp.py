"""DiscoGP (Yu et al. 2024): binary masks on edges, and on weights if asked, under zero ablation.

The circuit alone should choose the right answer, and its complement should be at chance.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.circuit import Circuit, first_of, strongest_first
from wirework.circuit.graph import Mask
from wirework.discovery.learning import learn, logistic_noise
from wirework.discovery.search import Search
from wirework.engine.metrics import Readout
from wirework.engine.patch import Patch
from wirework.errors import warn
from wirework.model.masks import MASK_PREFIX, maskable, masked

FEW_ROWS = 100
SPARSITY, EDGE_COST = 110.0, 0.01
"""The default peak weight of the share of open masks. In a small graph it is less: no edge costs over `EDGE_COST`."""
ROWS = 4
"""The rows of one step."""
FIRST_LOGIT = 3.0
EDGE_RATE, WEIGHT_RATE = 0.4, 0.05
SCHEDULE = {0: 0.01, 0.4: 1, 0.8: 0.01}
"""From the share of training that is done to the share of `sparsity` that then applies, with lines between."""
COMPLEMENT_EVERY = 4
"""The complement is run at one step in so many."""
CLIP = 1.0
"""The largest norm that the gradient of the task's losses may have.

The authors take 1,300 steps of 64 rows. With far fewer, one draw that breaks the circuit has a gradient thousands of
times the usual one, and would stall Adam for the rest of the run.
"""


def discogp(
    search: Search,
    edges: int | None = None,
    steps: int = 300,
    sparsity: float | None = None,
    completeness: float = 1.0,
    mask_weights: bool = False,
) -> Circuit:
    """Learn the masks, and score each edge by the chance that its own is open. The user's weights never change."""
    if len(search.pairs) < FEW_ROWS:
        note = warn(f"Masks can be fitted to {len(search.pairs)} rows and fail on others. discogp wants hundreds.")
        search = search.with_notes([note])
    if sparsity is None:
        sparsity = min(SPARSITY, EDGE_COST * search.model.graph.size)
    model, graph = search.model, search.model.graph
    on_edges = torch.full((graph.size,), FIRST_LOGIT, requires_grad=True)
    on_weights = {}
    if mask_weights:
        for name, weight in maskable(model).items():
            on_weights[name] = torch.full(weight.shape, FIRST_LOGIT, requires_grad=True)

    def task_loss(batch: Patch, step: int, noise: torch.Generator) -> Tensor:
        weights = straight_through(on_edges, noise)
        with masked(model, {name: straight_through(logits, noise) for name, logits in on_weights.items()}):
            losses = search.metric.loss(batch(weights, changed=mask_weights))
        if search.metric.name == "logit-diff":  # which becomes the cross-entropy between right and wrong answers
            losses = torch.nn.functional.softplus(losses)
        if completeness and step % COMPLEMENT_EVERY == 0:
            losses = losses + completeness * from_chance(batch(1 - weights))
        return losses.mean().cpu()

    def clip_and_add_sparsity(step: int) -> None:
        torch.nn.utils.clip_grad_norm_([on_edges, *on_weights.values()], CLIP)
        density = on_edges.sigmoid().mean()
        if on_weights:
            opened = torch.stack([logits.sigmoid().sum() for logits in on_weights.values()]).sum()
            density = density + opened / sum(logits.numel() for logits in on_weights.values())
        share = float(np.interp(step / steps, list(SCHEDULE), list(SCHEDULE.values())))
        torch.autograd.backward(sparsity * share * density)

    groups = [
        {"params": [on_edges], "lr": EDGE_RATE, "betas": (0.9, 0.99)},
        {"params": list(on_weights.values()), "lr": WEIGHT_RATE},
    ]
    optimiser = torch.optim.Adam(groups, eps=1e-12)
    learn(search, optimiser, task_loss, steps, ROWS, "zero", before_step=clip_and_add_sparsity)
    masks = {name: (logits.detach() > 0).numpy() for name, logits in on_weights.items()}
    return _circuit(search, on_edges.detach(), masks, edges, sparsity)


def _circuit(search: Search, logits: Tensor, masks: dict[str, Mask], edges: int | None, sparsity: float) -> Circuit:
    """Keep the edges whose masks are likelier open than shut, or else the likeliest `edges` of them."""
    if edges is None:
        kept = (logits > 0).numpy()
    else:
        kept = first_of(strongest_first(logits.numpy(), "signed"), edges, len(logits))
    made = search.probe.made(search.model, ablation="zero", sparsity=sparsity)
    if masks:
        opened = sum(int(mask.sum()) for mask in masks.values())
        made["weights_kept"] = opened / sum(mask.size for mask in masks.values())
    circuit = search.probe.circuit(search.model, logits.sigmoid().numpy(), made)
    packed = {MASK_PREFIX + name: np.packbits(mask) for name, mask in masks.items()}
    return replace(circuit, kept=kept, extras={**circuit.extras, **packed})


def straight_through(logits: Tensor, noise: torch.Generator) -> Tensor:
    """Return a draw of zeros and ones that has the gradient of its Gumbel-sigmoid."""
    soft = torch.sigmoid(logits + logistic_noise(logits, noise))
    return (soft > 0.5).to(soft) + (soft - soft.detach())


def from_chance(out: Readout) -> Tensor:
    """Return the KL from a guess among a row's answers, or among all tokens if it has no wrong one. (P,)"""
    contrasted = out.wrong.any(1)
    if contrasted.all():
        return _from_even_choice(out)
    divergence = -out.log_probs.mean(-1) - np.log(out.log_probs.shape[-1])
    among_tokens = out.per_answer(divergence[out.answers.read])[:, 0] / out.answers.lengths[:, 0]
    return torch.where(contrasted, _from_even_choice(out), among_tokens)


def _from_even_choice(out: Readout) -> Tensor:
    listed = out.answers.lengths > 0
    log_probs = out.answer_logits.masked_fill(~listed, -torch.inf).log_softmax(1).masked_fill(~listed, 0)
    return -log_probs.sum(1) / listed.sum(1) - listed.sum(1).log()
