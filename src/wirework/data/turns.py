"""Which rows a step of training takes."""

from collections.abc import Sequence

import numpy as np


def places_at(step: int, size: int, count: int, seed: Sequence[int]) -> list[int]:
    """Return the places of a step's `size` rows among `count`, which are shuffled anew for each pass over them."""
    turns = [divmod(turn, count) for turn in range(step * size, (step + 1) * size)]
    orders = {epoch: np.random.default_rng([*seed, epoch]).permutation(count) for epoch in dict(turns)}
    return [int(orders[epoch][at]) for epoch, at in turns]
