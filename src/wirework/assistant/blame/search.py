"""A search from start to end: find the faults, load the fine-tune as a weight change, and rank the rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wirework.assistant.blame.faults import Faults, of_diff, of_prompts
from wirework.assistant.blame.ranking import TrainingRows, ranked
from wirework.assistant.blame.result import Blame
from wirework.assistant.diff import diff
from wirework.assistant.plan import Request
from wirework.assistant.repair.fine_tune import FineTune
from wirework.assistant.repair.rows import encoder_for, is_better_bare
from wirework.assistant.saved_run import SavedRun
from wirework.assistant.saved_snapshots import SavedSnapshots
from wirework.assistant.sentences import finding
from wirework.assistant.tolerances import Criteria
from wirework.data.numbered import NumberedRow
from wirework.data.prompts import PromptRow
from wirework.engine.metrics import METRICS
from wirework.engine.score import Score
from wirework.errors import InputError, warn
from wirework.inputs.task_rows import TaskRows
from wirework.model.saved import Saved
from wirework.runtime.runtime import Runtime

NO_FAULT = "the fine-tune already gives the better reply, so there is no fault to undo"


@dataclass(frozen=True)
class Search:
    run: SavedRun
    tuned: Saved
    sample: TaskRows
    disliked: Sequence[PromptRow]
    """The user's prompts. With none, the faults are the abilities that fell."""
    criteria: Criteria
    chat: bool | None
    scratch: Path

    def result(self, rows: Callable[[], Iterator[NumberedRow]], count: int, runtime: Runtime) -> Blame:
        """Every process makes this call. The main one alone asks for replies."""
        run, on_main, alone = self.run, runtime.processes.on_main, runtime.alone().unsaved()
        is_assistant, faults, verdict = on_main(lambda: self._checked(alone))
        made = {"model": run.last.name, "base": run.first.name, "data": self.sample.name, "rows": count}
        result = Blame(self.scratch, [], [], [], verdict, made)
        if not (faults or self.disliked):
            return result

        options = replace(run.options, tokenizer=run.options.tokenizer if run.has_given_tokenizer else None)
        scratch = self.scratch / str(runtime.processes.rank)
        backend, change = FineTune(
            self.tuned, run.first.on(run.base), options, is_assistant, self.chat, scratch, alone, run.traced(run.last)
        ).loaded()
        encoder = encoder_for(self.sample, backend.model, self.chat, options, alone)
        if not encoder.chat and options.bos and is_better_bare(self.sample, backend.model, options, alone):
            encoder = encoder_for(self.sample, backend.model, False, replace(options, bos=False), alone)
        backend = replace(backend, bos=bool(encoder.start))
        if self.disliked:
            faults = on_main(lambda: of_prompts(self.disliked, backend, change))
        undone, ranking, unscored = ranked(backend, change, faults, TrainingRows(rows, count, encoder), runtime)
        if self.disliked and not undone:
            raise InputError(f"To each of your prompts {NO_FAULT}. Give a better reply beside each, as its answer.")
        notes = [
            f"To the prompts of {name} {NO_FAULT}." for name in faults if name not in {one.ability for one in undone}
        ]
        if unscored:
            notes.append(f"Rows that have no reply that the model can read, and so no score: {unscored:,}.")
        return replace(result, faults=undone, ranking=ranking, made=made | {"notes": list(map(warn, notes))})

    def _checked(self, runtime: Runtime) -> tuple[bool, Faults, str | None]:
        """Return whether the model is an assistant, and unless the user gave prompts, its faults and the verdict."""
        request = Request(None, None, METRICS["nll"], None, True, False, self.chat, answers=self.sample.answers)
        plan = self.run.plan(request, Score.of(None, None), self.scratch / "snapshots", runtime)
        faults, verdict = {}, None
        if plan.suite and not self.disliked:
            saved = SavedSnapshots(self.run, plan, replace(self.criteria, unjudged=plan.unjudged))
            base, tuned = saved.compared(saved.of_base(), self.run.last)
            change = diff(base, tuned, saved.criteria)
            faults, verdict = of_diff(change, tuned, plan.suite), finding(change)
        self.run.let_go()
        return bool(plan.settings["assistant"]), faults, verdict
