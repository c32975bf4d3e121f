"""The text that a repair works on: the base's own, and the task's rows. Each is split by what it is used for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from wirework.assistant.local_model import LocalModel
from wirework.assistant.own_text import own_texts
from wirework.data.tokens import Encoder, Pair
from wirework.engine.divergence import Texts, recorded
from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.errors import InputError
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

STREAM = 3
"""Keeps these random draws apart from the monitor's and the defence's."""
TO_FIT, TO_CHOOSE = 64, 12
"""How many texts the base writes for each purpose."""
ROWS, ROWS_TO_CHOOSE, ROWS_TO_REPORT, FEWEST_ROWS = 256, 32, 48, 12
"""The most rows of the task that are used, and that are held out for each purpose; and the fewest in all."""


@dataclass(frozen=True)
class Split:
    """Texts that a repair is fitted to, and others by which it is chosen."""

    fit: Texts
    choose: Texts


def split_rows(rows: TaskRows, seed: int) -> tuple[TaskRows, TaskRows, TaskRows]:
    """Return the rows to fit to, those to choose by, and those to report on. No prompt is in two of them."""
    different = list({getattr(row, "prompt", row): row for row in rows.examples}.values())
    if len(different) < FEWEST_ROWS:
        raise InputError(f"A repair needs {FEWEST_ROWS} rows, and has {len(different)} different rows of {rows.name}.")
    Random(seed).shuffle(different)
    first = min(len(different) // 4, ROWS_TO_REPORT)
    second = first + min(first, ROWS_TO_CHOOSE)
    parts = different[second:], different[first:second], different[:first]
    fit, choose, report = (replace(rows, examples=part) for part in parts)
    return fit, choose, report


def general_texts(backend: LocalModel, counts: tuple[int, int], seed: int, runtime: Runtime) -> Split:
    """Let the base write that many texts to fit to and to choose by."""
    texts = own_texts(backend, sum(counts), (seed, STREAM), runtime)
    choose = max(len(texts) * counts[1] // sum(counts), 1)
    return Split(texts.at(range(choose, len(texts)) or [0]), texts.at(range(choose)))


def fitting(rows: TaskRows, encoder: Encoder) -> tuple[list[Pair], list[str]]:
    """Return the rows that the model can read, and why each other is left out. A Trainer would have cut a long one."""
    pairs, causes = [], []
    for row in rows.examples:
        try:
            pairs += replace(rows, examples=[row]).pairs(encoder)
        except InputError as error:
            causes.append(str(error))
    if len(causes) > len(pairs):
        raise InputError(causes[0])
    return [replace(pair, chunk=place) for place, pair in enumerate(pairs)], causes


def with_protected(general: Split, base: LanguageModel, pairs: Sequence[Pair], runtime: Runtime) -> Split:
    """Add rows on which the model is to be as its base was. All are fitted to, and a few also choose."""
    texts = recorded(base, _first_answers(pairs), runtime)
    return Split(general.fit + texts, general.choose + texts.at(range(min(len(texts), TO_CHOOSE))))


def encoder_for(rows: TaskRows, model: LanguageModel, chat: bool | None, options: Options, runtime: Runtime) -> Encoder:
    """Return the encoder for these rows. Unless told, it has the chat template if the model does better in that."""
    options = replace(options, tokenizer=model.tokenizer).for_loaded()
    if chat is not None or not getattr(model.tokenizer, "chat_template", None):
        return replace(options, chat=bool(chat)).encoder(model.module).whole()
    few = replace(rows, examples=rows.examples[:8])
    encoders = [replace(options, chat=way).encoder(model.module).whole() for way in (True, False)]
    return min(encoders, key=lambda encoder: predict(model, fitting(few, encoder)[0], nll, runtime).mean().item())


def as_learned(model: LanguageModel, pairs: Sequence[Pair], encoder: Encoder, runtime: Runtime) -> Texts:
    """Return the rows with what the fine-tune expects along them. An answer ends its text if the model would."""
    ends = LocalModel(model, encoder.chat).ends
    pairs = _first_answers(pairs)
    has_room = [len(pair.prompt) + len(pair.answers[0]) < encoder.max_tokens for pair in pairs]
    longer = [
        replace(pair, answers=(pair.answers[0] + (0,) * room,)) for pair, room in zip(pairs, has_room, strict=True)
    ]
    texts = recorded(model, longer, runtime)
    found = []
    for place, (pair, room) in enumerate(zip(pairs, has_room, strict=True)):
        tokens, log_probs = texts.recording.of([place])
        answer = pair.answers[0]
        if room and int(tokens[-1, 0]) in ends:
            answer += (int(tokens[-1, 0]),)
        kept = len(answer)
        recording = replace(texts.recording, lengths=(kept,), tokens=tokens[:kept], log_probs=log_probs[:kept])
        found.append(Texts([replace(pair, answers=(answer,))], recording))
    return sum(found[1:], found[0])


def _first_answers(pairs: Sequence[Pair]) -> list[Pair]:
    return [replace(pair, answers=pair.answers[:1]) for pair in pairs]
