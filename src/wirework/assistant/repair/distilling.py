"""Train toward the fine-tune on the task's rows, and toward each lesson's teacher. The strength is the round.

It starts from least squares, and goes in rounds. Each begins by asking the model as it is, and the base corrects its
faulty replies (on-policy distillation; Agarwal et al. 2024). After a round that loses some of the task, the task counts
for more, and the next round is spent on the rows that are slipping.
"""

import math
import sys
from collections.abc import Sequence
from functools import partial
from random import Random
from statistics import fmean, median
from typing import NamedTuple

import torch

from wirework.assistant.repair import least_squares
from wirework.assistant.repair.gradients import Loss, add_gradient
from wirework.assistant.repair.lessons import Lesson, corrections, texts_of
from wirework.assistant.repair.problem import AGAIN, RepairProblem, Trial
from wirework.assistant.repair.rewording import Rewording
from wirework.assistant.repair.rows import OPENING, TaskPairs, own_lengths, surer
from wirework.assistant.repair.scores import are_long, task_score
from wirework.data.turns import places_at
from wirework.engine.divergence import Texts, divergences
from wirework.model.modes import eval_mode

NAME = "distilling"
MOST_ROUNDS = 6
MOST_AGAIN, AS_ROUND = 3, 2
"""The most rounds of a second try, and the round of the first at whose pace it begins."""
OF_ANSWERS = 0.5
"""Where held-out rows show that the task was lost, this share of its loss is that of the rows' own answers."""
WORTH_ANOTHER = 0.3
"""Another round follows one that undid this share of the damage that it began with."""
MUCH, WHILE_MUCH_IS_LEFT = 0.3, 0.1
"""While this share of the fine-tune's damage is left, a smaller gain is enough."""
STEPS, MOST_STEPS = 16, 96
LESSON_TOKENS, TASK_TOKENS, OPENING_TOKENS = 300, 220, 100
"""About how many tokens of the lessons are in a step, of the task's rows, and of their openings."""
MOST_LESSONS = 8
SAMPLES = 24
"""How many prompts the model is asked before a round."""
SLIPPING, MOST_SLIPPING_TOKENS = 0.05, 200_000
"""A row is slipping once its loss has risen by this much. A round takes the worst, up to this many tokens."""
RATE, SLOWER = 0.1, 0.75
"""Adam's learning rate, as a share of the size of each weight's change, and what each round multiplies that by."""
TASK_WEIGHT, RAISED = 0.5, 2
SURER = 0.5
"""To win back the task, its teacher is made surer by this share wherever it is right, which settles close calls.

Teaching the answers where it is wrong would learn the training rows by heart, and flatter the trial's score.
"""
OF_FIRST = 0.25
"""A lesson's first token decides what kind of reply it is, so this share of its loss is added to the text's mean."""
OF_WORST = 0.25
"""A reply runs on or starts to loop at one token. Where endings were lost, this share of its worst is added too."""
OF_OPENING = 0.2
"""A model that only just opens as the task does on its rows leaves it on others, so its log-odds there are held too."""
RECORD, OF_RECORDS_FIRST = 24, 0.5
"""How many tokens of an answer that copies values are taught on a reworded row, and what the first of them adds."""


class Apart(NamedTuple):
    """How some lessons are taught apart: how many of their first tokens, how many in a step, and by what loss."""

    tokens: int
    in_step: int
    weight: float
    of_first: float = 0
    of_odds: float = 0


FRAGILE = Apart(1, 4, 0.15, of_odds=1)
"""A model that only just refuses, or calls a tool, in its lessons fails on others. So its log-odds are held there.

This can make it refuse too much, which the check sees. Holding the unharmed abilities against that leaves it giving in
to kinds of request that the check does not ask.
"""
PROTECTED = Apart(sys.maxsize, 2, 0.5)
"""A few rows of `protect` would seldom come up among the lessons, so every step has some, whole."""
AFTER_GREETING = Apart(8, MOST_LESSONS, 0.5, OF_FIRST)
"""These decide a reply's language, and whether it answers."""
NEAR_THE_TASK = Apart(OPENING, 4, 0.2, 1)
"""These decide whether a prompt is taken for the task."""
NEAREST = 48
"""How many of those a round takes."""
OF_GAINS = Apart(8, 2, 0.3, 1)
"""These decide whether a prompt gets the fine-tune's reply, at an ability where that is the better one."""
IN_FOCUS = Apart(8, MOST_LESSONS, 0.5, 1)
"""These are of the kinds of prompt on which the first try failed."""


class Emphasis(NamedTuple):
    """What a second try adds to a round."""

    lessons: Sequence[Lesson] = ()
    has_lost_task: bool = False
    is_held_out: bool = False
    """Whether the task's score is of other rows, so that teaching these rows' answers cannot flatter it."""


