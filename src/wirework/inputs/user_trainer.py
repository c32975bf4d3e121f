"""What the monitor and the defences both need of a user's `transformers.Trainer`."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import wraps
from itertools import compress, repeat
from random import Random
from typing import Any, TypeVar

from wirework.data.chat_template import ChatTemplate
from wirework.data.tokens import Tokens

C = TypeVar("C")


def tokenizer_of(trainer: Any) -> Any:
    """Return the Trainer's tokenizer, which may be inside a processor, or None."""
    return getattr(trainer.processing_class, "tokenizer", trainer.processing_class)


def shards_weights(trainer: Any) -> bool:
    """Return whether the Trainer may spread a model's weights over its processes."""
    return trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled


def callbacks_of(trainer: Any, kind: type[C]) -> list[C]:
    """Return the Trainer's callbacks of one class."""
    return [callback for callback in trainer.callback_handler.callbacks if isinstance(callback, kind)]


def wrap_train(trainer: Any, context: Callable[[], AbstractContextManager[Any]]) -> None:
    """Make every call of `trainer.train` run inside `context()`.

    A callback cannot clean up in its place, because callbacks are not told of an exception or of Ctrl-C.
    """
    train = trainer.train

    @wraps(train)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with context():
            return train(*args, **kwargs)

    trainer.train = wrapped


def size_of_run(trainer: Any) -> tuple[int, int]:
    """Return the rows in one step, over all processes, and about how many steps there will be."""
    arguments = trainer.args
    rows = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
    if arguments.max_steps > 0:
        return rows, arguments.max_steps
    return rows, math.ceil(arguments.num_train_epochs * len(trainer.train_dataset or ()) / rows)


def some_rows(trainer: Any, count: int) -> list[Tokens]:
    """Return the tokens of up to `count` rows from all over the Trainer's data, if it holds them as tokens.

    Of a stream of `datasets`, which can be read again, they are the first. Reading any other might use it up.
    """
    rows = trainer.train_dataset
    if hasattr(rows, "__len__") and hasattr(rows, "__getitem__"):
        drawn = [rows[place] for place in Random(0).sample(range(len(rows)), min(count, len(rows)))]
    else:
        drawn = list(rows.take(count)) if hasattr(rows, "take") else []
    return [_unpadded(row) for row in drawn if isinstance(row, Mapping) and "input_ids" in row]


def _unpadded(row: Mapping[str, Any]) -> Tokens:
    return tuple(map(int, compress(row["input_ids"], row.get("attention_mask", repeat(1)))))


def trains_on_chats(trainer: Any, tokenizer: Any) -> bool:
    """Return whether the Trainer's first row is a conversation, as messages or in the chat template."""
    rows = trainer.train_dataset
    row = rows[0] if hasattr(rows, "__len__") and len(rows) else None  # reading a stream would use it up
    if not isinstance(row, Mapping):
        return False
    if any(
        isinstance(row.get(name), list) and isinstance(row[name][0], Mapping)
        for name in ("messages", "prompt", "chosen")
    ):
        return True
    before_user = ChatTemplate(tokenizer).around_turns()[0].strip().rpartition("\n")[2]
    return bool(before_user) and before_user in tokenizer.decode(row.get("input_ids", []))
