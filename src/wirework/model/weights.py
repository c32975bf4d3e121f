"""Attention's weights head by head, the MLP's, and the norms around them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wirework.errors import InputError
from wirework.model.anatomy import Branch, Heads, HookedModel, part_of
from wirework.model.foreign import is_repacked
from wirework.model.language_model import LanguageModel
from wirework.model.linears import Linear, as_now, is_plain, is_readable, layer_under, linear_of, reader_of

USUAL_EPS = 1e-5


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
        scale = self.scale_of(stream)
        return stream * scale, scale

    def scale_of(self, stream: Tensor) -> Tensor:
        """Return one over the root mean square. (N, D) -> (N, 1)"""
        length = torch.linalg.vector_norm(stream, dim=-1, keepdim=True)
        return torch.rsqrt(length.square() / stream.shape[-1] + self.eps)

    def __call__(self, stream: Tensor) -> Tensor:
        normed = self.standardise(stream)[0].mul_(self.gain)
        return normed if self.bias is None else normed + self.bias


@dataclass(frozen=True)
class MlpWeights:
    norm: Norm
    gate: Linear | None
    up: Linear
    activation: Callable[[Tensor], Tensor]
    down: Linear


@dataclass(frozen=True)
class HeadWeights:
    """One layer's weights: views of the model's own, unless an adapter must be added in or they are in four bits."""

    norm: Norm | None
    read: Callable[[], dict[str, Tensor]]
    """For q, k and v: (heads, Z, D). Grouped-query attention has fewer heads of k and v."""
    read_bias: dict[str, Tensor]  # (heads, Z)
    constant: dict[str, Tensor]
    """The part of every query head's q, k and v that the stream has no say in. (H, 1, Z)"""
    write: Callable[[], Tensor]  # (H, Z, D)
    write_bias: Tensor  # (D,)
    post_norm: Norm | None


def is_sharded(model: LanguageModel) -> bool:
    weights = model.module.parameters()
    return any(hasattr(weight, "ds_id") or hasattr(weight, "placements") or weight.numel() == 0 for weight in weights)


def require_whole(model: LanguageModel) -> None:
    """Refuse a model whose weights are not all in this process."""
    if is_sharded(model):
        raise InputError(f"{model.name} has sharded weights (FSDP, DeepSpeed or tensor parallel). Use DDP.")
    if any(weight.is_meta for weight in model.module.parameters()):
        raise InputError(f"{model.name} has weights offloaded to disk or not loaded. Load it whole.")


def require_gradients_pass(model: LanguageModel) -> None:
    if any(map(is_repacked, model.module.modules())):
        raise InputError(
            f"bitsandbytes has repacked the four-bit weights of {model.name}, as it does when they run in eval mode on "
            "this CPU, and no gradient passes them now. Load the model again, and find circuits before evaluating it."
        )


def require_readable(model: HookedModel) -> None:
    """Refuse a model whose scores would be wrong."""
    require_whole(model)
    require_gradients_pass(model)
    for flag in ("add_cross_attention", "use_bidirectional_attention"):
        if getattr(model.config, flag, False) and model.family:  # the self-check judges a traced model
            raise InputError(f"{model.name} sets {flag}, and wirework reads only causal decoders.")
    for attention, heads in model.attention:
        for module in (*heads.projections.values(), heads.out):
            if not (is_readable(module) if model.family is None else is_plain(module)):  # tracing runs the self-check
                raise InputError(
                    f"{model.name} has quantised or fused attention layers ({type(layer_under(module)).__name__}), "
                    "which wirework cannot read exactly. Load it in float32, in bfloat16 or in four bits."
                )
        if attention.post_norm and layer_under(heads.out).bias is not None:
            raise InputError(f"{model.name} norms attention after adding a bias, so its heads do not sum.")


def head_weights(model: HookedModel, attention: Branch, heads: Heads) -> HeadWeights:
    """Read a layer's attention. Call it in `eval_mode`, with gradients enabled only if they should reach weights."""
    readers, read_out = {roles: reader_of(module) for roles, module in heads.projections.items()}, reader_of(heads.out)
    linears, write_bias = {roles: read() for roles, read in readers.items()}, read_out().bias
    norm = read_norm(model, attention.norm, write_bias)

    def by_role(values: dict[str, Tensor]) -> dict[str, Tensor]:
        return {role: part for roles, value in values.items() for role, part in model.split(roles, value).items()}

    def read() -> dict[str, Tensor]:
        weights = by_role({roles: reader().weight for roles, reader in readers.items()})
        return {role: weight.permute(1, 2, 0) for role, weight in weights.items()}

    constants = {
        roles: one(norm.bias) if norm and norm.bias is not None else one.bias for roles, one in linears.items()
    }
    return HeadWeights(
        norm=norm,
        read=read,
        read_bias=by_role({roles: one.bias for roles, one in linears.items()}),
        constant={
            role: part.repeat_interleave(model.heads // len(part), 0)[:, None].to(model.exact_dtype)
            for role, part in by_role(constants).items()
        },
        write=lambda: read_out().weight.unflatten(0, (model.heads, -1)),
        write_bias=write_bias,
        post_norm=read_norm(model, attention.post_norm, write_bias),
    )


def mlp_weights(model: HookedModel, mlp: Branch) -> MlpWeights:
    """Read a layer's MLP, in the same way as `head_weights`."""
    family = model.family
    assert family and family.mlp_up
    down = linear_of(part_of(mlp.module, family.mlp_down))
    norm = read_norm(model, mlp.norm, down.bias)
    assert norm
    return MlpWeights(
        norm=norm,
        gate=linear_of(part_of(mlp.module, family.mlp_gate)) if family.mlp_gate else None,
        up=linear_of(part_of(mlp.module, family.mlp_up)),
        activation=getattr(mlp.module, family.mlp_activation),
        down=down,
    )


def read_norm(model: HookedModel, module: nn.Module | None, like: Tensor) -> Norm | None:
    """Read one of the model's norms. `like` is as wide as the stream, and on the norm's device."""
    if module is None:
        return None
    centred = model.plan.centred
    if centred is None:
        centred = any(isinstance(part, nn.LayerNorm) for part in module.modules())
    return norm_of(module, model.plan.gain_offset, centred, like.to(model.exact_dtype))


def norm_of(module: Any, gain_offset: float, centred: bool, like: Tensor) -> Norm:
    weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
    return Norm(
        gain=like.new_ones(like.shape[-1]) if weight is None else as_now(weight).to(like) + gain_offset,
        bias=None if bias is None else as_now(bias).to(like),
        eps=getattr(module, "eps", None) or getattr(module, "variance_epsilon", USUAL_EPS),
        centred=centred,
    )
