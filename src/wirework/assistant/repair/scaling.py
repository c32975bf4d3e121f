"""Keep one share of the whole change (WiSE-FT; Wortsman et al. 2022). The strength is that share."""

from functools import partial

from wirework.assistant.repair.problem import RepairProblem

NAME = "scaling"
HALVINGS = 3


def search(problem: RepairProblem) -> None:
    """Halve the way to the least share that keeps the task, or with no task, to the most that does little damage."""
    low, high = 0.0, 1.0
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        trial = problem.attempt(NAME, middle, partial(problem.change.scale, middle))
        if problem.task and not trial.passes:  # then scaling cannot be enough
            return
        if problem.task or not trial.passes:
            high = middle
        else:
            low = middle
