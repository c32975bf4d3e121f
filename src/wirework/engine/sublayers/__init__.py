"""The sublayers of a model, one for each group of its graph. A new kind is one file here, and one case below."""

import torch

from wirework.circuit.groups import Group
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
            return Embedding(group, model.layers[0].block, None)
        case "attention":
            return _attention(model, group)
        case "mixer":
            mixer = model.layers[group.layer].mixer
            return Opaque(group, mixer.entry, mixer.exit)
        case "mlp":
            mlp = model.layers[group.layer].mlp
            return Opaque(group, mlp.entry, mlp.exit)
        case "components":
            weights, split = mlp_weights(model, model.layers[group.layer].mlp), model.graph.traits.mlp_split
            assert split is not None
            return Components(group, _attention(model, group), weights, SPLITS[split])
        case "logits":
            return Opaque(group, model.final_norm, None)


def _attention(model: HookedModel, group: Group) -> Attention:
    layer, heads = model.layers[group.layer], model.heads_of(group.layer)
    return Attention(group, model, layer, heads, head_weights(model, layer.mixer, heads))
