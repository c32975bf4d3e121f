"""Resample ablation, after causal scrubbing (Chan et al. 2022).

What the circuit keeps comes from another example that agrees with this one on a column; what it leaves
out comes from a random example. The loss is still this example's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wirework.circuit.circuit import Circuit, Scores, first_of, strongest_first
from wirework.circuit.graph import Mask
from wirework.data.example import Task
from wirework.data.tokens import Pair
from wirework.discovery.faithfulness import gap_notes, ratio_interval, smallest_reaching
from wirework.discovery.resampling import Classes, can_resample, classes_of, require_partners, resample, standing_in
from wirework.discovery.search import Search
from wirework.engine.metrics import Metric
from wirework.engine.score import IG_STEPS
from wirework.errors import InputError, option, warn

RECOVERED = 0.8
"""The share of the loss that a circuit must recover when no size is given."""
SLACK = 0.05
"""The size is searched for to within this share of it. The draws decide more than that."""


def scrubbing(
    search: Search, edges: int | None = None, faithfulness: float | None = None, agree_on: str = "answer"
) -> Circuit:
    """Rank edges by EAP-IG under one resampling, and keep them until enough of the loss is recovered under another.

    It is the low end of the 95% interval that must reach the target, so that other rows reach it too.
    """
    model = search.model
    classes = classes_of(search.probe.task, agree_on, search.seed)
    alone = sum(len(members) == 1 for members in classes)
    notes = []
    if agree_on and alone:
        note = f"{alone} rows agree with no other on {agree_on}, and stand in for themselves to rank edges."
        notes.append(warn(note))
    ranked_on = _drawn(search, classes, bool(agree_on))
    scores = search.attribute(ranked_on, IG_STEPS).sums[0].numpy() / len(ranked_on)
    order = strongest_first(scores)
    judged = resample(search, search.pairs, classes)

    def losses(masks: Sequence[Mask]) -> Scores:  # (masks, P)
        return search.patch(judged.pairs, masks, search.metric.loss).double().numpy()

    (empty,) = losses([np.zeros(len(order), bool)])
    notes += gap_notes(judged.original.mean(), empty.mean(), search.metric.name)
    gap = judged.original - empty

    def recovered(masks: Sequence[Mask]) -> list[float]:
        return [float((loss - empty).mean() / gap.mean()) for loss in losses(masks)]

    def at_least(masks: Sequence[Mask]) -> list[float]:
        return [ratio_interval(loss - empty, gap)[0] for loss in losses(masks)]

    if edges is None:
        measure = at_least if can_resample(classes) else recovered
        kept, _ = smallest_reaching(measure, order, faithfulness or RECOVERED, SLACK)
    else:
        kept = first_of(order, edges, len(order))
    made = search.probe.made(model, notes, loss_recovered=recovered([kept])[0])
    return replace(search.probe.circuit(model, scores, made), kept=kept)


def refuse_kl(metric: Metric) -> None:
    if metric.name == "kl":
        raise InputError("scrubbing scores other rows' prompts against this row's answer, which kl ignores.")


def require_agreeing(task: Task, settings: Mapping[str, Any], seed: int) -> None:
    """Refuse a task in which too few rows agree on the column, if one is named."""
    if settings["agree_on"]:
        advice = f"Give more rows, or another column with {option('agree_on')}."
        require_partners(task, settings["agree_on"], seed, advice)


def _drawn(search: Search, classes: Classes, agreeing: bool) -> list[Pair]:
    """Return each pair with a random agreeing row's prompt, and a random other row's as its counterfactual."""
    pairs = search.pairs
    random = np.random.default_rng(search.seed)
    class_of = {row: number for number, members in enumerate(classes) for row in members}
    members: dict[int, list[Pair]] = {}
    for pair in pairs:
        members.setdefault(class_of[pair.row], []).append(pair)

    def other_than(pair: Pair, among: Sequence[Pair]) -> Pair:
        drawn = among[int(random.integers(max(len(among) - 1, 1)))]
        return among[-1] if drawn is pair else drawn

    stand_ins = []
    for pair in pairs:
        lender = other_than(pair, members[class_of[pair.row]]) if agreeing else pair
        stand_ins.append(standing_in(pair, lender, other_than(pair, pairs)))
    return stand_ins
