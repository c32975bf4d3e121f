"""Train through the tasks for one seed. Up to the first thing to defend, all strategies share one line."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from wirework.defences import MATCHED, STRATEGIES
from wirework.defences.callback import DefenceCallback
from wirework.defences.strategy import Strategy
from wirework.engine.budget import NotFiniteError
from wirework.errors import InputError
from wirework.experiments.forgetting.milestone_store import MilestoneStore, Record
from wirework.experiments.forgetting.plan import Plan
from wirework.experiments.forgetting.readings import References, flatten, read_task, unflatten, vector_controls
from wirework.experiments.forgetting.tasks import MeasuredTask
from wirework.experiments.forgetting.within_task import VectorDriftReading
from wirework.experiments.trainer import build_trainer, saving_to
from wirework.model.anatomy import HookedModel
from wirework.monitor.callback import MonitorCallback, Schedule
from wirework.monitor.readings import CircuitReading
from wirework.monitor.recorder import Recorder
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import Runtime


@dataclass(frozen=True)
class TaskSequence:
    """Milestone 0 is before any training, and milestone k follows the k-th task."""

    plan: Plan
    subjects: Sequence[MeasuredTask]
    module: Any
    """What Trainer is given: the model's module, or peft's wrapper of it."""
    model: HookedModel
    seed: int
    folder: Path
    runtime: Runtime

    @property
    def last(self) -> int:
        return self.subjects[-1].learned

    def run(self) -> dict[str, list[Record]]:
        """Each strategy's milestones. Those on disk already are not trained again."""
        shared, fork = MilestoneStore(self.folder / "shared"), self.subjects[0].learned
        start = self._carry_on(shared, self._strategy("none", {}), fork)
        lines: dict[str, list[Record]] = {}
        for name in self.plan.running_order:
            own, strategy = MilestoneStore(self.folder / name), self._strategy(name, lines)
            if not self.runtime.processes.on_main(own.records):
                self._branch(shared, own, strategy, fork, start[fork])
            lines[name] = list((start | self._carry_on(own, strategy, self.last)).values())
            self.runtime.processes.on_main(own.tidy)
        self.runtime.processes.on_main(shared.tidy)
        return lines

    def _strategy(self, name: str, lines: dict[str, list[Record]]) -> Strategy:
        matched = {}
        if other := lines.get(MATCHED.get(name, "")):  # a task's share is largest when it has just been added
            matched["quota"] = {task: rows for one in other[::-1] for task, rows in one.get("buffer", {}).items()}

        runtime = self.runtime.labelled(f"Seed {self.seed}, {name}")
        return STRATEGIES[name](self.plan.defence, self.seed, runtime, **matched)

    def _branch(
        self, shared: MilestoneStore, own: MilestoneStore, strategy: Strategy, fork: int, record: Record
    ) -> None:
        references = self._restore(shared, fork)
        for subject in self.subjects:
            if subject.learned <= fork:
                strategy.remember(self.model, subject.train)
        if strategy.held():  # read again, or what holding the heads costs would pass for forgetting
            unheld = record["tasks"][self.subjects[0].name]["accuracy"]
            record = {**record, **self._read(own, fork, strategy, references), "unheld_accuracy": unheld}
            record["control_accuracy"] = vector_controls(self.model, self.subjects[0], strategy)
        self._commit(own, fork, record, strategy, references)

    def _carry_on(self, store: MilestoneStore, strategy: Strategy, last: int) -> dict[int, Record]:
        records, references = self.runtime.processes.on_main(store.records), References()
        if records and (newest := max(records)) < last:
            references, strategy.state = self._restore(store, newest), store.state(newest, "defence")
            strategy.tasks = [subject.train for subject in self.subjects if subject.learned <= newest]
        for number in range(max(records, default=-1) + 1, last + 1):
            with self._blamed(store, number):
                steps, looks = self._learn(store, number, strategy, references) if number else (0, [])
                readings = self._read(store, number, strategy, references)
            start = records[number - 1]["step"] if number else 0
            record = {"step": start + steps, "looks": [{**look, "step": start + look["step"]} for look in looks]}
            record |= readings
            if number == self.last and self.plan.keep_models and store.folder.name != "shared":
                self.runtime.processes.on_main(lambda: self._keep(store.folder / "model"))
            records[number] = self._commit(store, number, record, strategy, references)
        return records

    def _learn(
        self, store: MilestoneStore, number: int, strategy: Strategy, references: References
    ) -> tuple[int, list[Any]]:
        train = next(subject.train for subject in self.subjects if subject.learned == number)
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
        earlier = [(one, references[place]) for place, one in enumerate(self.subjects) if one.learned < number]
        folder = store.folder / f"monitor-{number}"
        drift, recorder = VectorDriftReading(earlier, folder, strategy), None
        with ExitStack() as stack:
            if earlier and self.plan.measure.every:
                recorder = stack.enter_context(self._recorder([task for task, _ in earlier], drift, folder))
                trainer.add_callback(MonitorCallback(trainer, recorder, Schedule(self.plan.measure.every), self.model))
            stack.enter_context(strategy.holding(self.model))
            trainer.run()
        # A resumed run that only loads its weights has no autocast wrapper, so an unbroken one must lose its own.
        trainer.accelerator.unwrap_model(self.module, keep_fp32_wrapper=False)
        steps = trainer.set_initial_training_values(trainer.args, trainer.get_train_dataloader())[-1]
        strategy.account(steps, steps)
        if trainer.optimizer:
            trainer.optimizer.state.clear()  # room for a Fisher, or for the replay's own optimiser
        if number < self.last or strategy.rehearses:
            strategy.remember(self.model, train)
            strategy.rehearse(self.model, trainer.args)
        return steps, self.runtime.processes.on_main(lambda: drift.looks(recorder.history, steps) if recorder else [])

    def _recorder(self, tasks: Sequence[MeasuredTask], drift: VectorDriftReading, folder: Path) -> Recorder:
        probes, readings = {task.name: task.probe for task in tasks}, [drift, CircuitReading(self.plan.score)]
        held = RunFolder(folder, "monitor", self.runtime.processes)
        return Recorder(probes, readings, held, self.runtime.quiet(), announce=False)

    def _read(self, store: MilestoneStore, number: int, strategy: Strategy, references: References) -> Record:
        readings, lost = {}, {}
        for place, subject in enumerate(self.subjects):
            strategy.runtime.progress("Measuring", place, len(self.subjects))
            kept = None if number in (0, subject.learned) else references[place]
            readings[subject.name], then, circuit = read_task(self.model, subject, strategy, self.plan.score, kept)
            references[place] = then
            if number == self.last > subject.learned and self.runtime.processes.is_main:
                lost[subject.name] = then.lost(circuit)
                circuit.save(store.folder / f"task-{place}-final.circuit")
                made = {key: value for key, value in circuit.made.items() if key in subject.probe.settings}
                learned = replace(circuit, scores=then.scores.numpy(), made=made)
                learned.save(store.folder / f"task-{place}-learned.circuit")
        strategy.runtime.progress("Measuring", len(self.subjects), len(self.subjects))
        return {"tasks": readings, **({"lost_edges": lost} if lost else {})}

    def _commit(
        self, store: MilestoneStore, number: int, record: Record, strategy: Strategy, references: References
    ) -> Record:
        self.runtime.announce(strategy.notes)
        record, strategy.notes = {**record, **strategy.tally(), "notes": strategy.notes}, []
        states = {"weights": self.model.trainable(), "defence": strategy.state, "references": flatten(references)}
        self.runtime.processes.on_main(lambda: store.commit(number, record, states if number < self.last else {}))  # type: ignore[arg-type]
        return self.runtime.processes.broadcast(record)

    def _restore(self, store: MilestoneStore, number: int) -> References:
        stored = store.state(number, "weights")
        with torch.no_grad():
            for name, weight in self.model.trainable().items():
                weight.copy_(stored.pop(name))
        return unflatten(store.state(number, "references"))

    @contextmanager
    def _blamed(self, store: MilestoneStore, number: int) -> Iterator[None]:
        """The engine names the first row that is not finite. After training, the row is not the cause."""
        try:
            yield
        except InputError as error:
            if not (number and isinstance(error.__cause__, NotFiniteError)):
                raise
            task = next(subject.name for subject in self.subjects if subject.learned == number)
            where = f"{task} (seed {self.seed}, {store.folder.name})"
            raise InputError(
                f"Training diverged on {where}. Lower the learning rate, or the strategy's lambda."
            ) from error

    def _keep(self, folder: Path) -> None:
        with saving_to(folder):
            self.module.save_pretrained(folder)
            self.model.tokenizer.save_pretrained(folder)
