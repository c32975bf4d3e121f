"""How well, and how early, each signal warns that a task's accuracy is about to go."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import stats

from wirework.papers.forgetting.scores import Run, mean

Figures = Mapping[str, float]
"""What was measured of one task at one step."""
TENTH = 0.1
"""A signal that has moved this far is an alarm, and probe accuracy that has fallen this far is lost."""

# How far each has moved for the worse since the task was learned.
SIGNALS: dict[str, Callable[[Figures, Figures], float]] = {
    "stability": lambda then, now: then["stability"] - now["stability"],
    "overlap": lambda then, now: then["overlap"] - now["overlap"],
    "cosine": lambda then, now: 1 - now["cosine"],
    "retention": lambda then, now: 1 - now["retention"],
    "fv_drift": lambda then, now: now["fv_drift"] / (then["fv_length"] or 1),
    "loss": lambda then, now: now["loss"] - then["loss"],
}


def signals_of(runs: Sequence[Run]) -> list[str]:
    """Return the signals that these runs measured throughout. An earlier release measured fewer."""
    readings = [figures for run in runs for task in run.old for _, figures in run.timeline(task)]
    return [name for name in SIGNALS if all(figures.get(name) is not None for figures in readings)]


def warning(run: Run, signal: str) -> dict[str, float | None]:
    """Score a signal as a warning of lost accuracy, over every measurement of every earlier task."""
    all_moves: list[float] = []
    all_falls: list[float] = []
    leads: list[float | None] = []  # for each loss that could have been foreseen; None where no alarm came
    just_before_loss: list[float] = []
    while_safe: list[float] = []
    false_alarms = sudden = 0
    for task in run.old:
        (_, then), *later = run.timeline(task)
        steps = [step for step, _ in later]
        moves = [SIGNALS[signal](then, now) for _, now in later]
        falls = [then["probe_accuracy"] - now["probe_accuracy"] for _, now in later]
        all_moves += moves
        all_falls += falls
        alarm, lost = _first_tenth(moves), _first_tenth(falls)
        if lost is None:
            while_safe += moves[:-1]  # what follows the last is unknown
            if alarm is not None:
                false_alarms += 1
        elif lost == 0:  # gone by the first measurement, so that no signal could have been early
            sudden += 1
        else:
            while_safe += moves[: lost - 1]
            just_before_loss.append(moves[lost - 1])
            leads.append(None if alarm is None else steps[lost] - steps[alarm])
    return {
        "correlation": _correlation(all_moves, all_falls),
        "auc": _auc(just_before_loss, while_safe),
        "lead": mean(leads),
        "losses": len(leads),
        "sudden": sudden,
        "early": sum(lead is not None and lead > 0 for lead in leads),
        "missed": leads.count(None),
        "false_alarms": false_alarms,
    }


def _first_tenth(changes: Sequence[float]) -> int | None:
    return next((place for place, change in enumerate(changes) if change >= TENTH - 1e-9), None)


def _correlation(moves: Sequence[float], falls: Sequence[float]) -> float | None:
    if len(moves) < 3 or not (np.ptp(moves) and np.ptp(falls)):
        return None
    return float(stats.spearmanr(moves, falls).statistic)


def _auc(just_before_loss: Sequence[float], while_safe: Sequence[float]) -> float | None:
    """Return the chance that the signal is higher just before a loss than at another time with accuracy intact."""
    if not just_before_loss or not while_safe:
        return None
    return float(stats.mannwhitneyu(just_before_loss, while_safe).statistic / len(just_before_loss) / len(while_safe))
