"""The config of a forgetting run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from wirework.assistant.defence.strategy import Settings
from wirework.engine.score import Score
from wirework.errors import choose
from wirework.inputs.config import Count, Location, Scoring, Section
from wirework.papers.config import Training
from wirework.papers.forgetting.strategies import MATCHED, STRATEGIES
from wirework.papers.grok_config import ModelTable


class TaskPlan(Section):
    """One `[[tasks]]` table."""

    data: Location
    name: str = ""
    test: Location | None = None
    """Without it, `test_rows` are held out of `data`."""
    rows: Count | None = None
    test_rows: int = Field(default=200, ge=12)
    only: dict[str, str] = Field(default_factory=dict)
    """Keep the rows whose columns have these values."""
    columns: dict[str, str] = Field(default_factory=dict)
    by: str = "split-half"
    max_tokens: int | None = Field(default=None, ge=2)
    known: bool = False
    """The model came with this task: it is measured and defended from the start, and never trained on."""
    choice: bool = False
    """Score it by choice between each row's right and wrong answers, so that the answer's format plays no part."""

    @property
    def title(self) -> str:
        return self.name or Path(self.data).name.partition(".")[0] or self.data


class Measure(Scoring):
    """The `[measure]` table."""

    every: int = Field(default=200, ge=0)
    """Steps between the monitor's measurements within a task. Zero turns it off."""
    probe_rows: int = Field(default=64, ge=12)


class Plan(Section):
    """The whole config."""

    model: ModelTable
    tasks: list[TaskPlan] = Field(min_length=1)
    data: Location = ""
    """The folder that the tasks' files are in."""
    limit: int | None = Field(default=None, ge=12)
    """The most rows of any task to train on."""
    reverse: bool = False
    protect: bool = False
    """Whether the monitor's default probes count as tasks that were learned before the first."""
    strategies: list[str] = Field(["none"], min_length=1)
    seeds: list[Annotated[int, Field(ge=0, lt=2**20)]] = Field([0], min_length=1)
    keep_models: bool = True
    max_tokens: int | None = Field(default=None, ge=2)
    bos: bool = True
    chat: bool = False
    training: Training = Training()
    defence: Settings = Settings()
    measure: Measure = Measure()

    @field_validator("strategies")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        for name in names:
            choose(STRATEGIES, name, "strategy")
        return names

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not self.model.name and (self.protect or self.training.lora):
            raise ValueError("protect and LoRA need a pretrained model, and this one starts from scratch.")
        if not self.model.name and any(task.known for task in self.tasks):
            raise ValueError("a known task needs a pretrained model, and this one starts from scratch.")
        if all(task.known for task in self.tasks):
            raise ValueError("every task is known, so there is nothing to train on.")
        if len(self.tasks) < 2 and not self.protect:
            raise ValueError("one task leaves nothing to forget. Add another, or set protect = true.")
        titles = [task.title for task in self.tasks]
        _require_distinct("tasks", titles, "Give each task a name.")
        _require_distinct("strategies", self.strategies)
        _require_distinct("seeds", self.seeds)
        return self

    @property
    def tasks_in_order(self) -> list[TaskPlan]:
        """The known tasks, and then the others as they are learned."""
        trained = [task for task in self.tasks if not task.known]
        if self.reverse:
            trained.reverse()
        return [task for task in self.tasks if task.known] + trained

    @property
    def score(self) -> Score:
        """How the readings score edges."""
        return Score.of(self.measure.method, self.measure.steps)

    def scored_by(self, score: Score) -> "Plan":
        """Return the plan with this score for its readings, and for its defences unless they name their own."""
        changed: dict[str, Section] = {"measure": self.measure.model_copy(update=score.settings)}
        if self.defence.method is None and self.defence.steps is None:
            changed["defence"] = self.defence.model_copy(update=score.settings)
        return self.model_copy(update=changed)

    @property
    def running_order(self) -> list[str]:
        """The strategies in the order in which they run. One that matches another's buffer comes after it."""
        return sorted(self.strategies, key=lambda name: name in MATCHED)


def _require_distinct(key: str, values: Sequence[object], advice: str = "") -> None:
    repeated = [value for value in values if values.count(value) > 1]
    if repeated:
        raise ValueError(f"{key} has {repeated[0]!r} twice. {advice}".strip())
