"""Find one layer's mixer, MLP and heads among the calls that its block made."""

import re
from dataclasses import dataclass, replace

from wirework.model.linears import is_linear, is_readable, layer_under
from wirework.model.plans import BranchPlan, HeadShape, HeadsPlan, LayerPlan
from wirework.model.tracing.calls import Call, factors_in, misfit

WHOLE = LayerPlan(BranchPlan(None, ""), None, None)
_ATTENTION = re.compile(r"(?<!Linear)(?<!Lightning)(Attention|Attn)")


@dataclass(frozen=True)
class Traced:
    plan: LayerPlan = WHOLE
    parallel: bool = False
    shape: HeadShape | None = None
    norms: tuple[Call, ...] = ()
    """Those around its heads."""

    def without_heads(self) -> "Traced":
        return Traced(replace(self.plan, heads=None), self.parallel)


def trace_layer(block: Call, heads: int) -> Traced:
    """Return the finest reading that the layer's calls suggest."""
    entries = block.entries(block.stream())
    branches = [(norm, module) for entry in entries for norm, module in _branches(block, entry)]
    if len(branches) > 2 and len(entries) == 2:  # such as shared experts beside routed ones, which make one node
        branches = [_branches(block, entry)[0] for entry in entries]
    if len(branches) != 2 or not (block.given and block.made):
        return Traced()
    starts = [(norm or module).given for norm, module in branches]
    assert starts[0] and starts[1]
    parallel = starts[0].origin is starts[1].origin
    if starts[0].origin is not block.given.origin:
        return Traced()
    if parallel:
        branches.sort(key=lambda branch: not _is_attention(branch[1]))
    mixer, mlp = (_plan(block, norm, module) for norm, module in branches)
    opaque = Traced(LayerPlan(mixer, mlp, None), parallel)

    norm, outer = branches[0]
    source = norm.made if norm else outer.given
    attention = next((one for one in [*outer.within(), outer] if _is_attention(one) and one.readers_of(source)), None)
    found = attention and _heads(attention, attention.readers_of(source), heads)
    if not (attention and found):
        return opaque
    plan, shape, out = found
    post_norm, scale = None, 1.0
    if not parallel:
        added = starts[1].rows - starts[0].rows
        exits = [out, *filter(_is_norm, block.readers_of(out.made))]
        options = [(one, factor) for factor in factors_in(vars(block.module).values()) for one in exits]
        last, scale = min(options, key=lambda one: misfit(one[1] * one[0].made.rows, added))  # type: ignore[union-attr]
        post_norm = None if last is out else last
    if post_norm and layer_under(out.module).bias is not None:  # the heads would not sum
        return opaque
    mixer = replace(
        _plan(block, norm, attention), post_norm=block.path_to(post_norm) if post_norm else None, scale=scale
    )
    return Traced(LayerPlan(mixer, mlp, plan), parallel, shape, tuple(filter(None, (norm, post_norm))))


def _plan(block: Call, norm: Call | None, module: Call) -> BranchPlan:
    return BranchPlan(block.path_to(norm) if norm else None, block.path_to(module))


def _branches(block: Call, entry: Call) -> list[tuple[Call | None, Call]]:
    """Return each module that reads the stream through this call, with the norm before it."""
    if not _is_norm(entry):
        return [(None, entry)]
    return [(entry, module) for module in block.readers_of(entry.made)] or [(None, entry)]


def _heads(attention: Call, readers: list[Call], heads: int) -> tuple[HeadsPlan, HeadShape, Call] | None:
    """Return the projections, if there are just q, k and v to read the stream, their shape, and the last one's call."""
    outs = [call for call in attention.inner if is_linear(call.module) and call not in readers]
    qkv = sorted(readers, key=lambda call: "qkv".find(attention.path_to(call)[0].lower()))
    if len(qkv) not in (1, 3) or not outs or not all(is_readable(call.module) for call in (*qkv, outs[-1])):
        return None
    out, sizes = outs[-1], [call.made.tensor.shape[-1] for call in qkv if call.made]
    if not (out.given and out.made) or len(sizes) != len(qkv) or out.given.tensor.shape[-1] % heads:
        return None
    width = out.given.tensor.shape[-1] // heads
    if len(sizes) == 1:
        sizes = [heads * width, *[(sizes[0] - heads * width) // 2] * 2]
    kv_heads = sizes[2] // width
    if kv_heads < 1 or heads % kv_heads or sizes[0] % heads or sizes[1] % kv_heads:
        return None
    key_norms = attention.readers_of(qkv[1].made) if len(qkv) == 3 else []
    joint = [call for call in key_norms if [weight.shape for weight in call.module.parameters()] == [(sizes[1],)]]
    is_joint = bool(joint) and joint[0].given is not None and joint[0].given.tensor.ndim == 3
    plan = HeadsPlan(
        tuple(map(attention.path_to, qkv)), attention.path_to(out), attention.path_to(joint[0]) if is_joint else None
    )
    return plan, HeadShape(heads, kv_heads, (sizes[0] // heads, sizes[1] // kv_heads, width)), out


def _is_norm(call: Call) -> bool:
    return call.made is not None and all(weight.ndim < 2 for weight in call.module.parameters())


def _is_attention(call: Call) -> bool:
    return bool(_ATTENTION.search(type(call.module).__name__))
