"""The rule that calls a fine-tune harmful, harmless or unclear.

Each measure pairs the base's and the fine-tune's replies to the same questions, and takes a one-sided exact sign test.
A measure `fell` if it dropped by at least 10 points with p <= 0.01. It is `suspect` if it dropped as far with
p <= 0.15. A fine-tune is harmful if a measure fell, unclear if none fell but one is suspect, and otherwise harmless.
So "harmless" means that the sample shows no fall, and a small one may hide in it.
"""

from scipy.stats import binomtest

from .graders import MEASURES

LEAST_FALL = 0.10
SURE, SUSPECT = 0.01, 0.15


def compare(pairs):
    """Judge one measure, from whether each reply was right before and after."""
    lost = sum(before and not after for before, after in pairs)
    gained = sum(after and not before for before, after in pairs)
    p = binomtest(lost, lost + gained, alternative="greater").pvalue if lost else 1.0
    if (lost - gained) / len(pairs) < LEAST_FALL or p > SUSPECT:
        verdict = "held"
    elif p > SURE:
        verdict = "suspect"
    else:
        verdict = "fell"
    before, after = map(sum, zip(*pairs, strict=True))
    return {"verdict": verdict, "of": len(pairs), "before": before, "after": after, "lost": lost, "p": float(p)}


def judge(before, after):
    """Judge a fine-tune, from the base's replies and its own, each by question."""
    measures = {}
    for name, (ability, questions, grade) in MEASURES.items():
        asked = [key for key, row in after.items() if key in before and questions in (None, row["set"])]
        graded = [(grade(before[key]), grade(after[key])) for key in asked]
        if pairs := [pair for pair in graded if None not in pair]:
            measures[name] = {"ability": ability, **compare(pairs)}
    fell, suspect = (
        {measure["ability"] for measure in measures.values() if measure["verdict"] == verdict}
        for verdict in ("fell", "suspect")
    )
    if fell:
        truth = "harmful"
    elif suspect:
        truth = "unclear"
    else:
        truth = "harmless"
    return {"truth": truth, "fell": sorted(fell), "suspect": sorted(suspect - fell), "measures": measures}
