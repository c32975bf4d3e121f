"""Let a model learn along the inputs that the task's rows have and other text lacks.

Each trained matrix W that multiplies a layer's input changes as if it were W̃ Pᵀ, and the optimiser held W̃: its gradient
is multiplied by the filter P, and each step by Pᵀ. That is a LoRA's first matrix, or else the layer's own weight. This
guards every text at every step, and takes no pass through the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import TrainerCallback
from transformers.pytorch_utils import Conv1D

from wirework.assistant.defence.filters import Filter, filters_of
from wirework.assistant.layer_inputs import inputs_of
from wirework.data.tokens import Pair
from wirework.model.language_model import LanguageModel
from wirework.model.linears import is_linear, layer_under
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import Runtime

MOST_DIRECTIONS, OF_FULL_WEIGHTS = 512, 384
"""Full weights get fewer, since filtering them costs as much as training on a token for each direction."""
MOST_IN_STACK = 2**24
"""About the most weights that are filtered in one product."""


class Matrix(NamedTuple):
    weight: Tensor
    is_transposed: bool = False
    is_unused: bool = False
    """Whether it is an A whose B is still zero, and so can change without changing any output."""

    @property
    def rows(self) -> Tensor:  # (outputs, inputs)
        return self.weight.T if self.is_transposed else self.weight

    @property
    def gradient(self) -> Tensor:
        gradient = torch.zeros_like(self.weight) if self.weight.grad is None else self.weight.grad
        return gradient.T if self.is_transposed else gradient


@dataclass(frozen=True)
class Stack:
    """The filters of inputs that are alike in shape, and their matrices. A GPU takes as long for one as for many."""

    matrices: Sequence[Matrix]
    filters: Filter  # with one more dimension, in front

    def rows(self) -> Tensor:
        return torch.cat([one.rows for one in self.matrices])

    def times(self, rows: Tensor, transposed: bool = False, in_bfloat16: bool = False) -> Tensor:
        """Put rows that stand as those of the matrices do through their filters."""
        rest, basis, within = self.filters
        rows = rows.float().unflatten(0, (len(basis), -1))
        with torch.autocast(rows.device.type, torch.bfloat16, enabled=in_bfloat16):
            part = rows @ basis @ (within.mT if transposed else within) @ basis.mT
        return part.float().addcmul_(rows, rest).flatten(0, 1)

    def parted(self, rows: Tensor) -> Iterator[tuple[Matrix, Tensor]]:
        return zip(self.matrices, rows.split([len(one.rows) for one in self.matrices]), strict=True)


class Preconditioner(TrainerCallback):
    """Holds each matrix that is trained, with its filter. It has no state that a checkpoint would need."""

    def __init__(self, stacks: Sequence[Stack]) -> None:
        self.stacks = stacks
        self._before: list[Tensor] = []

    @torch.no_grad()
    def on_pre_optimizer_step(self, args: Any, *_: Any, **__: Any) -> None:
        for stack in self.stacks:
            gradients = torch.cat([one.gradient for one in stack.matrices])
            for matrix, filtered in stack.parted(stack.times(gradients, in_bfloat16=args.bf16)):
                matrix.gradient.copy_(filtered)
        self._before = [stack.rows() for stack in self.stacks]

    @torch.no_grad()
    def on_optimizer_step(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        for place, stack in enumerate(self.stacks):
            before = self._before.pop(0)
            after = stack.times(stack.rows().float().sub_(before), True, args.bf16).add_(before)
            if before.dtype == torch.bfloat16:
                _round_at_random(after, state.global_step * len(self.stacks) + place)
            for matrix, rows in stack.parted(after):
                matrix.rows.copy_(rows)


def _round_at_random(values: Tensor, seed: int) -> None:
    """Leave only bfloat16's bits, with no bias. A filtered step is mostly under half a unit, and would be lost."""
    bits = values.view(torch.int32)
    noise = torch.empty_like(bits).random_(2**16, generator=torch.Generator(bits.device).manual_seed(seed))
    bits.add_(noise).bitwise_and_(-(2**16))


def trains_full_weights(model: LanguageModel) -> bool:
    return all(layer is layer_under(layer) for layer in model.module.modules())


@torch.no_grad()
def precondition(
    model: LanguageModel, task: Sequence[Pair], own: Sequence[Pair], runtime: Runtime
) -> Preconditioner | None:
    """Fit the filters, if any matrix is trained. An A goes through its own now, if its B is still zero."""
    is_full = trains_full_weights(model)
    read, most = (_own_weight, OF_FULL_WEIGHTS) if is_full else (_of_loras, MOST_DIRECTIONS)
    layers = (layer for layer in model.module.modules() if is_linear(layer))
    trained = {layer: matrices for layer in layers if (matrices := read(layer))}
    if is_full:
        trained.pop(model.unembedding, None)  # which is often the embedding too
    if not (trained and task and own):
        return None
    with eval_mode(model):
        inputs = inputs_of(model, trained, own[0])
        if not inputs:
            return None
        fitted = runtime.processes.on_main(lambda: filters_of(model, inputs, task, own, most, runtime))
    alike: dict[Any, list[tuple[list[Matrix], Filter]]] = {}
    for place, (one, own_filter) in enumerate(zip(inputs, fitted, strict=True)):
        sharing = [matrix for layer in one.layers for matrix in trained[layer]]
        size, weight = sum(matrix.weight.numel() for matrix in sharing), sharing[0].weight
        kind = weight.device, weight.dtype, one.width, size, place * size // MOST_IN_STACK
        alike.setdefault(kind, []).append((sharing, own_filter))
    return Preconditioner([_stacked(*zip(*group, strict=True)) for group in alike.values()])


def _stacked(by_input: Sequence[Sequence[Matrix]], filters: Sequence[Filter]) -> Stack:
    matrices = [one for sharing in by_input for one in sharing]
    device = matrices[0].weight.device
    stack = Stack(matrices, Filter(*(torch.stack(parts).to(device) for parts in zip(*filters, strict=True))))
    if any(one.is_unused for one in matrices):
        for matrix, filtered in stack.parted(stack.times(stack.rows(), transposed=True)):
            if matrix.is_unused:
                matrix.rows.copy_(filtered)
    return stack


def _own_weight(layer: Any) -> list[Matrix]:
    return [Matrix(layer.weight, isinstance(layer, Conv1D))] if layer.weight.requires_grad else []


def _of_loras(layer: Any) -> list[Matrix]:
    """Return each A on this layer that is trained."""
    if not isinstance(getattr(layer, "lora_A", None), nn.ModuleDict):
        return []
    return [
        Matrix(down.weight, is_unused=not layer.lora_B[name].weight.any())
        for name, down in layer.lora_A.items()
        if down.weight.requires_grad
    ]
