"""Keep more of the change the deeper its layer (LiNeS; Wang et al. 2025). The strength is the mean share kept."""

from functools import partial

from wirework.assistant.repair.problem import RepairProblem
from wirework.model.change.weight_change import WeightChange

NAME = "scaling by layer"


def search(problem: RepairProblem) -> None:
    if len(set(problem.change.layers.values())) > 1:
        problem.halve(NAME, partial(apply, problem.change))


def apply(change: WeightChange, mean: float) -> None:
    """From a half up, the last layer is whole, as in the paper. Below that, the first is gone and the last shrinks."""
    first, last = max(2 * mean - 1, 0), min(2 * mean, 1)
    deepest = max(change.layers.values())
    for part in change.parts:
        depth = change.layers[part] / deepest if part in change.layers else float(part.layer is not None)
        part.scale(first + (last - first) * depth)
