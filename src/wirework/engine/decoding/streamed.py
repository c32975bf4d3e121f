"""Write every reply in one stream of steps, for a model whose only memory is its attention's keys and values.

A row leaves as it ends, and waiting prompts join as memory comes free. It is the user's own model that runs: only its
attention kernel is ours, through the interface that `transformers` has for that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count, pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from wirework.data.tokens import Pair
from wirework.engine.decoding.blocks import ROOM, Block
from wirework.engine.decoding.rows import Row, Writer
from wirework.errors import InputError, option
from wirework.model.configs import caps_attention, has_unknown_windows
from wirework.model.foreign import cache_keyword, is_out_of_memory, using_kernel
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel
from wirework.runtime.devices import free_bytes
from wirework.runtime.runtime import Runtime

KERNEL = "wirework"
MOST_ROWS = 256
BLOCK_TOKENS = 4096
"""The most tokens in the prompts of one block, with their padding."""
SPARE_PADDING = 32
REFILL = 0.75
"""Prompts join once the rows that are being written take less than this share of the memory."""
CPU_BYTES, OF_WEIGHTS = 1e9, 0.25
"""On a CPU the keys and values may take this much, or this share of the weights if that is more."""
Attend = Callable[[int, Tensor, Tensor, Tensor, float | None, int | None], Tensor]


@dataclass(frozen=True)
class Stream:
    model: LanguageModel
    windows: Sequence[int | None]
    """How many tokens each layer sees, if not all."""
    token_bytes: int
    """The size of one token's keys and values."""

    def write(self, rows: Sequence[Row], writer: Writer, runtime: Runtime) -> None:
        """Write every row to its end. Where memory runs out, go on from what is written with half as much."""
        most = runtime.batch_tokens or self._tokens_that_fit()
        while waiting := sorted((row for row in rows if not row.has_ended), key=len):
            try:
                self._write(waiting, writer, most)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if most <= 1:
                    longest = max((row for row in rows if not row.has_ended), key=len).pair
                    raise InputError(
                        f"{longest.where}: this row of {len(longest.prompt)} tokens does not fit in memory alone. "
                        f"Lower {option('max_tokens')}."
                    ) from error
                most = min(most, sum(map(_reserved, rows))) // 2

    def read(self, block: Block) -> Tensor:
        """Return the logits that follow each of a new block's prompts. (B, V)"""
        return self._logits(block.tokens, block.positions, lambda _, *rest: block.read(*rest), block.grid[:, -1])

    def step(self, blocks: Sequence[Block]) -> Tensor:
        """Return the logits that follow the newest token of every row that has not ended. (B, V)"""
        for block in blocks:
            block.advance()
        spans = [slice(*ends) for ends in pairwise([0, *accumulate(len(block.rows) for block in blocks)])]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Tensor:
            parts = zip(blocks, spans, strict=True)
            return torch.cat([one.attend(layer, query[:, at], key[:, at], value[:, at], *rest) for one, at in parts])

        rows = [row for block in blocks for row in block.rows]
        return self._logits([row.written[-1] for row in rows], [len(row) - 1 for row in rows], attend, slice(None))

    def _write(self, waiting: list[Row], writer: Writer, most: int) -> None:
        """The longest prompts go first, since their rows are the slowest to finish alone."""
        blocks: list[Block] = []
        while waiting or blocks:
            going = [row for block in blocks for row in block.rows]
            if len(going) < REFILL * MOST_ROWS and sum(map(_reserved, going)) < REFILL * most:
                while joining := _next_block(waiting, going, most):
                    blocks.append(Block(joining, self.model.device))
                    writer.write(joining, self.read(blocks[-1]))
                    going += joining
            if blocks := _unfinished(blocks):
                logits = self.step(blocks)
                writer.write([row for block in blocks for row in block.rows], logits)
            blocks = _unfinished(blocks)

    def _logits(self, tokens: Sequence[int], positions: Sequence[int], attend: Attend, reads: Tensor | slice) -> Tensor:
        model, layers = self.model, count()

        def kernel(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            layer = next(layers)
            return attend(layer, query[0], key[0], value[0], scale, self.windows[layer])[None]

        ids, places = torch.tensor([[tokens], [positions]], device=model.device)
        with Hooks() as hooks, using_kernel(model.config, KERNEL):
            hooks.before(model.unembedding, partial(_at, reads))
            logits = model.forward(input_ids=ids, position_ids=places, use_cache=False, wirework_kernel=kernel).logits
        return logits[0].to(model.device, model.exact_dtype)

    def _tokens_that_fit(self) -> int:
        most = 0.25 * free_bytes(self.model.device)
        if self.model.device.type == "cpu":
            weights = sum(weight.nbytes for weight in self.model.module.parameters())
            most = min(most, max(CPU_BYTES, OF_WEIGHTS * weights))
        return int(most / self.token_bytes)


def stream_of(model: LanguageModel) -> Stream | None:
    """Return the model's stream, if its own cache holds only keys and values and a short trial gives its own logits."""
    if not model.module.is_backend_compatible() or caps_attention(model.config) or has_unknown_windows(model.config):
        return None
    texts = [(1, 2, 3, 4), (1, 5, 6, 7)]
    rows = [Row(place, Pair(text[:-1], ()), 1, []) for place, text in enumerate(texts)]
    try:
        own = model.forward(input_ids=torch.tensor(texts, device=model.device), use_cache=True)
        cache = own.get(cache_keyword(model.module))
        if type(cache) is not DynamicCache or not set(map(type, cache.layers)) <= _PLAIN_LAYERS:
            return None
        layers: Any = cache.layers
        token_bytes = sum(one[0, :, 0].nbytes for layer in layers for one in (layer.keys, layer.values))
        stream = Stream(model, [getattr(layer, "sliding_window", None) for layer in layers], token_bytes)
        block = Block(rows, model.device)
        stream.read(block)
        for row, text in zip(rows, texts, strict=True):
            row.written.append(text[-1])
        found = stream.step([block])
    except Exception:  # whatever it is, `generate` knows how this model is run
        return None
    expected = own.logits[:, -1].to(found)
    allowed = 0.1 if model.is_half_precision else 1e-3
    return stream if (found - expected).norm() <= allowed * expected.norm() else None


def _kernel(_: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **keywords: Any) -> Any:
    if attention_mask is not None or any(keywords.get(name) is not None for name in ("s_aux", "position_bias")):
        raise NotImplementedError("This model's attention has a bias or a sink.")
    return keywords["wirework_kernel"](query, key, value, keywords.get("scaling")), None


AttentionInterface.register(KERNEL, _kernel)
_PLAIN_LAYERS = {DynamicLayer, DynamicSlidingWindowLayer}


def _at(reads: Tensor | slice, stream: Tensor) -> Tensor:
    return stream[:, reads.to(stream.device) if isinstance(reads, Tensor) else reads]


def _reserved(row: Row) -> int:
    """Most replies end well before their limit, so the memory that all take is seldom more than this."""
    return len(row.pair.prompt) + max(row.limit // 2, len(row.written)) + ROOM


def _unfinished(blocks: Sequence[Block]) -> list[Block]:
    for block in blocks:
        block.let_go()
    return [block for block in blocks if block.rows]


def _next_block(waiting: list[Row], going: Sequence[Row], most: int) -> list[Row]:
    """Take the longest of the waiting rows that are of like length, and fit beside those that are going."""
    rows: list[Row] = []
    used = sum(map(_reserved, going))
    while waiting and len(going) + len(rows) < MOST_ROWS:
        used += _reserved(waiting[-1])
        if used > most and (rows or going):
            break
        if rows and (
            len(rows[0]) > 1.5 * len(waiting[-1]) + SPARE_PADDING or len(rows[0]) * (len(rows) + 1) > BLOCK_TOKENS
        ):
            break
        rows.append(waiting.pop())
    return rows
