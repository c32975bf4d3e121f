"""The paper's claims, each judged on this run alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from wirework.papers.forgetting.scores import Run, mean, spread
from wirework.papers.forgetting.signals import TENTH, warning

SUPPORTED = "supported"
CONTRADICTED = "contradicted"
INCONCLUSIVE = "inconclusive"
NEGLIGIBLE = 0.01
HELD_WITHIN = 0.15
"""The paper's fixed circuit keeps stability within this share of what it was."""
Runs = Mapping[str, Sequence[Run]]
"""Each strategy's runs, with the seeds in one order."""


@dataclass(frozen=True)
class Claim:
    """One of the paper's claims, and what this run says of it.

    Attributes:
        claim: The claim, as a sentence.
        verdict: `supported`, `contradicted` or `inconclusive`.
        figure: The figure that decides it, with its interval over seeds and any caveat.
    """

    claim: str
    verdict: str
    figure: str


def judge(claim: str, what: str, values: Sequence[float | None], caveat: str = "") -> Claim:
    """Judge the claim that a figure, measured once for each seed, is above zero. A caveat leaves it inconclusive."""
    found = spread(values)
    if found["mean"] is None:
        return Claim(claim, INCONCLUSIVE, f"Not measurable in this run: {what}.")
    figure = f"{what[0].upper()}{what[1:]}: {found['mean']:+z.2f}"
    if found["interval"] is None:
        return Claim(claim, INCONCLUSIVE, f"{figure}, from one seed. {caveat}".strip())
    low, high = found["interval"]
    figure += f" (95% interval {low:+z.2f} to {high:+z.2f})."
    if caveat:
        return Claim(claim, INCONCLUSIVE, f"{figure} {caveat}")
    if high < NEGLIGIBLE:
        return Claim(claim, CONTRADICTED, figure)
    return Claim(claim, SUPPORTED if low > 0 else INCONCLUSIVE, figure)


def claims(runs: Runs) -> list[Claim]:
    """Return every claim, judged on these runs."""
    return [*_about_forgetting(runs), *_about_defences(runs)]


def _across(
    runs: Runs, claim: str, what: str, names: Sequence[str], figure: Callable[..., float | None], caveat: str = ""
) -> Claim:
    """Judge a claim across the seeds. `figure` takes one seed's run of each named strategy."""
    missing = [name for name in names if name not in runs]
    if missing:
        return Claim(claim, INCONCLUSIVE, f"Not tested: this run lacks the strategy {' and '.join(missing)}.")
    by_seed = zip(*(runs[name] for name in names), strict=True)
    return judge(claim, what, [figure(*same_seed) for same_seed in by_seed], caveat)


