"""Train through the tasks for one seed. Up to the first thing to defend, all strategies share one line."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from wirework.engine.budget import NotFiniteError
from wirework.engine.team import Team
from wirework.errors import InputError, warn
from wirework.model.model import Model
from wirework.progress import Progress
from wirework.training.callback import Pace, Watching
from wirework.training.defences import MATCHED, STRATEGIES
from wirework.training.defences.callback import Defending
from wirework.training.defences.strategy import Strategy, trainable
from wirework.training.forgetting.course import Subject
from wirework.training.forgetting.ledger import Ledger, Record
from wirework.training.forgetting.looks import Looks
from wirework.training.forgetting.plan import Plan
from wirework.training.forgetting.readings import References, flatten, read_task, unflatten, vector_controls
from wirework.training.trainer import build_trainer, saving_to


@dataclass(frozen=True)
class Course:
    """Milestone 0 is before any training, and milestone k follows the k-th task."""

    plan: Plan
    subjects: Sequence[Subject]
    module: Any
    """What Trainer is given: the model's module, or peft's wrapper of it."""
    model: Model
    seed: int
    folder: Path
    team: Team
    budget: int | None
    progress: Progress

    @property
    def last(self) -> int:
        return self.subjects[-1].learned

    def run(self) -> dict[str, list[Record]]:
        """Each strategy's milestones. Those on disk already are not trained again."""
        shared, fork = Ledger(self.folder / "shared"), self.subjects[0].learned
        start = self._carry_on(shared, self._strategy("none", {}), fork)
        lines: dict[str, list[Record]] = {}
        for name in self.plan.running_order:
            own, strategy = Ledger(self.folder / name), self._strategy(name, lines)
            if not self.team.lead(own.records):
                self._branch(shared, own, strategy, fork, start[fork])
            lines[name] = list((start | self._carry_on(own, strategy, self.last)).values())
            self.team.lead(own.tidy)
        self.team.lead(shared.tidy)
        return lines

    def _strategy(self, name: str, lines: dict[str, list[Record]]) -> Strategy:
        matched = {}
        if other := lines.get(MATCHED.get(name, "")):  # a task's share is largest when it has just been added
            matched["quota"] = {task: rows for one in other[::-1] for task, rows in one.get("buffer", {}).items()}

        def progress(label: str, done: int, total: int) -> None:
            self.progress(f"Seed {self.seed}, {name}: {label}", done, total)

        return STRATEGIES[name](self.plan.defence, self.seed, self.team, self.budget, progress, **matched)

    def _branch(self, shared: Ledger, own: Ledger, strategy: Strategy, fork: int, record: Record) -> None:
        references = self._restore(shared, fork)
        for subject in self.subjects:
            if subject.learned <= fork:
                strategy.remember(self.model, subject.lesson)
        if strategy.held():  # read again, or what holding the heads costs would pass for forgetting
            unheld = record["tasks"][self.subjects[0].name]["accuracy"]
            record = {**record, **self._read(own, fork, strategy, references), "unheld_accuracy": unheld}
            record["control_accuracy"] = vector_controls(self.model, self.subjects[0], strategy)
        self._commit(own, fork, record, strategy, references)

    def _carry_on(self, ledger: Ledger, strategy: Strategy, last: int) -> dict[int, Record]:
        records, references = self.team.lead(ledger.records), References()
        if records and (newest := max(records)) < last:
            references, strategy.state = self._restore(ledger, newest), ledger.state(newest, "defence")
            strategy.lessons = [subject.lesson for subject in self.subjects if subject.learned <= newest]
        for number in range(max(records, default=-1) + 1, last + 1):
            with self._blamed(ledger, number):
                steps, looks = self._learn(ledger, number, strategy, references) if number else (0, [])
                readings = self._read(ledger, number, strategy, references)
            start = records[number - 1]["step"] if number else 0
            record = {"step": start + steps, "looks": [{**look, "step": start + look["step"]} for look in looks]}
            record |= readings
            if number == self.last and self.plan.keep_models and ledger.folder.name != "shared":
                self.team.lead(lambda: self._keep(ledger.folder / "model"))
            records[number] = self._commit(ledger, number, record, strategy, references)
        return records

    def _learn(self, ledger: Ledger, number: int, strategy: Strategy, references: References) -> tuple[int, list[Any]]:
        lesson = next(subject.lesson for subject in self.subjects if subject.learned == number)
        trainer = build_trainer(
            self.module,
            self.model.tokenizer,
            lesson.pairs,
            self.plan.training,
            ledger.scratch(number) / "checkpoints",
            seed=self.seed * 1000 + number,
            end=lesson.end,
            progress=strategy.progress,
            label=f"Learning {lesson.name}",
        )
        trainer.add_callback(Defending(trainer, self.model, strategy))
        earlier = [(one, references[place]) for place, one in enumerate(self.subjects) if one.learned < number]
        looks = None
        with ExitStack() as stack:
            if earlier and self.plan.measure.every:
                looks = stack.enter_context(
                    Looks(earlier, ledger.folder / f"monitor-{number}", strategy, self.plan.score)
                )
                trainer.add_callback(Watching(trainer, looks, Pace(self.plan.measure.every), model=self.model))
            stack.enter_context(strategy.holding(self.model))
            trainer.run()
        # A resumed run that only loads its weights has no autocast wrapper, so an unbroken one must lose its own.
        trainer.accelerator.unwrap_model(self.module, keep_fp32_wrapper=False)
        steps = trainer.set_initial_training_values(trainer.args, trainer.get_train_dataloader())[-1]
        strategy.account(steps, steps)
        if trainer.optimizer:
            trainer.optimizer.state.clear()  # room for a Fisher, or for the replay's own optimiser
        if number < self.last or strategy.rehearses:
            strategy.remember(self.model, lesson)
            strategy.rehearse(self.model, trainer.args)
        return steps, self.team.lead(lambda: looks.within(steps) if looks else [])

    def _read(self, ledger: Ledger, number: int, strategy: Strategy, references: References) -> Record:
        readings, lost = {}, {}
        for place, subject in enumerate(self.subjects):
            strategy.progress("Measuring", place, len(self.subjects))
            kept = None if number in (0, subject.learned) else references[place]
            readings[subject.name], then, circuit = read_task(self.model, subject, strategy, self.plan.score, kept)
            references[place] = then
            if number == self.last > subject.learned and self.team.leads:
                lost[subject.name] = then.lost(circuit)
                circuit.save(ledger.folder / f"task-{place}-final.circuit")
                made = {key: value for key, value in circuit.made.items() if key in subject.probe.settings}
                learned = replace(circuit, scores=then.scores.numpy(), made=made)
                learned.save(ledger.folder / f"task-{place}-learned.circuit")
        strategy.progress("Measuring", len(self.subjects), len(self.subjects))
        return {"tasks": readings, **({"lost_edges": lost} if lost else {})}

    def _commit(
        self, ledger: Ledger, number: int, record: Record, strategy: Strategy, references: References
    ) -> Record:
        for note in strategy.notes if self.team.leads else ():
            warn(note)
        record, strategy.notes = {**record, **strategy.tally(), "notes": strategy.notes}, []
        states = {"weights": trainable(self.model), "defence": strategy.state, "references": flatten(references)}
        self.team.lead(lambda: ledger.commit(number, record, states if number < self.last else {}))  # type: ignore[arg-type]
        return self.team.gather(record)[0]

    def _restore(self, ledger: Ledger, number: int) -> References:
        stored = ledger.state(number, "weights")
        with torch.no_grad():
            for name, weight in trainable(self.model).items():
                weight.copy_(stored.pop(name))
        return unflatten(ledger.state(number, "references"))

    @contextmanager
    def _blamed(self, ledger: Ledger, number: int) -> Iterator[None]:
        """The engine names the first row that is not finite. After training, the row is not the cause."""
        try:
            yield
        except InputError as error:
            if not (number and isinstance(error.__cause__, NotFiniteError)):
                raise
            task = next(subject.name for subject in self.subjects if subject.learned == number)
            where = f"{task} (seed {self.seed}, {ledger.folder.name})"
            raise InputError(
                f"Training diverged on {where}. Lower the learning rate, or the strategy's lambda."
            ) from error

    def _keep(self, folder: Path) -> None:
        with saving_to(folder):
            self.module.save_pretrained(folder)
            self.model.tokenizer.save_pretrained(folder)