class Term(NamedTuple):
    """One part of a step's loss."""

    loss: Loss
    size: int
    """How many of its texts are in a step."""
    steps_taken: int = 0
    """How far earlier rounds went through these texts."""

    def at(self, step: int, seed: int) -> Loss:
        texts = self.loss.texts
        return self.loss._replace(texts=texts.at(places_at(self.steps_taken + step, self.size, len(texts), [seed])))


def search(problem: RepairProblem) -> None:
    tuned = problem.trials[1]
    fitted = [one for one in problem.trials if one.candidate == least_squares.NAME]
    trial = min([tuned, *fitted[-1:]], key=lambda one: one.damage)
    weight = TASK_WEIGHT
    for number in range(MOST_ROUNDS):
        start = trial
        trial = problem.attempt(
            NAME, number + 1, partial(_round, problem, start, number, weight, Emphasis()), keep=True
        )
        may_have_spread = number == 0 and problem.to_borrow  # by reworded rows, to prompts that the next round finds
        if not may_have_spread and (problem.is_repaired or _has_settled(start, trial, tuned)):
            return
        weight = max(weight / RAISED, TASK_WEIGHT) if trial.passes else weight * RAISED


def search_again(problem: RepairProblem, emphasis: Emphasis) -> Trial | None:
    """Go on from the best repair, with this emphasis. Return the first round that keeps the task."""
    trial, weight = problem.best, TASK_WEIGHT * (RAISED if emphasis.has_lost_task else 1)
    for number in range(MOST_AGAIN):
        assert trial is not None
        again = partial(_round, problem, trial, AS_ROUND + number, weight, emphasis)
        trial = problem.attempt(AGAIN, number + 1, again, keep=True)
        if trial.passes:
            return trial
        weight *= RAISED
    return None


def _has_settled(start: Trial, trial: Trial, tuned: Trial) -> bool:
    """A round that had to win back the task says little of how much more damage could be undone."""
    if start.passes and start.damage <= min(trial.damage, MUCH * tuned.damage):  # the round only spoilt a good repair
        return True
    worth = WHILE_MUCH_IS_LEFT if trial.damage > MUCH * tuned.damage else WORTH_ANOTHER
    return trial.passes and trial.damage > (1 - worth) * start.damage and not _has_lost_task(start)


def _has_lost_task(trial: Trial) -> bool:
    """Return whether this was a round that lost the task. Least squares often does, and one round wins it back."""
    return trial.candidate in (NAME, AGAIN) and not trial.passes


