"""Changes to a model that are undone, whatever happens, when their block ends."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from wirework.model.foreign import own_buffers, own_parameters

Tap = Callable[[Tensor], Tensor | None]
"""Sees a value, and may return another to take its place."""


class Hooks(ExitStack):
    def before(self, module: nn.Module, tap: Tap) -> None:
        """Tap a module's first argument, which attention and its kin are given as `hidden_states`."""

        def hook(_: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            new = tap(args[0] if args else keywords["hidden_states"])
            if new is None:
                return None
            return ((new, *args[1:]), keywords) if args else (args, {**keywords, "hidden_states": new})

        self.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))

    def replace_input(self, module: nn.Module, value: Tensor) -> None:
        self.before(module, lambda _: value)

    def after(self, module: nn.Module, tap: Tap, first: bool = False) -> None:
        """Tap a module's output. With `first`, this tap runs before those that the module has already."""
        self.enter_context(module.register_forward_hook(lambda _, __, output: tap(output), prepend=first))

    def argument(self, module: nn.Module, name: str, value: Any) -> None:
        """Replace a module's keyword argument."""

        def hook(_: nn.Module, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            return args, {**keywords, name: value}

        self.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))

    def attribute(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute on this one object, such as a module's `forward`."""
        self._put(vars(owner), name, value)

    def parameter(self, module: nn.Module, name: str, value: Tensor) -> None:
        """Let a tensor stand in for one of a module's parameters."""
        self._put(own_parameters(module), name, value)

    def buffer(self, module: nn.Module, name: str, value: Tensor) -> None:
        self._put(own_buffers(module), name, value)

    def _put(self, table: dict[str, Any], name: str, value: Any) -> None:
        if name in table:
            self.callback(table.__setitem__, name, table[name])
        else:
            self.callback(table.pop, name)
        table[name] = value
