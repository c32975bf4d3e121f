"""Drop the top singular directions of each matrix's change. The strength is how many."""

from functools import partial

from wirework.mending.bench import Bench
from wirework.model.change.weight_change import WeightChange

NAME = "dropping directions"
COUNTS = (1, 2, 4)


def search(bench: Bench) -> None:
    for count in COUNTS:
        if not bench.wants_more(bench.attempt(NAME, count, partial(apply, bench.change, count))):
            return


def apply(change: WeightChange, count: int) -> None:
    for part in change.parts:
        part.drop_top(count)
