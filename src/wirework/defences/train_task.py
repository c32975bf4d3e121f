"""The rows of one task, as training and the strategies use them."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

from wirework.data.example import Task
from wirework.data.generated import generate as draw_rows
from wirework.data.tokens import MAX_TOKENS, Pair, Tokens
from wirework.engine.generate import generate
from wirework.engine.metrics import METRICS
from wirework.errors import InputError, Topic, topic_of
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe, prepare
from wirework.inputs.watched_probes import ROWS, default_probes
from wirework.model.language_model import LanguageModel
from wirework.model.load import Source
from wirework.vectors.prompts import Prompts, in_context

NLL = METRICS["nll"]
STAND_INS = 96
"""Rows of each default probe's kind to defend. `facts` has few more to give."""
FEWEST = 12
"""Rows that make two halves of two chunks each."""


@dataclass(frozen=True)
class TrainTask:
    name: str
    probe: Probe
    end: Tokens = ()
    """What is taught after each answer."""

    @classmethod
    def of(cls, name: str, source: Source, task: Task, options: Options, ended: bool = True) -> "TrainTask":
        probe = prepare(source, task, NLL, replace(options, limit=None), quiet=True)  # see `notes`
        stop = probe.encoder.tokenizer.eos_token_id
        return cls(name, probe, (stop,) if ended and stop is not None else ())

    @property
    def notes(self) -> list[str]:
        """The notes on rows that were cut. That rows borrow their counterfactuals is no news in training."""
        return [f"{self.name}: {note}" for note in self.probe.notes if topic_of(note) != Topic.COUNTERFACTUALS]

    @property
    def pairs(self) -> Sequence[Pair]:
        """In a seeded random order, so that the first few are a fair sample."""
        return self.probe.pairs

    def in_context(self, model_context: int, shots: int, count: int) -> Prompts:
        """Prompts for its function vector. Each row shown adds its own allowance of tokens, up to MAX_TOKENS."""
        if len(self.pairs) <= shots:
            raise InputError(
                f"{self.name} has {len(self.pairs)} rows, too few for prompts of {shots} shots. Lower shots."
            )
        encoder = copy(self.probe.encoder)
        encoder.max_tokens = max(min((shots + 1) * encoder.max_tokens, MAX_TOKENS, model_context), encoder.max_tokens)
        return in_context(encoder, self.probe.task.examples, shots, count, 0)

    def taught(self, pair: Pair) -> Pair:
        return Pair(pair.prompt, (pair.answers[0] + self.end,))


def default_tasks(model: LanguageModel, options: Options) -> tuple[list[tuple[TrainTask, Task]], list[str]]:
    """For each of the monitor's default probes, other rows of its kind to defend, and its own rows; and notes.

    All are labelled with what the model says now. The two never overlap, so the probe stays a fair test.
    """
    options, found, notes = replace(options, tokenizer=model.tokenizer, limit=None), [], []
    for name, probe in default_probes(model, NLL, options).items():
        rows = draw_rows(name, ROWS + STAND_INS, options.seed)  # it begins with the probe's rows
        pairs = [replace(probe.encoder.alone(row), chunk=n) for n, row in enumerate(rows)]
        said = generate(model, pairs, max(len(pair.answers[0]) for pair in pairs), options.runtime)
        own = [
            replace(row, answers=(text.rstrip(),), wrong=(), choices=()) for row, text in zip(rows, said, strict=True)
        ]
        watched, defended = (tuple(row for row in part if row.answers[0]) for part in (own[:ROWS], own[ROWS:]))
        if enough := min(len(watched), len(defended)) >= FEWEST:
            found.append((TrainTask.of(name, model.module, Task(name, defended), options, False), Task(name, watched)))
        if blank := len(rows) - len(watched) - len(defended):
            fate = "Those rows are left out" if enough else "It is not defended"
            notes.append(f"The model writes only blanks on {blank} of {len(rows)} rows of {name}. {fate}.")
    if not found:
        raise InputError(f"{model.name} writes only blanks on the built-in tasks. Give rows of your own to defend.")
    return found, notes
