"""Train through the tasks for one seed. Up to the first thing to defend, all strategies share their training."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from wirework.assistant.defence.callback import DefenceCallback
from wirework.assistant.defence.strategy import Strategy
from wirework.assistant.monitor.callback import MonitorCallback
from wirework.assistant.monitor.recorder import Recorder
from wirework.assistant.monitor.schedule import Schedule
from wirework.circuit.circuit import Circuit
from wirework.engine.budget import NotFiniteError
from wirework.errors import InputError
from wirework.model.anatomy import HookedModel
from wirework.papers.forgetting.milestone_store import MilestoneStore, Record
from wirework.papers.forgetting.plan import Plan
from wirework.papers.forgetting.readings import (
    Reference,
    References,
    flatten,
    read_task,
    unflatten,
    vector_controls,
)
from wirework.papers.forgetting.strategies import MATCHED, STRATEGIES
from wirework.papers.forgetting.tasks import MeasuredTask
from wirework.papers.forgetting.within_task import TaskCircuitReading, VectorDriftReading
from wirework.papers.trainer import AnswerTrainer, build_trainer, saving_to
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import Runtime
from wirework.tracking.tracker import Tracker

SHARED = "shared"
"""The folder of the milestones that every strategy starts from."""


@dataclass(frozen=True)
class TaskSequence:
    """One seed's training. Milestone 0 is before any training, and milestone k follows the k-th task."""

    plan: Plan
    tasks: Sequence[MeasuredTask]
    module: Any
    """What Trainer is given: the model's module, or peft's wrapper of it."""
    model: HookedModel
    seed: int
    folder: Path
    runtime: Runtime

    @property
    def last(self) -> int:
        """The number of the last milestone."""
        return self.tasks[-1].learned

    def run(self) -> dict[str, list[Record]]:
        """Return each strategy's milestones. Those on disk already are not trained again."""
        processes = self.runtime.processes
        shared = MilestoneStore(self.folder / SHARED)
        fork = self.tasks[0].learned  # the first milestone with something to defend
        start = self._carry_on(shared, self._strategy("none", {}), fork)
        finished: dict[str, list[Record]] = {}
        for name in self.plan.running_order:
            store = MilestoneStore(self.folder / name)
            strategy = self._strategy(name, finished)
            if not processes.on_main(store.records):
                self._branch(shared, store, strategy, fork, start[fork])
            records = start | self._carry_on(store, strategy, self.last)
            finished[name] = list(records.values())
            processes.on_main(store.tidy)
        processes.on_main(shared.tidy)
        return finished

    def _strategy(self, name: str, finished: dict[str, list[Record]]) -> Strategy:
        """Make a strategy. One that is matched to a finished one keeps as many rows of each task as that did."""
        build = partial(
            STRATEGIES[name], self.plan.defence, self.seed, self.runtime.labelled(f"Seed {self.seed}, {name}")
        )
        if MATCHED.get(name) not in finished:
            return build()
        quota: dict[str, int] = {}
        for record in finished[MATCHED[name]]:
            for task, rows in record.get("buffer", {}).items():
                quota.setdefault(task, rows)  # a task's share is largest when it has just been added
        return build(quota=quota)

    def _branch(
        self, shared: MilestoneStore, store: MilestoneStore, strategy: Strategy, fork: int, record: Record
    ) -> None:
        """Begin a strategy's own milestones from the last shared one."""
        references = self._restore(shared, fork)
        for task in self.tasks:
            if task.learned <= fork:
                strategy.remember(self.model, task.train)
        if strategy.held():  # read again, or what holding the heads costs would pass for forgetting
            unheld = record["tasks"][self.tasks[0].name]["accuracy"]
            record = {**record, **self._read(store, fork, strategy, references), "unheld_accuracy": unheld}
            record["control_accuracy"] = vector_controls(self.model, self.tasks[0], strategy)
        self._commit(store, fork, record, strategy, references)

    def _carry_on(self, store: MilestoneStore, strategy: Strategy, last: int) -> dict[int, Record]:
        """Train from the store's newest milestone up to `last`, and return all of its records."""
        records = self.runtime.processes.on_main(store.records)
        newest = max(records, default=-1)
        references = References()
        if records and newest < last:
            references = self._restore(store, newest)
            strategy.state = store.state(newest, "defence")
            strategy.tasks = [task.train for task in self.tasks if task.learned <= newest]
        for number in range(newest + 1, last + 1):
            if number == 0:
                record = {"step": 0, "looks": [], **self._read(store, 0, strategy, references)}
            else:
                with self._explaining_divergence(store, number):
                    record = self._learn(store, number, strategy, references, start=records[number - 1]["step"])
                    record |= self._read(store, number, strategy, references)
            if number == self.last and self.plan.keep_models and store.folder.name != SHARED:
                self.runtime.processes.on_main(lambda: self._keep(store.folder / "model"))
            records[number] = self._commit(store, number, record, strategy, references)
        return records

    def _learn(
        self, store: MilestoneStore, number: int, strategy: Strategy, references: References, start: int
    ) -> Record:
        """Train on one task from step `start`. Return the step at its end, and what the monitor saw on the way."""
        train = self._task_at(number).train
        trainer = build_trainer(
            self.module,
            self.model.tokenizer,
            train.pairs,
            self.plan.training,
            store.scratch(number) / "checkpoints",
            seed=self.seed * 1000 + number,
            end=train.end,
            progress=strategy.runtime.progress,
            label=f"Learning {train.name}",
        )
        trainer.add_callback(DefenceCallback(trainer, self.model, strategy))
        earlier = [(task, references[place]) for place, task in enumerate(self.tasks) if task.learned < number]
        seen = []
        if earlier and self.plan.measure.every:
            seen = self._train_monitored(trainer, strategy, earlier, store.folder / f"monitor-{number}")
        else:
            with strategy.holding(self.model):
                trainer.run()
        # A resumed run that only loads its weights has no autocast wrapper, so an unbroken one must lose its own.
        trainer.accelerator.unwrap_model(self.module, keep_fp32_wrapper=False)
        steps = trainer.count_steps()
        strategy.end_task(steps, steps)
        if trainer.optimizer:
            trainer.optimizer.state.clear()  # room for a Fisher, or for the replay's own optimiser
        if number < self.last or strategy.rehearses:
            strategy.remember(self.model, train)
            strategy.rehearse(self.model, trainer.args)
        return {"step": start + steps, "looks": [{**record, "step": start + record["step"]} for record in seen]}

    def _train_monitored(
        self, trainer: AnswerTrainer, strategy: Strategy, earlier: Sequence[tuple[MeasuredTask, Reference]], path: Path
    ) -> list[Record]:
        """Train while the monitor measures the earlier tasks, and return its records from between the milestones."""
        processes = self.runtime.processes
        probes = {task.name: task.probe for task, _ in earlier}
        drift = VectorDriftReading(earlier, path, strategy)
        readings = [drift, TaskCircuitReading(self.plan.score)]
        folder = RunFolder(path, "monitor", processes)
        with Recorder(Tracker(probes, readings, path, self.runtime.quiet()), folder, announce=()) as recorder:
            trainer.add_callback(MonitorCallback(trainer, recorder, Schedule(self.plan.measure.every), self.model))
            with strategy.holding(self.model):
                trainer.run()
        steps = trainer.count_steps()
        return processes.on_main(lambda: drift.records(recorder.history, steps))

    def _task_at(self, number: int) -> MeasuredTask:
        return next(task for task in self.tasks if task.learned == number)

    def _read(self, store: MilestoneStore, number: int, strategy: Strategy, references: References) -> Record:
        """Measure every task, and renew the references that are due. At the end, store the earlier tasks' circuits."""
        figures, lost_edges = {}, {}
        for place, task in enumerate(self.tasks):
            strategy.runtime.progress("Measuring", place, len(self.tasks))
            kept = None if number in (0, task.learned) else references[place]
            figures[task.name], reference, circuit = read_task(self.model, task, strategy, self.plan.score, kept)
            references[place] = reference
            if number == self.last and task.learned < number and self.runtime.processes.is_main:
                lost_edges[task.name] = reference.lost(circuit)
                self._save_circuits(store.folder, place, reference, circuit)
        strategy.runtime.progress("Measuring", len(self.tasks), len(self.tasks))
        if lost_edges:
            return {"tasks": figures, "lost_edges": lost_edges}
        return {"tasks": figures}

    def _save_circuits(self, folder: Path, place: int, reference: Reference, final: Circuit) -> None:
        final.save(folder / f"task-{place}-final.circuit")
        made = {key: value for key, value in final.made.items() if key in self.tasks[place].probe.settings}
        replace(final, scores=reference.scores.numpy(), made=made).save(folder / f"task-{place}-learned.circuit")

    def _commit(
        self, store: MilestoneStore, number: int, record: Record, strategy: Strategy, references: References
    ) -> Record:
        """Store a milestone with the state to go on from, and return the main process's record of it."""
        self.runtime.announce(strategy.notes)
        record = {**record, **strategy.summary(), "notes": strategy.notes}
        strategy.notes = []
        states: dict[str, Mapping[str, torch.Tensor]] = {}
        if number < self.last:
            states = {"weights": self.model.trainable(), "defence": strategy.state, "references": flatten(references)}
        self.runtime.processes.on_main(lambda: store.commit(number, record, states))
        return self.runtime.processes.broadcast(record)

    def _restore(self, store: MilestoneStore, number: int) -> References:
        """Load a milestone's weights into the model, and return its references."""
        stored = store.state(number, "weights")
        with torch.no_grad():
            for name, weight in self.model.trainable().items():
                weight.copy_(stored.pop(name))
        return unflatten(store.state(number, "references"))

    @contextmanager
    def _explaining_divergence(self, store: MilestoneStore, number: int) -> Iterator[None]:
        """Blame training for an output that is not finite. The engine would name a row, which is not the cause."""
        try:
            yield
        except InputError as error:
            if not isinstance(error.__cause__, NotFiniteError):
                raise
            where = f"{self._task_at(number).name} (seed {self.seed}, {store.folder.name})"
            raise InputError(
                f"Training diverged on {where}. Lower the learning rate, or the strategy's lambda."
            ) from error

    def _keep(self, folder: Path) -> None:
        with saving_to(folder):
            self.module.save_pretrained(folder)
            self.model.tokenizer.save_pretrained(folder)
