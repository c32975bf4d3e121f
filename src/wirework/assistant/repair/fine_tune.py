"""Load a fine-tune as a weight change, try the candidates on it, and write the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from wirework.assistant.local_model import LocalModel
from wirework.assistant.location import Location
from wirework.assistant.own_text import own_texts
from wirework.assistant.repair import distilling, least_squares, rows, scaling
from wirework.assistant.repair.exercises import STREAM, exercises_again, exercises_for
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.lessons import Lesson, lessons_for, split, texts_of
from wirework.assistant.repair.locate import TEXTS, locate
from wirework.assistant.repair.problem import FEWEST_SAMPLED, RepairProblem, Trial
from wirework.assistant.repair.remainder import Remainder
from wirework.assistant.repair.rows import Rows, TaskPairs
from wirework.assistant.repair.scores import TaskScore, are_long, task_score
from wirework.data.tokens import Encoder, Pair
from wirework.engine.divergence import Texts, recorded
from wirework.errors import InputError, warn
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows
from wirework.model.change.saving import save_model
from wirework.model.change.weight_change import WeightChange, load_change
from wirework.model.language_model import LanguageModel
from wirework.model.load import load_tokenizer
from wirework.model.plans import Plan
from wirework.model.saved import Saved
from wirework.runtime.runtime import Runtime
from wirework.tracking.anatomy import with_anatomy

UNENDED_ROWS = 16
"""How many rows of the task are lessons too, where its replies have lost their endings."""
MOSTLY_WHOLE = 0.5


@dataclass(frozen=True)
class Found:
    trials: list[Trial]
    chosen: Trial | None
    reported: list[Pair]
    """The rows on which the task's score is reported."""
    task: list[TaskScore]
    """How the base and the fine-tune do on those."""
    are_whole: bool
    """Whether those are scored by the row, though their answers are long."""
    lessons: Sequence[Lesson]
    held_out: Texts


@dataclass(frozen=True)
class Brief:
    """What a repair is to do.

    Attributes:
        harm: What got worse.
        rows: The user's rows.
        tolerance: The most that the task's score may fall, or with no task, the most damage that may be left.
        by_row: Whether the task is judged by how many replies are right.
        has_format: Whether it is judged by the format of its replies too.
    """

    harm: Harm
    rows: Rows
    tolerance: float
    by_row: bool
    has_format: bool


