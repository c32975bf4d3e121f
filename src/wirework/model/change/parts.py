"""The parts of a weight change. Each knows its base and its fine-tune, and sets the model's live weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from wirework.model.change.rounding import rounded
from wirework.model.hooks import Hooks

RANK = 16
"""The rank of the correction by which a whole matrix is trained."""


class Slope(NamedTuple):
    """The derivative of some loss along a part's change, and for a matrix, how it splits."""

    total: float
    by_input: Tensor | None = None
    by_output: Tensor | None = None


class Trainable(NamedTuple):
    weight: Tensor
    size: float
    """The root mean square of its entries' change in the fine-tune, which a learning rate is a share of."""


class Part(Protocol):
    """Every method but `trainable` starts from the fine-tune's weights, whatever was set before."""

    name: str
    layer: nn.Module | None
    """For a matrix, the module whose input it multiplies."""

    @property
    def weights(self) -> list[nn.Parameter]:
        """The live weights."""

    def scale(self, share: float) -> None:
        """Keep this share of the change: 0 gives the base, and 1 the fine-tune."""

    def mix_inputs(self, mix: Callable[[Tensor], Tensor]) -> None:
        """Replace a matrix's change D, as inputs by outputs, with mix(D). `mix` must be a product from the left."""

    def squared_size(self) -> float:
        """Return the squared norm of the change that is set now."""

    def slope(self, share: float) -> Slope:
        """Return the slope at this share, from the gradients that its weights hold."""

    def trainable(self, hooks: Hooks) -> list[Trainable]:
        """Return tensors that train the part on from where it is. The weights take the result as `hooks` ends."""


