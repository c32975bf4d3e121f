"""Hold each token to its experts, so that a mixture of experts is smooth in an edge's weight.

A router keeps its top few experts, so the loss jumps wherever two of them change places. A gradient is the slope
between the jumps, and a finite difference across one can be a hundred times that.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class HeldRouting(TorchFunctionMode):
    """The first `with` block records the routers' choices. Later ones, which make the same calls, repeat them.

    The chosen experts' values are still those of the pass that is running.
    """

    def __init__(self) -> None:
        super().__init__()
        self._choices: list[Tensor] = []
        self._calls = 0

    def __enter__(self) -> "HeldRouting":
        self._calls = 0
        return super().__enter__()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in (torch.topk, Tensor.topk):
            chosen = self._held(result.indices)
            return type(result)((_values_at(chosen, *args, **(kwargs or {})), chosen))
        # PhiMoE takes the best expert twice over, and each time leaves out those that are over a threshold below it.
        if isinstance(result, torch.return_types.max):
            return type(result)((result.values, self._held(result.indices)))
        if function in (Tensor.gt, Tensor.__gt__):
            return self._held(result)
        return result

    def _held(self, choice: Tensor) -> Tensor:
        if self._calls == len(self._choices):
            self._choices.append(choice.clone())
        self._calls += 1
        return self._choices[self._calls - 1].clone()


def _values_at(chosen: Tensor, input: Tensor, k: int, dim: int = -1, *_: Any, **__: Any) -> Tensor:
    """Return the chosen entries of what `topk` was given. The arguments after the first are its own."""
    return input.gather(dim, chosen)
