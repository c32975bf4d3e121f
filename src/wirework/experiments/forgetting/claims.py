"""The paper's claims, each judged on this run alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wirework.experiments.forgetting.scores import Run, mean, spread
from wirework.experiments.forgetting.signals import TENTH, warning

SUPPORTED, CONTRADICTED, INCONCLUSIVE = "supported", "contradicted", "inconclusive"
NEGLIGIBLE = 0.01
HELD_WITHIN = 0.15
"""The paper's fixed circuit keeps stability within this share of what it was."""
Runs = Mapping[str, Sequence[Run]]
"""Each strategy's runs, with the seeds in one order."""


@dataclass(frozen=True)
class Claim:
    claim: str
    verdict: str
    figure: str


def judge(claim: str, what: str, values: Sequence[float | None], doubt: str = "") -> Claim:
    """The claim is that a figure, measured once for each seed, is above zero."""
    found = spread(values)
    if found["mean"] is None:
        return Claim(claim, INCONCLUSIVE, f"Not measurable in this run: {what}.")
    figure = f"{what[0].upper()}{what[1:]}: {found['mean']:+.2f}"
    if found["interval"] is None:
        return Claim(claim, INCONCLUSIVE, f"{figure}, from one seed. {doubt}".strip())
    low, high = found["interval"]
    verdict = CONTRADICTED if high < NEGLIGIBLE else SUPPORTED if low > 0 else INCONCLUSIVE
    figure += f" (95% interval {low:+.2f} to {high:+.2f}). {doubt}"
    return Claim(claim, INCONCLUSIVE if doubt else verdict, figure.strip())


def claims(runs: Runs) -> list[Claim]:
    return [*_about_forgetting(runs), *_about_defences(runs)]


def _across(
    runs: Runs, claim: str, what: str, names: Sequence[str], figure: Callable[..., float | None], doubt: str = ""
) -> Claim:
    """`figure` takes one seed's run of each named strategy."""
    if missing := [name for name in names if name not in runs]:
        return Claim(claim, INCONCLUSIVE, f"Not tested: this run has no {' and no '.join(missing)}.")
    return judge(claim, what, [figure(*same) for same in zip(*(runs[name] for name in names), strict=True)], doubt)


