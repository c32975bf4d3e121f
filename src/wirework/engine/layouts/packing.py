"""Texts packed as trees, so that no token is computed twice and almost none is padding.

One row of the model's input holds many texts. Each token has its own position and sees only its ancestors, so texts
that begin alike share their beginning, and a prompt is shared by all its answers.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.engine.layouts.batch import Inputs
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks

ROOT = -1


@dataclass
class Forest:
    """The tokens of one row. They may grow out of the first `inherited` tokens of that row in the context pass."""

    inherited: int = 0
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    """Each token's parent here, or ROOT."""
    anchors: list[int] = field(default_factory=list)
    """For a token without one, its parent in the context pass, or ROOT."""
    _children: dict[tuple[int, int], int] = field(default_factory=dict)

    def add(self, token: int, position: int, parent: int, anchor: int = ROOT) -> int:
        self.tokens.append(token)
        self.positions.append(position)
        self.parents.append(parent)
        self.anchors.append(anchor)
        return len(self.tokens) - 1

    def grow(self, tokens: tuple[int, ...], parent: int = ROOT) -> list[int]:
        """Return the columns of a text that follows `parent`, adding only what is not there yet."""
        columns = []
        for token in tokens:
            if (parent, token) not in self._children:
                position = 0 if parent == ROOT else self.positions[parent] + 1
                self._children[parent, token] = self.add(token, position, parent)
            parent = self._children[parent, token]
            columns.append(parent)
        return columns


@dataclass(frozen=True)
class PackedInputs(Inputs):
    visible: Tensor  # (B, W, C): C is the cached prefix's columns, then W
    seen_positions: Tensor  # (B, C)

    @property
    def cached(self) -> int:
        return self.visible.shape[-1] - self.width

    def arguments(self, model: HookedModel, hooks: Hooks) -> dict[str, Any]:
        windows = {heads.window for _, heads in model.attention}
        masks = {window: self.mask(model.dtype, window) for window in {None, *windows}}
        for attention, heads in model.attention:
            if heads.window is not None:
                hooks.argument(attention.module, "attention_mask", masks[heads.window])
        return {"input_ids": self.tokens, "position_ids": self.positions, "attention_mask": masks[None]}

    def mask(self, dtype: torch.dtype, window: int | None = None) -> Tensor:
        """Return what attention adds to its scores. (B, 1, W, C)"""
        visible = self.visible
        if window is not None:
            visible = visible & (self.positions[:, :, None] - self.seen_positions[:, None] < window)
        mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
        return mask.masked_fill_(~visible, torch.finfo(dtype).min)[:, None]


def stack(forests: list[Forest], context: PackedInputs | None = None) -> PackedInputs:
    """Pad rows to one width. Padding sees only itself, and nothing else sees it."""
    width, cached = max(len(forest.tokens) for forest in forests), max(forest.inherited for forest in forests)
    tokens, positions = np.zeros((2, len(forests), width), dtype=np.int64)
    visible = np.zeros((len(forests), width, cached + width), dtype=bool)
    inherited = context.visible.numpy() if context else visible
    for row, forest in enumerate(forests):
        tokens[row, : len(forest.tokens)] = forest.tokens
        positions[row, : len(forest.tokens)] = forest.positions
        sees = visible[row]  # each token sees what its parent does, and itself
        for column, (parent, anchor) in enumerate(zip(forest.parents, forest.anchors, strict=True)):
            if parent != ROOT:
                sees[column] = sees[parent]
            elif anchor != ROOT:
                sees[column, :cached] = inherited[row, anchor, :cached]
            sees[column, cached + column] = True
    visible[:, np.arange(width), cached + np.arange(width)] = True
    seen = np.concatenate([context.positions.numpy()[:, :cached], positions], 1) if context else positions
    real = np.arange(width) < np.array([[len(forest.tokens)] for forest in forests])
    return PackedInputs(*map(torch.from_numpy, (tokens, positions, real.ravel(), visible, seen)))
