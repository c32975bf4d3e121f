"""Matrices that pass the inputs which the task's rows have and other text lacks.

With T and G the means of x xᵀ over a layer's inputs on the task and on the model's own texts, let P be
(T + λ G + ε I)⁻¹ (T + ε I). That is the formula of `repair`, but for directions that neither text has, which pass.
It is solved within the main directions of T + G. Outside those, each of the two counts as equal in all directions.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from wirework.assistant.layer_inputs import Input, read_inputs
from wirework.data.tokens import Pair
from wirework.engine.shortcut import Shortcut
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

STRENGTH, RIDGE = 4, 0.05
"""λ, and ε as a share of the median of T's diagonal."""
FIRST_TOKEN = 9
GAIN = 2
"""P shortens the task's inputs too, so it is multiplied by this."""
FEWEST_DIRECTIONS = 64
HELD_BYTES, OF_WEIGHTS = 300e6, 0.05
"""The directions may take this much memory, or this share of the weights' if that is more."""
SKETCH_EVERY = 3
"""The directions are found on one text in this many."""


class Filter(NamedTuple):
    """P, as `rest` I + Q M Qᵀ."""

    rest: Tensor  # (1, 1)
    basis: Tensor  # Q: (inputs, directions)
    within: Tensor  # M: (directions, directions)


def filters_of(
    model: LanguageModel,
    inputs: Sequence[Input],
    task: Sequence[Pair],
    own: Sequence[Pair],
    most: int,
    runtime: Runtime,
) -> list[Filter]:
    """Return each input's filter, in at most this many directions."""
    read = partial(read_inputs, Shortcut(model, 0), inputs, runtime=runtime, of_first=FIRST_TOKEN)
    room = max(HELD_BYTES, OF_WEIGHTS * sum(weight.nbytes for weight in model.module.parameters()))
    count = min(max(int(room / 4 / sum(one.width for one in inputs)), FEWEST_DIRECTIONS), most)
    random = torch.Generator().manual_seed(0)
    probes = {one.width: torch.randn(one.width, min(count, one.width), generator=random) for one in inputs}
    bases: dict[int, Tensor] = {}

    def sketch(place: int, rows: Tensor) -> None:
        """This is the range finder of Halko et al. (2011)."""
        found = rows.T @ (rows @ probes[rows.shape[1]].to(rows))
        bases[place] = found.add_(bases[place]) if place in bases else found

    for pairs in task, own:
        read(pairs[::SKETCH_EVERY], sketch, "Finding the task's inputs")
    for place, found in bases.items():
        bases[place] = torch.linalg.qr(found.cpu()).Q.to(found)

    def moments(pairs: Sequence[Pair]) -> list[tuple[Tensor, Tensor]]:
        """Return each input's moments within its basis, and the diagonal of its whole ones."""
        sums = [
            (basis.new_zeros(basis.shape[1], basis.shape[1]), basis.new_zeros(len(basis))) for basis in bases.values()
        ]

        def add(place: int, rows: Tensor) -> None:
            within = rows @ bases[place]
            sums[place][0].addmm_(within.T, within)
            sums[place][1].add_(rows.square().sum(0))

        read(pairs, add, "Weighing the task's inputs")
        return sums

    return list(map(_solved, bases.values(), moments(task), moments(own)))


def _solved(basis: Tensor, task: tuple[Tensor, Tensor], own: tuple[Tensor, Tensor]) -> Filter:
    (of_task, diagonal), (of_own, own_diagonal) = ((one.cpu().double() for one in both) for both in (task, own))
    ridge, others = RIDGE * diagonal.median() + 1e-12, max(len(basis) - len(of_task), 1)
    left_of_task = (diagonal.sum() - of_task.trace()).clamp(min=0) / others + ridge
    left_of_own = (own_diagonal.sum() - of_own.trace()).clamp(min=0) / others
    rest = float(left_of_task / (left_of_task + STRENGTH * left_of_own))
    eye = torch.eye(len(of_task))
    within = torch.linalg.solve(of_task + STRENGTH * of_own + ridge * eye, of_task + ridge * eye)
    return Filter(basis.new_full((1, 1), GAIN * rest), basis, (GAIN * (within - rest * eye)).to(basis))
