"""A plan's tasks, read, split and tokenised. All that can be refused without the weights is refused here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from wirework.assistant.defence.train_task import FEWEST, TrainTask
from wirework.data.example import Example, Task
from wirework.data.generated import TASKS
from wirework.data.load import load_task
from wirework.data.record import column_name
from wirework.errors import InputError, choose, option
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe
from wirework.model.configs import context_of
from wirework.model.load import Source, load_config
from wirework.papers.forgetting.plan import Plan, TaskPlan
from wirework.papers.forgetting.task_prompts import task_prompts
from wirework.papers.forgetting.toys import TOYS, toy_task
from wirework.papers.function_vectors.prompts import Prompts
from wirework.tracking.probes import make_probe

GENERATED_ROWS = 1000


@dataclass(frozen=True)
class MeasuredTask:
    """One task: the rows to learn, and the held-out rows that it is measured on."""

    train: TrainTask
    test: Task
    probe: Probe
    """A sample of `test`, for the circuit."""
    prompts: Prompts
    """Prompts made from the training rows, for the function vector."""
    learned: int
    """The milestone at which it has just been learned. Zero for what the model came with."""

    @classmethod
    def of(
        cls, train: TrainTask, test: Task, learned: int, by: str | None, source: Source, plan: Plan, options: Options
    ) -> "MeasuredTask":
        context = context_of(load_config(source))
        for row in test.examples:
            train.probe.encoder.alone(row)  # one that is too long is refused now, not after training
        sampled = replace(options, limit=plan.measure.probe_rows)
        probe = make_probe(source, test, train.metric, sampled, by, quiet=True)
        prompts = task_prompts(train, context, plan.defence.shots, plan.defence.prompts)
        return cls(train, test, probe, prompts, learned)

    @property
    def name(self) -> str:
        return self.train.name


@dataclass(frozen=True)
class Split:
    """A task's rows, divided into those to train on and those to hold out."""

    plan: TaskPlan
    train: Task
    test: Task
    notes: Sequence[str]


def split(tasks: Sequence[TaskPlan], folder: str, limit: int | None = None, encoding: str | None = None) -> list[Split]:
    """Split each task, in the same way for every seed. No task trains on a prompt that any task holds out."""
    parts = [_hold_out(task, folder, encoding) for task in tasks]
    held_out = {row.prompt for _, test in parts for row in test}
    splits = []
    for task, (rows, test) in zip(tasks, parts, strict=True):
        name = task.title
        train = [row for row in rows if row.prompt not in held_out]
        if min(len(train), len(test)) < FEWEST:
            raise InputError(
                f"{name} has {len(train)} rows to train on and {len(test)} to hold out. Each needs {FEWEST}."
            )
        notes = []
        if len(train) < len(rows):
            notes.append(f"{name}: {len(rows) - len(train)} rows repeat a held-out prompt, and are not trained on.")
        if task.rows and len(train) < min(task.rows, limit or task.rows):
            notes.append(f"{name}: there are {len(train):,} rows to train on, not the {task.rows:,} asked for.")
        if len(test) < task.test_rows and "test_rows" in task.model_fields_set:
            notes.append(f"{name}: there are {len(test):,} rows to hold out, not the {task.test_rows:,} asked for.")
        splits.append(Split(task, Task(name, tuple(train[: task.rows][:limit])), Task(name, tuple(test)), notes))
    return splits


def _hold_out(task: TaskPlan, folder: str, encoding: str | None) -> tuple[list[Example], list[Example]]:
    """Return the rows that a task could train on, and its test rows."""
    rows = _rows(task, task.data, folder, encoding)
    if task.test:
        return rows, _rows(task, task.test, folder, encoding)[: task.test_rows]
    count = min(task.test_rows, len(rows) // 2)
    return rows[count:], rows[:count]


def _rows(task: TaskPlan, data: str, folder: str, encoding: str | None) -> list[Example]:
    """Return the rows that pass the task's `only`, in a fixed random order."""
    if data.startswith("toy:"):
        choose(TOYS, data, "toy task")
        rows = toy_task(data).examples
    elif data in TASKS:
        rows = load_task(data, limit=(task.rows or GENERATED_ROWS) + task.test_rows).examples
    elif not folder or os.path.isabs(data):  # noqa: PTH117
        rows = load_task(data, columns=task.columns, encoding=encoding).examples
    else:
        path = Path(folder).expanduser() / data
        if not path.exists():
            raise InputError(
                f"There is no {data} in the folder {folder}. Say where the data are with {option('data')}."
            )
        rows = load_task(path, columns=task.columns, encoding=encoding).examples
    for column, value in task.only.items():
        rows = tuple(row for row in rows if row.columns.get(column_name(column)) == value)
        if not rows:
            raise InputError(f"{task.title}: no row of {data} has {value!r} in the column {column!r}.")
    return Random("held out").sample(rows, len(rows))
