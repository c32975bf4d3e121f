"""Does the engine read this model exactly? Each check compares it with something it does not compute."""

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
from wirework.engine.metrics import METRICS, Readout, nll
from wirework.engine.passes import run_recorded
from wirework.engine.patch import patch
from wirework.engine.predict import plain_forward
from wirework.engine.sublayers import read_sublayers
from wirework.errors import InputError
from wirework.model.anatomy import HookedModel, Layer
from wirework.model.configs import context_of
from wirework.model.hooks import Hooks
from wirework.model.modes import eval_mode, hooked_mode
from wirework.model.weights import read_norm
from wirework.text import ShownAsText, printable, table

EDGES = 8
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
        return Check(model.name, _findings(model, seed, slopes), model.is_half_precision)
    except (AttributeError, TypeError, ValueError, KeyError, RuntimeError) as error:
        if model.has_known_family:
            raise
        raise InputError(f"{model.name} does not run the way that its family describes ({error}).") from error


def _findings(model: HookedModel, seed: int, slopes: bool) -> tuple[Finding, ...]:
    generator = torch.Generator().manual_seed(seed)
    pairs = _random_pairs(model, generator)
    half = model.is_half_precision
    tolerance = 0.1 if half else 2e-3  # Pythia loses three digits in float32, hooked or not
    ones = torch.ones(model.graph.size)
    # Gradients force every head through its private input.
    hooked, empty = patch(model, pairs, [ones.clone().requires_grad_(), torch.zeros_like(ones)], _last_logits).detach()
    errors = {"hooked logits equal plain ones": _error(hooked, _plain(model, [p.prompt for p in pairs]))}
    errors["norms compute what they are read as"] = _norm_error(model, generator)
    if model.graph.cuts_every_route:
        errors["with no edge, the counterfactual's"] = _error(empty, _plain(model, [p.other for p in pairs]))
        errors["senders sum to the stream"] = _sum_error(model, pairs)
    else:
        errors["components sum to each layer's output"] = _sum_error(model, pairs)
    if any(model.graph.receiver_ports):
        errors["each q, k and v is its head's own"] = _stray_change(model, pairs[0])
    if (beyond := _window_error(model, generator)) is not None:
        errors["logits agree beyond the sliding window"] = beyond
    findings = [Finding(name, error, tolerance) for name, error in errors.items()]
    if slopes and not half:  # a difference of two half-precision losses is all rounding
        error = _error(*_scores_and_slopes(model, pairs, generator))
        findings.append(Finding("scores match finite differences", error, 0.05))
    return tuple(findings)


def _random_pairs(model: HookedModel, generator: torch.Generator) -> list[Pair]:
    """Return three pairs of different lengths, each sharing two tokens with its counterfactual."""
    longest = min(model.config.max_position_embeddings, 9)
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
    forward = plain_forward(model)
    with eval_mode(model), torch.no_grad():
        rows = [forward(torch.tensor([p], device=model.device)).logits[0, -1] for p in prompts]
    return _centred(torch.stack(rows).to(model.exact_dtype)).cpu()


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(-1, keepdim=True)


def _norm_error(model: HookedModel, generator: torch.Generator) -> float:
    errors = [0.0]
    for module in (norm for layer in model.layers for norm in (layer.mixer.norm, layer.mixer.post_norm)):
        with torch.no_grad():
            if module and (ours := read_norm(model, module)):
                stream = (1 + torch.randn(2, model.graph.width, generator=generator)).to(ours.gain.device, model.dtype)
                errors.append(_error(ours(stream.to(model.exact_dtype)), module.forward(stream)))
    return max(errors)


def _sum_error(model: HookedModel, pairs: list[Pair]) -> float:
    """Compare the stream that each sublayer is given with the sum of all that was written before it."""
    sublayers, streams = read_sublayers(model), dict[int, Tensor]()

    def keep(number: int, stream: Tensor) -> None:
        streams[number] = stream.flatten(0, 1).to(model.device, model.exact_dtype)

    with torch.no_grad(), hooked_mode(model), Hooks() as hooks:
        for number, sublayer in enumerate(sublayers):
            hooks.before(sublayer.entry, partial(keep, number))
        states = run_recorded(model, sublayers, lay_out(model, pairs, "all").main, None, None)[1]
        written = {0: torch.zeros_like(streams[0])}  # the sum of the first so many senders
        for number, state in enumerate(states):
            senders = sublayers[number].group.senders
            written[senders.stop] = written[senders.start] + sublayers[number].total(state, streams[number])
    errors = []
    for number, group in enumerate(model.graph.groups[1:], 1):
        errors.append(_error(written[group.reads.stop if group.size else group.senders.start], streams[number]))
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
    others = by_value[:, torch.arange(model.heads) != model.heads // 2]
    stray = torch.cat([by_query.flatten(), by_key[0].flatten(), others.flatten()]).max()
    return float(stray / by_value[0].max().clamp(min=1e-30))


def _scores_and_slopes(model: HookedModel, pairs: list[Pair], generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return scores and true slopes, for the strongest edge into each kind of receiver and some others."""
    scores = attribute(model, pairs, METRICS["nll"]).sums[0]
    kinds = np.array(["".join(filter(str.isalpha, name)) for name in model.graph.receivers])  # `ahq`, `m` and so on
    of_kind = [torch.from_numpy((kinds == kind)[model.graph.edge_receivers]) for kind in np.unique(kinds)]
    edges = [int((scores.abs() * chosen).argmax()) for chosen in of_kind]
    edges += torch.multinomial(scores.square() + 1e-30, EDGES - len(edges), generator=generator).tolist()
    ones, by_step = torch.ones(len(scores)), []
    for step in (0.002, 0.02, 0.1):  # a short step suffers from rounding, a long one from curvature
        moves = [ones.index_fill(0, torch.tensor(edge), 1 + change) for edge in edges for change in (-step, step)]
        losses = patch(model, pairs, moves, nll).sum(1).view(-1, 2)
        by_step.append((losses[:, 0] - losses[:, 1]) / (2 * step))
    slopes = torch.stack(by_step)
    nearest = (slopes - scores[edges]).abs().argmin(0, keepdim=True)
    return scores[edges], slopes.gather(0, nearest)[0]


def _error(ours: Tensor, expected: Tensor) -> float:
    return float((ours.double() - expected.double()).abs().max() / expected.abs().max().clamp(min=1e-30))
