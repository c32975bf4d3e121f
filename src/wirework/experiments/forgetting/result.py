"""What a forgetting run found, and its file."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from wirework.circuit.circuit import Circuit, read_circuit
from wirework.engine.score import Score
from wirework.errors import InputError, choose
from wirework.experiments.forgetting.claims import Claim, bound_check, claims
from wirework.experiments.forgetting.scores import Run, mean, spread
from wirework.experiments.forgetting.signals import SIGNALS, TENTH, warning
from wirework.experiments.forgetting.tables import Table, baseline, tables
from wirework.store.arrays import require_format
from wirework.store.atomic import write_json
from wirework.store.run import read_result
from wirework.text import printable, table

FORMAT = 1
FILE = "forgetting.json"


@dataclass(frozen=True, eq=False, repr=False)
class Forgetting:
    """What was forgotten, when, and which defence helped."""

    runs: Mapping[str, Sequence[Run]]
    """Each strategy's runs, seed by seed."""
    folder: Path
    made: Mapping[str, Any]

    @property
    def baseline(self) -> Sequence[Run]:
        """The runs without a defence, or failing those the first strategy's."""
        return self.runs[baseline(self.runs)]

    @property
    def accuracy(self) -> dict[str, list[dict[str, float]]]:
        """By generation, and averaged over seeds: strategy, then milestone, then task."""
        return {
            name: [
                {task: sum(one["tasks"][task]["accuracy"] for one in same) / len(same) for task in own[0].learned}
                for same in zip(*(run.milestones for run in own), strict=True)
            ]
            for name, own in self.runs.items()
        }

    @property
    def claims(self) -> list[Claim]:
        return claims(self.runs)

    @property
    def finding(self) -> str:
        name, old = baseline(self.runs), self.baseline[0].old
        then, end = (mean([run.since(task)[n] for run in self.baseline for task in old]) for n in (0, -1))
        under = "With no defence" if name == "none" else f"Under {name}"
        sentence = f"{under}, the earlier tasks went from {then:.0%} right when just learned to {end:.0%} at the end."
        scores = [run.scores() for run in self.baseline]
        skill, form = (mean([one[key] for one in scores]) for key in ("lost_skill", "lost_format"))
        if skill is not None and form is not None and skill >= 0 and form >= 0 and skill + form >= TENTH:
            sentence += (
                f" Of that fall, {skill * 100:.0f} points are lost skill and {form * 100:.0f} a lost answer format."
            )
        if len(self.runs) == 1:
            return sentence
        key = "average_accuracy"
        average = {other: mean([run.scores()[key] for run in own]) or 0 for other, own in self.runs.items()}
        best = max(average, key=average.__getitem__)
        if average[best] <= average[name]:
            return f"{sentence} No other strategy ends with a higher average accuracy than its {average[name]:.0%}."
        pairs = zip(self.runs[best], self.baseline, strict=True)
        interval = spread([(a.scores()[key] or 0) - (b.scores()[key] or 0) for a, b in pairs])["interval"]
        doubt = " (one seed)" if interval is None else " (within the noise of the seeds)" if interval[0] <= 0 else ""
        against = f"against {average[name]:.0%} under {name}{doubt}"
        return f"{sentence} Average accuracy ends highest under {best}: {average[best]:.0%}, {against}."

    def circuits(self, task: str, strategy: str | None = None, seed: int | None = None) -> tuple[Circuit, Circuit]:
        """An earlier task's circuit when just learned and at the end; by default, in the baseline's first seed."""
        runs = choose(self.runs, strategy, "strategy") if strategy else self.baseline
        run = runs[0] if seed is None else choose({str(run.seed): run for run in runs}, str(seed), "seed")
        place = choose({name: place for place, name in enumerate(run.old)}, task, "earlier task")
        folder = self.folder / f"seed-{run.seed}" / run.strategy
        return read_circuit(folder / f"task-{place}-learned.circuit"), read_circuit(
            folder / f"task-{place}-final.circuit"
        )

    def to_json(self) -> dict[str, Any]:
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
                name: {key: over_seeds([warning(run, key) for run in own]) for key in SIGNALS} for name, own in runs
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
        return f"<p>{html.escape(self.finding)}</p>" + "".join(map(_as_html, tables(self.runs).values()))


def _as_html(one: Table) -> str:
    lines = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in [one.header, *one.rows])
    return f"<table><caption>{html.escape(one.title)}</caption>{''.join(f'<tr>{x}</tr>' for x in lines)}</table>"


def write_forgetting(result: Forgetting, folder: Path) -> None:
    write_json(folder / FILE, {"kind": "forgetting", "format": FORMAT, **result.to_json()})


def read_forgetting(folder: Path) -> Forgetting:
    with read_result(folder / FILE) as stored:
        require_format(folder / FILE, stored, "forgetting", FORMAT)
        try:
            runs = {
                name: [Run(name, seed, own, stored["tasks"]) for seed, own in zip(stored["seeds"], lines, strict=True)]
                for name, lines in stored["milestones"].items()
            }
            repr(result := Forgetting(runs, folder, dict(stored["made"])))  # it reads every figure
        except (AttributeError, IndexError, StopIteration, ValueError) as error:
            raise InputError(f"{folder / FILE} is damaged ({error}).") from error
        return result