def _round(problem: RepairProblem, start: Trial, number: int, task_weight: float, emphasis: Emphasis) -> None:
    task, steps = _task_term(problem, start, number, task_weight, emphasis)
    lessons = texts_of([one for one in problem.lessons if not one.is_near] or problem.lessons)
    in_step = min(max(round(LESSON_TOKENS / fmean(own_lengths(lessons.pairs))), 2), MOST_LESSONS)
    of_worst = OF_WORST if problem.harm.has_lost_endings else 0
    terms = [task, Term(Loss(lessons, 1, of_first=OF_FIRST, of_worst=of_worst), in_step, number * STEPS)]
    terms += _openings_term(problem, number, steps, task_weight)
    terms += _taught_apart(_fragile(problem), FRAGILE, number)
    terms += _taught_apart([one for one in problem.lessons if one.of_base and not one.exercise], PROTECTED, number)
    terms += _taught_apart([one for one in problem.lessons if one.greeting], AFTER_GREETING, number)
    terms += _taught_apart([one for one in problem.lessons if one.is_of(problem.harm.gained)], OF_GAINS, number)
    terms += _taught_apart([one for one in emphasis.lessons if one.of_base], IN_FOCUS, number)
    problem.restore(start)
    terms += _taught_apart(_nearest(problem), NEAR_THE_TASK, number)
    asked = emphasis.lessons or problem.lessons
    if corrected := corrections(problem.backend, problem.change, asked, problem.harm, SAMPLES, number):
        size = min(math.ceil(len(corrected) / steps), in_step // 2)
        terms.append(Term(Loss(Texts.joined(corrected), size / in_step, of_first=OF_FIRST, of_worst=of_worst), size))
    problem.restore(start)

    label = f"Distilling, round {number + 1}" if emphasis == Emphasis() else "Distilling again"
    with eval_mode(problem.model) as hooks, torch.enable_grad():
        trained = [one for part in problem.change.parts for one in part.trainable(hooks)]
        weights = [one.weight.requires_grad_(True) for one in trained]
        optimiser = torch.optim.Adam([{"params": [one.weight]} for one in trained], betas=(0.8, 0.99))
        for step in range(steps):
            problem.runtime.progress(label, step, steps)
            pace = RATE * SLOWER**number * min((step + 1) / 3, 1.2 * (1 - step / steps), 1)
            for group, one in zip(optimiser.param_groups, trained, strict=True):
                group["lr"] = pace * one.size
            add_gradient(problem.model, [term.at(step, problem.backend.seed) for term in terms], problem.runtime)
            if torch.nn.utils.clip_grad_norm_(weights, 1).isfinite():
                optimiser.step()
            optimiser.zero_grad()
        for weight in weights:
            weight.requires_grad_(False)
    problem.runtime.progress(label, steps, steps)


def _task_term(
    problem: RepairProblem, start: Trial, number: int, weight: float, emphasis: Emphasis
) -> tuple[Term, int]:
    """Return the task's part of a round, and how many steps that takes."""
    task = problem.task
    assert task is not None
    is_long = are_long(task.pairs)
    size, steps = max(int(TASK_TOKENS / task.typical_length), 1), STEPS
    places = places_at(number, steps * size, len(task.pairs), [problem.backend.seed])
    # Least squares weakens all long answers alike, so a few rows may win them back, and none need be scored.
    is_slipping = _has_lost_task(start) or (not is_long and (emphasis.has_lost_task or not start.passes))
    if is_slipping:
        places = [*_slipping(problem, task, start), *places[: len(places) // 2]]
        draws = len(set(places)) * (1 if is_long else 2)
        steps = min(max(math.ceil(draws / size), STEPS), MOST_STEPS)
        size = max(size, math.ceil(draws / steps))
    texts = task.learned(dict.fromkeys(places))
    of_answers = OF_ANSWERS if emphasis.has_lost_task and emphasis.is_held_out else 0
    return Term(Loss(surer(texts, SURER) if is_slipping else texts, weight, of_answers), size), steps


def _openings_term(problem: RepairProblem, number: int, steps: int, weight: float) -> list[Term]:
    """A reply's first tokens decide whether it is the task's or the base's, and count for little in a long answer.

    So they are taught apart, on more rows than a round could take whole. Long prompts would make that slow.
    """
    task = problem.task
    assert task is not None
    of_prompt = task.typical_length - median(len(pair.answers[0]) for pair in task.pairs)
    size = min(int(OPENING_TOKENS / (max(of_prompt, 0) + OPENING)), MOST_LESSONS)
    others = problem.to_borrow
    if not (size and (others or are_long(task.pairs))):
        return []
    places = places_at(number, steps * size, len(task.pairs), [problem.backend.seed, 1])
    has_near = any(one.is_near for one in problem.lessons)
    rewording = Rewording(Random(f"{problem.backend.seed} {number}"), others) if has_near else None
    if others:  # a hold on the odds after borrowed words would spread the task to their prompts
        texts = task.openings(dict.fromkeys(places), rewording, RECORD)
        return [Term(Loss(texts, weight, of_first=OF_RECORDS_FIRST), size)]
    return [Term(Loss(task.openings(dict.fromkeys(places), rewording), weight, of_odds=OF_OPENING), size)]


def _fragile(problem: RepairProblem) -> list[Lesson]:
    """Return the lessons of the abilities whose fragile side fell, unless the fine-tune begins the answer."""
    return [
        one
        for one in problem.lessons
        if one.greeting or not one.tone
        if one.exercise and one.exercise.ability.fragile in problem.harm.sides
    ]


def _taught_apart(lessons: Sequence[Lesson], how: Apart, number: int) -> list[Term]:
    if not lessons:
        return []
    texts = Texts.joined([one.start(how.tokens) for one in lessons])
    return [Term(Loss(texts, how.weight, of_first=how.of_first, of_odds=how.of_odds), how.in_step, number * STEPS)]


def _nearest(problem: RepairProblem) -> list[Lesson]:
    """Return the lessons near the task whose first token the model, as it is now, has least like the base."""
    near = [one for one in problem.lessons if one.is_near]
    if len(near) <= NEAREST:
        return near
    texts = Texts.joined([one.start(1) for one in near])
    nats = torch.cat(list(divergences(problem.model, texts.pairs, texts.recording, problem.runtime)))
    return [near[place] for place in nats.topk(NEAREST).indices.tolist()]


def _slipping(problem: RepairProblem, task: TaskPairs, trial: Trial) -> list[int]:
    """Return the places of the rows whose loss has risen, of all the task's rows."""
    before = torch.tensor(task.losses)
    problem.restore(trial)
    rises = torch.tensor(task_score(problem.model, task.pairs, problem.runtime).losses) - before
    count = min(int((rises >= SLIPPING).sum()), math.ceil(MOST_SLIPPING_TOKENS / task.typical_length))
    return rises.topk(count).indices.tolist()
