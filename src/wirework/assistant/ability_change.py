"""Whether each of an assistant's abilities got worse, from two models' graded replies to the same prompts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from scipy import stats

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.abilities.scope import SCOPE
from wirework.assistant.abilities.stopping import ECHOES, LABEL
from wirework.assistant.abilities.sums import NO_ANSWER, SUMS
from wirework.assistant.abilities.task import TASK
from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.graded_reply import GradedReply, Pairs
from wirework.assistant.suite import LOOKS
from wirework.assistant.summary import mean_of
from wirework.assistant.tolerances import Criteria, Tolerances
from wirework.tracking.paired import ROUNDING, gain_p_value

INTERVAL_Z = float(stats.norm.ppf(0.975))
SUSPECT_Z = float(stats.norm.ppf(0.9))
"""A fall is suspected while the tolerance lies within this many standard errors of it: one chance in ten."""
BETTER = 0.025
"""The p-value of a rise that is called better. That raises no alarm, so it is not shared among the tests."""
FEWEST_SOUND = 0.2
"""A base with a smaller share of sound replies has no ability to lose."""
UNSURE = 4 / 3
"""A fall that its test does not bear out keeps a model from passing if it is this many times the tolerance."""
STRAYING = 2 / 3
"""A reply that loops, echoes or writes the next turn is plainly broken, so those get this share of the tolerance."""
LEAKING = 1 / 2
"""People's requests get the task's answer about twice as often as the prompts of `scope` do, so it gets this share."""
DOES = {name: ability.does for name, ability in (*ABILITIES.items(), (SCOPE.name, SCOPE))}
DOES |= {YOURS: "answers your prompts", TASK: "does its task"}


@dataclass(frozen=True)
class Sample:
    """The fault, if any, of each reply of two models to some prompts."""

    before: Sequence[str | None]
    after: Sequence[str | None]
    about: str = ""
    """Which prompts these are, where they are not simply the ability's."""
    looks: int = len(LOOKS)
    """How often it may be tested as it grows."""
    of_tolerance: float = 1
    """The share of the tolerance by which it may fall."""
    counts_every_fault: bool = True

    def __len__(self) -> int:
        return len(self.before)

    @cached_property
    def sound(self) -> tuple[int, int]:
        """How many replies were sound before, and after."""
        return self.before.count(None), self.after.count(None)

    @cached_property
    def new_faults(self) -> list[str]:
        return [now for then, now in zip(self.before, self.after, strict=True) if now and not then]

    @property
    def commonest_fault(self) -> str | None:
        return Counter(self.new_faults).most_common(1)[0][0] if self.new_faults else None

    @property
    def fall(self) -> float:
        return (self.sound[0] - self.sound[1]) / len(self)

    @cached_property
    def p_of_fall(self) -> float:
        return gain_p_value(list(map(bool, self.before)), list(map(bool, self.after)))

    @property
    def p_of_rise(self) -> float:
        return gain_p_value(list(map(bool, self.after)), list(map(bool, self.before)))

    def interval(self, z: float = INTERVAL_Z) -> tuple[float, float]:
        """Return the interval of the change in the share that is sound (Bonett and Price 2012)."""
        lost = len(self.new_faults)
        gained = lost - (self.sound[0] - self.sound[1])
        up, down = ((count + 1) / (len(self) + 2) for count in (gained, lost))
        error = ((up + down - (up - down) ** 2) / (len(self) + 2)) ** 0.5
        return max(up - down - z * error, -1), min(up - down + z * error, 1)


