"""Make each matrix's change D act as before on the task's inputs, and as nothing on others. The strength is λ.

With T and G the means of x xᵀ over a matrix's inputs on the task and on general text, D becomes (T + λ G + ε I)⁻¹ T D.
That is RegMean (Jin et al. 2023) between the fine-tune and its base. The matrices are fitted a few layers at a time, so
that few statistics are held. Every row streams through the model as far as those layers, which are thus fitted to what
the repaired earlier ones give them.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from wirework.assistant.layer_inputs import Input, inputs_of, read_inputs
from wirework.assistant.repair.problem import RepairProblem
from wirework.assistant.repair.rows import with_next_token
from wirework.assistant.repair.scores import are_long
from wirework.data.tokens import Pair
from wirework.engine.shortcut import Shortcut
from wirework.model.change.parts import LowRank, Part
from wirework.model.change.weight_change import WeightChange
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.devices import release_freed_memory
from wirework.runtime.runtime import DEFAULT, Runtime

NAME = "formula"
STRENGTHS, MUCH_LOST = (4, 0.25), 0.1
"""λ, and a lower one for where the first loses this much of the score of a task with long answers.

Distilling undoes damage on prompts that it never saw, but wins long answers back mainly on the rows that it is given.
"""
RIDGE = 0.05
"""ε, as a share of the median of T's diagonal."""
FIRST_TOKEN = 36
"""The weight of the position before a reply. With less, more of the prompts near the task get the task's answers."""
FEWEST_TEXTS = 8
STRIPS = 6
HELD_BYTES, OF_WEIGHTS = 450e6, 0.25
"""The statistics may take this much memory, or this share of the weights' if that is more. So may the streams."""


def search(problem: RepairProblem) -> None:
    assert problem.task is not None
    general = [one.of_base.pairs[0] for one in problem.lessons if one.of_base and not one.tone]
    near = sum(one.is_near for one in problem.lessons)
    if len(general) - near < max(FEWEST_TEXTS, (len(problem.lessons) - near) / 2):  # most of the change is wanted
        return
    task = [with_next_token(pair, problem.backend) for pair in problem.task.pairs]
    for strength in STRENGTHS if are_long(problem.task.pairs) else STRENGTHS[:1]:
        fit = partial(apply, problem.model, problem.change, task, general, strength, problem.runtime)
        trial = problem.attempt(NAME, strength, fit, keep=True)
        if trial.passes or (trial.score or 0) >= (problem.trials[1].score or 0) - MUCH_LOST:
            return


@torch.no_grad()
def apply(
    model: LanguageModel,
    change: WeightChange,
    task: Sequence[Pair],
    general: Sequence[Pair],
    strength: float,
    runtime: Runtime = DEFAULT,
) -> None:
    change.scale(1)
    for part in change.parts:
        # LoRA on an embedding marks the tokens that training saw, and those would become the cue for the task.
        if isinstance(part, LowRank):
            part.undo_known_tokens()
    with eval_mode(model):
        parts = {part.layer: part for part in change.parts if part.layer is not None}
        groups = _groups(model, inputs_of(model, parts, general[0]))
        shortcut = Shortcut(model, _most_bytes(model))
        for number, group in enumerate(groups):
            unfitted = [parts[layer] for later in groups[number:] for one in later for layer in one.layers]
            shown = runtime.labelled(f"Least squares, part {number + 1} of {len(groups)}")
            moments = []
            for share, pairs, label in ((0, general, "other text"), (1, task, "the task")):
                for part in unfitted:
                    part.scale(share)
                moments.append(_moments(shortcut, group, pairs, label, shown))
            of_general, of_task = moments
            for one in group:
                _refit([parts[layer] for layer in one.layers], of_task.pop(0), of_general.pop(0).mul_(strength))
            release_freed_memory()


def _most_bytes(model: LanguageModel) -> float:
    return max(HELD_BYTES, OF_WEIGHTS * sum(weight.nbytes for weight in model.module.parameters()))


def _groups(model: LanguageModel, inputs: Sequence[Input]) -> list[list[Input]]:
    most = _most_bytes(model)
    groups: list[list[Input]] = []
    for one in inputs:
        if not groups or sum(2 * 4 * held.width**2 for held in (*groups[-1], one)) > most:
            groups.append([])
        groups[-1].append(one)
    return groups


def _moments(
    shortcut: Shortcut, inputs: Sequence[Input], pairs: Sequence[Pair], label: str, runtime: Runtime
) -> list[Tensor]:
    """Return the weighted mean of x xᵀ at each input."""
    sums: dict[int, Tensor] = {}

    def add(place: int, rows: Tensor) -> None:
        if place not in sums:
            sums[place] = rows.new_zeros(rows.shape[1], rows.shape[1])
        _add_upper(sums[place], rows)

    read_inputs(shortcut, inputs, pairs, add, label, runtime, FIRST_TOKEN)
    return [sums[place].triu_().add_(sums[place].triu(1).T) for place in range(len(inputs))]


def _add_upper(sums: Tensor, rows: Tensor) -> None:
    """Add rowsᵀ rows, which is symmetric, in strips that cover its upper triangle."""
    width = max(len(sums) // STRIPS, 1)
    for start in range(0, len(sums), width):
        sums[start : start + width, start:].addmm_(rows[:, start : start + width].T, rows[:, start:])


def _refit(parts: Sequence[Part], task: Tensor, general: Tensor) -> None:
    """The solve is in float64, which a Mac's GPU lacks."""
    task, general = (one.cpu() if one.is_mps else one for one in (task, general))
    whole = general.double().add_(task)
    whole.diagonal().add_(RIDGE * task.diagonal().median() + 1e-12)
    factors = torch.linalg.lu_factor(whole)
    del whole
    task = task.double()
    for part in parts:
        part.mix_inputs(
            lambda change: torch.linalg.lu_solve(*factors, task @ change.to(task.device).double()).to(change)
        )
