"""Does stability follow grokking? `wirework grok modular` under both scores, with its controls.

python benchmarks/grokking.py FOLDER

Runs that the folder holds already are read as they are, and a stopped one resumes.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats
from workloads import markdown

import wirework as ww
from wirework.papers.forgetting.tables import cell

METHODS = ("eap", "eap-ig")
SEEDS, CHOOSING = ("0", "1", "2", "3", "4"), 2
"""The first two seeds choose each reading's threshold, and the others test it."""
CONTROLS = {"control": {"training.weight_decay": 0}}
MEMORISED_AT, LAST = 200, 5


def history_of(folder, name, method):
    out = Path(folder) / f"{name}-{method}"
    if (out / "history.json").exists() and (history := ww.load(out)).milestones[-1].step == 1500:
        return history
    return ww.grok(
        "modular", out=out, method=method, seed=int(name) if name in SEEDS else 0, changes=CONTROLS.get(name)
    )


def curve(history, figure, probe="validation"):
    """The steps from when the training rows are known by heart, and the figure at each."""
    later = [one for one in history.milestones if one.step >= MEMORISED_AT]
    return np.array([one.step for one in later]), np.array([getattr(one.probes[probe], figure) for one in later])


def event_step(history, kind):
    found = (x.step for x in history.events if (x.kind, x.probe) == (kind, "validation") and x.step >= MEMORISED_AT)
    return next(found, None)


def halfway(history, figure):
    """The step at which a figure first gets halfway from its plateau to its best, between two milestones."""
    steps, values = curve(history, figure)
    if figure == "loss":
        values = -values
    level = (values[:LAST].mean() + values.max()) / 2
    after = int(np.argmax(values >= level))
    return float(np.interp(level, values[after - 1 : after + 1], steps[after - 1 : after + 1]))


def summary(history):
    steps, stability = curve(history, "stability")
    ceiling, accuracy = curve(history, "ceiling")[1], curve(history, "accuracy")[1]
    overlap = curve(history, "overlap")[1]
    before = steps < (event_step(history, "grokking") or np.inf)
    return {
        "Validation accuracy, last five milestones": accuracy[-LAST:].mean(),
        "Stability before the grokking event": stability[before].mean(),
        "Its ceiling then": ceiling[before].mean(),
        "Stability at its peak": stability.max(),
        "Stability, last five milestones": stability[-LAST:].mean(),
        "Its ceiling at the end": ceiling[-LAST:].mean(),
        "r with validation accuracy": history.correlations["validation"].r,
        "Its p-value": history.correlations["validation"].p_value,
        "Overlap of the strongest edges before the event": overlap[before].mean(),
        "Overlap, last five milestones": overlap[-LAST:].mean(),
        "r of overlap with validation accuracy": np.corrcoef(overlap, accuracy)[0, 1],
        "r of stability, on the same milestones": np.corrcoef(stability, accuracy)[0, 1],
        "r, for stability on training rows": history.correlations["train"].r,
    }


def leads(history):
    alarm, event = event_step(history, "stability-rise"), event_step(history, "grokking")
    return {
        "halfway, before validation accuracy is": halfway(history, "accuracy") - halfway(history, "stability"),
        "halfway, before validation loss is": halfway(history, "loss") - halfway(history, "stability"),
        "alarmed, before the grokking event": None if alarm is None else event - alarm,
    }


def training_readings(history):
    """What can be read from the training rows alone, where the model has plainly grokked and plainly has not."""
    found = {True: [], False: []}
    for before, now in zip(history.milestones, history.milestones[1:], strict=False):
        train, accuracy = now.probes["train"], now.probes["validation"].accuracy
        if now.step < MEMORISED_AT or train.accuracy < 0.9 or 0.1 < accuracy < 0.8:
            continue
        scores, earlier = (history.circuit_at(one.step, "train").scores for one in (now, before))
        sizes = np.sort(np.abs(scores))
        readings = {
            "stability": train.stability,
            "its ceiling": train.ceiling,
            "ceiling less stability": train.ceiling - train.stability,
            "agreement with the last milestone's circuit": stats.spearmanr(scores, earlier).statistic,
            "share of the score in the top 5% of edges": sizes[-len(sizes) // 20 :].sum() / sizes.sum(),
            "loss, which needs no circuit": train.loss,
        }
        found[accuracy >= 0.8].append(readings)
    return found


def telling(histories):
    """For each reading: how often its best threshold says "grokked", on runs that did not choose the threshold."""
    readings = {name: training_readings(history) for name, history in histories.items()}

    def values(names, grokked, reading):
        return np.array([one[reading] for name in names for one in readings[name][grokked]])

    for reading in readings[SEEDS[0]][True][0]:
        yes, no = (values(SEEDS[:CHOOSING], grokked, reading) for grokked in (True, False))
        ordered = np.sort([*yes, *no])
        rules = [(sign, sign * level) for sign in (1, -1) for level in (ordered[1:] + ordered[:-1]) / 2]
        sign, level = max(rules, key=lambda rule: (rule[0] * yes > rule[1]).mean() - (rule[0] * no > rule[1]).mean())
        groups = [(SEEDS[CHOOSING:], True), (SEEDS[CHOOSING:], False), *(([name], False) for name in CONTROLS)]
        yield reading, [(sign * values(*group, reading) > level).mean() for group in groups]


def main(folder):
    runs = {method: {name: history_of(folder, name, method) for name in (*SEEDS, *CONTROLS)} for method in METHODS}
    columns = [[summary(runs[method][name]) for name in names] for names in (SEEDS, ["control"]) for method in METHODS]
    rows = [[key, *(cell([one[key] for one in column]) for column in columns)] for key in columns[0][0]]
    print(markdown(["", *METHODS, *(f"{method}, control" for method in METHODS)], rows))
    columns = [[leads(runs[method][name]) for name in SEEDS] for method in METHODS]
    rows = [[key, *(cell([one[key] for one in column], ".0f") for column in columns)] for key in columns[0][0]]
    print(markdown(["Steps by which stability has got", *METHODS], rows))
    print(
        "Runs with an alarm:",
        [sum(one["alarmed, before the grokking event"] is not None for one in x) for x in columns],
    )
    rows = [
        [method, name, *(f"{x:.0%}" for x in shares)] for method in METHODS for name, shares in telling(runs[method])
    ]
    print(markdown(["Score", "Reading of the training rows", "Grokked", "Not yet", *CONTROLS], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
