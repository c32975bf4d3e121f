"""What can be measured of a model on a probe. docs/architecture.md says how to add a reading."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Protocol

import torch
from torch import Tensor

from wirework.data.example import Example
from wirework.data.tokens import Encoder, Pair, each_alone
from wirework.engine.budget import without_gradients
from wirework.engine.metrics import METRICS, Metric, Readout
from wirework.engine.predict import predict
from wirework.engine.score import Score
from wirework.errors import InputError, option
from wirework.inputs.probe import Probe
from wirework.model.anatomy import HookedModel
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime
from wirework.similarity.measure import Recipe, score_blocks, summarise
from wirework.tracking.accuracy import measure_accuracy

Figures = dict[str, Any]
"""Some fields of a `Measurement`. A `circuit` among them is stored in a file of its own."""
OF_CIRCUIT = ("stability", "overlap", "interval", "standard_error", "ceiling", "p_value")
"""The figures that only a circuit gives."""


@dataclass(frozen=True)
class ProbeAtStep:
    """One probe of one model at one step."""

    model: LanguageModel
    step: int
    name: str
    probe: Probe
    runtime: Runtime


class Reading(Protocol):
    """The monitor takes a list of these. Where two give the same figure, the later one's stands."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """What the run records of this reading, and holds a resumed run to."""
        return {}

    def read(self, at: ProbeAtStep) -> Figures:
        """Return this reading's figures. Every process makes this call."""


@dataclass(frozen=True)
class LossReading(Reading):
    """Reads each row's loss, and whether it is right. Any language model can give these."""

    metric: Metric = METRICS["nll"]

    def read(self, at: ProbeAtStep) -> Figures:
        def loss_and_correct(out: Readout) -> Tensor:  # (P, 2)
            return torch.stack([self.metric.loss(out), out.correct], 1)

        pairs = _metric_for(self.metric, at.probe).fit(at.probe.pairs)
        losses, correct = predict(at.model, pairs, loss_and_correct, without_gradients(at.model, at.runtime)).unbind(1)
        if not losses.isfinite().all():
            raise InputError(f"the model's loss on {at.name} is not finite. Check the model's weights and the metric.")
        return of_rows(losses, correct.bool()) | _preference(self.metric, at.probe, correct.bool())


@dataclass(frozen=True)
class CircuitReading(Reading):
    """Reads the probe's circuit and its stability. The same passes give all that `LossReading` does."""

    score: Score = field(default_factory=Score)
    metric: Metric = METRICS["nll"]

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.score.settings

    def read(self, at: ProbeAtStep) -> Figures:
        if not isinstance(at.model, HookedModel):
            raise InputError(f"its circuits cannot be read. Give {option('circuits', False)} and another folder.")
        model = at.model
        recipe = Recipe(_metric_for(self.metric, at.probe), at.probe.settings.get("by", "first-letter"), self.score)
        scored = score_blocks(model, at.probe, recipe, at.runtime)
        found = summarise(model, at.probe, recipe, scored, [])
        figures = {name: getattr(found, name) for name in (*OF_CIRCUIT, "circuit")}
        figures |= of_rows(scored.losses, scored.correct)
        return figures | _preference(self.metric, at.probe, scored.correct)


@dataclass(frozen=True)
class PreferenceReading(Reading):
    """Reads whether the model prefers each row's answer to a wrong one, where its accuracy does not say so."""

    metric: Metric = METRICS["nll"]

    def read(self, at: ProbeAtStep) -> Figures:
        pairs = with_rivals(at.probe.pairs)
        if _compares(self.metric, at.probe) or not pairs:
            return {}

        def prefers(out: Readout) -> Tensor:
            scores = out.answer_log_probs / out.answers.lengths.clamp(min=1)  # or a short answer would always win
            right, wrong = (scores.masked_fill(~own, -torch.inf).amax(1) for own in (out.answers.right, out.wrong))
            return right > wrong

        return {"prefers": tuple(predict(at.model, pairs, prefers, without_gradients(at.model, at.runtime)).tolist())}


class GenerationReading(Reading):
    """Reads the stability paper's accuracy: generate, then extract the answer."""

    def __init__(self, rows: Mapping[str, Sequence[Example]], encoder: Encoder) -> None:
        """Take the rows to grade for each probe, which may be more than it has. A row that is too long is refused."""
        self.rows = rows
        self.encoder = encoder
        self.pairs = {name: each_alone(map(encoder.alone, own)) for name, own in rows.items()}

    def read(self, at: ProbeAtStep) -> Figures:
        if not at.runtime.processes.is_main:  # only the main process's figures are kept
            return {}
        pairs = self.pairs[at.name]
        if all(len(answer) == 1 for pair in pairs for answer in pair.answers):  # then generating is one pass
            return {"right": tuple(predict(at.model, pairs, lambda out: out.greedy, at.runtime).tolist())}
        return {"right": measure_accuracy(at.model, self.encoder, self.rows[at.name], at.runtime).right}


def watched_readings(score: Score | None, metric: Metric) -> list[Reading]:
    """Return what `Monitor` and `watch` read of every probe. Without a score, they read no circuits."""
    return [CircuitReading(score, metric) if score else LossReading(metric), PreferenceReading(metric)]


def with_rivals(pairs: Sequence[Pair]) -> list[Pair]:
    """Return the rows with wrong answers. One with none takes the next other answer, or if all agree is left out."""
    found = []
    for place, pair in enumerate(pairs):
        later = (other.answers[:1] for other in chain(pairs[place:], pairs) if other.answers[0] not in pair.answers)
        if wrong := pair.wrong or next(later, ()):
            found.append(replace(pair, wrong=wrong))
    return found


def _metric_for(metric: Metric, probe: Probe) -> Metric:
    return replace(metric, reads_wrong=True) if probe.keeps_wrong else metric


def _compares(metric: Metric, probe: Probe) -> bool:
    """Return whether every row is judged against wrong answers, so that being right is preferring the right one."""
    return all(pair.wrong for pair in _metric_for(metric, probe).fit(probe.pairs))


def _preference(metric: Metric, probe: Probe, correct: Tensor) -> Figures:
    return {"prefers": tuple(correct.tolist())} if _compares(metric, probe) else {}


def of_rows(losses: Tensor, correct: Tensor) -> Figures:
    right = tuple(correct.tolist())
    rounded = tuple(float(f"{loss:.5g}") for loss in losses.tolist())
    return {"losses": rounded, "right": right, "likelihood_accuracy": sum(right) / len(right)}
