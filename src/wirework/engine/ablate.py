"""Cut edges in whatever passes the user runs. A cut edge carries zero, or its sender's mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from wirework.engine.differences import Differences, cuts_of
from wirework.engine.sublayers import read_sublayers
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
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

    def begin(stream: Tensor) -> None:
        differences.begin(like.new_empty(stream.shape[:-1].numel(), len(graph.senders), graph.width))

    with hooked_mode(model), Hooks() as hooks:
        hooks.before(model.layers[0].block, begin)
        for number, sublayer in enumerate(sublayers):
            sublayer.hook(hooks, partial(differences.see, number), differences.inputs(number))
        yield
