"""Does the engine read this model exactly? Each check compares it with something it does not compute."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.groups import head_name
from wirework.data.tokens import Pair
from wirework.engine.attribute import attribute
from wirework.engine.layouts import lay_out
from wirework.engine.layouts.tree import pack
from wirework.engine.metrics import METRICS, Readout, nll
from wirework.engine.passes import run_recorded
from wirework.engine.patch import Patch, patch, preparer
from wirework.engine.predict import ONE_ROW, measured
from wirework.engine.routing import HeldRouting
from wirework.engine.sublayers import read_sublayers
from wirework.errors import InputError
from wirework.model.anatomy import HookedModel, Layer
from wirework.model.configs import context_of
from wirework.model.hooks import Hooks
from wirework.model.linears import is_four_bit, layer_under
from wirework.model.modes import eval_mode, hooked_mode
from wirework.model.weights import read_norm
from wirework.text import ShownAsText, printable, table

EDGES = 8
STEPS = (0.002, 0.02, 0.1)
"""Of the finite differences. A short step suffers from rounding, and a long one from curvature."""
LONGEST_WINDOW = 64
"""A longer one is narrowed for its check, where a few tokens more or less would be lost among thousands."""


@dataclass(frozen=True)
class Finding:
    name: str
    error: float
    """The largest error, as a share of the largest value."""
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True, repr=False)
class Check(ShownAsText):
    """Whether wirework reads a model exactly.

    Attributes:
        model: The model's name.
        checks: Each comparison that was made, with its `name`, `error`, `tolerance` and `passed`.
        passed: Whether every one of them passed.

    Example:
        >>> ww.check(model).passed
        True
    """

    model: str
    checks: tuple[Finding, ...]
    _half: bool

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.checks)

    def to_json(self) -> dict[str, Any]:
        checks = [{**asdict(finding), "passed": finding.passed} for finding in self.checks]
        return {"model": self.model, "passed": self.passed, "checks": checks}

    def __repr__(self) -> str:
        rows = [
            [one.name, f"{one.error:.1e}", f"{one.tolerance:.0e}", "ok" if one.passed else "FAILED"]
            for one in self.checks
        ]
        name = printable(self.model)
        if not self.passed:
            verdict = f"wirework does NOT read {name} exactly; do not trust its scores."
        elif self._half:
            verdict = f"wirework reads {name} as well as half precision can show."
            verdict += " Check in float32 too, which adds finite differences."
        else:
            verdict = f"wirework reads {name} exactly."
        return f"{verdict}\n{table(['check', 'error', 'allowed', ''], rows)}"


def check(model: HookedModel, seed: int = 0, slopes: bool = True) -> Check:
    """Run every check on random tokens. Without `slopes`, the costly finite differences are left out."""
    try:
        return Check(model.name, tuple(_findings(model, seed, slopes)), model.is_half_precision)
    except (AttributeError, TypeError, ValueError, KeyError, RuntimeError) as error:
        if model.has_known_family:
            raise
        raise InputError(f"{model.name} does not run the way that its family describes ({error}).") from error


def first_failure(model: HookedModel) -> Finding | None:
    """Run the checks until one fails. Slopes are tried only on opaque nodes, whose own gradients may be cut."""
    slopes = bool(model.graph.opaque) and not any(map(is_four_bit, model.module.modules()))
    return next((finding for finding in _findings(model, 0, slopes) if not finding.passed), None)


def _findings(model: HookedModel, seed: int, slopes: bool) -> Iterator[Finding]:
    generator = torch.Generator().manual_seed(seed)
    pairs = _random_pairs(model, generator)
    half = model.is_half_precision
    tolerance = 0.1 if half else 2e-3  # Pythia loses three digits in float32, hooked or not
    # A patched run with gradients keeps every layer's attention unpacked, for which four bits may leave no room.
    tracks = slopes or not any(map(is_four_bit, model.module.modules()))
    for name, error in _errors(model, pairs, generator, tracks):
        yield Finding(name, error, tolerance)
    if not tracks:
        return
    with torch.inference_mode(False), torch.enable_grad():
        scores, ones = attribute(model, pairs, METRICS["nll"]).sums[0], torch.ones(model.graph.size, requires_grad=True)
        (gradient,) = torch.autograd.grad(patch(model, pairs, [ones], nll).sum(), ones)
    yield Finding("scores are the patched run's gradients", _error(scores, -gradient), 0.5 if half else 0.01)
    if slopes and not half:  # a difference of two half-precision losses is all rounding
        yield Finding("scores match finite differences", _slope_error(model, pairs, scores, generator), 0.05)


def _errors(
    model: HookedModel, pairs: list[Pair], generator: torch.Generator, tracks: bool
) -> Iterator[tuple[str, float]]:
    graph, ones = model.graph, torch.ones(model.graph.size)
    # Gradients force every head through its private input, and without them the untouched layers are skipped.
    # With only the nodes' edges into the logits, each node must still give what it does on the counterfactual.
    last_edges = torch.arange(graph.size) > graph.into_logits.start
    weights = [ones.clone().requires_grad_(tracks), ones, torch.zeros_like(ones), last_edges]
    hooked, skipped, empty, last = patch(model, pairs, weights, _last_logits).detach()
    plain = _plain(model, [pair.prompt for pair in pairs])
    yield "hooked logits equal plain ones", max(_error(hooked, plain), _error(skipped, plain))
    yield "norms compute what they are read as", _norm_error(model, generator)
    if graph.cuts_every_route:
        other = _plain(model, [pair.other for pair in pairs])
        yield "with no edge, the counterfactual's", _error(empty, other)
        yield "senders sum to the stream", _sum_error(model, pairs)
        yield "nodes read through their edges alone", _error(last, other)
    else:
        yield "components sum to each layer's output", _sum_error(model, pairs)
    if any(graph.receiver_ports):
        yield "each q, k and v is its head's own", _stray_change(model, pairs[0])
    if model.takes_trees:
        packed = measured(model, pack(pairs, ONE_ROW, "all").to(model.device), _last_logits)
        yield "texts in one row do not mix", _error(packed, plain)
        if (beyond := _window_error(model, generator)) is not None:
            yield "logits agree beyond the sliding window", beyond


def _random_pairs(model: HookedModel, generator: torch.Generator) -> list[Pair]:
    """Return three pairs of different lengths, each sharing two tokens with its counterfactual."""
    longest = min(context_of(model.config), 9)
    texts = torch.randint(min(model.config.vocab_size, 5000), (3, 2, longest + 1), generator=generator).tolist()
    pairs = []
    for row, length in enumerate([longest, max(longest - 2, 3), max(longest - 3, 3)]):
        own, other = texts[row]
        counterfactual = (*own[:2], *other[2:length])
        pairs.append(Pair(tuple(own[:length]), ((own[-1],),), (), counterfactual, row=row, where="the self-check"))
    return pairs


def _window_error(model: HookedModel, generator: torch.Generator) -> float | None:
    """Compare logits on a prompt over twice as long as any window of the config or the layers, if there is one."""
    stated = getattr(model.config, "sliding_window", None)
    windows = {window for window in (stated, *(heads.window for _, heads in model.attention)) if window}
    windows = {window for window in windows if window < context_of(model.config)}
    if not windows:
        return None
    with Hooks() as hooks:
        if max(windows) > LONGEST_WINDOW:  # each keeps its rank, so that two that differ still do
            narrow = {window: 4 + 2 * rank for rank, window in enumerate(sorted(windows))}
            for owner in (model.config, *model.module.modules()):
                if (window := vars(owner).get("sliding_window")) in narrow:
                    hooks.attribute(owner, "sliding_window", narrow[window])
            hooks.attribute(model, "layers", [_narrowed(layer, narrow) for layer in model.layers])
            windows = set(narrow.values())
        length = min(2 * max(windows) + 4, context_of(model.config))
        prompt, other = torch.randint(min(model.config.vocab_size, 5000), (2, length), generator=generator).tolist()
        shared = max(windows) // 2  # so that the window's edge passes through the cached prefix
        pair = Pair(tuple(prompt), ((other[0],),), (), (*prompt[:shared], *other[shared:]), where="the self-check")
        (hooked,) = patch(model, [pair], [torch.ones(model.graph.size, requires_grad=True)], _last_logits).detach()
        return _error(hooked, _plain(model, [pair.prompt]))


def _narrowed(layer: Layer, windows: dict[int, int]) -> Layer:
    if layer.heads is None or layer.heads.window not in windows:
        return layer
    return replace(layer, heads=replace(layer.heads, window=windows[layer.heads.window]))


def _last_logits(out: Readout) -> Tensor:
    return _centred(out.logits[out.answers.read])


def _plain(model: HookedModel, prompts: list[tuple[int, ...]]) -> Tensor:
    with eval_mode(model), torch.no_grad():
        rows = [
            model.forward(input_ids=torch.tensor([p], device=model.device), use_cache=False).logits[0, -1]
            for p in prompts
        ]
    return _centred(torch.stack(rows).to(model.exact_dtype)).cpu()


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(-1, keepdim=True)


def _norm_error(model: HookedModel, generator: torch.Generator) -> float:
    errors = [0.0]
    for mixer, heads in model.attention:
        device = layer_under(heads.out).weight.device
        for module in filter(None, (mixer.norm, mixer.post_norm)):
            stream = (1 + torch.randn(2, model.graph.width, generator=generator)).to(device, model.dtype)
            with torch.no_grad():
                if ours := read_norm(model, module, stream):
                    errors.append(_error(ours(stream.to(model.exact_dtype)), module.forward(stream)))
    return max(errors)


def _sum_error(model: HookedModel, pairs: list[Pair]) -> float:
    """Compare the stream that each sublayer is given with the sum of all that was written before it."""
    sublayers, streams = read_sublayers(model), dict[int, Tensor]()

    def keep(number: int, stream: Tensor) -> None:
        streams[number] = stream.flatten(0, -2).to(model.device, model.exact_dtype)

    with torch.no_grad(), hooked_mode(model), Hooks() as hooks:
        for number, sublayer in enumerate(sublayers):
            hooks.before(sublayer.entry, partial(keep, number))
        states = run_recorded(model, sublayers, lay_out(model, pairs, "all").main, None, None)[1]
        written = {0: torch.zeros_like(streams[0])}  # the sum of the first so many senders
        for number, state in enumerate(states):
            senders = sublayers[number].group.senders
            written[senders.stop] = written[senders.start] + sublayers[number].total(state, streams[number])
    errors, largest = [], 0.0
    for number, group in enumerate(model.graph.groups[1:], 1):
        ours = written[group.reads.stop if group.size else group.senders.start]
        errors.append(_error(ours, streams[number], largest))
        if model.is_half_precision:  # a huge value's rounding stays in the stream after a later layer takes it off
            largest = max(largest, streams[number].abs().max().item())
    return max(errors)


def _stray_change(model: HookedModel, pair: Pair) -> float:
    """Measure what changes but should not, when only the first token differs and one receiver is given the other one.

    That token attends to itself alone, so its query matters nowhere, its key only to later tokens, and its
    value only to its own head.
    """
    pair, seen = replace(pair, other=(pair.answers[0][0], *pair.prompt[1:])), list[Tensor]()
    first = next(number for number, layer in enumerate(model.layers) if layer.heads)
    edges = [model.graph.edge_index(f"input->{head_name(first, model.heads // 2)}<{role}>") for role in "qkv"]
    with Hooks() as hooks:
        hooks.before(
            model.heads_of(first).out, lambda heads: seen.append(heads[0].unflatten(1, (model.heads, -1)).cpu())
        )
        patch(model, [pair], [torch.arange(model.graph.size) != edge for edge in edges], nll)
    by_query, by_key, by_value = ((heads - seen[-4]).abs().double() for heads in seen[-3:])  # (T, H, Z) each
    others = torch.arange(model.heads) != model.heads // 2
    is_gated = model.plan.shape.widths[0] > model.plan.shape.widths[1]  # the rest of q gates the head's own output
    has_sinks = getattr(model.layers[first].mixer.module, "sinks", None) is not None  # which the token competes with
    if is_gated or has_sinks:
        by_query = by_query[:, others]
    if has_sinks:
        by_key = by_key[:, others]
    stray = torch.cat([by_query.flatten(), by_key[0].flatten(), by_value[:, others].flatten()]).max()
    return float(stray / by_value[0].max().clamp(min=1e-30))


def _slope_error(model: HookedModel, pairs: list[Pair], scores: Tensor, generator: torch.Generator) -> float:
    """Compare scores with true slopes, for the strongest edge into each kind of receiver and some others."""
    kinds = np.array(["".join(filter(str.isalpha, name)) for name in model.graph.receivers])  # `ahq`, `m` and so on
    of_kind = [torch.from_numpy((kinds == kind)[model.graph.edge_receivers]) for kind in np.unique(kinds)]
    edges = [int((scores.abs() * chosen).argmax()) for chosen in of_kind]
    edges += torch.multinomial(
        scores.square() + 1e-30, min(EDGES - len(edges), len(scores)), generator=generator
    ).tolist()
    batch = preparer(model, pairs, "interchange")(pairs)
    slopes = torch.stack([_slopes(batch, edge) for edge in edges], 1)  # (steps, edges)
    nearest = (slopes - scores[edges]).abs().argmin(0, keepdim=True)
    return _error(scores[edges], slopes.gather(0, nearest)[0])


@torch.no_grad()
def _slopes(batch: Patch, edge: int) -> Tensor:
    """Return how fast the loss rises as an edge's weight falls, by each of `STEPS`, with no change of experts."""
    routing = HeldRouting()

    def loss(change: float) -> Tensor:
        weights = torch.ones(batch.model.graph.size)
        weights[edge] += change
        with routing:
            out = batch(weights)
        return nll(out).sum().cpu()

    loss(1e-6)  # which records the experts. With no change at all, the pass would skip every layer.
    return torch.stack([(loss(-step) - loss(step)) / (2 * step) for step in STEPS])


def _error(ours: Tensor, expected: Tensor, size: float = 0) -> float:
    """Return the largest difference, as a share of the largest expected value, or of `size` if that is more."""
    ours, expected = ours.detach().cpu().double(), expected.detach().cpu().double()
    return float(((ours - expected).abs().max() / expected.abs().max().clamp(min=size + 1e-30)).nan_to_num(torch.inf))
