"""The keys and values of rows of like length, and attention over them.

The model is given one flat run of tokens, so that no linear layer computes padding. Only attention sees rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from wirework.engine.decoding.rows import Row

ROOM = 32
"""How many columns a block grows by."""
STILL_USED = 0.75


class Block:
    """Rows that are padded on the left, so that all of them write the same column."""

    def __init__(self, rows: Sequence[Row], device: torch.device) -> None:
        """Lay the rows out as a tree, in which a beginning that some share, such as a system prompt, stands once."""
        self.rows = list(rows)
        self.width = max(map(len, rows))
        self.tokens: list[int] = []
        self.positions: list[int] = []
        nodes: dict[tuple[int, int], int] = {}
        grid, cells = [], []
        for number, row in enumerate(rows):
            path = [-1] * (self.width - len(row) + 1)
            for position, token in enumerate(row.tokens):
                if (path[-1], token) not in nodes:
                    nodes[path[-1], token] = len(nodes)
                    self.tokens.append(token)
                    self.positions.append(position)
                    cells.append(number * self.width + len(path) - 1)
                path.append(nodes[path[-1], token])
            grid.append(path[1:])
        self.grid = torch.tensor(grid, device=device)  # (B, T) the node in each cell, or -1
        self._cells = torch.tensor(cells, device=device)  # (N,) a cell that holds each node
        self._visible = pad(self.grid >= 0, (0, ROOM), value=True)
        self._layers: list[list[Tensor]] = []  # keys and values, (B, Hkv, T + room, D) each

    def read(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None) -> Tensor:
        """Attend over the prompts in the next layer, and keep their keys and values. (H, N, D) each -> (N, H, D)"""
        grid = self.grid.to(query.device)
        query, key, value = (one.transpose(0, 1)[grid].transpose(1, 2) for one in (query, key, value))
        self._layers.append([pad(one, (0, 0, 0, ROOM)) for one in (key, value)])
        columns = torch.arange(self.width, device=query.device)
        back = columns[:, None] - columns
        mask = ((back > 0) & (back < (window or self.width)) & (grid >= 0)[:, None, None]) | (back == 0)
        key, value = (one.repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
        output = scaled_dot_product_attention(query, key, value, mask, scale=scale)
        return output.transpose(1, 2).flatten(0, 1)[self._cells.to(query.device)]

    def let_go(self) -> None:
        """Drop the rows that have ended. Their memory comes free once a quarter of the rows that it holds are gone."""
        count = sum(not row.has_ended for row in self.rows)
        holes = [place for place in range(count) if self.rows[place].has_ended]
        movers = [place for place in range(count, len(self.rows)) if not self.rows[place].has_ended]
        for hole, mover in zip(holes, movers, strict=True):
            self.rows[hole] = self.rows[mover]
        del self.rows[count:]
        if holes:
            moves = torch.tensor([holes, movers], device=self._visible.device)
            for tensor in (self._visible, *(one for layer in self._layers for one in layer)):
                to, source = moves.to(tensor.device)
                tensor[to] = tensor[source]
        if 0 < count <= STILL_USED * len(self._visible):
            self._resize()

    def advance(self) -> None:
        """Make room for one more token of each row."""
        if self.width == self._visible.shape[1]:
            self._resize()
        self.width += 1

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Attend from each row's newest token. (H, B, D) each -> (B, H, D)"""
        count, seen = len(self.rows), slice(max(self.width - (window or self.width), 0), self.width)
        keys, values = (one[:count, :, seen] for one in self._layers[layer])
        keys[:, :, -1], values[:, :, -1] = key.transpose(0, 1), value.transpose(0, 1)
        # The heads that share a key stand as its queries, so that no key is copied for them.
        grouped = query.transpose(0, 1).unflatten(1, (len(key), -1))
        mask = self._visible[:count, None, None, seen].to(query.device)
        return scaled_dot_product_attention(grouped, keys, values, mask, scale=scale).flatten(1, 2)

    def _resize(self) -> None:
        """Keep only the rows that are left, without the columns that are padding in all of them, and add room."""
        count, longest = len(self.rows), max(map(len, self.rows)) - 1
        kept = slice(self.width - longest, self.width)
        self._visible = pad(self._visible[:count, kept], (0, ROOM), value=True)
        for layer in self._layers:
            layer[:] = [pad(one[:count, :, kept], (0, 0, 0, ROOM)) for one in layer]
        self.width = longest
