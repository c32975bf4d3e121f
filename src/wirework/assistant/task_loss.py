"""How a model does on the rows of the task that is being learned, by their likelihood."""

from dataclasses import dataclass, replace

import torch

from wirework.engine.budget import without_gradients
from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.errors import InputError
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime
from wirework.tracking.measurement import Measurement
from wirework.tracking.readings import of_rows


@dataclass(frozen=True)
class TaskLoss:
    rows: TaskRows
    options: Options

    def read(self, model: LanguageModel, runtime: Runtime) -> Measurement:
        """A row is right if greedy decoding gives its answer."""
        pairs, _ = self.rows.encoded(replace(self.options, tokenizer=model.tokenizer).encoder(model.module))
        found = predict(
            model, pairs, lambda out: torch.stack([nll(out), out.greedy], 1), without_gradients(model, runtime)
        )
        if not found.isfinite().all():
            raise InputError("the model's loss on the task is not finite. Check its weights.")
        return Measurement(**of_rows(found[:, 0], found[:, 1].bool()))
