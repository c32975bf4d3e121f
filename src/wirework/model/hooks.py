"""Changes to a model that are undone, whatever happens, when their block ends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from wirework.model.model import Model, caps_attention

Tap = Callable[[Tensor], Tensor | None]
"""Sees a value, and may return another to take its place."""


class Hooks(ExitStack[None]):
    def before(self, module: nn.Module, tap: Tap) -> None:
        """Tap a module's first argument."""

        def hook(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
            new = tap(args[0])
            return None if new is None else (new, *args[1:])

        self.enter_context(module.register_forward_pre_hook(hook))

    def after(self, module: nn.Module, tap: Tap, first: bool = False) -> None:
        """Tap a module's output."""
        self.enter_context(module.register_forward_hook(lambda _, __, output: tap(output), prepend=first))

    def argument(self, module: nn.Module, name: str, value: Any) -> None:
        """Replace a module's keyword argument."""
        hook = module.register_forward_pre_hook(lambda _, a, kw: (a, {**kw, name: value}), with_kwargs=True)
        self.enter_context(hook)

    def put(self, table: dict[str, Any], name: str, value: Any) -> None:
        """Set an entry of an object's `vars` or of a module's parameters."""
        if name in table:
            self.callback(table.__setitem__, name, table[name])
        else:
            self.callback(table.pop, name)
        table[name] = value


@contextmanager
def undisturbed(model: Model, differentiable: bool = False) -> Iterator[Hooks]:
    """The model without dropout, autocast or weight gradients, and afterwards as it was."""
    with Hooks() as hooks:
        hooks.enter_context(torch.autocast(model.device.type, enabled=False))
        if caps_attention(model.config):
            hooks.put(vars(model.config), "_attn_implementation_internal", "eager")
        for module in model.module.modules():
            if module.training:
                hooks.put(vars(module), "training", False)
        if not differentiable:
            for weight in model.module.parameters():
                if weight.requires_grad and weight.is_leaf:  # a masked weight is no leaf
                    hooks.callback(weight.requires_grad_, True)
                    weight.requires_grad_(False)
        yield hooks


@contextmanager
def probing(model: Model, differentiable: bool = False) -> Iterator[None]:
    """As `undisturbed`, and every query head has its own key and value. The logits do not change."""
    with undisturbed(model, differentiable) as hooks:
        if model.config._attn_implementation not in ("eager", "sdpa"):  # others take no arbitrary mask
            kernel = "sdpa" if model.module._supports_sdpa else "eager"
            hooks.put(vars(model.config), "_attn_implementation_internal", kernel)
        if model.kv_heads < model.heads:
            _widen(model, hooks)
        for part in (part for layer in model.layers for part in layer.mlp.children()):
            if type(part) is NewGELUActivation:  # the same function in one kernel, rather than eight
                hooks.put(vars(part), "forward", partial(nn.functional.gelu, approximate="tanh"))
        yield


def _widen(model: Model, hooks: Hooks) -> None:
    def repeated(roles: str, output: Tensor) -> Tensor:
        parts = model.split(roles, output).values()
        return model.join([part.repeat_interleave(model.heads // part.shape[-2], -2) for part in parts])

    for layer in model.layers:
        hooks.put(vars(layer.attention), "num_key_value_groups", 1)
        hooks.put(vars(layer.attention), "num_key_value_heads", model.heads)
        for roles, projection in layer.projections.items():
            if roles != "q":
                hooks.after(projection, partial(repeated, roles))
        if model.family.joint_key_norm:  # repeating the keys leaves their mean square as it was
            norm = getattr(layer.attention, model.family.joint_key_norm)
            hooks.put(norm._parameters, "weight", repeated("k", norm.weight))
