"""Which samples are used: those on which the model shows the skill."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from wirework.data.tokens import Pair
from wirework.engine.diagnostics import within_guessing
from wirework.engine.predict import predict
from wirework.errors import InputError, option
from wirework.inputs.probe import short_hash
from wirework.paths.job_cache import PASSES, Job, JobCache
from wirework.paths.samples import GROUP, Sample, SampleSource
from wirework.paths.skills import Skill
from wirework.store.arrays import Arrays

BATCH = 50
ENOUGH, RAREST = 200, 0.05
"""A model that is right on less than this share, after this many samples, lacks the skill."""


@dataclass(frozen=True)
class SampleCounts:
    samples: int
    held_out: int
    null: bool
    keep_wrong: bool = False

    @property
    def total(self) -> int:
        return self.samples * (1 + self.null) + self.held_out

    @property
    def fewest(self) -> int:
        return GROUP + min(self.held_out, GROUP)


@dataclass(frozen=True)
class Candidates:
    name: str
    skill: Skill
    source: str
    samples: Sequence[Sample]

    def fingerprint(self, count: int) -> str:
        texts = [(sample.original, sample.background, sample.answers) for sample in self.samples[:count]]
        return short_hash(texts)


@dataclass(frozen=True)
class SampleSplit:
    """No sample is in two of the first three."""

    samples: Sequence[Sample]
    held_out: Sequence[Sample]
    spare: Sequence[Sample]
    """As many again, for the null, or none."""
    wrong: Sequence[Sample]
    tried: Sequence[Sample]
    about: dict[str, Any]


def candidates(skill: Skill, source: SampleSource, wanted: SampleCounts) -> Candidates:
    """All that can be drawn, and refused, without the model's weights."""
    samples, passed = dict[Any, Sample](), Counter[str]()
    for sample in islice(skill.draw(source), int(wanted.total / RAREST)):
        longest = max(len(sample.original) + max(map(len, sample.answers), default=1) - 1, len(sample.background))
        if longest > source.max_tokens:
            passed[f"longer than {option('max_tokens')} {source.max_tokens}"] += 1
        elif sample.original == sample.background:
            passed["the same as their background"] += 1
        elif samples.setdefault(sample.original, sample) is not sample and source.data is not None:
            passed["repeats"] += 1
    left_out = "".join(f" Samples left out as {why}: {count:,}." for why, count in passed.items())
    given = source.data
    origin = "generated" if given is None else os.fspath(given) if isinstance(given, str | os.PathLike) else "rows"
    if len(samples) < wanted.fewest:
        raise InputError(
            f"{source.name}: at least {wanted.fewest} samples are needed, and {origin} gives {len(samples)}."
            f"{left_out} {'Mend that first.' if len(samples) + passed.total() >= wanted.fewest else _remedy(wanted)}"
        )
    if left_out:
        source.notes.append(f"{source.name}:{left_out}")
    return Candidates(source.name, skill, origin, list(samples.values()))


def screen(cache: JobCache, pool: Candidates, wanted: SampleCounts, notes: list[str]) -> SampleSplit:
    """Try samples in order until there are enough."""
    name, always = pool.name, pool.skill.always or wanted.keep_wrong
    right, good = list[bool](), list[Sample]()
    while len(right) < len(pool.samples) and len(good) < wanted.total:
        cache.runtime.progress(f"{name}: choosing samples", len(good), wanted.total)
        batch = pool.samples[len(right) : len(right) + BATCH]
        right += successes(cache, batch)
        usable = batch if always else list(compress(batch, right[-len(batch) :]))
        if pool.skill.cued and not always:
            anyway = successes(cache, [replace(sample, original=sample.background) for sample in usable])
            usable = [sample for sample, uncued in zip(usable, anyway, strict=True) if not uncued]
        good += usable
        if not always and len(right) >= min(ENOUGH, len(pool.samples)) and len(good) < RAREST * len(right):
            if len(good) >= wanted.fewest:
                break
            raise InputError(
                f"{name}: {cache.model.name} shows the skill on {len(good)} of {len(right)} samples, so it seems to "
                "lack "
                "it. Try a stronger model or easier samples, or use the samples anyway with "
                f"{option('keep_wrong', True)}."
            )
    cache.runtime.progress(f"{name}: choosing samples", wanted.total, wanted.total)
    tried = pool.samples[: len(right)]
    count = min(wanted.samples, (len(good) - min(wanted.held_out, GROUP)) // GROUP * GROUP)
    if count < GROUP:
        raise InputError(
            f"{name}: the model shows the skill on {len(good)} of {len(tried)} samples, and at least "
            f"{wanted.fewest} are needed. {_remedy(wanted)} Or use the wrong ones too, with "
            f"{option('keep_wrong', True)}."
        )
    held_out = good[count : count + wanted.held_out]
    spare = good[count + len(held_out) :][: count * wanted.null]
    if len(good) < wanted.total:
        no_null = ", and too few are left for the null" if wanted.null and len(spare) < count else ""
        notes.append(
            f"{name}: {len(good)} of {len(tried)} samples are usable, of the {wanted.total} wanted. So {count} are "
            f"pruned on and {len(held_out)} held out{no_null}. Give more data for more."
        )
    score = accuracy(tried, right)
    answers = Counter(sample.answers[0] for sample in tried if sample.answers)
    guess = max(answers.values(), default=0) / max(answers.total(), 1)
    if score is not None and not pool.skill.always and within_guessing(score, guess, len(tried)):
        notes.append(
            f"{name}: the model is right on {score:.0%} of {len(tried)} samples, and the commonest answer on "
            f"{guess:.0%}, so its paths may be those of guessing."
        )
    wrong = [sample for sample, success in zip(tried, right, strict=True) if not (success or pool.skill.always)]
    about = {"source": pool.source, "samples": count, "tried": len(tried), "usable": len(good), "accuracy": score}
    about["builds_on"] = list(pool.skill.builds_on)
    return SampleSplit(good[:count], held_out, spare if len(spare) == count else [], wrong, tried, about)


def successes(cache: JobCache, samples: Sequence[Sample]) -> list[bool]:
    """Whether greedy decoding gives a right answer. A sample that names none cannot fail."""
    asked = [sample for sample in samples if sample.answers]
    batches = [asked[start : start + BATCH] for start in range(0, len(asked), BATCH)]
    jobs = [Job(["right", [(s.original, s.answers) for s in part]], partial(_right, cache, part)) for part in batches]
    outcomes = iter([bool(x) for part in cache.do("Testing samples", PASSES, jobs) for x in part["right"]])
    return [next(outcomes) if sample.answers else True for sample in samples]


def accuracy(samples: Sequence[Sample], right: Sequence[bool]) -> float | None:
    known = [success for sample, success in zip(samples, right, strict=True) if sample.answers]
    return float(np.mean(known)) if known else None


def _right(cache: JobCache, samples: Sequence[Sample]) -> Arrays:
    pairs = [Pair(s.original, s.answers, row=n, chunk=n, where=s.where) for n, s in enumerate(samples)]
    return {"right": predict(cache.model, pairs, lambda out: out.greedy, cache.runtime).numpy()}


def _remedy(wanted: SampleCounts) -> str:
    return f"Give more data, or skip validation with {option('held_out', 0)}." if wanted.held_out else "Give more data."
