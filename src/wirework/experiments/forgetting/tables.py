"""A comparison as tables, for the terminal, a notebook and the page alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wirework.experiments.forgetting.claims import Runs, bound_check, claims, vector_accuracies
from wirework.experiments.forgetting.scores import Run, spread
from wirework.experiments.forgetting.signals import SIGNALS, warning
from wirework.monitor.milestones import ABOUT_CEILING, OWN_CEILING

ABLATIONS = ("fixed-fv", "fixed-circuit", "fixed-retention")


class Table(NamedTuple):
    title: str
    lead: str
    header: list[str]
    rows: list[list[str]]


def baseline(runs: Runs) -> str:
    return "none" if "none" in runs else next(iter(runs))


def cell(values: Sequence[float | None], form: str = ".2f") -> str:
    """The mean over seeds, and their standard deviation."""
    found = spread(values)
    if found["mean"] is None:
        return "-"
    return f"{found['mean']:z{form}}" + ("" if found["sd"] is None else f"±{found['sd']:{form}}")


def tables(runs: Runs) -> dict[str, Table]:
    name = baseline(runs)
    found = {
        "scores": _scores(runs),
        "claims": Table(
            "The paper's claims, for this run",
            "Contradicted if the 95% interval over seeds is all below 0.01; otherwise supported if it is above zero.",
            ["claim", "verdict", "figure"],
            [[one.claim, one.verdict, one.figure] for one in claims(runs)],
        ),
        "skill": _skill(name, runs[name]),
        "stability": _stability(name, runs[name]),
        "ablation": _ablation(runs),
        "vector": _vector(runs.get("fixed-fv", ())),
        "rows": _row_stability(runs),
        "accuracy": _accuracy(runs),
        "three ways": _three_ways(name, runs[name]),
        "decay": _decay(name, runs[name]),
        "warnings": _warnings(name, runs[name]),
        "check": _check(runs),
    }
    return {key: table for key, table in found.items() if table.rows}


def _at(runs: Sequence[Run], milestone: int, task: str, key: str) -> str:
    return cell([run.milestones[milestone]["tasks"][task].get(key) for run in runs])


def _milestones(run: Run) -> list[str]:
    return ["start", *(f"after {task}" for task, at in run.learned.items() if at)]


def _scores(runs: Runs) -> Table:
    keys, rows = list(runs[baseline(runs)][0].scores()), []
    for name, own in runs.items():
        ends = [run.milestones[-1] for run in own]
        buffer = [sum(end["buffer"].values()) if "buffer" in end else None for end in ends]
        costs = [cell(buffer, ".0f"), cell([end.get("replay_steps") for end in ends], ".0f")]
        rows.append([name, *(cell([run.scores()[key] for run in own]) for key in keys), *costs])
    header = ["strategy", *(key.replace("_", " ") for key in keys), "buffer", "replay steps"]
    return Table("The strategies", "Accuracy is by generation; ± is the standard deviation over seeds.", header, rows)


def _stability(name: str, runs: Sequence[Run]) -> Table:
    rows = []
    for task in runs[0].learned:
        for n, milestone in enumerate(_milestones(runs[0])):
            figures = [_at(runs, n, task, "accuracy"), _at(runs, n, task, "stability"), _ceiling(runs, n, task)]
            rows.append([f"{task}: {milestone}", *figures])
    lead = f"The paper's Table 1. {ABOUT_CEILING}"
    return Table(f"Stability under {name}", lead, ["task: milestone", "accuracy", "stability", "ceiling"], rows)


def _ceiling(runs: Sequence[Run], milestone: int, task: str) -> str:
    if runs[0].milestones[milestone]["tasks"][task].get("ceiling", "unrecorded") is None:
        return OWN_CEILING
    return _at(runs, milestone, task, "ceiling")


def _skill(name: str, runs: Sequence[Run]) -> Table:
    rows = []
    for task in runs[0].old:
        at = runs[0].learned[task]
        accuracy = [_at(runs, n, task, "accuracy") for n in (at, -1)]
        forced = [cell([run.skill(task, n) for run in runs]) for n in (at, -1)]
        lost = [cell([run.lost(task)[part] for run in runs]) for part in ("skill", "format")]
        reply = runs[0].milestones[-1]["tasks"][task].get("commonest_reply")
        rows.append([task, *accuracy, *forced, *lost, f"{reply['text']!r} ({reply['share']:.0%})" if reply else "-"])
    lead = (
        "Forced accuracy makes the model give one of the task's own answers. Its fall is lost skill, and the rest of "
        f"the fall in accuracy is a lost answer format. The reply is the commonest at the end, in seed {runs[0].seed}."
    )
    header = ["task", "accuracy then", "at end", "forced then", "at end", "lost skill", "lost format", "reply"]
    return Table(f"Lost skill or lost format, under {name}", lead, header, rows)


def _vector(runs: Sequence[Run]) -> Table:
    names = {
        "unheld": "not held",
        "zero": "held at zero",
        "random": "held at random values",
        "held": "held at the vector",
        "end": "the same, after the later tasks",
    }
    found = [vector_accuracies(run) for run in runs]
    rows = [[name, cell([one[key] for one in found])] for key, name in names.items()] if runs else []
    lead = "The first task, as fixed-fv begins. A vector that carries the task beats zero and random values."
    return Table("Whether the held vector works", lead, ["its heads are", "accuracy"], rows)


def _row_stability(runs: Runs) -> Table:
    rows = []
    for name, own in runs.items():
        found = [run.milestones[-1].get("row_stability", {}) for run in own]
        for task in found[0]:
            known = [one[task] for one in found if task in one]
            rows.append([f"{name}: {task}", *(cell([one[key] for one in known]) for key in ("median", "reached"))])
    lead = "Each training row's agreement with the task's other rows, when the task had just been learned."
    return Table("The rows that sgr chose from", lead, ["strategy: task", "median", "share at the threshold"], rows)


def _check(runs: Runs) -> Table:
    found = bound_check(runs)
    row = [f"{found['readings']:,}", f"{found['largest_share']:.2%}", "passed" if found["passed"] else "FAILED"]
    lead = "Proposition 4.1 bounds the drift of Equation 2's vector. It holds for any numbers, so it is no finding."
    return Table("A check on our arithmetic", lead, ["readings", "largest drift, of the bound", "check"], [row])


def _ablation(runs: Runs) -> Table:
    def lines(name: str) -> Iterator[list[str]]:
        for task in runs[name][0].old:
            at = runs[name][0].learned[task]
            accuracy = [_at(runs[name], n, task, "accuracy") for n in (at, -1)]
            then, end = ([_at(runs[name], n, task, "stability"), _ceiling(runs[name], n, task)] for n in (at, -1))
            change = cell([run.stability_change(task) for run in runs[name]], ".0%")
            drifts = [_at(runs[name], -1, task, key) for key in ("retention", "fv_drift", "circuit_drift")]
            yield [f"{name}: {task}", *accuracy, *then, *end, change, *drifts]

    header = [
        "strategy: task",
        "accuracy then",
        "at end",
        "stability then",
        "ceiling",
        "at end",
        "ceiling",
        "change",
        "retention",
        "FV drift",
        "circuit drift",
    ]
    lead = "The paper's Tables 2 and 3: each task when just learned, and at the end. Drift is with the hooks off."
    rows = [row for name in runs if name in (baseline(runs), *ABLATIONS) for row in lines(name)]
    return Table("The function vector and the circuit", lead, header, rows)


def _accuracy(runs: Runs) -> Table:
    first = runs[baseline(runs)][0]
    fork, rows = min(first.learned.values()), []
    for n, milestone in enumerate(_milestones(first)):
        for name, own in runs.items() if n > fork else [("all", runs[baseline(runs)])]:
            rows.append([f"{milestone}: {name}", *(_at(own, n, task, "accuracy") for task in first.learned)])
    return Table("Accuracy at each milestone", "The paper's Table 9.", ["milestone: strategy", *first.learned], rows)


def _three_ways(name: str, runs: Sequence[Run]) -> Table:
    rows = [
        [task, " / ".join(_at(runs[:1], 0, task, key) for key in ("majority", "chance"))]
        + [f"{_at(runs, n, task, 'accuracy')} / {_at(runs, n, task, 'likelihood')}" for n in (0, at, -1)]
        for task, at in runs[0].learned.items()
    ]
    lead = "A figure at or below either baseline is no skill. A fall by generation alone is a lost answer format."
    return Table(
        f"Accuracy by generation / by likelihood under {name}",
        lead,
        ["task", "majority / guess", "start", "when learned", "at end"],
        rows,
    )


def _decay(name: str, runs: Sequence[Run]) -> Table:
    forms = {"accuracy": ".2f", "stability": ".2f", "retention": ".2f", "half_life": ".0f"}
    rows = [
        [task, *(cell([run.decay(task)[key] for run in runs], forms[key]) for key in forms)] for task in runs[0].old
    ]
    lead = "The share that each later task takes away, and the steps until probe accuracy was seen halfway to guessing."
    return Table(
        f"Rates of decay under {name}", lead, ["task", "accuracy", "stability", "retention", "half-life"], rows
    )


def _warnings(name: str, runs: Sequence[Run]) -> Table:
    rows = []
    for signal in SIGNALS:
        found = [warning(run, signal) for run in runs]
        total = {
            key: int(sum(one[key] or 0 for one in found))
            for key in ("early", "losses", "missed", "sudden", "false_alarms")
        }
        figures = [
            cell([one[key] for one in found], form)
            for key, form in (("correlation", ".2f"), ("auc", ".2f"), ("lead", ".0f"))
        ]
        counts = [
            f"{total['early']} of {total['losses']}",
            *(str(total[key]) for key in ("missed", "sudden", "false_alarms")),
        ]
        rows.append([signal.replace("fv_", "FV "), *figures, *counts])
    lead = "Against lost accuracy. An alarm is a move of 0.1, and its lead is in steps. Loss is the baseline to beat."
    header = ["signal", "correlation", "AUC", "lead", "early", "missed", "sudden", "false alarms"]
    return Table(f"Warning signs under {name}", lead, header, rows)
