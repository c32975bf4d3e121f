"""Where candidates are tried: each sets the weights, and is measured on held-out text. A stopped search goes on."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from math import isfinite
from pathlib import Path

from wirework.assistant.local_model import LocalModel
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.lessons import Lesson
from wirework.assistant.repair.rows import TaskPairs
from wirework.assistant.repair.scores import TaskScore, are_long, damage, task_score
from wirework.data.tokens import Pair
from wirework.engine.divergence import Texts
from wirework.model.change.weight_change import WeightChange
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime
from wirework.store.atomic import write_json
from wirework.store.run import read_json

BASE, TUNED, AGAIN = "base", "fine-tune", "second try"
SHOWN_AS = {"formula": "least squares"}
"""What a person is shown of a candidate whose name in the JSON is not the field's own."""
SAMPLED_TOKENS, FEWEST_SAMPLED = 2000, 24
"""A trial is scored on as many of the task's rows as have this many tokens, and on at least this many rows."""
OFTEN_WHOLE = 0.2
"""Long answers that can be checked are scored whole if the fine-tune gives this share of them word for word."""
REPAIRED, MOST_LEFT = 0.95, 0.02
"""Once this share of the damage is undone, and no more than these nats a token are left, no more is tried."""


@dataclass(frozen=True)
class Trial:
    """One candidate at one strength, on the held-out texts and a sample of the task's rows.

    Attributes:
        candidate: Its name.
        strength: Its setting, whose meaning is the candidate's own.
        damage: The divergence from the teacher of each text, which is the base unless the fine-tune's reply was sound.
        size: The norm of the weight change that is left.
        score: The task's score, if there is a task.
        loss: The task's loss.
        passes: Whether it keeps the task. With no task, whether its damage is small enough.
    """

    candidate: str
    strength: float
    damage: float
    size: float
    score: float | None
    loss: float | None
    passes: bool

    @property
    def name(self) -> str:
        return SHOWN_AS.get(self.candidate, self.candidate)


@dataclass
class RepairProblem:
    backend: LocalModel
    change: WeightChange
    harm: Harm
    lessons: Sequence[Lesson]
    held_out: Texts
    """The lessons by which damage is measured, and which nothing is fitted to."""
    task: TaskPairs | None
    tolerance: float
    """The most that the task's score may fall, or with no task, the most damage that may be left."""
    scratch: Path
    by_row: bool = False
    """Whether the verdict counts right replies. Then trials do so, since one wrong field is few of a row's tokens."""
    has_format: bool = False
    """Whether the verdict will see a reply leave the task's format, so that a trial need not show it by its loss."""
    trials: list[Trial] = field(default_factory=list)
    sample: Sequence[Pair] = field(default=(), init=False)
    """The rows that trials are scored on. They are the last, since the first are those that are reported."""

    def __post_init__(self) -> None:
        if self.task:
            count = max(int(SAMPLED_TOKENS / self.task.typical_length), FEWEST_SAMPLED)
            self.sample = self.task.scored(range(len(self.task.pairs))[-count:])
            if self.by_row and are_long(self.sample):
                self.by_row = task_score(self.model, self.sample, self.runtime, by_row=True).score >= OFTEN_WHOLE
        if self._ledger.exists():
            self.trials = [Trial(**stored) for stored in read_json(self._ledger)]
        self.attempt(BASE, 0, lambda: self.change.scale(0))
        self.attempt(TUNED, 1, lambda: self.change.scale(1))

    @property
    def model(self) -> LanguageModel:
        return self.backend.model

    @property
    def runtime(self) -> Runtime:
        return self.backend.runtime

    @property
    def best(self) -> Trial | None:
        """Of the first try's repairs that pass, the least damaged; or with no task, the one that changes least."""
        passing = [one for one in self.trials[2:] if one.passes and one.candidate != AGAIN]
        return min(passing, key=lambda one: one.damage if self.task else -one.size, default=None)

    @property
    def is_repaired(self) -> bool:
        return self.best is not None and self.best.damage <= min((1 - REPAIRED) * self.trials[1].damage, MOST_LEFT)

    @property
    def to_borrow(self) -> list[str]:
        """The prompts near the task, if it is the values in a request that tell it from them."""
        if not (self.harm.scope and self.harm.scope.values.needed):
            return []
        return [one.exercise.prompt.text for one in self.lessons if one.exercise and one.is_near]

    def attempt(self, candidate: str, strength: float, apply: Callable[[], None], keep: bool = False) -> Trial:
        """Set the weights and measure them, unless that was done. With `keep`, the next two may `restore` it."""
        for trial in self.trials:
            if (trial.candidate, trial.strength) == (candidate, strength):
                return trial
        label = f"Trying {SHOWN_AS.get(candidate, candidate)} at {strength:g}"
        self.runtime.progress(label, 0, 1)
        apply()
        trial = self._measured(candidate, strength)
        self.trials.append(trial)
        if keep or trial is self.best:
            self.change.save_state(self._state(trial))
        write_json(self._ledger, [asdict(one) for one in self.trials])
        for old in self.trials[:-2]:
            if old is not self.best:
                self._state(old).unlink(missing_ok=True)
        self.runtime.progress(label, 1, 1)
        return trial

    def restore(self, trial: Trial) -> None:
        if trial.candidate == TUNED:
            self.change.scale(1)
        else:
            self.change.load_state(self._state(trial))

    def _measured(self, candidate: str, strength: float) -> Trial:
        """A trial whose output is not finite is given the fine-tune's damage, and fails."""
        quiet = self.runtime.quiet()
        harm, size = damage(self.model, self.held_out, quiet), self.change.size()
        if not isfinite(harm + size):
            return Trial(candidate, strength, self.trials[1].damage, self.trials[1].size, None, None, False)
        if self.task is None:
            return Trial(candidate, strength, harm, size, None, None, harm <= self.tolerance)
        found = task_score(self.model, self.sample, quiet, self.by_row)
        ends = [TaskScore([one.score or 0], [one.loss or 0]) for one in self.trials[:2]]
        passes = (
            found.keeps(ends[0], ends[1], self.tolerance, self.has_format) if len(ends) == 2 else candidate == TUNED
        )
        return Trial(candidate, strength, harm, size, found.score, found.loss, passes)

    @property
    def _ledger(self) -> Path:
        return self.scratch / "trials.json"

    def _state(self, trial: Trial) -> Path:
        return self.scratch / f"{self.trials.index(trial)}.safetensors"
