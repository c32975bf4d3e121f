"""The rows of one task, as training and the strategies use them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from wirework.data.example import Example, Task
from wirework.data.generated import generate as draw_rows
from wirework.data.tokens import Encoder, Pair, Tokens, each_alone
from wirework.engine.generate import generate
from wirework.engine.metrics import METRICS, Metric
from wirework.errors import InputError, Topic, topic_of
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe, prepare
from wirework.model.language_model import LanguageModel
from wirework.model.load import Source
from wirework.runtime.runtime import Runtime
from wirework.tracking.probes import ROWS, default_probes

NLL, CHOICE = METRICS["nll"], METRICS["choice"]
STAND_INS = 96
"""Rows of each default probe's kind to defend. `facts` has few more to give."""
FEWEST = 12
"""Rows that make two halves of two chunks each."""


@dataclass(frozen=True)
class TrainTask:
    """A task to learn or to defend, with every row tokenised."""

    name: str
    probe: Probe
    end: Tokens = ()
    """What is taught after each answer."""

    @classmethod
    def of(
        cls, name: str, source: Source, task: Task, options: Options, ended: bool = True, metric: Metric = NLL
    ) -> "TrainTask":
        """Tokenise a task's rows. With `ended`, the end token is taught after each answer."""
        options = replace(options, limit=None)
        probe = prepare(source, task, metric, options, quiet=True, partners=options.needs_anatomy)  # see `notes`
        stop = probe.encoder.tokenizer.eos_token_id
        return cls(name, probe, (stop,) if ended and stop is not None else ())

    @property
    def metric(self) -> Metric:
        """What its circuits are scored by. Training always teaches the answer itself."""
        return METRICS[self.probe.settings["metric"]]

    @property
    def notes(self) -> list[str]:
        """The notes on rows that were cut. That rows borrow their counterfactuals is no news in training."""
        return [f"{self.name}: {note}" for note in self.probe.notes if topic_of(note) != Topic.PAIRING]

    @property
    def pairs(self) -> Sequence[Pair]:
        """The rows in a seeded random order, so that the first few are a fair sample."""
        return self.probe.pairs

    def taught(self, pair: Pair) -> Pair:
        """Return a pair as it is trained on: its first answer, and then the end."""
        return Pair(pair.prompt, (pair.answers[0] + self.end,))


def default_tasks(model: LanguageModel, options: Options) -> tuple[list[tuple[TrainTask, Task]], list[str]]:
    """Return, for each of the monitor's default probes, other rows of its kind to defend and its own rows; and notes.

    All are labelled with what the model says now. The two never overlap, so the probe stays a fair test.
    """
    options = replace(options, tokenizer=model.tokenizer, limit=None)
    found, notes = [], []
    for name, probe in default_probes(model, NLL, options).items():
        drawn = draw_rows(name, ROWS + STAND_INS, options.seed)  # it begins with the probe's rows
        rows = _with_own_answers(model, probe.encoder, drawn, options.runtime)
        watched = tuple(row for row in rows[:ROWS] if row.answers[0])
        defended = tuple(row for row in rows[ROWS:] if row.answers[0])
        has_enough = min(len(watched), len(defended)) >= FEWEST
        if has_enough:
            train = TrainTask.of(name, model.module, Task(name, defended), options, ended=False)
            found.append((train, Task(name, watched)))
        blanks = len(rows) - len(watched) - len(defended)
        if blanks:
            fate = "Those rows are left out" if has_enough else "It is not defended"
            notes.append(f"The model writes only blanks on {blanks} of {len(rows)} rows of {name}. {fate}.")
    if not found:
        raise InputError(f"{model.name} writes only blanks on the built-in tasks. Give rows of your own to defend.")
    return found, notes


def _with_own_answers(
    model: LanguageModel, encoder: Encoder, rows: Sequence[Example], runtime: Runtime
) -> list[Example]:
    """Return the rows with what the model writes in the place of their answers."""
    pairs = each_alone(map(encoder.alone, rows))
    texts = generate(model, pairs, max(len(pair.answers[0]) for pair in pairs), runtime)
    return [replace(row, answers=(text.rstrip(),), wrong=(), choices=()) for row, text in zip(rows, texts, strict=True)]
