"""Attention's weights head by head, the MLP's, and the norms around them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from wirework.errors import InputError
from wirework.model.anatomy import Branch, Heads, HookedModel, part_of
from wirework.model.foreign import own_parameters
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel


@dataclass(frozen=True)
class Norm:
    gain: Tensor  # (D,)
    bias: Tensor | None
    eps: float
    centred: bool

    def standardise(self, stream: Tensor) -> tuple[Tensor, Tensor]:
        """Return the stream before gain and bias, and what it was scaled by. (N, D) -> (N, D), (N, 1)"""
        if self.centred:
            stream = stream - stream.mean(-1, keepdim=True)
        scale = torch.rsqrt(stream.square().mean(-1, keepdim=True) + self.eps)
        return stream * scale, scale

    def __call__(self, stream: Tensor) -> Tensor:
        normed = self.standardise(stream)[0] * self.gain
        return normed if self.bias is None else normed + self.bias


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # (in, out)
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight.to(inputs) + self.bias.to(inputs)


@dataclass(frozen=True)
class MlpWeights:
    norm: Norm
    gate: Linear | None
    up: Linear
    activation: Callable[[Tensor], Tensor]
    down: Linear


@dataclass(frozen=True)
class HeadWeights:
    """One layer's weights: views of the model's own, unless an adapter must be added in."""

    norm: Norm | None
    read: dict[str, Tensor]
    """For q, k and v: (heads, Z, D). Grouped-query attention has fewer heads of k and v."""
    read_bias: dict[str, Tensor]  # (heads, Z)
    constant: Tensor
    """The part of every head's q, then k, then v that the stream has no say in. (3H, 1, Z)"""
    of_mean: Tensor | None
    """What they would gain from a stream of ones, if the norm did not centre it. (3H, 1, Z)"""
    write: Tensor  # (H, Z, D)
    write_bias: Tensor  # (D,)
    post_norm: Norm | None


def require_whole(model: LanguageModel) -> None:
    """Refuse a model whose weights are not all in this process."""
    for weight in model.module.parameters():
        if hasattr(weight, "ds_id") or hasattr(weight, "placements") or weight.numel() == 0:
            raise InputError(f"{model.name} has sharded weights (FSDP, DeepSpeed or tensor parallel). Use DDP.")
        if weight.is_meta:
            raise InputError(f"{model.name} has weights offloaded to disk or not loaded. Load it whole.")


def require_readable(model: HookedModel) -> None:
    """Refuse a model whose scores would be wrong."""
    require_whole(model)
    for flag in ("add_cross_attention", "use_bidirectional_attention"):
        if getattr(model.config, flag, False):
            raise InputError(f"{model.name} sets {flag}, and wirework reads only causal decoders.")
    for attention, heads in model.attention:
        for module in (*heads.projections.values(), heads.out):
            base = _base(module)
            if type(base) not in (nn.Linear, Conv1D) or type(base.weight) not in (nn.Parameter, Tensor):
                raise InputError(
                    f"{model.name} has quantised or fused attention layers ({type(base).__name__}), which "
                    "wirework cannot read exactly. Load it in float32 or bfloat16."
                )
        if attention.post_norm and _base(heads.out).bias is not None:
            raise InputError(f"{model.name} norms attention after adding a bias, so its heads do not sum.")


def effective(module: Any) -> tuple[Tensor, Tensor]:
    """Return a linear layer's weight, input first, and its bias, with any adapters added in. -> (in, out), (out,)"""
    base = _base(module)
    weight = base.weight if type(base) is Conv1D else base.weight.T
    if module is base:
        return weight, weight.new_zeros(weight.shape[1]) if base.bias is None else base.bias
    # An adapter is not in `.weight`, but the layer's output on a basis gives it away, of whatever kind.
    # In half precision a large bias would round the weight away, so the layer runs in float32.
    exact = torch.promote_types(weight.dtype, torch.float32)
    basis = torch.eye(len(weight) + 1, len(weight), dtype=exact, device=weight.device)
    with Hooks() as hooks:
        for part in module.modules():
            for name, value in list(own_parameters(part).items()):
                if value is not None and value.is_floating_point() and value.dtype != exact:
                    hooks.parameter(part, name, value.to(exact))
        output = module.forward(basis)  # the last row of the basis is zero
    return (output[:-1] - output[-1]).to(weight.dtype), output[-1].to(weight.dtype, copy=True)


def _base(module: Any) -> Any:
    return module.get_base_layer() if hasattr(module, "get_base_layer") else module


def head_weights(model: HookedModel, attention: Branch, heads: Heads) -> HeadWeights:
    """Read a layer's attention. Call it in `eval_mode`, with gradients enabled only if they should reach weights."""
    norm = read_norm(model, attention.norm)
    linears = {roles: _linear(module) for roles, module in heads.projections.items()}
    out = _linear(heads.out)

    def by_role(value: Callable[[Linear], Tensor]) -> dict[str, Tensor]:
        return {role: part for roles, one in linears.items() for role, part in model.split(roles, value(one)).items()}

    def by_head(value: Callable[[Linear], Tensor]) -> Tensor:
        parts = [part.repeat_interleave(model.heads // len(part), 0) for part in by_role(value).values()]
        return torch.cat(parts)[:, None].to(model.exact_dtype)

    return HeadWeights(
        norm=norm,
        read={role: part.permute(1, 2, 0) for role, part in by_role(lambda one: one.weight).items()},
        read_bias=by_role(lambda one: one.bias),
        constant=by_head(lambda one: one(norm.bias) if norm and norm.bias is not None else one.bias),
        of_mean=by_head(lambda one: norm.gain @ one.weight.to(norm.gain)) if norm and norm.centred else None,
        write=out.weight.unflatten(0, (model.heads, -1)),
        write_bias=out.bias,
        post_norm=read_norm(model, attention.post_norm),
    )


def mlp_weights(model: HookedModel, mlp: Branch) -> MlpWeights:
    """Read a layer's MLP, in the same way as `head_weights`."""
    family, norm = model.family, read_norm(model, mlp.norm)
    assert norm and family.mlp_up
    return MlpWeights(
        norm=norm,
        gate=_linear(part_of(mlp.module, family.mlp_gate)) if family.mlp_gate else None,
        up=_linear(part_of(mlp.module, family.mlp_up)),
        activation=getattr(mlp.module, family.mlp_activation),
        down=_linear(part_of(mlp.module, family.mlp_down)),
    )


def _linear(module: nn.Module) -> Linear:
    return Linear(*map(_as_now, effective(module)))


def read_norm(model: HookedModel, module: Any) -> Norm | None:
    if module is None:
        return None
    bias = getattr(module, "bias", None)
    return Norm(
        gain=_as_now(module.weight).to(model.exact_dtype) + model.family.gain_offset,
        bias=None if bias is None else _as_now(bias).to(model.exact_dtype),
        eps=module.eps if hasattr(module, "eps") else module.variance_epsilon,
        centred=any(isinstance(part, nn.LayerNorm) for part in module.modules()),
    )


def _as_now(tensor: Tensor) -> Tensor:
    """Detach a weight unless gradients should reach it. A parameter asks for them again once it is handed back."""
    return tensor if torch.is_grad_enabled() and tensor.requires_grad else tensor.detach()
