"""Let a LoRA learn along the inputs that the task's rows have and other text lacks.

With T and G the means of x xᵀ over a matrix's inputs on the task and on the model's own texts, let P be
(T + λ G + ε I)⁻¹ (T + ε I). That is the formula of `repair`, but for directions that neither text has, which pass. The
LoRA's first matrix A is trained as if it were Ã Pᵀ, and the optimiser held Ã: its gradient is multiplied by P, and each
step by Pᵀ. This guards every text at every step, and takes no pass through the model.

P is solved within the main directions of T + G. Outside those, each of the two counts as equal in all directions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import TrainerCallback

from wirework.assistant.layer_inputs import Input, inputs_of, read_inputs
from wirework.data.tokens import Pair
from wirework.engine.shortcut import Shortcut
from wirework.model.language_model import LanguageModel
from wirework.model.linears import is_linear
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import Runtime

STRENGTH, RIDGE = 4, 0.05
"""λ, and ε as a share of the median of T's diagonal."""
GAIN = 2
"""P shortens the task's inputs too, so it is multiplied by this."""
FEWEST_DIRECTIONS, MOST_DIRECTIONS = 64, 512
HELD_BYTES, OF_WEIGHTS = 300e6, 0.05
"""The directions may take this much memory, or this share of the weights' if that is more."""
SKETCH_EVERY = 3
"""The directions are found on one text in this many."""


class Factors(NamedTuple):
    down: Tensor  # A: (rank, inputs)
    up: Tensor  # B: (outputs, rank)


class Filter(NamedTuple):
    """P, as `rest` I + Q M Qᵀ."""

    rest: Tensor  # (1, 1)
    basis: Tensor  # Q: (inputs, directions)
    within: Tensor  # M: (directions, directions)


@dataclass(frozen=True)
class Stack:
    """The filters of inputs that are alike in shape, and their As. A GPU takes as long for one as for all."""

    downs: Sequence[Tensor]
    filters: Filter  # with one more dimension, in front

    def times(self, rows: Tensor, transposed: bool = False) -> tuple[Tensor, ...]:
        """Put rows that stand as those of the As do through their filters, and return each A's."""
        rest, basis, within = self.filters
        rows = rows.float().unflatten(0, (len(basis), -1))
        filtered = (rows * rest).baddbmm_(rows @ basis @ (within.mT if transposed else within), basis.mT)
        return filtered.flatten(0, 1).split([len(down) for down in self.downs])


class Preconditioner(TrainerCallback):
    """Holds each A that is trained, with its filter. It has no state that a checkpoint would need."""

    def __init__(self, stacks: Sequence[Stack]) -> None:
        self.stacks = stacks
        self._before: list[Tensor] = []

    @torch.no_grad()
    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._before = [torch.cat([*stack.downs]) for stack in self.stacks]
        for stack in self.stacks:
            gradients = [torch.zeros_like(down) if down.grad is None else down.grad for down in stack.downs]
            for gradient, filtered in zip(gradients, stack.times(torch.cat(gradients)), strict=True):
                gradient.copy_(filtered)

    @torch.no_grad()
    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        for stack, before in zip(self.stacks, self._before, strict=True):
            steps = stack.times(torch.cat([*stack.downs]) - before, transposed=True)
            for down, start, step in zip(stack.downs, before.split(list(map(len, steps))), steps, strict=True):
                torch.add(start, step, out=down)
        self._before = []


@torch.no_grad()
def precondition(
    model: LanguageModel, task: Sequence[Pair], own: Sequence[Pair], runtime: Runtime
) -> Preconditioner | None:
    """Fit the filters, if a LoRA is trained. An A goes through its own now, if its B is still zero."""
    loras = {layer: factors for layer in model.module.modules() if (factors := _trained_factors(layer))}
    if not (loras and task and own):
        return None
    with eval_mode(model):
        inputs = inputs_of(model, loras, own[0])
        if not inputs:
            return None
        fitted = runtime.processes.on_main(lambda: _filters(model, inputs, task, own, runtime))
    alike: dict[Any, list[tuple[list[Factors], Filter]]] = {}
    for one, own_filter in zip(inputs, fitted, strict=True):
        sharing = [factors for layer in one.layers for factors in loras[layer]]
        kind = sharing[0].down.device, one.width, sum(len(down) for down, _ in sharing)
        alike.setdefault(kind, []).append((sharing, own_filter))
    return Preconditioner([_stacked(*zip(*group, strict=True)) for group in alike.values()])


