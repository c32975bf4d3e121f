"""The plans that a traced pass suggests, from the finest to the coarsest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from wirework.errors import InputError
from wirework.model.anatomy import in_use
from wirework.model.configs import has_unknown_windows
from wirework.model.language_model import LanguageModel
from wirework.model.plans import HeadShape, Plan
from wirework.model.tracing.calls import ROWS, TOKENS, Call, factors_in, misfit, record_calls
from wirework.model.tracing.layers import Traced, trace_layer
from wirework.model.weights import norm_of

CAPS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")


def proposals(model: LanguageModel) -> Iterator[Plan]:
    """Yield plans with heads, then with a node for each mixer and MLP, and last with a node for each layer."""
    whole, logits = record_calls(model)
    blocks = _blocks(whole, model.config.hidden_size)
    calls = list(whole.within())
    after = set(calls[calls.index(blocks[-1]) + 1 :]) - set(blocks[-1].within())
    last_readers = [call for call in whole.readers_of(blocks[-1].made) if call in after]
    unembedded = [call.made for call in calls if call.module is model.unembedding and call.made]
    if not last_readers or not unembedded:
        raise InputError("its logits are not read from the output of its last layer")
    heads = getattr(model.config, "num_attention_heads", None) or 1
    layers = _alike([trace_layer(block, heads) for block in blocks])
    decoder, _, name = blocks[0].path.rpartition(".")[0].rpartition(".")
    scale, cap = _logit_form(model.config, unembedded[-1].rows, logits.cpu().double().flatten(0, -2))
    coarsest = Plan(
        decoder=decoder,
        blocks=name,
        final_norm=last_readers[0].path,
        layers=tuple(Traced().plan for _ in blocks),
        shape=HeadShape(heads, heads, (0, 0, 0)),
        logit_scale=scale,
        logit_cap=cap,
        takes_trees=False,
        skips_layers=False,
    )
    opaque = replace(
        coarsest,
        layers=tuple(layer.without_heads().plan for layer in layers),
        parallel=any(layer.parallel for layer in layers),
    )
    if shapes := [layer.shape for layer in layers if layer.shape]:
        offset, centred = _norm_form([norm for layer in layers for norm in layer.norms])
        finest = replace(
            opaque, layers=tuple(layer.plan for layer in layers), shape=shapes[0], gain_offset=offset, centred=centred
        )
        is_fused = any(layer.plan.heads and len(layer.plan.heads.qkv) == 1 for layer in layers)
        orders = [False, True] if is_fused else [False]
        if len(shapes) == len(layers) and not has_unknown_windows(model.config):
            skips = all(block.returns_tensor for block in blocks)
            yield from (replace(finest, interleaved=order, takes_trees=True, skips_layers=skips) for order in orders)
        yield from (replace(finest, interleaved=order) for order in orders)
    if opaque != coarsest:
        yield opaque
    yield coarsest


def _blocks(whole: Call, width: int) -> list[Call]:
    """Return the calls of the largest list of modules that each take the stream once, in turn."""
    lists: dict[str, list[Call]] = defaultdict(list)
    for call in whole.within():
        path, _, number = call.path.rpartition(".")
        if number.isdigit() and call.given and call.made and call.given.tensor.shape == (ROWS, TOKENS, width):
            lists[path].append(call)
    in_turn = [
        calls
        for path, calls in lists.items()
        if [c.module for c in calls] == [*whole.module.get_submodule(path).children()]
    ]
    if not in_turn:
        raise InputError("it has no list of layers that each take one residual stream in turn")
    return max(in_turn, key=lambda calls: sum(weight.numel() for call in calls for weight in call.module.parameters()))


def _alike(layers: Sequence[Traced]) -> list[Traced]:
    """A graph has one shape of heads and one order of mixer and MLP, so layers that differ are read more coarsely."""
    if len({layer.parallel for layer in layers if layer.plan.mlp}) > 1:
        layers = [Traced() if layer.parallel else layer for layer in layers]
    shapes = Counter(layer.shape for layer in layers if layer.shape)
    usual = max(shapes, key=shapes.__getitem__, default=None)
    return [layer if layer.shape == usual else layer.without_heads() for layer in layers]


@torch.no_grad()
def _norm_form(norms: Sequence[Call]) -> tuple[float, bool]:
    """Return what is added to a norm's weight to give its gain, and whether the norm takes off the mean."""
    if not norms:
        return 0.0, False
    assert norms[0].made
    module, like = in_use(norms[0].module), norms[0].made.tensor
    stream = (1 + torch.randn(2, like.shape[-1], generator=torch.Generator().manual_seed(0))).to(like)

    def error(form: tuple[float, bool]) -> float:
        ours = norm_of(module, *form, stream.float())(stream.float())
        return misfit(ours.cpu(), module.forward(stream).float().cpu())

    return min(product((0.0, 1.0), (False, True)), key=error)


def _logit_form(config: Any, unembedded: Tensor, logits: Tensor) -> tuple[float, float | None]:
    """Return what the unembedding's output is multiplied by, and the soft cap that follows, if there is one."""
    caps = [None, *filter(None, (getattr(config, name, None) for name in CAPS))]
    unembedded, logits = unembedded[:, :1000], logits[:, :1000]

    def error(form: tuple[float, float | None]) -> float:
        scale, cap = form
        return misfit(torch.tanh(scale * unembedded / cap) * cap if cap else scale * unembedded, logits)

    return min(product(factors_in(vars(config).values()), caps), key=error)
