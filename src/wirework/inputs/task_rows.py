"""The rows of the task that a fine-tune is for, as tokens: those that a user names, or a Trainer's own."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, pairwise
from random import Random
from typing import Any

from wirework.data.example import Example, Task
from wirework.data.load import Data, load_training_rows
from wirework.data.odd_rows import NothingToScoreError, read_each
from wirework.data.tokens import Encoder, Pair
from wirework.engine.answer_loss import IGNORED
from wirework.errors import InputError, option, warn
from wirework.inputs.options import Options

ROWS = 64
ROWS_FOR_LABELS = 256
_COLLATED = ("input_ids", "labels", "position_ids", "seq_lengths")


@dataclass(frozen=True)
class TaskRows:
    """A sample of the rows. Each model reads them with its own tokenizer, unless they came as tokens."""

    name: str
    examples: Sequence[Example | str | Pair]
    """A string is plain text."""
    notes: Sequence[str] = ()
    """What was left out in reading the rows."""

    @classmethod
    def read(cls, data: Data, options: Options) -> "TaskRows":
        found = load_training_rows(
            data, limit=options.limit or ROWS, seed=options.seed, columns=options.columns, encoding=options.encoding
        )
        if isinstance(found, Task):
            return cls(found.name, found.examples, found.notes)
        return cls(os.fspath(data) if isinstance(data, str | os.PathLike) else "rows", found)

    @property
    def answers(self) -> list[str]:
        return [row.answers[0] for row in self.examples if isinstance(row, Example)]

    @property
    def texts(self) -> list[Any]:
        """What the model would see of each row, whatever file it came from."""
        return [(row.prompt, row.answers) if isinstance(row, Example | Pair) else row for row in self.examples]

    def pairs(self, encoder: Encoder) -> list[Pair]:
        """Return the pairs of `encoded`, and show its notes."""
        pairs, notes = self.encoded(encoder)
        for note in notes:
            warn(note)
        return pairs

    def encoded(self, encoder: Encoder) -> tuple[list[Pair], list[str]]:
        """Return the rows whole, as far as the model's context allows, and notes on any that were cut or left out.

        A pair's `row` is its place in `examples`, since another tokenizer or template may leave out other rows.
        """
        encoder = encoder.whole()

        def encode(place: int) -> tuple[Pair, bool]:
            pair, is_cut = pair_of(self.examples[place], encoder, self.name)
            return replace(pair, row=place), is_cut

        notes: list[str] = []
        found = list(read_each(encode, range(len(self.examples)), notes, InputError))
        if cut := sum(is_cut for _, is_cut in found):
            notes.append(
                f"{self.name}: rows that were cut to fit {encoder.max_tokens:,} tokens: {cut} of {len(found)}."
            )
        used = (self.examples[pair.row] for pair, _ in found)
        notes += encoder.remarks([row for row in used if isinstance(row, Example)])
        return [replace(pair, chunk=chunk) for chunk, (pair, _) in enumerate(found)], notes


def pair_of(row: Example | str | Pair, encoder: Encoder, name: str) -> tuple[Pair, bool]:
    """Return a row's tokens, and whether it had to be cut."""
    if isinstance(row, Pair):
        return row, False
    if isinstance(row, Example):
        # Only the right answer is read here, so a long rejected reply must not crowd out the prompt.
        return encoder.encode(replace(row, wrong=(), counterfactual=None))
    ids = encoder.ids(row)
    tokens = ids if ids[:1] == encoder.start else encoder.start + ids
    if len(tokens) < 2:
        raise NothingToScoreError(f"{name}: the text {row!r} is one token, so nothing in it can be predicted.")
    return Pair(tokens[:1], (tokens[1 : encoder.max_tokens],), where=name), len(tokens) > encoder.max_tokens