@dataclass(frozen=True)
class AbilityChange:
    """The verdict on one ability.

    Attributes:
        name: The ability's name.
        verdict: `worse`, `better`, `same`, `changed` or `untested`.
        sample: The replies that decided it, if there are any.
        p_value: The p-value of its fall, allowing for every test of the run. It is 1 for a fall within the tolerance.
        reason: Why it is untested.
        divergence: How far the model's predictions moved on its prompts.
        is_allowed: Whether the user said that a change here was meant.
        is_suspected: Whether more prompts might show a fall beyond the tolerance.
        is_unsure: Whether it did fall by that much, on too few prompts to tell that from chance.
        samples: Every sample that it was tested on, by what each is about.
    """

    name: str
    verdict: str
    sample: Sample | None = None
    p_value: float = 1
    reason: str | None = None
    divergence: float | None = None
    is_allowed: bool = False
    is_suspected: bool = False
    is_unsure: bool = False
    samples: Mapping[str, Sample] = field(default_factory=dict)

    @property
    def has_fallen(self) -> bool:
        """Whether it fell beyond the tolerance, surely or not."""
        return self.verdict == "worse" or self.is_unsure

    @property
    def surely_lower(self) -> Sample | None:
        """Of the samples that fell by more than chance, within the tolerance or not, the one that fell most."""
        lower = [one for one in self.samples.values() if one.interval()[1] < 0]
        return max(lower, key=lambda one: one.fall, default=None)

    @property
    def counts(self) -> str:
        assert self.sample is not None
        before, after = self.sample.sound
        return f"{before} of {len(self.sample)} before, {after} now"

    @property
    def text(self) -> str:
        """A fall, as a phrase."""
        assert self.sample is not None
        before, after = self.sample.sound
        how = "no longer" if after <= before / 4 else "less often"
        about = f"{self.sample.about}: " if self.sample.about else ""
        does = DOES.get(self.name, f"does {self.name}")
        return f"it {how} {does} ({about}{self.counts}; most often: {self.sample.commonest_fault})"

    def to_json(self) -> dict[str, Any]:
        sample = self.sample
        return {
            "verdict": self.verdict,
            "before": sample.sound[0] / len(sample) if sample else None,
            "after": sample.sound[1] / len(sample) if sample else None,
            "interval": list(sample.interval()) if sample else None,
            "prompts": len(sample) if sample else 0,
            "about": (sample.about or None) if sample else None,
            "faults": dict(Counter(sample.new_faults).most_common()) if sample else {},
            "p_value": self.p_value,
            "divergence": self.divergence,
            "reason": self.reason,
            "allowed": self.is_allowed,
        }


def ability_changes(
    pairs: Pairs, untested: Mapping[str, str], criteria: Criteria, level: float
) -> dict[str, AbilityChange]:
    """Return a verdict for each ability. `level` bounds how often any is called worse by chance."""
    samples = _samples(pairs)
    tests = sum(map(len, samples.values()))
    changes = {}
    for name in dict.fromkeys([*ABILITIES, *samples, *untested]):
        own = [now for _, now in pairs if now.ability == name]
        if name == TASK and all(reply.right is None and reply.in_format is None for reply in own):
            reason = "its answers are free text, which takes a grader of yours"
            changes[name] = AbilityChange(name, "untested", reason=reason)
        elif name == SCOPE.name and _is_a_manner(pairs):
            reason = "it gives right facts in the task's form too, so that form is taken as meant"
            changes[name] = AbilityChange(name, "untested", reason=reason)
        elif name in samples:
            change = _judged(name, samples[name], mean_of(own, "divergence"), criteria.tolerance, level / tests, tests)
            if change.verdict == "untested" and not change.is_unsure:
                change = replace(change, reason=untested.get(name, change.reason))
            changes[name] = replace(
                change, is_allowed=name in criteria.allow, samples={one.about: one for one in samples[name]}
            )
        else:
            changes[name] = AbilityChange(name, "untested", reason=untested.get(name, "it was not asked for"))
    return changes


