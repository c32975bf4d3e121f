"""Cut edges in whatever passes the user runs. A cut edge carries zero, or its sender's mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from wirework.engine.differences import Differences, cuts_of
from wirework.engine.sublayers import read_sublayers
from wirework.errors import InputError
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
from wirework.model.language_model import ABLATED
from wirework.model.modes import hooked_mode


@contextmanager
def ablating(model: HookedModel, edge_weights: Tensor, means: list[Tensor] | None) -> Iterator[None]:
    """Within the block, every pass of the model has these edge weights, as in `patch`.

    What a cut edge carries is the same at every token, so a pass over cached tokens needs nothing but its own.
    """
    graph, sublayers = model.graph, read_sublayers(model)
    like = torch.ones((), dtype=model.dtype, device=model.device)
    ablated = means or [torch.zeros(()) for _ in sublayers[:-1]]
    differences = Differences(sublayers, ablated, like, like, cuts_of(graph, edge_weights, like))

    adapters = _adapters(model)

    def begin(stream: Tensor) -> None:
        if _adapters(model) != adapters:  # the weights were read as the block began
            raise InputError("The model's adapters changed while it was ablated. Set them first, and then call ablate.")
        differences.begin(like.new_empty(stream.shape[:-1].numel(), len(graph.senders), graph.width))

    with hooked_mode(model), Hooks() as hooks:
        hooks.attribute(model.module, ABLATED, True)
        hooks.before(model.layers[0].block, begin)
        for number, sublayer in enumerate(sublayers):
            sublayer.hook(hooks, partial(differences.see, number), differences.inputs(number))
        yield


def _adapters(model: HookedModel) -> list[tuple[bool, list[str]]]:
    """Return whether each adapted layer of attention is off, and which adapters it has on."""
    layers: list[Any] = [one for _, heads in model.attention for one in (*heads.projections.values(), heads.out)]
    return [(one.disable_adapters, list(one.active_adapters)) for one in layers if hasattr(one, "disable_adapters")]
