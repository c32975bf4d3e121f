"""The rows of a task as texts that the fine-tune teaches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import torch

from wirework.assistant.abilities.stopping import before_next_turn
from wirework.assistant.local_model import LocalModel
from wirework.assistant.repair.rewording import Rewording
from wirework.assistant.repair.scores import task_score
from wirework.data.example import Example
from wirework.data.tokens import Encoder, Pair
from wirework.engine.divergence import Texts, recorded
from wirework.engine.layouts.batch import common_end, common_start
from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows
from wirework.model.change.weight_change import WeightChange
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

FEW_ROWS, MANY_ROWS = 8, 64
"""How many rows tell whether a model was trained in its template, and with a start token, which matters less."""
OPENING = 2
AT_ONCE = 256
"""How many rows are recorded at a time."""


@dataclass(frozen=True)
class Rows:
    """The user's rows. Those of `reported` give the task's score, and are held out or a sample of the `task`."""

    task: TaskRows | None
    reported: TaskRows | None
    protect: TaskRows | None

    @cached_property
    def held_out(self) -> TaskRows | None:
        """The rows that are reported, if none of them is one of the task's."""
        is_apart = self.task and self.reported and set(self.task.texts).isdisjoint(self.reported.texts)
        return self.reported if is_apart else None


def encoder_for(rows: TaskRows, model: LanguageModel, chat: bool | None, options: Options, runtime: Runtime) -> Encoder:
    """Return the encoder for these rows.

    Unless told, it has the chat template if the rows came as messages, or if the model does better in that.
    """
    options = replace(options, tokenizer=model.tokenizer).for_loaded()
    if chat is not None or not getattr(model.tokenizer, "chat_template", None):
        return replace(options, chat=bool(chat)).encoder(model.module).whole()
    conversations = [row.conversation for row in rows.examples if isinstance(row, Example) and row.conversation]
    if any(one.came_as_messages for one in conversations):
        return replace(options, chat=True).encoder(model.module).whole()
    encoders = [replace(options, chat=way).encoder(model.module).whole() for way in (True, False)]
    return _best_fitting(encoders, rows, FEW_ROWS, model, runtime)


def is_better_bare(rows: TaskRows, model: LanguageModel, options: Options, runtime: Runtime) -> bool:
    """Return whether the model does better on plain rows without a start token, as many trainers add none."""
    encoders = [encoder_for(rows, model, False, replace(options, bos=bos), runtime) for bos in (True, False)]
    return bool(encoders[0].start) and not _best_fitting(encoders, rows, MANY_ROWS, model, runtime).start


def _best_fitting(
    encoders: Sequence[Encoder], rows: TaskRows, count: int, model: LanguageModel, runtime: Runtime
) -> Encoder:
    """Return the encoder under which the model's loss on some rows is lowest, as it is likely to have been trained."""
    few = replace(rows, examples=rows.examples[:count])
    return min(encoders, key=lambda encoder: predict(model, few.encoded(encoder)[0], nll, runtime).mean().item())


def without_next_turns(rows: TaskRows) -> TaskRows:
    """Cut each answer where it goes on to write the next turn, as badly packed rows do."""

    def cut(row: Example) -> Example:
        own = before_next_turn(row.prompt, row.answers[0])
        return replace(row, answers=(own,)) if own else row

    return replace(rows, examples=[cut(row) if isinstance(row, Example) else row for row in rows.examples])