def _stacked(by_input: Sequence[Sequence[Factors]], filters: Sequence[Filter]) -> Stack:
    factors = [one for sharing in by_input for one in sharing]
    downs = [one.down for one in factors]
    stack = Stack(downs, Filter(*(torch.stack(parts).to(downs[0].device) for parts in zip(*filters, strict=True))))
    for (down, up), filtered in zip(factors, stack.times(torch.cat(downs), transposed=True), strict=True):
        if not up.any():
            down.copy_(filtered)
    return stack


def _trained_factors(layer: Any) -> list[Factors]:
    """Return those of each LoRA on a linear layer whose A is trained."""
    if not (isinstance(getattr(layer, "lora_A", None), nn.ModuleDict) and is_linear(layer)):
        return []
    found = (Factors(down.weight, layer.lora_B[name].weight) for name, down in layer.lora_A.items())
    return [one for one in found if one.down.requires_grad]


def _filters(
    model: LanguageModel, inputs: Sequence[Input], task: Sequence[Pair], own: Sequence[Pair], runtime: Runtime
) -> list[Filter]:
    read = partial(read_inputs, Shortcut(model, 0), inputs, runtime=runtime)
    room = max(HELD_BYTES, OF_WEIGHTS * sum(weight.nbytes for weight in model.module.parameters()))
    count = min(max(int(room / 4 / sum(one.width for one in inputs)), FEWEST_DIRECTIONS), MOST_DIRECTIONS)
    random = torch.Generator().manual_seed(0)
    probes = {one.width: torch.randn(one.width, min(count, one.width), generator=random) for one in inputs}
    bases: dict[int, Tensor] = {}

    def sketch(place: int, rows: Tensor) -> None:
        """This is the range finder of Halko et al. (2011)."""
        found = rows.T @ (rows @ probes[rows.shape[1]].to(rows))
        bases[place] = found.add_(bases[place]) if place in bases else found

    for pairs in task, own:
        read(pairs[::SKETCH_EVERY], sketch, "Finding the task's inputs")
    for place, found in bases.items():
        bases[place] = torch.linalg.qr(found.cpu()).Q.to(found)

    def moments(pairs: Sequence[Pair]) -> list[tuple[Tensor, Tensor]]:
        """Return each input's moments within its basis, and the diagonal of its whole ones."""
        sums = [
            (basis.new_zeros(basis.shape[1], basis.shape[1]), basis.new_zeros(len(basis))) for basis in bases.values()
        ]

        def add(place: int, rows: Tensor) -> None:
            within = rows @ bases[place]
            sums[place][0].addmm_(within.T, within)
            sums[place][1].add_(rows.square().sum(0))

        read(pairs, add, "Weighing the task's inputs")
        return sums

    return list(map(_solved, bases.values(), moments(task), moments(own)))


def _solved(basis: Tensor, task: tuple[Tensor, Tensor], own: tuple[Tensor, Tensor]) -> Filter:
    (of_task, diagonal), (of_own, own_diagonal) = ((one.cpu().double() for one in both) for both in (task, own))
    ridge, others = RIDGE * diagonal.median() + 1e-12, max(len(basis) - len(of_task), 1)
    left_of_task = (diagonal.sum() - of_task.trace()).clamp(min=0) / others + ridge
    left_of_own = (own_diagonal.sum() - of_own.trace()).clamp(min=0) / others
    rest = float(left_of_task / (left_of_task + STRENGTH * left_of_own))
    eye = torch.eye(len(of_task))
    within = torch.linalg.solve(of_task + STRENGTH * of_own + ridge * eye, of_task + ridge * eye)
    return Filter(basis.new_full((1, 1), GAIN * rest), basis, (GAIN * (within - rest * eye)).to(basis))
