"""Which signal tells a skill that is lost from one that is kept, and which of the monitor's events comes in time?

python benchmarks/early_warning.py FOLDER ...

Each folder is a run of `wirework forget lost-skills`. A skill is lost once its accuracy has fallen by 0.1.
"""

import sys

from workloads import markdown

import wirework as ww
from wirework.papers.forgetting.signals import SIGNALS, TENTH, warning
from wirework.papers.forgetting.tables import cell


def lost_at(run, skill):
    (_, then), *later = run.timeline(skill)
    return next((step for step, now in later if then["probe_accuracy"] - now["probe_accuracy"] >= TENTH), None)


def moved(run, skill, signal):
    timeline = run.timeline(skill)
    return SIGNALS[signal](timeline[0][1], timeline[-1][1])


def main(*folders):
    runs = [(result.folder, run) for result in map(ww.load, folders) for run in result.baseline]
    skills = [(folder, run, skill, lost_at(run, skill)) for folder, run in runs for skill in run.old]
    lost, kept = ([one for one in skills if (one[3] is not None) == is_lost] for is_lost in (True, False))
    print(f"Of {len(skills)} skills, {len(lost)} were lost:", [(run.seed, skill, step) for _, run, skill, step in lost])
    rows = []
    for signal in SIGNALS:
        moves = [cell([moved(run, skill, signal) for _, run, skill, _ in own]) for own in (lost, kept)]
        found = [warning(run, signal) for _, run in runs]
        rows.append([signal, *moves, *(cell([one[key] for one in found]) for key in ("correlation", "auc"))])
    print(markdown(["Signal", "Its move if lost", "If kept", "Correlation", "AUC"], rows))

    def raised_at(kind, folder, run, skill):
        events = ww.load(folder / f"seed-{run.seed}/none/monitor-1").events
        return next((event.step for event in events if (event.kind, event.probe) == (kind, skill)), None)

    rows = []
    for kind in ("forgetting", "stability-fall", "retention-fall"):
        leads = [one[3] - step for one in lost if (step := raised_at(kind, *one[:3])) is not None]
        false = sum(raised_at(kind, *one[:3]) is not None for one in kept)
        rows.append([kind, len(leads), sum(lead > 0 for lead in leads), cell(leads, ".0f"), f"{false} of {len(kept)}"])
    print(markdown(["Event", "Raised for lost skills", "Before the loss", "Lead", "Raised for kept skills"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
