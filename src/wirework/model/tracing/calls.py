"""Every call of a module in one pass, and which of them read the residual stream.

Autograd's graph tells where each tensor came from. The stream is whatever reaches a layer's output from its input
through sums alone.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode

ROWS, TOKENS = 2, 5
_SAME_VALUES = {f"{name}Backward0" for name in ("View", "UnsafeView", "ReshapeAlias", "Alias", "Clone", "ToCopy")}
_SUM = "AddBackward0"


@dataclass(frozen=True, eq=False)
class Value:
    tensor: Tensor
    origin: Any
    """The node of autograd's graph that made these values, under any views and copies."""

    @classmethod
    def of(cls, given: Any) -> "Value | None":
        if isinstance(given, tuple | list) and given:
            given = given[0]
        if not isinstance(given, Tensor) or given.grad_fn is None:
            return None
        return cls(given.detach().clone(), _origin(given.grad_fn))

    @property
    def rows(self) -> Tensor:
        """The values on the CPU, with a row for each token. (N, features)"""
        return self.tensor.cpu().double().reshape(-1, self.tensor.shape[-1])


@dataclass(eq=False)
class Call:
    path: str
    module: nn.Module
    given: Value | None
    made: Value | None = None
    returns_tensor: bool = False
    inner: list["Call"] = field(default_factory=list)

    def within(self) -> Iterator["Call"]:
        """Yield every call inside this one, each before those inside it."""
        for call in self.inner:
            yield call
            yield from call.within()

    def readers_of(self, value: Value | None) -> list["Call"]:
        """Return the outermost calls inside this one that are given the value, and do something with it."""
        return self.entries({value.origin}) if value else []

    def entries(self, origins: set[Any]) -> list["Call"]:
        """Return the outermost calls inside this one that are given one of these values, and make another."""
        found = []
        for call in self.inner:
            if call.given and call.given.origin in origins and not (call.made and call.made.origin in origins):
                found.append(call)
            else:
                found += call.entries(origins)
        return found

    def stream(self) -> set[Any]:
        """Return the origins of the stream at each point between this call's input and its output."""
        assert self.given and self.made
        points, others = {self.given.origin}, set[Any]()

        def is_stream(node: Any) -> bool:
            if node is not None and node not in points and node not in others:
                terms = [is_stream(_origin(term)) for term, _ in node.next_functions] if node.name() == _SUM else []
                (points if any(terms) else others).add(node)
            return node in points

        return points if is_stream(self.made.origin) else set()

    def path_to(self, inner: "Call") -> str:
        return inner.path.removeprefix(self.path).lstrip(".")


def record_calls(model: LanguageModel) -> tuple[Call, Tensor]:
    """Run the model on a few random tokens. Return its own call, with all others inside it, and its logits."""
    under_way = [Call("", model.module, None)]

    def begin(path: str, module: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        call = Call(path, module, Value.of(args[0] if args else keywords.get("hidden_states")))
        under_way[-1].inner.append(call)
        under_way.append(call)

    def end(_: nn.Module, __: Any, output: Any) -> None:
        call = under_way.pop()
        call.made, call.returns_tensor = Value.of(output), isinstance(output, Tensor)

    draw = torch.Generator().manual_seed(0)
    tokens = torch.randint(min(model.config.vocab_size, 5000), (ROWS, TOKENS), generator=draw).to(model.device)
    with torch.inference_mode(False), torch.enable_grad(), eval_mode(model) as hooks:
        hooks.after(model.module.get_input_embeddings(), lambda embedded: embedded.detach().requires_grad_().clone())
        for path, module in list(model.module.named_modules())[1:]:
            hooks.enter_context(module.register_forward_pre_hook(partial(begin, path), with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(end))
        logits = model.forward(input_ids=tokens, use_cache=False).logits
    return under_way[0], logits.detach()


def misfit(found: Tensor, expected: Tensor) -> float:
    """Return how far two tables of rows lie apart, as a share of the second's size."""
    if found.shape != expected.shape:
        return torch.inf
    return float(((found - expected).norm() / expected.norm()).nan_to_num(torch.inf))


def factors_in(settings: Iterable[Any]) -> list[float]:
    """Return 1, and then every setting that could be a factor or a divisor."""
    numbers = [value for value in settings if type(value) in (int, float) and value > 0]
    return [1.0, *numbers, *(1 / number for number in numbers)]


def _origin(node: Any) -> Any:
    while node is not None and node.name() in _SAME_VALUES:
        node = node.next_functions[0][0]
    return node
