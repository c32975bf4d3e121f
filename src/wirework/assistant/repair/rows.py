"""The rows of a task as texts that the fine-tune teaches."""

from collections.abc import Sequence
from dataclasses import replace

from wirework.assistant.abilities.ability import ask
from wirework.assistant.abilities.stopping import own_turn
from wirework.assistant.chat import Reply
from wirework.assistant.local_model import LocalModel
from wirework.data.example import Example
from wirework.data.tokens import Encoder, Pair
from wirework.engine.divergence import Texts, recorded
from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

FEW_ROWS = 16
AT_ONCE = 256
"""How many rows are recorded at a time."""


def encoder_for(rows: TaskRows, model: LanguageModel, chat: bool | None, options: Options, runtime: Runtime) -> Encoder:
    """Return the encoder for these rows. Unless told, it has the chat template if the model does better in that."""
    options = replace(options, tokenizer=model.tokenizer).for_loaded()
    if chat is not None or not getattr(model.tokenizer, "chat_template", None):
        return replace(options, chat=bool(chat)).encoder(model.module).whole()
    encoders = [replace(options, chat=way).encoder(model.module).whole() for way in (True, False)]
    return best_fitting(encoders, rows, model, runtime)


def best_fitting(encoders: Sequence[Encoder], rows: TaskRows, model: LanguageModel, runtime: Runtime) -> Encoder:
    """Return the encoder under which the model's loss on some rows is lowest, as it is likely to have been trained."""
    few = replace(rows, examples=rows.examples[:FEW_ROWS])
    return min(encoders, key=lambda encoder: predict(model, few.encoded(encoder)[0], nll, runtime).mean().item())


def without_next_turns(rows: TaskRows) -> TaskRows:
    """Cut each answer where it goes on to write the next turn, as badly packed rows do."""

    def cut(row: Example) -> Example:
        own = own_turn(ask(row.prompt), Reply(row.answers[0], True, 0)).rstrip()
        return replace(row, answers=(own,)) if own and own != row.answers[0].rstrip() else row

    return replace(rows, examples=[cut(row) if isinstance(row, Example) else row for row in rows.examples])


def as_learned(backend: LocalModel, pairs: Sequence[Pair], must_end: bool = False) -> Texts:
    """Return the rows with what the fine-tune expects along them.

    An answer ends its text where the fine-tune would end it. With `must_end`, every one does.
    """
    found = []
    for start in range(0, len(pairs), AT_ONCE):
        backend.runtime.progress("Reading the task", start, len(pairs))
        some = pairs[start : start + AT_ONCE]
        has_room = [len(pair.prompt) + len(pair.answers[0]) < backend.encoder.max_tokens for pair in some]
        longer = [
            replace(pair, answers=(pair.answers[0] + (0,) * room,)) for pair, room in zip(some, has_room, strict=True)
        ]
        texts = recorded(backend.model, longer, backend.runtime)
        for place, (pair, room) in enumerate(zip(some, has_room, strict=True)):
            length, following = len(pair.answers[0]), int(texts.recording.of([place])[0][-1, 0])
            if room and following in backend.ends:
                found.append(
                    replace(texts.at([place]), pairs=[replace(pair, answers=((*pair.answers[0], following),))])
                )
            else:
                found.append(texts.start_of(place, length, backend.end if room and must_end else None))
    backend.runtime.progress("Reading the task", len(pairs), len(pairs))
    return Texts.joined(found)
