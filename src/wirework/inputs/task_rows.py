"""The rows of the task that a fine-tune is for, as tokens: those that a user names, or a Trainer's own."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from wirework.data.example import Example, Task
from wirework.data.load import Data
from wirework.data.prompts import read_plain_text
from wirework.data.tokens import Encoder, Pair
from wirework.engine.answer_loss import IGNORED
from wirework.errors import InputError, warn
from wirework.inputs.options import Options

ROWS = 64
ROWS_FOR_LABELS = 256


@dataclass(frozen=True)
class TaskRows:
    """A sample of the rows. Each model reads them with its own tokenizer, unless they came as tokens."""

    name: str
    examples: Sequence[Example | str | Pair]
    """A string is a passage of plain text."""

    @classmethod
    def read(cls, data: Data, options: Options) -> "TaskRows":
        data = list(data) if isinstance(data, Iterator) else data
        limit = options.limit or ROWS
        name = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        may_be_text = not isinstance(data, Task) if name is None else Path(name).is_file()
        if may_be_text and (texts := read_plain_text(data, options.columns)):
            return cls(name or "rows", Random(options.seed).sample(texts, min(limit, len(texts))))
        task = replace(options, limit=limit).task(data)
        return cls(task.name, task.examples)

    @property
    def answers(self) -> list[str]:
        return [row.answers[0] for row in self.examples if isinstance(row, Example)]

    @property
    def texts(self) -> list[Any]:
        """What the model would see of each row, whatever file it came from."""
        return [(row.prompt, row.answers) if isinstance(row, Example | Pair) else row for row in self.examples]

    def pairs(self, encoder: Encoder) -> list[Pair]:
        return [replace(self._pair(row, encoder), chunk=place) for place, row in enumerate(self.examples)]

    def _pair(self, row: Example | str | Pair, encoder: Encoder) -> Pair:
        if isinstance(row, Pair):
            return row
        if not isinstance(row, str):
            pair = encoder.alone(row)
            return Pair(pair.prompt, pair.answers, where=pair.where)
        tokens = (encoder.start + encoder.ids(row))[: encoder.max_tokens]
        if len(tokens) < 2:
            raise InputError(f"{self.name}: the text {row!r} is one token, so nothing in it can be predicted.")
        return Pair(tokens[:1], (tokens[1:],), where=self.name)


def evaluation_rows(trainer: Any, options: Options) -> TaskRows | None:
    """Return a sample of the Trainer's evaluation rows, if it has any."""
    sets = trainer.eval_dataset if isinstance(trainer.eval_dataset, dict) else {"": trainer.eval_dataset}
    limit = math.ceil((options.limit or ROWS) / max(len(sets), 1))
    try:
        pairs = [pair for rows in sets.values() for pair in _labelled(trainer, rows, limit, options.seed)]
    except Exception as error:  # a collator is the user's own code
        warn(f"What training gains is not measured, since the evaluation rows give no labelled tokens ({error!r}).")
        return None
    return TaskRows("the Trainer's evaluation rows", pairs) if pairs else None


def training_answers(trainer: Any, tokenizer: Any) -> list[str]:
    """Return the last line that some training rows teach. They only help to recognise labels, so may be none."""
    try:
        pairs = _labelled(trainer, trainer.train_dataset, ROWS_FOR_LABELS, 0, streams=False)
    except Exception:
        return []
    texts = (tokenizer.decode(list(pair.answers[0]), skip_special_tokens=True).strip() for pair in pairs)
    return [text.rpartition("\n")[2] for text in texts]


def _labelled(trainer: Any, rows: Any, limit: int, seed: int, streams: bool = True) -> list[Pair]:
    """Return rows as the Trainer's collator makes them. The answer is a row's last run of labelled tokens."""
    if hasattr(rows, "__len__") and hasattr(rows, "__getitem__"):
        sample = [rows[place] for place in sorted(Random(seed).sample(range(len(rows)), min(limit, len(rows))))]
    else:
        sample = list(islice(rows, limit)) if streams and rows is not None else []
    pairs = []
    for number, row in enumerate(sample, 1):
        if isinstance(row, Mapping) and "input_ids" in row:  # the Trainer would drop the columns of text first
            row = {name: value for name, value in row.items() if name in ("input_ids", "labels") or "mask" in name}
        batch = trainer.data_collator([row])
        tokens, labels = batch["input_ids"][0].tolist(), batch["labels"][0].tolist()
        labelled = [place for place in range(1, len(labels)) if labels[place] != IGNORED]
        if labelled:
            stop = labelled[-1] + 1
            start = max(place for place in labelled if place == 1 or labels[place - 1] == IGNORED)
            pairs.append(Pair(tuple(tokens[:start]), (tuple(labels[start:stop]),), where=f"Evaluation row {number}"))
    return pairs
