"""Passes that repeat over the same batches, and skip the first layers once those no longer change."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel


@dataclass
class Shortcut:
    """Keeps each batch's stream, up to `most_bytes` in all. A batch that is not kept runs from the start."""

    model: LanguageModel
    most_bytes: float
    _kept: dict[Hashable, tuple[int, Tensor]] = field(default_factory=dict)
    """For each batch, a number of layers and their output."""

    def take(self, hooks: Hooks, batch: Hashable, first_changing: nn.Module) -> None:
        """Shorten this batch's next pass. The layers before the one that holds this module must not change again."""
        if not (isinstance(self.model, HookedModel) and self.model.takes_trees):
            return
        blocks = [layer.block for layer in self.model.layers]
        settled = next((at for at, block in enumerate(blocks) if first_changing in set(block.modules())), 0)
        skipped, stream = self._kept.pop(batch, (0, None))
        for block in blocks[:skipped]:
            hooks.attribute(block, "forward", partial(_constant, stream))

        def keep(output: Any) -> None:
            held = sum(own.nbytes for _, own in self._kept.values())
            if isinstance(output, Tensor) and held + output.nbytes <= self.most_bytes:
                self._kept[batch] = settled, output.clone()

        if settled:
            hooks.after(blocks[settled - 1], keep)


def _constant(stream: Tensor | None, *_: Any, **__: Any) -> Tensor | None:
    return stream
