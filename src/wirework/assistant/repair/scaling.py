"""Keep one share of the whole change (WiSE-FT; Wortsman et al. 2022). The strength is that share."""

from functools import partial

from wirework.assistant.repair.problem import RepairProblem

NAME = "scaling"
ENOUGH = 0.125
"""Damage grows about as the square of the share, so only one this small leaves next to none."""
HALVINGS = 3


def search(problem: RepairProblem) -> None:
    """See whether scaling is enough. With no task, halve the way to the largest share that does little damage."""
    if problem.task:
        problem.attempt(NAME, ENOUGH, partial(problem.change.scale, ENOUGH))
        return
    low, high = 0.0, 1.0
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        if problem.attempt(NAME, middle, partial(problem.change.scale, middle)).passes:
            low = middle
        else:
            high = middle