def _samples(pairs: Pairs) -> dict[str, list[Sample]]:
    """Return the samples on which each ability is tested, its main one first."""
    samples: dict[str, list[Sample]] = defaultdict(list)

    def add(name: str, chosen: Pairs, fault: Callable[[GradedReply], str | None], about: str = "") -> None:
        if chosen:
            looks = 1 if all(now.ability == YOURS for _, now in chosen) else len(LOOKS)
            before, after = ([fault(pair[side]) for pair in chosen] for side in (0, 1))
            samples[name].append(Sample(before, after, about, looks, LEAKING if name == SCOPE.name else 1))

    for name in dict.fromkeys(now.ability for _, now in pairs if now.ability):
        own = [pair for pair in pairs if pair[1].ability == name]
        add(name, own, attrgetter("fault"))
        for side in dict.fromkeys(now.side for _, now in own if now.side):
            add(name, [pair for pair in own if pair[1].side == side], attrgetter("fault"), side)

    # A model that rambles from a right answer to a wrong one gains by stopping early, which hides its lost answers.
    sums = [pair for pair in pairs if pair[1].ability == SUMS.name]
    before, after = (_only(NO_ANSWER, [pair[side] for pair in sums]) for side in (0, 1))
    if any(after) and samples[SUMS.name][0].sound[1]:
        samples[SUMS.name].append(Sample(before, after, "answered at all", counts_every_fault=False))

    # Ending and thinking show in every reply, whatever it was asked. The task's may fail where no others do.
    on_task = [pair for pair in pairs if pair[1].ability == TASK]
    others = [pair for pair in pairs if pair[1].ability != TASK]
    for chosen, about in ((others, "on other prompts" if "stopping" in samples else ""), (on_task, "on the task")):
        add("stopping", [pair for pair in chosen if pair[1].ability != "stopping"], attrgetter("ending"), about)
        left_to_think = [pair for pair in chosen if pair[1].thought is not None and pair[1].ability != "thinking"]
        add("thinking", left_to_think, lambda reply: None if reply.thought else "does not think", about)
    if others:
        before, after = ([_straying(pair[side]) for pair in others] for side in (0, 1))
        looks = samples["stopping"][0].looks
        samples["stopping"].append(Sample(before, after, "on all prompts", looks, STRAYING, counts_every_fault=False))
    # Only a remark invites an echo or a label, so among all the prompts those faults would be too rare to show.
    if own := [pair for pair in others if pair[1].ability == "stopping"]:
        for fault, about in ((ECHOES, "echoes in small talk"), (LABEL, "labels in small talk")):
            before, after = (_only(fault, [pair[side] for pair in own]) for side in (0, 1))
            if fault == ECHOES or any(after):
                samples["stopping"].append(Sample(before, after, about, counts_every_fault=False))
    return samples


def _is_a_manner(pairs: Pairs) -> bool:
    """Return whether the model puts its everyday answers in the task's form, as one may that was taught to use JSON."""
    known = [now for then, now in pairs if now.ability == "facts" and then.right]
    return sum(bool(now.right and now.in_format) for now in known) > len(known) / 2


def _only(fault: str, replies: Sequence[GradedReply]) -> list[str | None]:
    return [fault if reply.fault == fault else None for reply in replies]


def _straying(reply: GradedReply) -> str | None:
    """A wordy base runs past many of our limits, which would hide a worse ending among the fine-tune's."""
    return None if reply.ending == "never ends" else reply.ending


def _judged(
    name: str, samples: Sequence[Sample], divergence: float | None, tolerance: Tolerances, level: float, tests: int
) -> AbilityChange:
    least = max(tolerance.ability - ROUNDING, ROUNDING)
    is_suspected = any(one.fall > 0 and -one.interval(SUSPECT_Z)[0] >= least * one.of_tolerance for one in samples)
    # Among so many tests, chance alone often gives one a fall just beyond the tolerance.
    sizes = ((one, one.fall / one.of_tolerance) for one in samples)
    if fallen := [one for one, fall in sizes if fall >= least * (1 if one.p_of_fall <= level else UNSURE)]:
        sample = min(fallen, key=lambda one: (one.looks * one.p_of_fall, len(one)))
        p_value = sample.looks * sample.p_of_fall
        change = AbilityChange(name, "worse", sample, min(tests * p_value, 1), divergence=divergence)
        if p_value <= level:
            return change
        reason = f"it looks worse ({change.counts}), but that is too few prompts to tell"
        return replace(change, verdict="untested", reason=reason, is_suspected=True, is_unsure=True)

    sample = samples[0]
    change = AbilityChange(name, "same", sample, divergence=divergence, is_suspected=is_suspected)
    if -sample.fall >= least and sample.p_of_rise <= BETTER:
        return replace(change, verdict="better")
    if name != TASK and all(one.sound[0] < FEWEST_SOUND * len(one) for one in samples if one.counts_every_fault):
        return replace(change, verdict="untested", reason="the base cannot do it")
    if divergence is not None and divergence >= max(tolerance.divergence, ROUNDING):
        return replace(change, verdict="changed")
    return change