def _difference(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first - second


def _unforgotten(runs: Runs) -> str:
    """Return a caveat if there was too little forgetting to explain or to prevent."""
    lost = mean([run.scores()["forgetting"] for run in runs.get("none", ())])
    return "Little was forgotten without a defence." if lost is not None and lost < TENTH / 2 else ""


def _about_forgetting(runs: Runs) -> Iterator[Claim]:
    undefended = runs.get("none", ())

    def judged(claim: str, what: str, figure: Callable[[Run], float | None]) -> Claim:
        return _across(runs, claim, what, ["none"], figure, _unforgotten(runs))

    yield judged("Stability falls when a task is forgotten.", "the fall in forgotten tasks' stability", _stability_fall)
    if any(_fall_beyond_kept(run) is not None for run in undefended):
        what = "its fall in forgotten tasks, minus its fall in the others"
        yield judged("Stability falls more in forgotten tasks than in those that are kept.", what, _fall_beyond_kept)
    yield judged(
        "Stability tracks forgetting better than FV drift.",
        "stability's correlation with lost accuracy, minus FV drift's",
        partial(_stability_ahead_of, "fv_drift"),
    )
    yield judged(
        "Stability tracks forgetting better than probe loss (our baseline).",
        "stability's correlation with lost accuracy, minus loss's",
        partial(_stability_ahead_of, "loss"),
    )
    yield judged(
        "Stability gives early warning.", "the share of foreseeable losses that it foresaw, minus a half", _foreseen
    )
    what = "the fastest task's rate minus the slowest's"
    if len(undefended) > 1:
        what += ", as the other seeds rank them"
    yield judged("Tasks lose stability at distinct rates.", what, partial(_gap_in_rates, undefended))


def _stability_fall(run: Run) -> float | None:
    forgotten = [task for task in run.old if run.fall(task) >= TENTH]
    return mean([run.fall(task, "stability") for task in forgotten])


def _fall_beyond_kept(run: Run) -> float | None:
    kept = [task for task in run.old if run.fall(task) < TENTH]
    return _difference(_stability_fall(run), mean([run.fall(task, "stability") for task in kept]))


def _stability_ahead_of(signal: str, run: Run) -> float | None:
    return _difference(warning(run, "stability")["correlation"], warning(run, signal)["correlation"])


def _foreseen(run: Run) -> float | None:
    found = warning(run, "stability")
    if not found["losses"]:
        return None
    return (found["early"] or 0) / found["losses"] - 0.5


def _gap_in_rates(runs: Sequence[Run], run: Run) -> float | None:
    """Return the fastest task's decay minus the slowest's. Other seeds pick the two, since rank is partly luck."""
    others = [other for other in runs if other is not run] or [run]
    rates = {task: mean([other.decay(task)["stability"] for other in others]) for task in run.old}
    ranked = sorted((rate, task) for task, rate in rates.items() if rate is not None)
    if len(ranked) < 2:
        return None
    slowest, fastest = ranked[0][1], ranked[-1][1]
    return _difference(run.decay(fastest)["stability"], run.decay(slowest)["stability"])


def bound_check(runs: Runs) -> dict[str, Any]:
    """Check Proposition 4.1. It holds for any arrays, so it tests our arithmetic, and no run is evidence for it."""
    milestones = [milestone for own in runs.values() for run in own for milestone in run.milestones]
    readings = [reading for milestone in milestones for reading in milestone["tasks"].values()]
    shares = [reading["contrast_drift"] / reading["bound"] for reading in readings if reading["bound"]]
    largest = max(shares, default=0.0)
    return {"readings": len(shares), "largest_share": largest, "passed": largest <= 1}


def vector_accuracies(run: Run) -> dict[str, float | None]:
    """Return the first task's accuracy around the moment that `fixed-fv` began to hold its heads, and at the end."""
    first = run.old[0]
    record = run.milestones[run.learned[first]]
    held = run.since(first)
    controls = record.get("control_accuracy", {})  # the first release had none
    return {
        "unheld": record["unheld_accuracy"],
        "zero": controls.get("zero"),
        "random": controls.get("random"),
        "held": held[0],
        "end": held[-1],
    }


def _idle_vector(runs: Sequence[Run]) -> str:
    """Return why holding these heads says nothing about a function vector, if it does not."""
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
    """Return why `fixed-circuit` is no test of holding stability, if it did not hold it."""
    if not runs:
        return ""
    for task in runs[0].old:
        change = mean([run.stability_change(task) for run in runs])
        if change is None:
            return f"There was no stability on {task} to hold."
        if abs(change) > HELD_WITHIN:
            return f"The penalty did not hold stability on {task} within {HELD_WITHIN:.0%}: it moved by {change:+.0%}."
    return ""


def _about_defences(runs: Runs) -> Iterator[Claim]:
    def compared(claim: str, score: str, first: str, second: str, caveat: str = "") -> Claim:
        def figure(one: Run, other: Run) -> float | None:
            return _difference(one.scores()[score], other.scores()[score])

        what = f"{score.replace('_', ' ')} under {first}, minus that under {second}"
        return _across(runs, claim, what, [first, second], figure, caveat)

    def lost_while_held(run: Run) -> float | None:
        found = vector_accuracies(run)
        return _difference(found["held"], found["end"])

    yield _across(
        runs,
        "Holding the function vector does not stop forgetting.",
        "accuracy lost while its heads were held",
        ["fixed-fv"],
        lost_while_held,
        _idle_vector(runs.get("fixed-fv", ())),
    )
    unforgotten = _unforgotten(runs)
    caveat = unforgotten or _unheld_stability(runs.get("fixed-circuit", ()))
    yield compared("Enforcing stability lessens forgetting.", "earlier_accuracy", "fixed-circuit", "none", caveat)
    yield compared("EWC hinders the learning of new tasks.", "new_task_gain", "none", "ewc")
    kept_nothing = any(sum(run.milestones[-1]["buffer"].values()) == 0 for run in runs.get("sgr", ()))
    caveat = "No row reached sgr's threshold." if kept_nothing else unforgotten
    for other, words in {"none": "no defence", "ewc": "EWC", "uniform": "uniform replay at equal cost"}.items():
        yield compared(f"SGR beats {words}.", "average_accuracy", "sgr", other, caveat)
    if {"sgr-interleaved", "uniform-interleaved"} <= runs.keys():
        claim = "SGR beats uniform replay when both are interleaved (our variant)."
        yield compared(claim, "average_accuracy", "sgr-interleaved", "uniform-interleaved", unforgotten)