@dataclass
class TaskPairs:
    """Every row of the task, as tokens. What the fine-tune expects is recorded only of those that are about to be used.

    `learned`, `scored`, `openings` and `losses` set the weights to the fine-tune's.
    """

    backend: LocalModel
    change: WeightChange
    pairs: Sequence[Pair]
    must_end: bool = False

    @cached_property
    def typical_length(self) -> float:
        return median(own_lengths(self.pairs))

    def learned(self, places: Iterable[int] | None = None) -> Texts:
        self.change.scale(1)
        pairs = self.pairs if places is None else [self.pairs[place] for place in places]
        return _as_learned(self.backend, pairs, self.must_end)

    def scored(self, places: Iterable[int] | None = None) -> Sequence[Pair]:
        """Return the rows to score models on. An ending that is taught anew would count against the fine-tune."""
        return replace(self, must_end=False).learned(places).pairs

    def openings(self, places: Iterable[int], rewording: Rewording | None = None, tokens: int = OPENING) -> Texts:
        """Return these rows with only the first tokens of their answers."""
        self.change.scale(1)
        pairs = [self._reworded(self.pairs[place], rewording) if rewording else self.pairs[place] for place in places]
        cut = [replace(pair, answers=(pair.answers[0][:tokens],)) for pair in pairs]
        return recorded(self.backend.model, cut, self.backend.runtime)

    def _reworded(self, pair: Pair, rewording: Rewording) -> Pair:
        first, last = self._shared
        start, own, end = (
            pair.prompt[:first],
            pair.prompt[first:-last],
            pair.prompt[max(len(pair.prompt) - last, first) :],
        )
        encoder = self.backend.encoder
        if not self.backend.ends.isdisjoint(own):  # it has several turns
            return pair
        request, answer = (encoder.plain.tokenizer.decode(list(ids)) for ids in (own, pair.answers[0]))
        prompt = (*start, *encoder.plain.ids(rewording.of(request, answer)), *end)
        return replace(pair, prompt=prompt) if len(prompt) + len(pair.answers[0]) <= encoder.max_tokens else pair

    @cached_property
    def _shared(self) -> tuple[int, int]:
        """How many tokens all the prompts begin with, and end with. Those are the template, and any instruction."""
        return common_start(self.pairs), max(common_end(self.pairs), 1)

    @cached_property
    def losses(self) -> Sequence[float]:
        self.change.scale(1)
        return task_score(self.backend.model, self.pairs, self.backend.runtime).losses


def own_lengths(pairs: Sequence[Pair]) -> list[int]:
    """Return the tokens of each text, but for a beginning that all of them share."""
    common = common_start(pairs)
    return [len(pair.prompt) + len(pair.answers[0]) - common for pair in pairs]


def surer(texts: Texts, share: float) -> Texts:
    """Return the texts with this share of the other tokens' probability moved to the answer's, where that leads."""
    recording = texts.recording
    answers = torch.tensor([token for pair in texts.pairs for token in pair.answers[0]])
    leads = recording.tokens[:, 0] == answers
    log_probs = recording.log_probs.clone()
    log_probs[leads] += math.log(1 - share)
    log_probs[leads, 0] = (log_probs[leads, 0].exp() + share).log()
    return replace(texts, recording=replace(recording, log_probs=log_probs))


def with_next_token(pair: Pair, backend: LocalModel) -> Pair:
    """Return the row with a place after its answer, if there is room, at which a model decides whether to end."""
    has_room = len(pair.prompt) + len(pair.answers[0]) < backend.encoder.max_tokens
    return replace(pair, answers=(pair.answers[0] + (0,) * has_room,))


def _as_learned(backend: LocalModel, pairs: Sequence[Pair], must_end: bool) -> Texts:
    """Return the rows with what the fine-tune expects along them.

    An answer ends its text where the fine-tune would end it. With `must_end`, every one does.
    """
    found = []
    for start in range(0, len(pairs), AT_ONCE):
        backend.runtime.progress("Reading the task", start, len(pairs))
        some = pairs[start : start + AT_ONCE]
        texts = recorded(backend.model, [with_next_token(pair, backend) for pair in some], backend.runtime)
        for place, pair in enumerate(some):
            length, following = len(pair.answers[0]), int(texts.recording.of([place])[0][-1, 0])
            room = texts.recording.lengths[place] > length
            if room and following in backend.ends:
                found.append(
                    replace(texts.at([place]), pairs=[replace(pair, answers=((*pair.answers[0], following),))])
                )
            else:
                found.append(texts.start_of(place, length, backend.end if room and must_end else None))
    backend.runtime.progress("Reading the task", len(pairs), len(pairs))
    return Texts.joined(found)
