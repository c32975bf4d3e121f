"""Whether a harmed skill was lost, or only overridden by a new way of replying (the question of Raja et al.)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wirework.text import listed
from wirework.tracking.measurement import Measurement
from wirework.tracking.paired import gain_p_value

CLEAR = 0.15
"""How far above chance the reference's preference must be, for there to have been a skill."""
MARGIN_KEPT = 2 / 3
"""The preference stands if this share of its margin over chance does."""
LEVEL = 0.05
"""A fall in the preference must pass McNemar's test at this level."""
SAME_CIRCUIT = 0.5
"""The circuit is still in use if its cosine with the reference's is at least this."""
MEANINGS = {
    "overridden": "the model still prefers the right answers{circuit}, so only its way of replying changed",
    "rewired": "the model still prefers the right answers, but through another circuit",
    "weakened": "the model prefers the right answers much less, though what is left runs through the same circuit",
    "lost": "much of the model's preference for the right answers is gone{circuit}",
    "unclear": "the model's preference was too slight, or its fall too small, for these rows to tell",
}


@dataclass(frozen=True)
class Diagnosis:
    """What became of one harmed skill.

    Attributes:
        skill: Its probe's name.
        verdict: A key of MEANINGS.
        before: The share of rows on which the reference prefers a right answer to the wrong ones.
        after: The same share now.
        chance: What guessing gives.
        cosine: The cosine between its circuit now and the reference's, if circuits were read.
    """

    skill: str
    verdict: str
    before: float
    after: float
    chance: float
    cosine: float | None

    @property
    def meaning(self) -> str:
        if self.cosine is None:
            circuit = " (circuits were not read)"
        else:
            circuit = " through the same circuit" if self.verdict == "overridden" else ", and so is the circuit"
        return MEANINGS[self.verdict].format(circuit=circuit)


def of_diagnoses(diagnoses: Sequence[Diagnosis]) -> str:
    """Return a sentence for each verdict that was reached."""
    skills: dict[tuple[str, str], list[str]] = {}
    for one in diagnoses:
        skills.setdefault((one.verdict, one.meaning), []).append(one.skill)
    return " ".join(f"{word.capitalize()}: {listed(names)}, where {why}." for (word, why), names in skills.items())


def diagnose(skill: str, then: Measurement, now: Measurement, chance: Any) -> Diagnosis | None:
    """Return what became of a skill, if its rows have wrong answers to prefer the right ones to."""
    before, after, cosine = then.preference, now.preference, now.cosine
    if before is None or after is None or not isinstance(chance, float):
        return None
    if before - chance < CLEAR:
        verdict = "unclear"
    elif after - chance >= MARGIN_KEPT * (before - chance):
        verdict = "overridden" if cosine is None or cosine >= SAME_CIRCUIT else "rewired"
    elif gain_p_value(now.prefers, then.prefers) > LEVEL:
        verdict = "unclear"
    else:
        verdict = "lost" if cosine is None or cosine < SAME_CIRCUIT else "weakened"
    return Diagnosis(skill, verdict, before, after, chance, cosine)