def _less(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first - second


def _unforgotten(runs: Runs) -> str:
    lost = mean([run.scores()["forgetting"] for run in runs.get("none", ())])
    return "Little was forgotten without a defence." if lost is not None and lost < TENTH / 2 else ""


def _about_forgetting(runs: Runs) -> Iterator[Claim]:
    def fall(run: Run) -> float | None:
        forgotten = [task for task in run.old if run.since(task)[0] - run.since(task)[-1] >= TENTH]
        return mean([run.since(task, "stability")[0] - run.since(task, "stability")[-1] for task in forgotten])

    def ahead_of(other: str) -> Callable[[Run], float | None]:
        return lambda run: _less(warning(run, "stability")["correlation"], warning(run, other)["correlation"])

    def early(run: Run) -> float | None:
        found = warning(run, "stability")
        return (found["early"] or 0) / found["losses"] - 0.5 if found["losses"] else None

    doubt, tracks = _unforgotten(runs), "stability's correlation with lost accuracy, minus"
    figures = {
        "Stability falls when a task is forgotten.": ("the fall in forgotten tasks' stability", fall),
        "Stability tracks forgetting better than FV drift.": (f"{tracks} FV drift's", ahead_of("fv_drift")),
        "Stability tracks forgetting better than probe loss (our baseline).": (f"{tracks} loss's", ahead_of("loss")),
        "Stability gives early warning.": ("the share of foreseeable losses that it foresaw, minus a half", early),
    }
    for claim, (what, figure) in figures.items():
        yield _across(runs, claim, what, ["none"], figure, doubt)

    def gap(run: Run) -> float | None:
        """The two tasks are picked by the other seeds, since the fastest of any one run is partly luck."""
        others = [other for other in runs["none"] if other is not run] or [run]
        rates = {task: mean([other.decay(task)["stability"] for other in others]) for task in run.old}
        order = sorted((rate, task) for task, rate in rates.items() if rate is not None)
        return _less(*(run.decay(order[end][1])["stability"] for end in (-1, 0))) if len(order) > 1 else None

    what = "the fastest task's rate minus the slowest's"
    what += ", as the other seeds rank them" if len(runs.get("none", ())) > 1 else ""
    yield _across(runs, "Tasks lose stability at distinct rates.", what, ["none"], gap, doubt)


def bound_check(runs: Runs) -> dict[str, Any]:
    """Proposition 4.1 holds for any arrays. So it tests our arithmetic, and no run is evidence for it."""
    readings = [x for own in runs.values() for run in own for one in run.milestones for x in one["tasks"].values()]
    shares = [reading["contrast_drift"] / reading["bound"] for reading in readings if reading["bound"]]
    largest = max(shares, default=0.0)
    return {"readings": len(shares), "largest_share": largest, "passed": largest <= 1}


def vector_accuracies(run: Run) -> dict[str, float | None]:
    """The first task's accuracy around the moment that `fixed-fv` began to hold its heads, and at the end."""
    first = run.old[0]
    record, held = run.milestones[run.learned[first]], run.since(first)
    controls = record.get("control_accuracy", {})  # the first release had none
    return {
        "unheld": record["unheld_accuracy"],
        "zero": controls.get("zero"),
        "random": controls.get("random"),
        "held": held[0],
        "end": held[-1],
    }


def _idle_vector(runs: Sequence[Run]) -> str:
    """Why holding these heads says nothing about a function vector, if it does not."""
    found = [vector_accuracies(run) for run in runs]
    unheld, zero, random, held = (mean([one[key] for one in found]) for key in ("unheld", "zero", "random", "held"))
    if held is None or unheld is None:
        return ""
    if held < unheld / 2:
        return f"Holding the heads took accuracy from {unheld:.2f} to {held:.2f} before any training."
    if zero is not None and random is not None and held - max(zero, random) < TENTH:
        return (
            f"The vector does not carry the task: accuracy is {held:.2f} with it, "
            f"{zero:.2f} with its heads at zero, and {random:.2f} with them at random values."
        )
    return ""


def _unheld_stability(runs: Sequence[Run]) -> str:
    """Why `fixed-circuit` is no test of holding stability, if it did not hold it."""
    for task in runs[0].old if runs else ():
        change = mean([run.stability_change(task) for run in runs])
        if change is None:
            return f"There was no stability on {task} to hold."
        if abs(change) > HELD_WITHIN:
            return f"The penalty did not hold stability on {task} within {HELD_WITHIN:.0%}: it moved by {change:+.0%}."
    return ""


def _about_defences(runs: Runs) -> Iterator[Claim]:
    def compared(claim: str, score: str, first: str, second: str, doubt: str = "") -> Claim:
        what = f"{score.replace('_', ' ')} under {first}, minus that under {second}"
        return _across(
            runs, claim, what, [first, second], lambda a, b: _less(a.scores()[score], b.scores()[score]), doubt
        )

    def lost_while_held(run: Run) -> float | None:
        found = vector_accuracies(run)
        return _less(found["held"], found["end"])

    doubt = _unforgotten(runs)
    claim, what = "Holding the function vector does not stop forgetting.", "accuracy lost while its heads were held"
    yield _across(runs, claim, what, ["fixed-fv"], lost_while_held, _idle_vector(runs.get("fixed-fv", ())))
    unheld = doubt or _unheld_stability(runs.get("fixed-circuit", ()))
    yield compared("Enforcing stability lessens forgetting.", "earlier_accuracy", "fixed-circuit", "none", unheld)
    yield compared("EWC hinders the learning of new tasks.", "new_task_gain", "none", "ewc")
    empty = any(not sum(run.milestones[-1]["buffer"].values()) for run in runs.get("sgr", ()))
    doubt = "No row reached sgr's threshold." if empty else doubt
    for other, words in {"none": "no defence", "ewc": "EWC", "uniform": "uniform replay at equal cost"}.items():
        yield compared(f"SGR beats {words}.", "average_accuracy", "sgr", other, doubt)
    if {"sgr-interleaved", "uniform-interleaved"} <= runs.keys():
        claim = "SGR beats uniform replay when both are interleaved (our variant)."
        yield compared(claim, "average_accuracy", "sgr-interleaved", "uniform-interleaved", _unforgotten(runs))
