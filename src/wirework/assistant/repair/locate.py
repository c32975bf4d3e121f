"""Split a fine-tune's damage and gain among its weights, by integrating their gradients along the weight change."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random

import numpy as np
import torch
from torch import Tensor

from wirework.assistant.location import Location, Share, summed
from wirework.assistant.repair.gradients import Loss, add_gradient
from wirework.assistant.repair.scores import damage, task_score
from wirework.circuit.circuit import Circuit
from wirework.circuit.groups import head_name
from wirework.engine.divergence import Texts
from wirework.model.anatomy import HookedModel
from wirework.model.change.parts import Part, Slope
from wirework.model.change.weight_change import WeightChange
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import Runtime

TEXTS = 8
POINTS, CLOSE = (4, 8, 16), 0.03
"""The points of Gauss's rule, of which more are taken until the parts sum to within this share of the whole."""
POINTS_FOR_GAIN = (12, 24)
"""A task's loss falls in one steep stretch of the way, which fewer points step over."""
CHECKED, DRAWS = 0.1, 3
WORST_NODES, IN_CIRCUIT = 10, 0.1
"""A circuit relies on this share of the model's nodes: those that send the most score."""
OUTSIDE = "outside"
Slopes = Mapping[Part, Slope]


def locate(
    model: LanguageModel, change: WeightChange, general: Texts, task: Texts | None, seed: int, runtime: Runtime
) -> Location:
    general = general.at(range(min(len(general), TEXTS)))
    quiet = runtime.quiet()
    change.scale(1)
    whole = Share("whole", damage(model, general, quiet))
    harm = _integrated(model, change, general, whole.damage, False, runtime.labelled("Locating the damage"))
    gains = None
    if task is not None:
        task = task.at(range(min(len(task), TEXTS)))
        losses = []
        for share in (0, 1):
            change.scale(share)
            losses.append(task_score(model, task.pairs, quiet).loss)
        whole = replace(whole, gain=losses[0] - losses[1])
        gains = _integrated(model, change, task, losses[0] - losses[1], True, runtime.labelled("Locating the gain"))

    shares = {part: Share(part.name, harm[part].total, gains[part].total if gains else None) for part in change.parts}
    worst = sorted(change.parts, key=lambda part: -shares[part].damage)
    count = math.ceil(CHECKED * len(worst))

    def removed(parts: Sequence[Part]) -> float:
        for part in change.parts:
            part.scale(0 if part in parts else 1)
        return 1 - damage(model, general, quiet) / whole.damage if whole.damage else 0

    draw = Random(seed)
    random = [removed(draw.sample(change.parts, count)) for _ in range(DRAWS)]
    nodes = _by_node(model, harm, gains) if isinstance(model, HookedModel) else []
    matrices = [shares[part] for part in worst]
    return Location(whole, matrices, _by_layer(change, shares), nodes, count, removed(worst[:count]), random)


def with_circuits(location: Location, circuits: Mapping[str, Circuit]) -> Location:
    """Add, for each harmed skill, those of the worst nodes that its circuit in the base relies on."""
    if not location.nodes:
        return location
    found = {}
    for skill, circuit in circuits.items():
        sent = list(replace(circuit, scores=np.abs(circuit.scores)).nodes())
        relied_on = sent[: math.ceil(IN_CIRCUIT * len(sent))]
        found[skill] = [one.name for one in location.nodes[:WORST_NODES] if one.name in relied_on]
    return replace(location, circuits=found)


def _integrated(
    model: LanguageModel, change: WeightChange, texts: Texts, whole: float, is_gain: bool, runtime: Runtime
) -> Slopes:
    for points in POINTS_FOR_GAIN if is_gain else POINTS:
        sums: dict[Part, Slope] = {}
        places, weights = np.polynomial.legendre.leggauss(points)
        for done, (place, weight) in enumerate(zip(places.tolist(), weights.tolist(), strict=True)):
            runtime.progress(f"{points} points", done, points)
            share, factor = (place + 1) / 2, weight / 2
            if is_gain:  # most of it comes early, so the points are drawn that way by integrating over √share
                share, factor = share**2, -2 * share * factor
            _add_slopes(sums, model, change, texts, share, factor, is_gain, runtime)
        runtime.progress(f"{points} points", points, points)
        if abs(sum(slope.total for slope in sums.values()) - whole) <= CLOSE * abs(whole) + 1e-5:
            break
    return defaultdict(lambda: Slope(0), sums)


def _add_slopes(
    sums: dict[Part, Slope],
    model: LanguageModel,
    change: WeightChange,
    texts: Texts,
    share: float,
    factor: float,
    of_answers: bool,
    runtime: Runtime,
) -> None:
    """Each part's gradient is summed and freed as soon as it is whole, so that they never make a second model."""

    def take(part: Part) -> None:
        if any(weight.grad is None for weight in part.weights):
            return
        slope = part.slope(share)
        if part in sums:
            slope = Slope._make(None if new is None else old + new for old, new in zip(sums[part], slope, strict=True))  # type: ignore[operator]
        sums[part] = slope
        for weight in part.weights:
            weight.grad = None

    change.scale(share)
    with eval_mode(model) as hooks, torch.enable_grad():
        for part in change.parts:
            for weight in part.weights:
                hooks.callback(weight.requires_grad_, False)
                hooks.enter_context(
                    weight.requires_grad_(True).register_post_accumulate_grad_hook(lambda _, part=part: take(part))
                )
        add_gradient(model, [Loss(texts, factor, of_answers)], runtime)


def _by_layer(change: WeightChange, shares: Mapping[Part, Share]) -> list[Share]:
    layers: dict[float, list[Share]] = defaultdict(list)
    for part, share in shares.items():
        layers[change.layers.get(part, math.inf)].append(share)
    return [summed(OUTSIDE if layer == math.inf else str(layer), own) for layer, own in sorted(layers.items())]


def _by_node(model: HookedModel, harm: Slopes, gains: Slopes | None) -> list[Share]:
    gained = dict(_of_nodes(model, gains)) if gains else {}
    found = [Share(name, value, gained.get(name)) for name, value in _of_nodes(model, harm)]
    return sorted(found, key=lambda one: -one.damage)


def _of_nodes(model: HookedModel, slopes: Slopes) -> Iterator[tuple[str, float]]:
    """Yield each head's and MLP's sum over its matrices. Heads that share keys and values share their part equally."""
    of_layer = {part.layer: slope for part, slope in slopes.items() if part.layer is not None}
    for number, layer in enumerate(model.layers):
        if layer.heads:
            heads = torch.zeros(model.heads)
            for roles, projection in layer.heads.projections.items():
                if (by_output := of_layer.get(projection, Slope(0)).by_output) is not None:
                    for split in model.split(roles, by_output).values():
                        heads += _shared_out(split.sum(1), model.heads)
            if (by_input := of_layer.get(layer.heads.out, Slope(0)).by_input) is not None:
                heads += by_input.view(model.heads, -1).sum(1)
            yield from ((head_name(number, head), value) for head, value in enumerate(heads.tolist()))
        in_mixer = set(layer.mixer.module.modules())
        if not layer.heads:
            yield f"a{number}", sum(of_layer[one].total for one in in_mixer if one in of_layer)
        if layer.mlp:
            others = (one for one in layer.block.modules() if one not in in_mixer)
            yield f"m{number}", sum(of_layer[one].total for one in others if one in of_layer)


def _shared_out(values: Tensor, heads: int) -> Tensor:
    group = heads // len(values)
    return values.repeat_interleave(group) / group
