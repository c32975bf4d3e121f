"""Keep one share of the whole change (WiSE-FT; Wortsman et al. 2022). The strength is that share."""

from wirework.assistant.repair.problem import RepairProblem

NAME = "scaling"


def search(problem: RepairProblem) -> None:
    problem.halve(NAME, problem.change.scale)
