"""Stream every row of the file through the fine-tune as it is, and with each fault undone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from wirework.assistant.blame.undoing import Undoing
from wirework.assistant.local_model import LIKELY
from wirework.data.conversation import Conversation, transcript, written
from wirework.data.example import Example
from wirework.data.numbered import NumberedRow
from wirework.data.tokens import Encoder, Pair
from wirework.errors import InputError
from wirework.inputs.task_rows import pair_of
from wirework.runtime.runtime import Runtime

AT_ONCE = 128
"""How many rows each process holds at a time."""
Table = np.ndarray
"""Each row's scored tokens, or 0, and its mean rise in loss under the control and for each fault. (N, 2 + F)"""


@dataclass(frozen=True)
class RowReader:
    undoing: Undoing
    encoder: Encoder
    end: int | None
    """The token that a trainer puts after a reply."""

    def pairs(self, row: NumberedRow) -> list[Pair]:
        """Return a pair for each reply that the row teaches. One that cannot be read, or does not fit, has none."""
        pairs = []
        for turn in _turns(row.content):
            with suppress(InputError):
                pair = pair_of(turn, self.encoder, row.where)[0]
                ends = isinstance(turn, Example) and self.end is not None and pair.answers[0][-1] != self.end
                has_room = len(pair.prompt) + len(pair.answers[0]) < self.encoder.max_tokens
                end = (self.end,) if ends and has_room and self.end is not None else ()
                pairs.append(replace(pair, answers=(pair.answers[0] + end,)))
        return pairs

    def by_token(self, pairs: Sequence[Pair], faults: Sequence[int] | None = None) -> list[Tensor]:
        """Return the rise in each pair's loss at each token, under the control and for each fault. (1 + F, T)

        An end token that the fine-tune does not expect was not trained on, and is left out.
        """
        found = []
        for pair, losses in zip(pairs, self.undoing.losses(pairs, faults) if pairs else (), strict=True):
            is_untaught = pair.answers[0][-1] == self.end and len(pair.answers[0]) > 1 and losses[0, -1] > LIKELY
            found.append((losses[1:] - losses[0])[:, : -1 if is_untaught else None])
        return found

    def table(self, rows: Iterable[NumberedRow], count: int, faults: int, runtime: Runtime) -> Table:
        """The processes share the rows, and a stopped run goes on."""
        processes = runtime.processes
        state = processes.on_main(runtime.resume.load)
        table = np.array(state["table"]) if state else np.zeros((count, 2 + faults), np.float32)
        done = int(state["done"][0]) if state else 0
        rest = islice(rows, done, None)
        with runtime.resume.saving() as keep:
            runtime.progress("Reading the rows", done, count)
            while some := list(islice(rest, AT_ONCE * processes.size)):
                if some[-1].number >= count:
                    raise InputError(f"{some[-1].where}: the rows have changed while they were read.")
                for found in processes.on_each(partial(self._means, processes.shard(some))):
                    for number, values in found.items():
                        table[number] = values
                done += len(some)
                keep({"table": table, "done": np.array([done])})
                runtime.progress("Reading the rows", done, count)
        return table

    def _means(self, rows: Sequence[NumberedRow]) -> dict[int, list[float]]:
        pairs = {row.number: self.pairs(row) for row in rows}
        rises = iter(self.by_token([pair for own in pairs.values() for pair in own]))
        joined = {number: torch.cat([next(rises) for _ in own], 1) for number, own in pairs.items() if own}
        if not all(own.isfinite().all() for own in joined.values()):
            raise InputError("The model's output is not finite on some rows. Check its weights, or try float32.")
        return {number: [own.shape[1], *own.mean(1).tolist()] for number, own in joined.items()}


def _turns(content: Example | str | InputError) -> Iterator[Example | str]:
    """Yield a row as one example for each of the assistant's turns, since training learns from them all."""
    if isinstance(content, InputError):
        return
    if isinstance(content, Example) and content.conversation:
        whole = content.conversation
        for place, message in enumerate(whole.messages):
            reply = written(message)
            if place and message["role"] == "assistant" and reply.strip() and message.get("weight") not in ("0", "0.0"):
                prompt = transcript(whole.messages[:place], whole.tools) + "Assistant:"
                calls = {reply: message} if "tool_calls" in message else {}
                earlier = Conversation(prompt, whole.messages[:place], whole.tools, calls)
                yield Example(prompt, (reply,), where=content.where, conversation=earlier)
    yield replace(content, answers=content.answers[:1]) if isinstance(content, Example) else content
