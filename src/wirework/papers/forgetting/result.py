"""What a forgetting run found, and its file."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from wirework.circuit.circuit import Circuit, read_circuit
from wirework.engine.score import Score
from wirework.errors import InputError, choose
from wirework.papers.forgetting.claims import Claim, bound_check, claims
from wirework.papers.forgetting.scores import Run, mean, spread
from wirework.papers.forgetting.signals import TENTH, signals_of, warning
from wirework.papers.forgetting.tables import baseline, tables
from wirework.store.arrays import require_format
from wirework.store.atomic import write_json
from wirework.store.run import read_result
from wirework.text import html_table, printable, table

FORMAT = 1
FILE = "forgetting.json"


@dataclass(frozen=True, eq=False, repr=False)
class Forgetting:
    """What was forgotten, when, and which defence helped.

    Attributes:
        runs: Each strategy's runs, seed by seed.
        folder: The run's folder.
        made: The model, the tasks and the settings of the run, with its notes.
    """

    runs: Mapping[str, Sequence[Run]]
    folder: Path
    made: Mapping[str, Any]

    @property
    def baseline(self) -> Sequence[Run]:
        """The runs without a defence, or failing those the first strategy's."""
        return self.runs[baseline(self.runs)]

    @property
    def accuracy(self) -> dict[str, list[dict[str, float]]]:
        """The accuracy by generation, averaged over seeds: by strategy, then milestone, then task."""

        def at(runs: Sequence[Run], milestone: int) -> dict[str, float]:
            return {task: sum(run.accuracy(task, milestone) for run in runs) / len(runs) for task in runs[0].learned}

        return {name: [at(own, number) for number in range(len(own[0].milestones))] for name, own in self.runs.items()}

    @property
    def claims(self) -> list[Claim]:
        """The paper's claims, each judged on this run alone."""
        return claims(self.runs)

    @property
    def finding(self) -> str:
        """What was forgotten and which strategy did best, in a few sentences."""
        if len(self.runs) == 1:
            return self._what_was_lost()
        return f"{self._what_was_lost()} {self._which_did_best()}"

    def _what_was_lost(self) -> str:
        name = baseline(self.runs)
        curves = [run.since(task) for run in self.baseline for task in self.baseline[0].old]
        then, end = mean([curve[0] for curve in curves]), mean([curve[-1] for curve in curves])
        under = "With no defence" if name == "none" else f"Under {name}"
        sentence = f"{under}, the earlier tasks went from {then:.0%} right when just learned to {end:.0%} at the end."
        skill = mean([run.scores()["lost_skill"] for run in self.baseline])
        form = mean([run.scores()["lost_format"] for run in self.baseline])
        if skill is None or form is None or min(skill, form) < 0 or skill + form < TENTH:
            return sentence
        parts = f"{skill * 100:.0f} points are lost skill and {form * 100:.0f} a lost answer format"
        return f"{sentence} Of that fall, {parts}."

    def _which_did_best(self) -> str:
        name = baseline(self.runs)
        by_seed = {other: [run.scores()["average_accuracy"] or 0 for run in own] for other, own in self.runs.items()}
        average = {other: mean(values) or 0 for other, values in by_seed.items()}
        best = max(average, key=lambda other: average[other])
        if average[best] <= average[name]:
            return f"No other strategy ends with a higher average accuracy than its {average[name]:.0%}."
        gains = [ours - theirs for ours, theirs in zip(by_seed[best], by_seed[name], strict=True)]
        interval = spread(gains)["interval"]
        against = f"against {average[name]:.0%} under {name}"
        if interval is None:
            against += " (one seed)"
        elif interval[0] <= 0:
            against += " (within the noise of the seeds)"
        return f"Average accuracy ends highest under {best}: {average[best]:.0%}, {against}."

    def circuits(self, task: str, strategy: str | None = None, seed: int | None = None) -> tuple[Circuit, Circuit]:
        """Read an earlier task's circuits from the run's folder.

        Args:
            task: The name of any task but the last.
            strategy: By default it is `none`, or failing that the first.
            seed: By default it is the first.

        Returns:
            The circuit when the task had just been learned, and the circuit at the end.
        """
        runs = choose(self.runs, strategy, "strategy") if strategy else self.baseline
        run = runs[0] if seed is None else choose({str(run.seed): run for run in runs}, str(seed), "seed")
        place = choose({name: place for place, name in enumerate(run.old)}, task, "earlier task")
        folder = self.folder / f"seed-{run.seed}" / run.strategy
        learned = read_circuit(folder / f"task-{place}-learned.circuit")
        final = read_circuit(folder / f"task-{place}-final.circuit")
        return learned, final

    def to_json(self) -> dict[str, Any]:
        """Return the result as plain values, which `--json` prints.

        Returns:
            A dict of `tasks`, `seeds`, `accuracy`, `scores`, `decay`, `warnings`, `claims`, `bound_check`,
            `milestones` and `made`.
        """

        def over_seeds(figures: list[dict[str, float | None]]) -> dict[str, Any]:
            return {key: spread([one[key] for one in figures]) for key in figures[0]}

        runs = self.runs.items()
        return {
            "tasks": dict(self.baseline[0].learned),
            "seeds": [run.seed for run in self.baseline],
            "accuracy": self.accuracy,
            "scores": {name: over_seeds([run.scores() for run in own]) for name, own in runs},
            "decay": {
                name: {task: over_seeds([run.decay(task) for run in own]) for task in own[0].old} for name, own in runs
            },
            "warnings": {
                name: {key: over_seeds([warning(run, key) for run in own]) for key in signals_of(own)}
                for name, own in runs
            },
            "claims": [asdict(claim) for claim in self.claims],
            "bound_check": bound_check(self.runs),
            "milestones": {name: [list(run.milestones) for run in own] for name, own in runs},
            "made": dict(self.made),
        }

    def __repr__(self) -> str:
        shown = tables(self.runs)
        verdicts = shown.pop("claims")
        parts = [f"{one.title}. {one.lead}\n{table(one.header, one.rows)}" for one in shown.values()]
        judged = [f"{verdict:<13} {claim}\n{'':<13} {figure}" for claim, verdict, figure in verdicts.rows]
        opening = f"{self.finding} Edges are scored by {Score.recorded(self.made)}."
        return printable("\n\n".join([opening, *parts, "\n".join([verdicts.title, *judged])]))

    def _repr_html_(self) -> str:
        shown = [html_table(one.title, one.header, one.rows) for one in tables(self.runs).values()]
        return f"<p>{html.escape(printable(self.finding))}</p>{''.join(shown)}"


def write_forgetting(result: Forgetting, folder: Path) -> None:
    write_json(folder / FILE, {"kind": "forgetting", "format": FORMAT, **result.to_json()})


def read_forgetting(folder: Path) -> Forgetting:
    """Return the result in a finished run's folder, or refuse a damaged one."""
    with read_result(folder / FILE) as stored:
        require_format(folder / FILE, stored, "forgetting", FORMAT)
        try:
            runs = {
                name: [Run(name, seed, own, stored["tasks"]) for seed, own in zip(stored["seeds"], lines, strict=True)]
                for name, lines in stored["milestones"].items()
            }
            result = Forgetting(runs, folder, dict(stored["made"]))
            repr(result)  # printing reads every figure, so damage shows now
        except (AttributeError, IndexError, StopIteration, ValueError) as error:
            raise InputError(f"{folder / FILE} is damaged ({error}).") from error
        return result
