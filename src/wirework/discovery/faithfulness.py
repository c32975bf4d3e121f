"""Faithfulness: (circuit - empty) / (full - empty) on the metric, and the smallest circuit that reaches it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from wirework.circuit.circuit import Circuit, Scores, first_of
from wirework.circuit.graph import Indices, Mask
from wirework.data.tokens import Pair
from wirework.discovery.search import Search
from wirework.errors import InputError, option, warn

Faithfulness = Callable[[Sequence[Mask]], list[float]]
WAYS = 6
"""How many sizes are tried in one go over the rows."""


def require_gap(full: float, empty: float, metric: str) -> None:
    """Refuse losses that leave faithfulness undefined."""
    if abs(full - empty) <= 1e-5 * max(abs(full), abs(empty), 1e-3):
        raise InputError(
            f"Cutting every edge leaves {metric} as it was ({full:.4g}), so faithfulness has no meaning. "
            "The counterfactuals must change the answer."
        )


def gap_notes(full: float, empty: float, metric: str) -> list[str]:
    """Refuse losses that leave faithfulness undefined, and warn of those that turn it upside down."""
    require_gap(full, empty, metric)
    if full < empty:
        return []
    note = warn(
        f"The model does better on {metric} with every edge cut ({empty:.3g}) than whole ({full:.3g}), so "
        "faithfulness here is the share of that harm which a circuit reproduces."
    )
    return [note]


def faithfulness_on(
    search: Search, pairs: Sequence[Pair], ablation: str = "interchange", full: float | None = None
) -> Faithfulness:
    """Return a function that gives the faithfulness of circuits on these pairs.

    `full` is the loss to recover, where that is not the whole graph's.
    """

    def losses(masks: Sequence[Mask]) -> list[float]:
        return search.patch(pairs, masks, search.metric.loss, ablation=ablation).mean(1).tolist()

    everything = np.ones(search.model.graph.size, bool)
    whole, empty = losses([everything, ~everything])
    if full is None:
        full = whole
    require_gap(full, empty, search.metric.name)
    return lambda masks: [(loss - empty) / (full - empty) for loss in losses(masks)]


def keeping_first(
    search: Search, circuit: Circuit, order: Indices, edges: int | None, faithfulness: float | None
) -> Circuit:
    """Keep the first `edges` of an order, or the fewest that reach `faithfulness`, or else all."""
    if faithfulness is None:
        return circuit if edges is None else replace(circuit, kept=first_of(order, edges, len(circuit.kept)))
    kept, reached = smallest_reaching(faithfulness_on(search, search.pairs), order, faithfulness)
    return replace(circuit, kept=kept, made={**circuit.made, "faithfulness_reached": reached})


def ratio_interval(above: Scores, below: Scores) -> tuple[float, float]:
    """Return a 95% interval for mean(above) / mean(below), by the delta method."""
    ratio = above.mean() / below.mean()
    margin = stats.t.ppf(0.975, len(above) - 1) * stats.sem(above - ratio * below) / abs(below.mean())
    return float(ratio - margin), float(ratio + margin)


def smallest_reaching(
    faithfulness: Faithfulness, order: Indices, target: float, slack: float = 0
) -> tuple[Mask, float]:
    """Return the shortest start of `order` that reaches the target, with its faithfulness.

    Faithfulness need not rise with size, so this narrows down on the first rise past the target that a
    geometric grid sees. The size before the one returned, or one within the share `slack`, is known to fall short.
    """

    def masks_of(sizes: Sequence[int]) -> list[Mask]:
        return [first_of(order, size, len(order)) for size in sizes]

    short, enough = 0, len(order)
    (reached,) = faithfulness(masks_of([enough]))
    ways = 2 * WAYS
    while enough - short > max(1, slack * enough):
        sizes = np.unique(np.geomspace(short + 1, enough, ways + 1)[:-1].round().astype(int))
        sizes = sizes[sizes < enough].tolist()
        for size, value in zip(sizes, faithfulness(masks_of(sizes)), strict=True):
            if value >= target:
                enough, reached = size, value
                break
            short = size
        ways = WAYS // 2
    if reached < target - 1e-4:
        raise InputError(
            f"No size tried reaches {target}, and the whole graph gives {reached:.2f}. "
            f"Give a lower {option('faithfulness')}, or {option('edges')}."
        )
    return first_of(order, enough, len(order)), reached
