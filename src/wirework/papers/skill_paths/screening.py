"""Which samples are used: those on which the model shows the skill."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from wirework.data.tokens import Pair, Tokens
from wirework.engine.diagnostics import within_guessing
from wirework.engine.predict import predict
from wirework.errors import InputError, option
from wirework.inputs.probe import short_hash
from wirework.papers.skill_paths.job_cache import PASSES, Job, JobCache
from wirework.papers.skill_paths.samples import GROUP, Sample, SampleSource
from wirework.papers.skill_paths.skills import Skill
from wirework.store.arrays import Arrays

BATCH = 50
ENOUGH, RAREST = 200, 0.05
"""A model that is right on less than this share, after this many samples, lacks the skill."""


@dataclass(frozen=True)
class SampleCounts:
    """How many samples of each skill are wanted, and of which kinds."""

    samples: int
    held_out: int
    null: bool
    keep_wrong: bool = False

    @property
    def spare(self) -> int:
        return self.samples if self.null else 0

    @property
    def total(self) -> int:
        return self.samples + self.spare + self.held_out

    @property
    def fewest(self) -> int:
        return GROUP + min(self.held_out, GROUP)


@dataclass(frozen=True)
class Candidates:
    """A skill's samples before the model has been tried on them."""

    name: str
    skill: Skill
    source: str
    samples: Sequence[Sample]

    def fingerprint(self, count: int) -> str:
        texts = [(sample.original, sample.background, sample.answers) for sample in self.samples[:count]]
        return short_hash(texts)


@dataclass(frozen=True)
class SampleSplit:
    """A skill's samples by their use. None is in more than one of `samples`, `held_out` and `spare`."""

    samples: Sequence[Sample]
    held_out: Sequence[Sample]
    spare: Sequence[Sample]
    """As many again, for the null, or none."""
    wrong: Sequence[Sample]
    tried: Sequence[Sample]
    about: dict[str, Any]


def candidates(skill: Skill, source: SampleSource, wanted: SampleCounts) -> Candidates:
    """Draw a skill's samples, and refuse too few. This needs none of the model's weights."""
    samples: dict[Tokens, Sample] = {}
    reasons: Counter[str] = Counter()
    for sample in islice(skill.draw(source), int(wanted.total / RAREST)):
        longest = max(len(sample.original) + max(map(len, sample.answers), default=1) - 1, len(sample.background))
        if longest > source.max_tokens:
            reasons[f"longer than {option('max_tokens', source.max_tokens)}"] += 1
        elif sample.original == sample.background:
            reasons["the same as their background"] += 1
        elif sample.original not in samples:
            samples[sample.original] = sample
        elif source.data is not None:
            reasons["repeats"] += 1
    left_out = "".join(f" Samples left out as {reason}: {count:,}." for reason, count in reasons.items())
    origin = _origin(source.data)
    if len(samples) < wanted.fewest:
        advice = "Put that right first." if len(samples) + reasons.total() >= wanted.fewest else _remedy(wanted)
        raise InputError(
            f"{source.name}: at least {wanted.fewest} samples are needed, and {origin} gives {len(samples)}."
            f"{left_out} {advice}"
        )
    if left_out:
        source.notes.append(f"{source.name}:{left_out}")
    return Candidates(source.name, skill, origin, list(samples.values()))


def screen(cache: JobCache, pool: Candidates, wanted: SampleCounts, notes: list[str]) -> SampleSplit:
    """Try the model on a skill's samples, and divide those that are usable by their use."""
    right, usable = _try_until_enough(cache, pool, wanted)
    tried = pool.samples[: len(right)]
    whole_groups = (len(usable) - min(wanted.held_out, GROUP)) // GROUP
    count = min(wanted.samples, whole_groups * GROUP)
    if count < GROUP:
        raise InputError(
            f"{pool.name}: the model shows the skill on {len(usable)} of {len(tried)} samples, and at least "
            f"{wanted.fewest} are needed. {_remedy(wanted)} Or use the wrong ones too, with "
            f"{option('keep_wrong', True)}."
        )
    held_out = usable[count : count + wanted.held_out]
    rest = usable[count + len(held_out) :]
    spare = rest[:count] if wanted.null and len(rest) >= count else []
    if len(usable) < wanted.total:
        no_null = ", and too few are left for the null" if wanted.null and not spare else ""
        notes.append(
            f"{pool.name}: {len(usable)} of {len(tried)} samples are usable, of the {wanted.total} wanted. "
            f"So {count} are pruned on and {len(held_out)} held out{no_null}. Give more data for more."
        )
    score = accuracy(tried, right)
    wrong = []
    if not pool.skill.always:
        wrong = [sample for sample, success in zip(tried, right, strict=True) if not success]
        notes += _notes_on_guessing(pool.name, tried, score)
    about = {
        "source": pool.source,
        "samples": count,
        "tried": len(tried),
        "usable": len(usable),
        "accuracy": score,
        "builds_on": list(pool.skill.builds_on),
    }
    return SampleSplit(usable[:count], held_out, spare, wrong, tried, about)


