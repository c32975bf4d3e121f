"""Load a fine-tune as a weight change, try the candidates on it, and write the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wirework.assistant.local_model import LocalModel, is_assistant
from wirework.assistant.location import Location
from wirework.assistant.repair import rows
from wirework.assistant.repair.candidates import WITH_ROWS, WITHOUT_ROWS
from wirework.assistant.repair.locate import TEXTS, locate
from wirework.assistant.repair.problem import RepairProblem, Trial
from wirework.assistant.repair.scores import TaskScore, task_score
from wirework.data.tokens import Encoder, Pair
from wirework.engine.divergence import Texts
from wirework.errors import InputError, warn
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows
from wirework.model.change.saving import save_model
from wirework.model.change.weight_change import WeightChange, load_change
from wirework.model.language_model import LanguageModel
from wirework.model.load import load_tokenizer
from wirework.model.saved import Saved
from wirework.runtime.runtime import Runtime
from wirework.tracking.anatomy import with_anatomy

WORTH_WRITING = 0.1
"""A repair helps if it undoes this share of the damage."""


@dataclass(frozen=True)
class Found:
    trials: list[Trial]
    chosen: Trial | None
    reported: list[Pair]
    """The task's rows that chose nothing."""
    task: list[TaskScore]
    """How the base and the fine-tune do on those."""
    location: Location | None


@dataclass(frozen=True)
class FineTune:
    tuned: Saved
    base: Saved
    options: Options
    chat: bool | None
    """Whether the task's rows go in the chat template, if that is known."""
    scratch: Path
    runtime: Runtime
    notes: list[str] = field(default_factory=list)

    def locate(self, task: TaskRows | None) -> Location:
        model, change = self._loaded()
        general = self._general(model, change, 0, TEXTS).choose
        texts = self._learned(model, change, [replace(task, examples=task.examples[:TEXTS])])[0] if task else None
        return locate(model, change, general, texts, self.options.seed, self.runtime)

    def repair(
        self, parts: Sequence[TaskRows], protect: TaskRows | None, tolerance: float, locates: bool, out: Path
    ) -> Found:
        """Write the best repair into `out`, if any helps. `parts` are the task's rows to fit, choose and report on."""
        model, change = self._loaded()
        options, runtime = self.options, self.runtime
        general = self._general(model, change, rows.TO_FIT if parts else 0, rows.TO_CHOOSE)
        if protect:
            encoder = rows.encoder_for(protect, model, self.chat, options, runtime)
            general = rows.with_protected(general, model, self._pairs(protect, encoder), runtime)
        task, reported, scores = None, [], []
        if parts:
            fit, choose, report = self._learned(model, change, parts)
            task, reported = rows.Split(fit, choose), list(report.pairs)
            for share in (0, 1):
                change.scale(share)
                scores.append(task_score(model, reported, runtime))
            if scores[1].loss >= scores[0].loss:
                raise InputError(
                    f"{self.tuned.name} does no better than its base on {parts[0].name}. Give its own task."
                )
        problem = RepairProblem(model, change, general, task, tolerance, options.seed, self.scratch, runtime)
        for candidate in WITH_ROWS if task else WITHOUT_ROWS:
            candidate(problem)
        location = None
        if locates:
            location = locate(model, change, general.choose, task.choose if task else None, options.seed, runtime)
        chosen = problem.best
        if chosen is None or chosen.damage > (1 - WORTH_WRITING) * problem.trials[1].damage:
            return Found(problem.trials, None, reported, scores, location)
        problem.restore(chosen)
        save_model(change, self.tuned, model.tokenizer, self.scratch, out)
        return Found(problem.trials, chosen, reported, scores, location)

    def _loaded(self) -> tuple[LanguageModel, WeightChange]:
        options = self.options
        change = load_change(self.tuned, self.base, self.scratch, options.runtime.device, options.dtype)
        if not change.parts:
            raise InputError(f"{self.tuned.name} has the same weights as {self.base.name}.")
        change.module.requires_grad_(False)
        model = LanguageModel(change.module, options.tokenizer or load_tokenizer(self.tuned), self.tuned.name)
        return with_anatomy(model, options, False, may_be_patched=False)[0], change

    def _general(self, model: LanguageModel, change: WeightChange, to_fit: int, to_choose: int) -> rows.Split:
        """Set the weights to the base's, and let it write."""
        change.scale(0)
        backend = LocalModel(
            model, self.chat is not False and is_assistant(model, self.runtime), self.options.max_tokens
        )
        return rows.general_texts(backend, (to_fit, to_choose), self.options.seed, self.runtime)

    def _learned(self, model: LanguageModel, change: WeightChange, parts: Sequence[TaskRows]) -> list[Texts]:
        change.scale(1)
        encoder = rows.encoder_for(parts[0], model, self.chat, self.options, self.runtime)
        return [rows.as_learned(model, self._pairs(part, encoder), encoder, self.runtime) for part in parts]

    def _pairs(self, given: TaskRows, encoder: Encoder) -> list[Pair]:
        pairs, causes = rows.fitting(given, encoder)
        if causes:
            self.notes.append(warn(f"Rows that are left out: {len(causes)}. The first is {causes[0]}"))
        return pairs
