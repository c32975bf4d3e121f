"""The states in which a model is measured. Each leaves the model as it was found."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from wirework.model.anatomy import HookedModel
from wirework.model.configs import caps_attention
from wirework.model.foreign import (
    REPACKS,
    attention_kernel,
    own_parameters,
    supports_sdpa,
    using_kernel,
    without_inference_kernels,
)
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel
from wirework.model.mixed import strays
from wirework.runtime.devices import without_cudnn_attention, without_tf32


@contextmanager
def eval_mode(model: LanguageModel, differentiable: bool = False) -> Iterator[Hooks]:
    """Run the model without dropout, autocast or TF32, and without weight gradients unless `differentiable`."""
    with Hooks() as hooks:
        hooks.enter_context(torch.autocast(model.device.type, enabled=False))
        hooks.enter_context(without_tf32())
        hooks.enter_context(without_cudnn_attention())
        hooks.enter_context(without_inference_kernels(model.module))
        _use_one_precision(model, hooks, differentiable)
        if caps_attention(model.config):
            hooks.enter_context(using_kernel(model.config, "eager"))
        elif model.takes_trees or model.dtype.itemsize >= 4:  # flash attention takes no tree, and no float32
            _use_plain_kernel(model, hooks)
        modules = list(model.module.modules())
        training = [module for module in modules if module.training]
        hooks.callback(_set_training, training, True)
        _set_training(training, False)
        for module in modules:
            if vars(module).get(REPACKS):
                hooks.attribute(module, REPACKS, False)
        if not differentiable:
            for weight in model.module.parameters():
                if weight.requires_grad and weight.is_leaf:  # a masked weight is no leaf
                    hooks.callback(weight.requires_grad_, True)
                    weight.requires_grad_(False)
        yield hooks


@contextmanager
def hooked_mode(model: HookedModel, differentiable: bool = False) -> Iterator[None]:
    """Run the model in `eval_mode`, with a key and a value for every query head. Its logits do not change."""
    with eval_mode(model, differentiable) as hooks:
        _use_plain_kernel(model, hooks)  # the others take no arbitrary mask
        if model.kv_heads < model.heads:
            _repeat_keys_and_values(model, hooks)
        for part in (part for layer in model.layers if layer.mlp for part in layer.mlp.module.children()):
            if type(part) is NewGELUActivation:  # the same function in one kernel, rather than eight
                hooks.attribute(part, "forward", partial(nn.functional.gelu, approximate="tanh"))
        yield


def _set_training(modules: list[nn.Module], is_training: bool) -> None:
    """`train` would reach each module's children too, and may be overridden to do more."""
    for module in modules:
        vars(module)["training"] = is_training


def _use_one_precision(model: LanguageModel, hooks: Hooks, differentiable: bool) -> None:
    """Let copies in the model's main precision stand in for the weights that only autocast could run beside it."""
    dtype, places = strays(model.module)
    copies: dict[Tensor, Tensor] = {}
    for layer, name in places:
        weight = own_parameters(layer)[name]
        if weight not in copies:  # tied weights share their copy
            with torch.set_grad_enabled(differentiable):
                copies[weight] = weight.to(dtype)
        hooks.parameter(layer, name, copies[weight])


def _use_plain_kernel(model: LanguageModel, hooks: Hooks) -> None:
    if attention_kernel(model.config) not in ("eager", "sdpa", None):
        hooks.enter_context(using_kernel(model.config, "sdpa" if supports_sdpa(model.module) else "eager"))


def _repeat_keys_and_values(model: HookedModel, hooks: Hooks) -> None:
    def repeated(roles: str, output: Tensor) -> Tensor:
        parts = model.split(roles, output).values()
        return model.join([part.repeat_interleave(model.heads // part.shape[-2], -2) for part in parts])

    for attention, heads in model.attention:
        hooks.attribute(attention.module, "num_key_value_groups", 1)
        for name in ("num_key_value_heads", "num_kv_heads"):
            hooks.attribute(attention.module, name, model.heads)
        for roles, projection in heads.projections.items():
            if roles != "q":
                hooks.after(projection, partial(repeated, roles))
        if norm := heads.joint_key_norm:  # repeating the keys leaves their mean square as it was
            hooks.parameter(norm, "weight", repeated("k", cast(Tensor, norm.weight)))
