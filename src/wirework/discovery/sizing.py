"""The smallest faithful circuit of a ranking, for `evaluate` and `explain` when no size is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wirework.circuit.circuit import Circuit, strongest_first
from wirework.circuit.graph import Mask
from wirework.circuit.size import FAITHFUL, SIZE_CHOSEN
from wirework.discovery.faithfulness import Faithfulness, faithfulness_on, smallest_reaching
from wirework.discovery.resampling import RESAMPLE, agreed_column, classes_of, resample
from wirework.discovery.search import Search


def smallest_faithful(
    search: Search, circuit: Circuit, ablation: str, other_rows: bool
) -> tuple[Circuit, dict[str, Any]]:
    """Keep the fewest of the strongest edges that are faithful on the search's rows, or all if no number is.

    Return what the run should record too. If these are `other_rows` than those reported, they are held out no longer.
    """
    size = _size(_faithfulness(search, circuit, ablation), circuit)
    smallest = circuit.top(size)
    if other_rows and "seen" in circuit.extras:
        seen = np.union1d(circuit.extras["seen"], [row.mark for row in search.probe.task.examples])
        smallest = replace(smallest, extras={**circuit.extras, "seen": seen})
    return smallest, {SIZE_CHOSEN: {"target": FAITHFUL, "rows": len(search.pairs), "other_rows": other_rows}}


def _faithfulness(search: Search, circuit: Circuit, ablation: str) -> Faithfulness:
    if ablation != RESAMPLE:
        return faithfulness_on(search, search.pairs, ablation)
    drawn = resample(search, search.pairs, classes_of(search.probe.task, agreed_column(circuit), search.seed))
    return faithfulness_on(search, drawn.pairs, full=float(drawn.original.mean()))


def _size(faithfulness: Faithfulness, circuit: Circuit) -> int:
    def closeness(masks: Sequence[Mask]) -> list[float]:
        return [1 - abs(1 - value) for value in faithfulness(masks)]

    if closeness([circuit.kept])[0] < FAITHFUL:  # under resampling, even the whole graph may fall short
        return len(circuit)
    order = strongest_first(circuit.scores)
    kept, reached = smallest_reaching(faithfulness, order, FAITHFUL)
    if reached > 2 - FAITHFUL:  # to overshoot the model is no more faithful than to fall short of it
        kept, _ = smallest_reaching(closeness, order, FAITHFUL)
    return int(kept.sum())
