"""Drop the top singular directions of each matrix's change. The strength is how many."""

from functools import partial

from wirework.assistant.repair.problem import RepairProblem
from wirework.model.change.weight_change import WeightChange

NAME = "dropping directions"
COUNTS = (1, 2, 4)


def search(problem: RepairProblem) -> None:
    for count in COUNTS:
        if not problem.wants_more(problem.attempt(NAME, count, partial(apply, problem.change, count))):
            return


def apply(change: WeightChange, count: int) -> None:
    for part in change.parts:
        part.drop_top(count)
