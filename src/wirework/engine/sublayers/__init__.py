"""The sublayers of a model, one for each group of its graph. A new kind is one file here, and one case below."""

from functools import partial

import torch

from wirework.circuit.groups import Group
from wirework.engine.sublayers import ports
from wirework.engine.sublayers.attention import Attention
from wirework.engine.sublayers.components import Components
from wirework.engine.sublayers.mlp_splits import SPLITS
from wirework.engine.sublayers.opaque import Embedding, Opaque
from wirework.engine.sublayers.protocol import Sublayer
from wirework.model.anatomy import HookedModel
from wirework.model.modes import eval_mode
from wirework.model.weights import head_weights, mlp_weights


def read_sublayers(model: HookedModel, differentiable: bool = False, masked: bool = False) -> list[Sublayer]:
    """Return the sublayers in the graph's order, with the weights as they are now.

    Gradients reach the model's weights if `differentiable`, and only the masks over them if `masked`.
    """
    with eval_mode(model, differentiable), torch.set_grad_enabled(differentiable or masked):
        return [_sublayer(model, group) for group in model.graph.groups]


def _sublayer(model: HookedModel, group: Group) -> Sublayer:
    match group.name:
        case "input":
            first = model.layers[0].block
            return Embedding(group, first, partial(ports.first_argument, first), None)
        case "attention":
            return _attention(model, group)
        case "mixer" | "mlp":
            return _opaque(model, group)
        case "components":
            mlp, split = model.layers[group.layer].mlp, model.graph.traits.mlp_split
            assert mlp and split
            return Components(group, _attention(model, group), mlp, mlp_weights(model, mlp), SPLITS[split])
        case "logits":
            return Opaque(group, model.final_norm, partial(ports.first_argument, model.final_norm), None)


def _opaque(model: HookedModel, group: Group) -> Opaque:
    layer = model.layers[group.layer]
    block, mixer, mlp = layer.block, layer.mixer, layer.mlp
    if mlp is None:
        return Opaque(group, block, partial(ports.around_block, block), partial(ports.rise_between, block, block, True))
    own = mlp if group.name == "mlp" else mixer
    entry, inlet = own.entry, partial(ports.first_argument, own.entry)
    if own.norm and mixer.norm is mlp.norm:
        entry, inlet = block, partial(ports.after_shared_norm, block, own.norm, own.module)
    if model.family:
        outlet = partial(ports.output_of, own.exit)
    elif model.graph.parallel:
        outlet = partial(ports.copied_output_of, own.exit)
    elif own is mlp:
        outlet = partial(ports.rise_between, mlp.entry, block, True)
    else:
        outlet = partial(ports.rise_between, block, mlp.entry, False)
    return Opaque(group, entry, inlet, outlet)


def _attention(model: HookedModel, group: Group) -> Attention:
    layer, heads = model.layers[group.layer], model.heads_of(group.layer)
    return Attention(group, model, layer, heads, head_weights(model, layer.mixer, heads))
