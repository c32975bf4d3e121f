"""What is read of the model as a whole, and not of a probe: its replies, and how it does on the task."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import torch

from wirework.assistant.measure import Survey
from wirework.assistant.monitor.history import History
from wirework.assistant.monitor.milestones import REPLIES, TASK, Measurement
from wirework.assistant.reference import Reference, read_reference, write_reference
from wirework.assistant.reply import Reply
from wirework.engine.budget import without_gradients
from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.errors import InputError
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime
from wirework.tracking.readings import of_rows

REFERENCE_FILE = "reference.safetensors"


class ModelReading(Protocol):
    name: ClassVar[str]
    """The field of a `Milestone` that it fills."""

    def read(self, model: LanguageModel, step: int, history: History, runtime: Runtime) -> Any:
        """Return that field's value. Only the main process makes this call."""


@dataclass
class ReplyReading:
    survey: Survey
    generate: bool = True
    name: ClassVar[str] = REPLIES
    _reference: Reference | None = field(default=None, init=False)

    def read(self, model: LanguageModel, step: int, history: History, runtime: Runtime) -> Sequence[Reply]:
        """The first model to be read from the reference step on becomes the reference."""
        first = next((one for one in history.milestones if one.replies), None)
        if first is None and step >= (history.rules.reference or step):
            self._reference, replies = self.survey.of_reference(model, runtime)
            write_reference(history.folder / REFERENCE_FILE, self._reference)
            return tuple(replies)
        if first is None or step < first.step:
            return ()
        if step == first.step:
            return first.replies
        self._reference = self._reference or read_reference(history.folder / REFERENCE_FILE)
        return tuple(self.survey.against(self._reference, model, self.generate, runtime))


@dataclass(frozen=True)
class TaskReading:
    rows: TaskRows
    options: Options
    name: ClassVar[str] = TASK

    def read(self, model: LanguageModel, step: int, history: History, runtime: Runtime) -> Measurement:
        """A row is right if greedy decoding gives its answer."""
        pairs = self.rows.pairs(replace(self.options, tokenizer=model.tokenizer).encoder(model.module))
        found = predict(
            model, pairs, lambda out: torch.stack([nll(out), out.greedy], 1), without_gradients(model, runtime)
        )
        if not found.isfinite().all():
            raise InputError("the model's loss on the task is not finite. Check its weights.")
        return Measurement(**of_rows(found[:, 0], found[:, 1].bool()))
