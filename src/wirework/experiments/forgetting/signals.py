"""How well, and how early, each signal warns that a task's accuracy is about to go."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import stats

from wirework.experiments.forgetting.scores import Run, mean

Look = Mapping[str, float]
TENTH = 0.1
"""A signal that has moved this far is an alarm, and probe accuracy that has fallen this far is lost."""

# How far each has moved for the worse since the task was learned.
SIGNALS: dict[str, Callable[[Look, Look], float]] = {
    "stability": lambda then, now: then["stability"] - now["stability"],
    "retention": lambda then, now: 1 - now["retention"],
    "fv_drift": lambda then, now: now["fv_drift"] / (then["fv_length"] or 1),
    "loss": lambda then, now: now["loss"] - then["loss"],
}


def warning(run: Run, signal: str) -> dict[str, float | None]:
    """Over every look at every old task."""
    moves, falls, leads = list[float](), list[float](), list[float | None]()
    intact, false_alarms, sudden = [], 0, 0
    for task in run.old:
        (_, then), *later = run.timeline(task)
        steps = [step for step, _ in later]
        moved = [SIGNALS[signal](then, now) for _, now in later]
        fallen = [then["probe_accuracy"] - now["probe_accuracy"] for _, now in later]
        moves, falls = moves + moved, falls + fallen
        alarm, lost = _first(moved), _first(fallen)
        intact += [(moved[look], look + 1 == lost) for look in range(len(later) - 1 if lost is None else lost)]
        if lost is None:
            false_alarms += alarm is not None
        elif lost == 0:  # gone by the first look, so that no signal could have been early
            sudden += 1
        else:
            leads.append(None if alarm is None else steps[lost] - steps[alarm])
    return {
        "correlation": _correlation(moves, falls),
        "auc": _auc(intact),
        "lead": mean(leads),
        "losses": len(leads),
        "sudden": sudden,
        "early": sum(lead is not None and lead > 0 for lead in leads),
        "missed": leads.count(None),
        "false_alarms": false_alarms,
    }


def _first(changes: Sequence[float]) -> int | None:
    return next((look for look, change in enumerate(changes) if change >= TENTH - 1e-9), None)


def _correlation(moves: Sequence[float], falls: Sequence[float]) -> float | None:
    if len(moves) < 3 or not (np.ptp(moves) and np.ptp(falls)):
        return None
    return float(stats.spearmanr(moves, falls).statistic)


def _auc(intact: Sequence[tuple[float, bool]]) -> float | None:
    """While accuracy is intact: the chance that the signal is higher just before a loss than at another look."""
    before, others = ([moved for moved, last in intact if last == wanted] for wanted in (True, False))
    if not (before and others):
        return None
    return float((1 + np.sign(np.subtract.outer(before, others))).mean() / 2)