def _try_until_enough(cache: JobCache, pool: Candidates, wanted: SampleCounts) -> tuple[list[bool], list[Sample]]:
    """Try samples in order. Return whether the model is right on each that was tried, and those that are usable."""
    label = f"{pool.name}: choosing samples"
    right: list[bool] = []
    usable: list[Sample] = []
    while len(right) < len(pool.samples) and len(usable) < wanted.total:
        cache.runtime.progress(label, len(usable), wanted.total)
        batch = pool.samples[len(right) : len(right) + BATCH]
        outcomes = successes(cache, batch)
        right += outcomes
        if pool.skill.always or wanted.keep_wrong:
            usable += batch
            continue
        solved = list(compress(batch, outcomes))
        usable += _needing_cue(cache, solved) if pool.skill.cued else solved
        if len(right) >= min(ENOUGH, len(pool.samples)) and len(usable) < RAREST * len(right):
            if len(usable) >= wanted.fewest:
                break
            raise InputError(
                f"{pool.name}: {cache.model.name} shows the skill on {len(usable)} of {len(right)} samples, so it "
                "seems to lack it. Try a stronger model or easier samples, or use the samples anyway with "
                f"{option('keep_wrong', True)}."
            )
    cache.runtime.progress(label, wanted.total, wanted.total)
    return right, usable


def _needing_cue(cache: JobCache, samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples whose answer the model does not give after their background too."""
    anyway = successes(cache, [replace(sample, original=sample.background) for sample in samples])
    return [sample for sample, uncued in zip(samples, anyway, strict=True) if not uncued]


def _notes_on_guessing(name: str, tried: Sequence[Sample], score: float | None) -> list[str]:
    if score is None:
        return []
    answers = Counter(sample.answers[0] for sample in tried if sample.answers)
    guess = max(answers.values()) / answers.total()
    if not within_guessing(score, guess, len(tried)):
        return []
    return [
        f"{name}: the model is right on {score:.0%} of {len(tried)} samples, and the commonest answer on "
        f"{guess:.0%}, so its paths may be those of guessing."
    ]


def successes(cache: JobCache, samples: Sequence[Sample]) -> list[bool]:
    """Return whether greedy decoding gives a right answer. A sample that names none cannot fail."""
    asked = [sample for sample in samples if sample.answers]
    jobs = []
    for start in range(0, len(asked), BATCH):
        batch = asked[start : start + BATCH]
        inputs = ["right", [(sample.original, sample.answers) for sample in batch]]
        jobs.append(Job(inputs, partial(_right, cache, batch)))
    outcomes = iter([right for found in cache.do("Testing samples", PASSES, jobs) for right in found["right"].tolist()])
    return [bool(next(outcomes)) if sample.answers else True for sample in samples]


def accuracy(samples: Sequence[Sample], right: Sequence[bool]) -> float | None:
    """Return the share that is right of the samples that have an answer, or None if none has."""
    known = [success for sample, success in zip(samples, right, strict=True) if sample.answers]
    return float(np.mean(known)) if known else None


def _right(cache: JobCache, samples: Sequence[Sample]) -> Arrays:
    pairs = [
        Pair(sample.original, sample.answers, row=row, chunk=row, where=sample.where)
        for row, sample in enumerate(samples)
    ]
    return {"right": predict(cache.model, pairs, lambda out: out.greedy, cache.runtime).numpy()}


def _origin(data: Any) -> str:
    if data is None:
        return "generated"
    return os.fspath(data) if isinstance(data, str | os.PathLike) else "rows"


def _remedy(wanted: SampleCounts) -> str:
    return f"Give more data, or skip validation with {option('held_out', 0)}." if wanted.held_out else "Give more data."
