"""Train toward the fine-tune on the task's rows, and toward the base on its own text. The strength is the steps so far.

It starts from the result of least squares, and goes in rounds. After one that loses the task, the task counts for more.
"""

from functools import partial

import torch

from wirework.assistant.repair.candidates import least_squares
from wirework.assistant.repair.gradients import add_gradient
from wirework.assistant.repair.problem import RepairProblem, Trial
from wirework.data.turns import places_at
from wirework.model.modes import eval_mode

NAME = "distilling"
ROUNDS, STEPS, ROWS = 3, 16, 4
RATE = 0.1
"""Adam's learning rate, as a share of the size of each weight's change."""
TASK_WEIGHT, RAISED = 0.5, 4
OF_ANSWERS = 0.5
"""This share of the task's loss is that of the rows' own answers. Without it, many close calls can flip."""


def search(problem: RepairProblem) -> None:
    starts = [one for one in problem.trials if one.candidate == least_squares.NAME]
    trial = min(starts, key=lambda one: (not one.passes, one.damage if one.passes else one.strength))
    weight = TASK_WEIGHT
    for number in range(ROUNDS):
        trial = problem.attempt(NAME, (number + 1) * STEPS, partial(_round, problem, trial, number, weight), keep=True)
        if problem.is_repaired:
            return
        if not trial.passes:
            weight *= RAISED


def _round(problem: RepairProblem, start: Trial, number: int, task_weight: float) -> None:
    assert problem.task is not None
    problem.restore(start)
    losses = (problem.general.fit, 1.0, 0.0), (problem.task.fit, task_weight, OF_ANSWERS)
    with eval_mode(problem.model) as hooks, torch.enable_grad():
        trained = [one for part in problem.change.parts for one in part.trainable(hooks)]
        weights = [one.weight.requires_grad_(True) for one in trained]
        optimiser = torch.optim.Adam([{"params": [one.weight]} for one in trained], betas=(0.8, 0.99))
        for step in range(STEPS):
            problem.runtime.progress(f"Distilling, round {number + 1} of {ROUNDS}", step, STEPS)
            pace = RATE * (1 - number / ROUNDS) * min((step + 1) / 3, 1.2 * (1 - step / STEPS), 1)
            for group, one in zip(optimiser.param_groups, trained, strict=True):
                group["lr"] = pace * one.size
            for texts, weight, of_answers in losses:
                batch = texts.at(places_at(number * STEPS + step, ROWS, len(texts), [problem.seed]))
                add_gradient(problem.model, batch, weight, problem.runtime, of_answers)
            if torch.nn.utils.clip_grad_norm_(weights, 1).isfinite():
                optimiser.step()
            optimiser.zero_grad()
        for weight_of_part in weights:
            weight_of_part.requires_grad_(False)
    problem.runtime.progress(f"Distilling, round {number + 1} of {ROUNDS}", STEPS, STEPS)
