"""Train toward the fine-tune on the task's rows, and toward each lesson's teacher. The strength is the round.

It starts from the best result of least squares, and goes in rounds. After one that loses some of the task, the task
counts for more, and the next round is spent on the rows that are slipping.
"""

import math
from functools import partial
from statistics import median

import torch

from wirework.assistant.repair import least_squares
from wirework.assistant.repair.gradients import add_gradient
from wirework.assistant.repair.problem import RepairProblem, Trial
from wirework.data.turns import places_at
from wirework.engine.divergence import Texts, divergences
from wirework.engine.layouts.batch import common_start
from wirework.model.modes import eval_mode

NAME = "distilling"
ROUNDS, STEPS, ROWS = 3, 16, 4
SHORT_ROWS_TOKENS, MOST_ROWS = 256, 32
"""A step takes more than ROWS of the task's rows while they come to fewer tokens than this."""
SLIPPING = 0.05
"""A row is slipping once the model diverges from the fine-tune on it by this much."""
RATE = 0.1
"""Adam's learning rate, as a share of the size of each weight's change."""
TASK_WEIGHT, RAISED = 0.5, 4
OF_ANSWERS = 0.5
"""This share of the task's loss is that of the rows' own answers. Without it, many close calls can flip."""


def search(problem: RepairProblem) -> None:
    starts = [
        one for one in problem.trials if one.candidate == least_squares.NAME and one.damage < problem.trials[1].damage
    ]
    trial = min(
        starts or problem.trials[1:2], key=lambda one: (not one.passes, one.damage if one.passes else one.strength)
    )
    weight = TASK_WEIGHT
    for number in range(ROUNDS):
        trial = problem.attempt(NAME, number + 1, partial(_round, problem, trial, number, weight), keep=True)
        if problem.is_repaired:
            return
        if not trial.passes:
            weight *= RAISED


def _round(problem: RepairProblem, start: Trial, number: int, task_weight: float) -> None:
    problem.restore(start)
    task, steps, rows = _task_for_round(problem, start)
    losses = (problem.lessons.texts, ROWS, 1.0, 0.0), (task, rows, task_weight, OF_ANSWERS)
    label = f"Distilling, round {number + 1} of {ROUNDS}"
    with eval_mode(problem.model) as hooks, torch.enable_grad():
        trained = [one for part in problem.change.parts for one in part.trainable(hooks)]
        weights = [one.weight.requires_grad_(True) for one in trained]
        optimiser = torch.optim.Adam([{"params": [one.weight]} for one in trained], betas=(0.8, 0.99))
        for step in range(steps):
            problem.runtime.progress(label, step, steps)
            pace = RATE * (1 - number / ROUNDS) * min((step + 1) / 3, 1.2 * (1 - step / steps), 1)
            for group, one in zip(optimiser.param_groups, trained, strict=True):
                group["lr"] = pace * one.size
            for texts, size, weight, of_answers in losses:
                batch = texts.at(places_at(number * steps + step, size, len(texts), [problem.seed]))
                add_gradient(problem.model, batch, weight, problem.runtime, of_answers)
            if torch.nn.utils.clip_grad_norm_(weights, 1).isfinite():
                optimiser.step()
            optimiser.zero_grad()
        for weight_of_part in weights:
            weight_of_part.requires_grad_(False)
    problem.runtime.progress(label, steps, steps)


def _task_for_round(problem: RepairProblem, start: Trial) -> tuple[Texts, int, int]:
    """Return the rows to train on, the steps, and the rows in each step. Every row that is slipping is seen twice."""
    task = problem.task
    assert task is not None
    length = median(len(pair.prompt) + len(pair.answers[0]) for pair in task.pairs) - common_start(task.pairs)
    rows = min(max(ROWS, int(SHORT_ROWS_TOKENS // length)), MOST_ROWS)
    if (start.score or 0) >= (problem.trials[1].score or 0) or len(task) <= rows:
        return task, STEPS, rows
    moved = [nats.mean().item() for nats in divergences(problem.model, task.pairs, task.recording, problem.runtime)]
    worst = sorted(range(len(task)), key=lambda place: -moved[place])
    slipping = sum(nats >= SLIPPING for nats in moved)
    return task.at(worst[: max(slipping, STEPS * rows // 2)]), max(STEPS, math.ceil(2 * slipping / rows)), rows
