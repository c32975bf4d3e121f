"""Find the heads that carry a task from the solved rows to the query. Their summed means are its vector."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from wirework.circuit.graph import Graph
from wirework.data.tokens import Pair
from wirework.engine.metrics import Readout, nll
from wirework.engine.steer import SetHead, estimate_heads, steer
from wirework.errors import InputError, option
from wirework.model.anatomy import HookedModel
from wirework.runtime.runtime import DEFAULT, Runtime

HEADS = 10
MANY_HEADS = 256
"""With more heads than this, a first-order screen saves more than its extra pass over the prompts costs."""
SHORTLIST = 5
"""How many heads pass that screen for each one wanted."""


@dataclass(frozen=True)
class Ranking:
    gains: Tensor
    """How much likelier each head's mean makes the answer of a shuffled prompt. (L, H)"""
    best: Sequence[SetHead]
    """The heads that gain most, with their means."""

    def senders(self, graph: Graph) -> Tensor:
        """Return those heads' numbers among the graph's senders."""
        return torch.tensor([graph.head_node(best.layer, best.head) for best in self.best])


def require_heads(graph: Graph, count: int) -> None:
    if not 1 <= count <= graph.layers * graph.heads:
        raise InputError(
            f"{option('heads')} must be between 1 and the model's {graph.layers * graph.heads}, and is {count}."
        )


def answer_chance(out: Readout) -> Tensor:
    """Return the probability of each pair's answer, taken per token if it has several. (P,)"""
    return (-nll(out)).exp()


def rank_heads(
    model: HookedModel, shuffled: Sequence[Pair], means: Tensor, count: int, runtime: Runtime = DEFAULT
) -> Ranking:
    """Set each head to its mean over the solved prompts (L, H, Z), and keep the `count` that help the most."""
    require_heads(model.graph, count)
    heads = [SetHead(layer, head, mean) for layer, own in enumerate(means) for head, mean in enumerate(own)]
    gains = _gains(model, shuffled, heads, runtime)
    order = gains.argsort(descending=True, stable=True)
    return Ranking(gains.view(means.shape[:2]), [heads[place] for place in order[:count]])


def rank_shortlist(
    model: HookedModel, shuffled: Sequence[Pair], means: Tensor, count: int, runtime: Runtime = DEFAULT
) -> Ranking:
    """Rank heads as `rank_heads` does, but try only the best by a first-order estimate, which the others keep."""
    require_heads(model.graph, count)
    # The loss is nearer to linear in a head's output than the probability is.
    losses = estimate_heads(model, shuffled, means, nll, runtime.stage("screen"))
    estimates = (-losses.clamp(min=0)).exp().mean(1)
    gains = estimates[1:] - estimates[0]
    # In order of layer, since heads that are tried side by side skip the layers below them all.
    places = gains.argsort(descending=True, stable=True)[: SHORTLIST * count].sort().values
    positions = [divmod(place, model.heads) for place in places.tolist()]
    heads = [SetHead(layer, head, means[layer, head]) for layer, head in positions]
    exact = _gains(model, shuffled, heads, runtime.stage(f"best-{len(heads)}"))
    gains[places] = exact
    order = exact.argsort(descending=True, stable=True)
    return Ranking(gains.view(means.shape[:2]), [heads[place] for place in order[:count]])


def function_vector(outputs: Tensor, senders: Tensor) -> Tensor:
    """Return the chosen senders' mean outputs, summed. (P, S, D) -> (D,)"""
    return outputs[:, senders].mean(0).sum(0)


def _gains(model: HookedModel, shuffled: Sequence[Pair], heads: Sequence[SetHead], runtime: Runtime) -> Tensor:
    chances = steer(model, shuffled, [None, *heads], answer_chance, runtime, "Ranking heads").mean(1)
    return chances[1:] - chances[0]
