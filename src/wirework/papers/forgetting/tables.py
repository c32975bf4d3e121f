"""A comparison as tables, for the terminal, a notebook and the page alike."""

from collections.abc import Sequence
from typing import NamedTuple

from wirework.papers.forgetting.claims import Runs, bound_check, claims, vector_accuracies
from wirework.papers.forgetting.scores import Run, spread
from wirework.papers.forgetting.signals import signals_of, warning
from wirework.tracking.measurement import ABOUT_CEILING, OWN_CEILING

ABLATIONS = ("fixed-fv", "fixed-circuit", "fixed-retention")


class Table(NamedTuple):
    title: str
    lead: str
    header: list[str]
    rows: list[list[str]]


def baseline(runs: Runs) -> str:
    """Return the name of the strategy that the others are set against."""
    return "none" if "none" in runs else next(iter(runs))


def cell(values: Sequence[float | None], form: str = ".2f") -> str:
    """Return the mean over seeds, and their standard deviation if there are several."""
    found = spread(values)
    if found["mean"] is None:
        return "-"
    if found["sd"] is None:
        return f"{found['mean']:z{form}}"
    return f"{found['mean']:z{form}}±{found['sd']:{form}}"


def tables(runs: Runs) -> dict[str, Table]:
    """Return, by name, the tables that these runs can fill."""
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
    """Return the cell for one figure of a task at a milestone."""
    return cell([run.milestones[milestone]["tasks"][task].get(key) for run in runs])


def _milestone_names(run: Run) -> list[str]:
    return ["start", *(f"after {task}" for task, at in run.learned.items() if at)]


def _scores(runs: Runs) -> Table:
    keys = list(runs[baseline(runs)][0].scores())
    rows = []
    for name, own in runs.items():
        ends = [run.milestones[-1] for run in own]
        buffer = [sum(end["buffer"].values()) if "buffer" in end else None for end in ends]
        costs = [cell(buffer, ".0f"), cell([end.get("replay_steps") for end in ends], ".0f")]
        rows.append([name, *(cell([run.scores()[key] for run in own]) for key in keys), *costs])
    header = ["strategy", *(key.replace("_", " ") for key in keys), "buffer", "replay steps"]
    lead = "Accuracy is by generation, unless a task is scored by choice; ± is the standard deviation over seeds."
    return Table("The strategies", lead, header, rows)


def _stability(name: str, runs: Sequence[Run]) -> Table:
    rows = []
    for task in runs[0].learned:
        for number, milestone in enumerate(_milestone_names(runs[0])):
            accuracy = _at(runs, number, task, "accuracy")
            rows.append(
                [
                    f"{task}: {milestone}",
                    accuracy,
                    _at(runs, number, task, "overlap"),
                    *_stability_and_ceiling(runs, number, task),
                ]
            )
    lead = f"The paper's Table 1, with the share of their strongest edges that subtasks have in common. {ABOUT_CEILING}"
    return Table(
        f"Stability under {name}", lead, ["task: milestone", "accuracy", "overlap", "stability", "ceiling"], rows
    )


def _stability_and_ceiling(runs: Sequence[Run], milestone: int, task: str) -> list[str]:
    stability = _at(runs, milestone, task, "stability")
    figures = runs[0].milestones[milestone]["tasks"][task]
    if "ceiling" in figures and figures["ceiling"] is None:  # the first release recorded none
        return [stability, OWN_CEILING]
    return [stability, _at(runs, milestone, task, "ceiling")]


def _skill(name: str, runs: Sequence[Run]) -> Table:
    rows = []
    for task in runs[0].old:
        ends = (runs[0].learned[task], -1)
        accuracy = [_at(runs, milestone, task, "accuracy") for milestone in ends]
        forced = [cell([run.skill(task, milestone) for run in runs]) for milestone in ends]
        lost = [cell([run.lost(task)[part] for run in runs]) for part in ("skill", "format")]
        reply = runs[0].milestones[-1]["tasks"][task].get("commonest_reply")
        commonest = f"{reply['text']!r} ({reply['share']:.0%})" if reply else "-"
        rows.append([task, *accuracy, *forced, *lost, commonest])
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
    rows = []
    for name, own in runs.items():
        if name not in (baseline(runs), *ABLATIONS):
            continue
        for task in own[0].old:
            learned = own[0].learned[task]
            accuracy = [_at(own, milestone, task, "accuracy") for milestone in (learned, -1)]
            stability = _stability_and_ceiling(own, learned, task) + _stability_and_ceiling(own, -1, task)
            change = cell([run.stability_change(task) for run in own], ".0%")
            drifts = [_at(own, -1, task, key) for key in ("retention", "fv_drift", "circuit_drift")]
            rows.append([f"{name}: {task}", *accuracy, *stability, change, *drifts])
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
    return Table("The function vector and the circuit", lead, header, rows)


def _accuracy(runs: Runs) -> Table:
    shared = runs[baseline(runs)]
    tasks = shared[0].learned
    rows = []
    for number, milestone in enumerate(_milestone_names(shared[0])):
        has_forked = number > min(tasks.values())
        shown = runs if has_forked else {"all": shared}
        for name, own in shown.items():
            rows.append([f"{milestone}: {name}", *(_at(own, number, task, "accuracy") for task in tasks)])
    return Table("Accuracy at each milestone", "The paper's Table 9.", ["milestone: strategy", *tasks], rows)


def _three_ways(name: str, runs: Sequence[Run]) -> Table:
    rows = []
    for task, learned in runs[0].learned.items():
        row = [task, f"{_at(runs[:1], 0, task, 'majority')} / {_at(runs[:1], 0, task, 'chance')}"]
        for milestone in (0, learned, -1):
            row.append(f"{_at(runs, milestone, task, 'accuracy')} / {_at(runs, milestone, task, 'likelihood')}")
        rows.append(row)
    lead = "A figure at or below either baseline is no skill. A fall by generation alone is a lost answer format."
    return Table(
        f"Accuracy by generation / by likelihood under {name}",
        lead,
        ["task", "majority / guess", "start", "when learned", "at end"],
        rows,
    )


def _decay(name: str, runs: Sequence[Run]) -> Table:
    forms = {"accuracy": ".2f", "stability": ".2f", "retention": ".2f", "half_life": ".0f"}
    rows = []
    for task in runs[0].old:
        found = [run.decay(task) for run in runs]
        rows.append([task, *(cell([one[key] for one in found], form) for key, form in forms.items())])
    lead = "The share that each later task takes away, and the steps until probe accuracy was seen halfway to guessing."
    return Table(
        f"Rates of decay under {name}", lead, ["task", "accuracy", "stability", "retention", "half-life"], rows
    )


def _warnings(name: str, runs: Sequence[Run]) -> Table:
    forms = {"correlation": ".2f", "auc": ".2f", "lead": ".0f"}
    counted = ("early", "losses", "missed", "sudden", "false_alarms")
    rows = []
    for signal in signals_of(runs):
        found = [warning(run, signal) for run in runs]
        figures = [cell([one[key] for one in found], form) for key, form in forms.items()]
        early, losses, *others = (sum(one[key] or 0 for one in found) for key in counted)
        rows.append([signal.replace("fv_", "FV "), *figures, f"{early} of {losses}", *map(str, others)])
    lead = "Against lost accuracy. An alarm is a move of 0.1, and its lead is in steps. Loss is the baseline to beat."
    header = ["signal", "correlation", "AUC", "lead", "early", "missed", "sudden", "false alarms"]
    return Table(f"Warning signs under {name}", lead, header, rows)
