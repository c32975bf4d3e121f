"""Make each matrix's change D act as before on the task's inputs, and as nothing on others. The strength is λ.

With T and G the means of x xᵀ over a matrix's inputs on the task and on general text, D becomes (T + λ G + ε I)⁻¹ T D.
That is RegMean (Jin et al. 2023) between the fine-tune and its base. All the rows go through in one pass, and each
matrix is refitted just before it runs. So one matrix's statistics are held at a time, and later matrices are fitted to
what the refitted earlier ones give them.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from wirework.assistant.repair.problem import RepairProblem
from wirework.data.tokens import Pair
from wirework.engine.layouts import lay_out
from wirework.engine.layouts.batch import common_start
from wirework.engine.predict import logits_of
from wirework.model.change.parts import LowRank, Part
from wirework.model.change.weight_change import WeightChange
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode

NAME = "formula"
FIRST, STRONGER, GENTLER = 4, 16, 1
RIDGE = 0.05
"""ε, as a share of the median of T's diagonal."""
TOKENS, FEWEST_ROWS = 2048, 8
"""The least that is used of each kind of text. A model wider than that gets a token for each dimension."""
FIRST_TOKEN = 9
"""The weight of the position that predicts a reply's first token, which decides what kind of reply it is."""


def search(problem: RepairProblem) -> None:
    assert problem.task is not None
    general = [text.pairs[0] for text in problem.lessons.of_base]
    if len(general) < FEWEST_ROWS:  # the fine-tune teaches nearly everything, so there is no change to take away
        return
    fit = partial(apply, problem.model, problem.change, problem.task.pairs, general)
    first = problem.attempt(NAME, FIRST, partial(fit, FIRST), keep=True)
    if not problem.is_repaired:
        strength = STRONGER if first.passes else GENTLER
        problem.attempt(NAME, strength, partial(fit, strength), keep=True)


@torch.no_grad()
def apply(
    model: LanguageModel, change: WeightChange, task: Sequence[Pair], general: Sequence[Pair], strength: float
) -> None:
    wanted = max(TOKENS, model.config.hidden_size)
    task, general = _enough(task, wanted), _enough(general[::-1], wanted)  # rows to protect come last
    # With all but a text's first token as its answer, the batch says which slot holds each of its positions.
    texts = [Pair(pair.prompt[:1], (pair.prompt[1:] + pair.answers[0],)) for pair in (*task, *general)]
    batch = lay_out(model, texts, "shared")
    slots = batch.answers.reads[batch.answers.read].cpu()
    by_position = torch.block_diag(_weights(task), _weights(general))
    weights = torch.zeros(2, batch.main.tokens.numel()).index_add(1, slots, by_position)
    solver = Solver(weights[0], weights[1], strength)
    change.scale(1)
    for part in change.parts:
        # LoRA on an embedding marks the tokens that training saw, and those would become the cue for the task.
        if isinstance(part, LowRank):
            part.undo_known_tokens()
    with eval_mode(model) as hooks:
        for part in change.parts:
            if part.layer is not None:
                hooks.before(part.layer, partial(solver.refit, part))
        logits_of(model, batch, torch.zeros(1, dtype=torch.long))


class Solver:
    """Refits a matrix from its inputs. Matrices that read the same tensor, as q, k and v do, share its statistics."""

    def __init__(self, of_task: Tensor, of_general: Tensor, strength: float) -> None:
        self.of_task, self.of_general, self.strength = of_task, of_general, strength
        self._seen: Tensor | None = None

    def refit(self, part: Part, inputs: Tensor) -> None:
        if inputs.shape[:-1].numel() != len(self.of_task):  # an expert sees only some tokens, and stays as it is
            return
        if inputs is not self._seen:
            self._seen = inputs
            rows = inputs.flatten(0, -2)
            task, general = (_moment(rows, weights) for weights in (self.of_task, self.of_general))
            whole = task + self.strength * general
            whole.diagonal().add_(RIDGE * task.diagonal().median() + 1e-12)
            self._task, self._factors = task, torch.linalg.lu_factor(whole)
        part.mix_inputs(self._mix)

    def _mix(self, change: Tensor) -> Tensor:
        return torch.linalg.lu_solve(*self._factors, self._task @ change.to(self._task.device).double()).to(change)


def _moment(rows: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean of x xᵀ in float64, which a Mac's GPU lacks."""
    weights = weights.to(rows.device)
    scaled = rows[weights > 0].float() * weights[weights > 0, None].sqrt()
    moment = scaled.T @ scaled
    return (moment.cpu() if moment.is_mps else moment).double()


def _enough(pairs: Sequence[Pair], wanted: int) -> Sequence[Pair]:
    shared, tokens = common_start(pairs), 0
    for count, pair in enumerate(pairs, 1):
        tokens += len(pair.prompt) + len(pair.answers[0]) - shared
        if tokens >= wanted and count >= FEWEST_ROWS:
            return pairs[:count]
    return pairs


def _weights(pairs: Sequence[Pair]) -> Tensor:
    """Return the weight of each position that predicts a token, row after row. A common beginning counts once."""
    rows, common = [torch.ones(len(pair.prompt) + len(pair.answers[0]) - 1) for pair in pairs], common_start(pairs)
    for row, pair in zip(rows, pairs, strict=True):
        row[len(pair.prompt) - 1] = FIRST_TOKEN
    for row in rows[1:]:
        row[:common] = 0
    weights = torch.cat(rows)
    return weights / weights.sum()