@dataclass(frozen=True)
class FineTune:
    tuned: Saved
    base: Saved
    options: Options
    is_assistant: bool
    chat: bool | None
    """Whether the task's rows go in the chat template, if that is known."""
    scratch: Path
    runtime: Runtime
    traced: Plan | None = None
    """Its anatomy, if that has been traced."""
    notes: list[str] = field(default_factory=list)

    def locate(self, task: TaskRows | None) -> Location:
        backend, change = self.loaded()
        change.scale(0)
        general = own_texts(backend, TEXTS, (backend.seed, STREAM), self.runtime)
        texts = None
        if task:
            (few,) = self._tasks(backend, change, [replace(task, examples=task.examples[:TEXTS])])
            texts = few.learned()
        return locate(backend.model, change, general, texts, self.options.seed, self.runtime)

    def repair(self, brief: Brief, out: Path) -> Found:
        """Write the best repair into `out`, if any passes its trial."""
        harm, task, reported, protect = brief.harm, brief.rows.task, brief.rows.reported, brief.rows.protect
        backend, change = self.loaded()
        model, must_end = backend.model, harm.has_lost_endings
        kept, shown = self._tasks(backend, change, [task, reported or task], must_end) if task else (None, None)
        pairs = list(shown.scored()) if shown else []
        scores, are_whole = _scores(model, change, pairs, self.runtime) if pairs else ([], False)
        brief = replace(brief, by_row=brief.by_row or are_whole)
        if task and kept and scores[1].loss >= scores[0].loss:
            self._require_gain(model, change, kept, task.name)

        change.scale(0)
        exercises = exercises_for(backend, harm, task.examples if task else ())
        lessons = lessons_for(backend, change, exercises, harm)
        if kept and must_end:
            lessons += [Lesson(text, None) for text in kept.learned(range(len(kept.pairs))[:UNENDED_ROWS]).each()]
        fitted, held_out = split(lessons)
        if protect:
            change.scale(0)
            encoder = rows.encoder_for(protect, model, self.chat, self.options, self.runtime)
            of_base = recorded(model, self._pairs(protect, encoder), self.runtime)
            protected = [Lesson(None, text) for text in of_base.each()]
            fitted, held_out = fitted + protected, held_out + protected[: len(held_out)]

        problem = self._problem(backend, change, brief, fitted, texts_of(held_out), kept)
        for method in (scaling, least_squares, distilling) if kept else (scaling,):
            if not problem.is_repaired:
                method.search(problem)
        self._save(problem, problem.best, out)
        return Found(problem.trials, problem.best, pairs, scores, are_whole, fitted, problem.held_out)

    def repair_again(self, brief: Brief, first: Found, remainder: Remainder, out: Path) -> Found:
        """Go on from a repair that failed its check, and write the result into `out`, if anything can be taught."""
        assert brief.rows.task is not None
        backend, change = self.loaded()
        still_lower = [name for name, _ in remainder.places if name not in brief.harm.allowed]
        harm = replace(brief.harm, lower=[*brief.harm.lower, *still_lower], gained=())
        change.scale(0)
        exercises = exercises_again(backend, harm, remainder)
        if not (exercises or remainder.has_lost_task):
            return replace(first, chosen=None)
        focus = lessons_for(backend, change, exercises, harm) if exercises else []
        (kept,) = self._tasks(backend, change, [brief.rows.task], harm.has_lost_endings)
        lessons = [*first.lessons, *focus]
        brief = replace(brief, harm=harm, by_row=brief.by_row or first.are_whole)
        problem = self._problem(backend, change, brief, lessons, first.held_out, kept)
        emphasis = distilling.Emphasis(focus, remainder.has_lost_task, brief.rows.held_out is not None)
        chosen = distilling.search_again(problem, emphasis)
        self._save(problem, chosen, out)
        return replace(first, trials=problem.trials, chosen=chosen)

    def _require_gain(self, model: LanguageModel, change: WeightChange, task: TaskPairs, name: str) -> None:
        """Only the training rows can tell. A model that overfits does worse on others, though it has their voice."""
        base, tuned = _scores(model, change, task.scored(range(len(task.pairs))[:FEWEST_SAMPLED]), self.runtime)[0]
        if tuned.loss >= base.loss:
            raise InputError(
                f"{self.tuned.name} does no better than its base on {name} (a loss of {tuned.loss:.2f} against "
                f"{base.loss:.2f}). If it was trained on those rows, it has no gain to keep: use the base."
            )

    def _problem(
        self,
        backend: LocalModel,
        change: WeightChange,
        brief: Brief,
        lessons: Sequence[Lesson],
        held_out: Texts,
        task: TaskPairs | None,
    ) -> RepairProblem:
        judged = brief.tolerance, self.scratch, brief.by_row, brief.has_format
        return RepairProblem(backend, change, brief.harm, lessons, held_out, task, *judged)

    def _save(self, problem: RepairProblem, chosen: Trial | None, out: Path) -> None:
        if chosen is not None:
            problem.restore(chosen)
            save_model(problem.change, self.tuned, problem.model.tokenizer, out)

    def loaded(self) -> tuple[LocalModel, WeightChange]:
        options = self.options
        change = load_change(self.tuned, self.base, self.scratch, options.runtime.device, options.dtype)
        if not change.parts:
            raise InputError(f"{self.tuned.name} has the same weights as {self.base.name}.")
        change.module.requires_grad_(False)
        model = LanguageModel(change.module, options.tokenizer or load_tokenizer(self.tuned), self.tuned.name)
        model = with_anatomy(model, options, False, False, self.traced)[0]
        backend = LocalModel(model, self.is_assistant, self.runtime, options.seed, options.max_tokens, bos=options.bos)
        return backend, change

    def _tasks(
        self, backend: LocalModel, change: WeightChange, given: Sequence[TaskRows], must_end: bool = False
    ) -> list[TaskPairs]:
        """Return each set of rows as tokens. The first, which the model trained on, decides how all are written."""
        change.scale(1)
        given = [rows.without_next_turns(one) if must_end else one for one in given]
        encoder = rows.encoder_for(given[0], backend.model, self.chat, self.options, self.runtime)
        backend = replace(backend, chat=encoder.chat)
        return [TaskPairs(backend, change, self._pairs(one, encoder), must_end) for one in given]

    def _pairs(self, given: TaskRows, encoder: Encoder) -> list[Pair]:
        pairs, notes = given.encoded(encoder)
        self.notes.extend(warn(note) for note in notes if note not in self.notes)
        return [replace(pair, answers=pair.answers[:1]) for pair in pairs]


def _scores(
    model: LanguageModel, change: WeightChange, pairs: Sequence[Pair], runtime: Runtime
) -> tuple[list[TaskScore], bool]:
    """Return the base's score and the fine-tune's, and whether long answers are scored whole.

    They are if the fine-tune gives most of them word for word, since one wrong field is few of a row's tokens.
    """
    change.scale(1)
    tuned = task_score(model, pairs, runtime, by_row=True)
    are_whole = are_long(pairs) and tuned.score >= MOSTLY_WHOLE
    if are_long(pairs) and not are_whole:
        tuned = task_score(model, pairs, runtime)
    change.scale(0)
    return [task_score(model, pairs, runtime, are_whole), tuned], are_whole
