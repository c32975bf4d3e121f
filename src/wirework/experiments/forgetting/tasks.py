"""A plan's tasks, read, split and tokenised. All that can be refused without the weights is refused here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from wirework.data.example import Example, Task
from wirework.data.generated import TASKS
from wirework.data.load import load_task
from wirework.data.record import column_name
from wirework.defences.train_task import FEWEST, NLL, TrainTask
from wirework.errors import InputError, choose, option
from wirework.experiments.forgetting.plan import Plan, TaskPlan
from wirework.experiments.forgetting.toys import TOYS, toy_task
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe
from wirework.inputs.watched_probes import make_probe
from wirework.model.configs import context_of
from wirework.model.load import Source, load_config
from wirework.vectors.prompts import Prompts

GENERATED_ROWS = 1000


@dataclass(frozen=True)
class MeasuredTask:
    """One task: the rows to learn, and the held-out rows that it is measured on."""

    train: TrainTask
    test: Task
    probe: Probe
    """A sample of `test`, for the circuit."""
    prompts: Prompts
    """From the training rows, for the function vector."""
    learned: int
    """The milestone at which it has just been learned. Zero for what the model came with."""

    @classmethod
    def of(
        cls, train: TrainTask, test: Task, learned: int, by: str | None, source: Source, plan: Plan, options: Options
    ) -> "MeasuredTask":
        encoder, context = train.probe.encoder, context_of(load_config(source, options.family))
        for row in test.examples:
            encoder.alone(row)  # one that is too long is refused now, not after training
        probe = make_probe(source, test, NLL, replace(options, limit=plan.measure.probe_rows), by, quiet=True)
        prompts = train.in_context(context, plan.defence.shots, plan.defence.prompts)
        return cls(train, test, probe, prompts, learned)

    @property
    def name(self) -> str:
        return self.train.name


@dataclass(frozen=True)
class Split:
    plan: TaskPlan
    train: Task
    test: Task
    notes: Sequence[str]


def split(tasks: Sequence[TaskPlan], folder: str, limit: int | None = None) -> list[Split]:
    """The same for every seed. No task trains on a prompt that any task holds out."""
    parts = []
    for task in tasks:
        rows = _rows(task, task.data, folder)
        held = 0 if task.test else min(task.test_rows, len(rows) // 2)
        parts.append(
            (task, rows[held:], _rows(task, task.test, folder)[: task.test_rows] if task.test else rows[:held])
        )
    hidden, splits = {row.prompt for *_, test in parts for row in test}, []
    for task, rows, test in parts:
        name, notes, train = task.title, [], [row for row in rows if row.prompt not in hidden]
        if min(len(train), len(test)) < FEWEST:
            raise InputError(
                f"{name} has {len(train)} rows to train on and {len(test)} to hold out. Each needs {FEWEST}."
            )
        if len(train) < len(rows):
            notes.append(f"{name}: {len(rows) - len(train)} rows repeat a held-out prompt, and are not trained on.")
        if task.rows and len(train) < min(task.rows, limit or task.rows):
            notes.append(f"{name}: there are {len(train):,} rows to train on, not the {task.rows:,} asked for.")
        if len(test) < task.test_rows and "test_rows" in task.model_fields_set:
            notes.append(f"{name}: there are {len(test):,} rows to hold out, not the {task.test_rows:,} asked for.")
        splits.append(Split(task, Task(name, tuple(train[: task.rows][:limit])), Task(name, tuple(test)), notes))
    return splits


def _rows(task: TaskPlan, data: str, folder: str) -> list[Example]:
    """In a fixed random order."""
    if data.startswith("toy:"):
        choose(TOYS, data, "toy task")
        rows = toy_task(data).examples
    elif data in TASKS:
        rows = load_task(data, limit=(task.rows or GENERATED_ROWS) + task.test_rows).examples
    elif not folder or os.path.isabs(data):  # noqa: PTH117
        rows = load_task(data, columns=task.columns).examples
    elif (path := Path(folder).expanduser() / data).exists():
        rows = load_task(path, columns=task.columns).examples
    else:
        raise InputError(f"There is no {data} in the folder {folder}. Say where the data are with {option('data')}.")
    for column, value in task.only.items():
        if not (rows := tuple(row for row in rows if row.columns.get(column_name(column)) == value)):
            raise InputError(f"{task.title}: no row of {data} has {value!r} in the column {column!r}.")
    return Random("held out").sample(rows, len(rows))