def evaluation_rows(trainer: Any, options: Options) -> TaskRows | None:
    """Return a sample of the Trainer's evaluation rows, if it has any."""
    sets = trainer.eval_dataset if isinstance(trainer.eval_dataset, dict) else {"": trainer.eval_dataset}
    limit = math.ceil((options.limit or ROWS) / max(len(sets), 1))
    try:
        pairs = [pair for rows in sets.values() for pair in _labelled(trainer, rows, limit, options.seed)]
    except Exception:  # a collator is the user's own code, and one for rewards gives no labels
        rows = f"Give rows with answers as {option('task')}."
        warn(
            f"What training gains is not measured, since the Trainer's evaluation rows have no labelled tokens. {rows}"
        )
        return None
    return TaskRows("the Trainer's evaluation rows", pairs) if pairs else None


def training_answers(trainer: Any, tokenizer: Any) -> list[str]:
    """Return the last line that some training rows teach. They only help to recognise labels, so may be none."""
    try:
        pairs = _labelled(trainer, trainer.train_dataset, ROWS_FOR_LABELS, 0, streams=False)
    except Exception:
        return []
    return [_last_line(pair, tokenizer) for pair in pairs]


def _last_line(pair: Pair, tokenizer: Any) -> str:
    """Return the last line of the last run of labelled tokens that has any words."""
    runs = groupby(enumerate(pair.answers[0]), key=lambda entry: entry[0] in pair.unscored)
    labelled = ([token for _, token in run] for is_unscored, run in runs if not is_unscored)
    texts = [text for run in labelled if (text := tokenizer.decode(run, skip_special_tokens=True).strip())]
    return texts[-1].rpartition("\n")[2] if texts else ""


def _labelled(trainer: Any, rows: Any, limit: int, seed: int, streams: bool = True) -> list[Pair]:
    """Return rows as the Trainer's collator makes them. Every labelled token is scored, and no other."""
    if hasattr(rows, "__len__") and hasattr(rows, "__getitem__"):
        sample = [rows[place] for place in sorted(Random(seed).sample(range(len(rows)), min(limit, len(rows))))]
    else:
        sample = list(islice(rows, limit)) if streams and rows is not None else []
    pairs = []
    for number, row in enumerate(sample, 1):
        if (
            isinstance(row, Mapping) and "prompt_ids" in row
        ):  # TRL's rows of preferences, of which the liked reply counts
            liked = row.get("chosen_ids") or (row.get("label") and row.get("completion_ids"))
            pairs += (
                [Pair(tuple(row["prompt_ids"]), (tuple(liked),), where=f"Evaluation row {number}")] if liked else []
            )
            continue
        if isinstance(row, Mapping) and "input_ids" in row:  # the Trainer would drop the columns of text first
            row = {name: value for name, value in row.items() if name in _COLLATED or "mask" in name}
        for tokens, labels in _sequences(trainer.data_collator([row])):
            labelled = [place for place in range(1, len(labels)) if labels[place] != IGNORED]
            if labelled:
                span = range(labelled[0], labelled[-1] + 1)
                unscored = frozenset(place - span.start for place in span if labels[place] == IGNORED)
                answer = tuple(tokens[place] if labels[place] == IGNORED else labels[place] for place in span)
                where = f"Evaluation row {number}"
                pairs.append(Pair(tuple(tokens[: span.start]), (answer,), where=where, unscored=unscored))
    return pairs


def _sequences(batch: Mapping[str, Any]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the tokens and labels of each sequence in a batch of one row, which may be padded or packed."""
    tokens, labels = batch["input_ids"][0].tolist(), batch["labels"][0].tolist()
    mask, positions = batch.get("attention_mask"), batch.get("position_ids")
    starts = [0]
    if mask is not None and mask.ndim == 2:
        starts = [int(mask[0].ne(0).int().argmax())]  # past any padding on the left
    if positions is not None and positions.ndim == 2:
        starts += [place for place, position in enumerate(positions[0].tolist()) if position == 0 and place > starts[0]]
    for start, stop in pairwise([*starts, len(tokens)]):
        yield tokens[start:stop], labels[start:stop]