@dataclass(eq=False)
class Dense:
    """A weight that was trained as it is. `before` and `after` may lie on disk."""

    name: str
    weight: nn.Parameter
    before: Tensor
    after: Tensor
    layer: nn.Module | None = None
    is_transposed: bool = False
    """Whether it is stored as inputs by outputs, as GPT-2's are."""

    @property
    def weights(self) -> list[nn.Parameter]:
        return [self.weight]

    def scale(self, share: float) -> None:
        if share in (0, 1):
            self.weight.data.copy_(self.after if share else self.before)
        else:
            self._write(self._base() + share * self._change())

    def mix_inputs(self, mix: Callable[[Tensor], Tensor]) -> None:
        self._write(self._base() + self._turned(mix(self._matrix())))

    def squared_size(self) -> float:
        return (self.weight.detach() - self._base()).square().sum().item()

    def slope(self, share: float) -> Slope:
        if self.weight.grad is None:
            return Slope(0)
        products = self.weight.grad * self._change()
        if self.layer is None:
            return Slope(products.sum().item())
        products = self._turned(products)
        return Slope(products.sum().item(), products.sum(1).cpu(), products.sum(0).cpu())

    def trainable(self, hooks: Hooks) -> list[Trainable]:
        """A matrix is trained by a correction of low rank, so that no optimiser holds a copy of the model."""
        if self.layer is None:
            return [Trainable(self.weight, _rms(self._change()))] if self.weight.ndim == 1 else []
        first_down, first_up = _top_factors(self._matrix(), RANK)
        down, up = first_down.clone(), first_up.clone()

        def corrected(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            x = inputs[0].to(down)
            return output + (x @ down @ up - x @ first_down @ first_up).to(output)

        hooks.enter_context(self.layer.register_forward_hook(corrected))
        hooks.callback(
            lambda: self._write(self.weight.data + self._turned((down @ up - first_down @ first_up).detach()))
        )
        return [Trainable(down, _rms(down) / 5), Trainable(up, _rms(up))]

    def _base(self) -> Tensor:
        return self.before.to(self.weight.device, torch.promote_types(self.weight.dtype, torch.float32))

    def _change(self) -> Tensor:
        base = self._base()
        return self.after.to(base) - base

    def _matrix(self) -> Tensor:
        return self._turned(self._change())

    def _write(self, values: Tensor) -> None:
        self.weight.data.copy_(rounded(values, self.weight.dtype))

    def _turned(self, matrix: Tensor) -> Tensor:
        return matrix if self.is_transposed else matrix.T


class LowRank:
    """One of peft's LoRA layers. Its base weight is never written, so that may be quantised.

    DoRA multiplies each output by a gain, its magnitude over the weight's norm. That moves from 1 as the rest does.
    """

    def __init__(self, name: str, lora: Any, adapter: str, known_tokens: int) -> None:
        self._known, self._adapter = known_tokens, adapter
        self.name, self._lora, self._scaling = name, lora, lora.scaling[adapter]
        self._is_table = is_table = adapter in lora.lora_embedding_A
        self.layer = None if is_table or hasattr(lora, "parameter_name") else lora
        self.down: nn.Parameter = lora.lora_embedding_A[adapter] if is_table else lora.lora_A[adapter].weight  # (r, in)
        self.up: nn.Parameter = lora.lora_embedding_B[adapter] if is_table else lora.lora_B[adapter].weight  # (out, r)
        self._down, self._up = self.down.detach().clone(), self.up.detach().clone()
        self.magnitude: nn.Parameter | None = None
        if lora.use_dora.get(adapter):
            self.magnitude = magnitude = lora.lora_magnitude_vector[adapter].weight
            self._gain = magnitude.detach() / self._norms()

    @property
    def weights(self) -> list[nn.Parameter]:
        return [weight for weight in (self.down, self.up, self.magnitude) if weight is not None]

    def scale(self, share: float) -> None:
        self._set(self._down, share * self._up, share)

    def mix_inputs(self, mix: Callable[[Tensor], Tensor]) -> None:
        self._set(mix(self._down.T).T, self._up)

    def undo_known_tokens(self) -> None:
        """If this is an embedding, give the base's tokens their own rows back. Added tokens keep theirs."""
        if self._is_table:
            self._set(self._down * (torch.arange(self._down.shape[1]) >= self._known).to(self._down), self._up)

    def squared_size(self) -> float:
        if hasattr(self._lora, "parameter_name"):  # its factors hold every expert's, side by side
            return self._lora.get_delta_weight(self._adapter).detach().float().square().sum().item()
        down, up = self.down.detach().float(), self.up.detach().float()
        return self._scaling**2 * ((up.T @ up) * (down @ down.T)).sum().item()

    def slope(self, share: float) -> Slope:
        if self.up.grad is None or self.down.grad is None:
            return Slope(0)
        by_output = (self.up.grad * self._up).sum(1)
        by_input = (self.down.grad * self._down).sum(0) / share
        if self.magnitude is not None and self.magnitude.grad is not None:  # peft holds the norm fixed, as we need
            by_output = by_output + self.magnitude.grad * self._norms() * (self._gain - 1)
            by_input = by_input + (by_output.sum() - by_input.sum()) / len(by_input)
        return Slope(by_output.sum().item(), by_input.cpu(), by_output.cpu())

    def trainable(self, hooks: Hooks) -> list[Trainable]:
        """A starts at random and moves little, so only a part of its size counts as change. No embedding is trained."""
        if self._is_table:
            return []
        found = [Trainable(self.down, _rms(self._down) / 5), Trainable(self.up, _rms(self._up))]
        if self.magnitude is not None:
            found.append(Trainable(self.magnitude, _rms((self._gain - 1) * self.magnitude.detach())))
        return found

    def _set(self, down: Tensor, up: Tensor, share: float = 1) -> None:
        self.down.data.copy_(down)
        self.up.data.copy_(up)
        if self.magnitude is not None:
            self.magnitude.data.copy_(self._norms() * (1 + share * (self._gain - 1)))

    @torch.no_grad()
    def _norms(self) -> Tensor:
        """Return the norm of each output's row of the adapted weight."""
        from peft.utils.integrations import dequantize_module_weight

        base = self._lora.get_base_layer()
        weight = dequantize_module_weight(base).to(self.up)
        weight = weight.T if isinstance(base, Conv1D | nn.Embedding) else weight
        return (weight + self._scaling * self.up @ self.down).norm(dim=1)


def _top_factors(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the best approximation of that rank, as orthonormal columns times the rest. It is the same every time."""
    random = torch.Generator().manual_seed(0)
    basis = torch.randn(len(matrix), min(2 * count + 8, *matrix.shape), generator=random).to(matrix)
    for _ in range(4):
        basis = torch.linalg.qr(matrix @ (matrix.T @ basis)).Q
    left = basis @ torch.linalg.svd(basis.T @ matrix, full_matrices=False).U[:, :count]
    return left, left.T @ matrix


def _rms(values: Tensor) -> float:
    return values.detach().float().square().mean().sqrt().item()
