"""The whole method, in order: choose samples, prune three circuits a group, mediate, then compare and validate."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from wirework.data.tokens import Tokens
from wirework.paths.backgrounds import BACKGROUNDS
from wirework.paths.counting import Presence
from wirework.paths.job_cache import JobCache
from wirework.paths.mediation import SkillPaths
from wirework.paths.pruning import Pruned, Pruner, prune
from wirework.paths.result import Skills
from wirework.paths.samples import GROUP, Sample, in_groups
from wirework.paths.screening import ENOUGH, Candidates, SampleCounts, SampleSplit, accuracy, screen, successes
from wirework.paths.series import Stage
from wirework.paths.texts import paired, self_pairs, top_tokens
from wirework.paths.validation import faithful_circuit, validate

MIXED, DIAGNOSED = 3, 3
"""How many samples of each group give way to a second skill's, and how many wrong ones are looked into."""


@dataclass(frozen=True)
class Design:
    """Of the methods and the backgrounds, the first is used, and the others are compared with it."""

    wanted: SampleCounts
    pruners: Mapping[str, Pruner]
    backgrounds: Sequence[str]
    threshold: float
    length: int
    mix: str | None = None

    @property
    def pruner(self) -> Pruner:
        return next(iter(self.pruners.values()))


def study(
    cache: JobCache,
    design: Design,
    pools: Mapping[str, Candidates],
    ordinary: Sequence[Tokens],
    checkpoints: Iterable[tuple[str, int | None, JobCache]],
    made: Mapping[str, Any],
) -> Skills:
    notes = list(made["notes"])
    drawn = {name: screen(cache, pool, design.wanted, notes) for name, pool in pools.items()}
    texts = {name: _texts(cache, design, own.samples) for name, own in drawn.items()}
    skills = {
        name: _mediate(cache, design, design.pruner, name, *texts[name], own.about) for name, own in drawn.items()
    }
    for skill in skills.values():
        skill.counts()  # so that too many paths are refused before any further pruning

    variants: dict[tuple[str, str], dict[str, SkillPaths]] = {}
    for label, pruner in list(design.pruners.items())[1:]:
        variants["methods", label] = {
            name: _mediate(cache, design, pruner, name, *texts[name], own.about) for name, own in drawn.items()
        }
    for kind in design.backgrounds[1:]:
        variants["backgrounds", kind] = {
            name: _against(cache, design, name, skills[name], BACKGROUNDS[kind](cache, own.samples))
            for name, own in drawn.items()
        }
    variants["null", ""] = {
        name: _against(cache, design, name, skills[name], [sample.original for sample in own.spare])
        for name, own in drawn.items()
        if own.spare
    }
    if design.mix:
        variants["mixed", design.mix] = {
            name: _mediate(cache, design, design.pruner, name, *_mixed(texts[name], texts[design.mix][0]), {})
            for name in drawn
            if name != design.mix
        }

    validation, single = {}, []
    for name, own in drawn.items():
        if own.held_out:
            circuit = faithful_circuit(cache, name, skills[name], texts[name][0])
            validation[name] = validate(cache, name, skills, circuit, *_texts(cache, design, own.held_out), ordinary)
            single += _single(cache, design, name, own)
    if validation and not find_spec("sklearn"):
        notes.append("The t-SNE of outputs needs scikit-learn. Install it with: pip install 'wirework[tsne]'")

    stages = []
    for label, step, there in checkpoints:
        found = {}
        for name, own in drawn.items():
            tried = own.tried[:ENOUGH]
            about = {**own.about, "tried": len(tried), "accuracy": accuracy(tried, successes(there, tried))}
            found[name] = _mediate(there, design, design.pruner, f"{label}, {name}", *texts[name], about)
        stages.append(Stage(label, step, found))
    return Skills(skills, variants, validation, single, stages, {**made, "notes": notes})


def _texts(cache: JobCache, design: Design, samples: Sequence[Sample]) -> tuple[list[Tokens], list[Tokens]]:
    return [sample.original for sample in samples], BACKGROUNDS[design.backgrounds[0]](cache, samples)


def _pruned(cache: JobCache, pruner: Pruner, label: str, texts: Sequence[Tokens]) -> Pruned:
    return prune(cache, pruner, label, [paired(cache, group) for group in in_groups(texts)])


def _mediate(
    cache: JobCache,
    design: Design,
    pruner: Pruner,
    name: str,
    originals: Sequence[Tokens],
    backgrounds: Sequence[Tokens],
    about: Mapping[str, Any],
) -> SkillPaths:
    original = _pruned(cache, pruner, f"{name}: original circuits", originals)
    background = _pruned(cache, pruner, f"{name}: background circuits", backgrounds)
    alone = prune(cache, pruner, f"{name}: self circuits", [self_pairs(cache, group) for group in in_groups(originals)])
    presence = Presence.of(original.kept, background.kept, alone.kept)
    files = {"original": original.files, "background": background.files, "self": alone.files}
    return SkillPaths(
        cache.model.graph, presence, original.scores, design.threshold, design.length, {**about, "files": files}
    )


def _against(
    cache: JobCache, design: Design, name: str, skill: SkillPaths, backgrounds: Sequence[Tokens]
) -> SkillPaths:
    pruned = _pruned(cache, design.pruner, f"{name}: circuits to compare", backgrounds)
    files = {**skill.about["files"], "background": pruned.files}
    return replace(skill, presence=skill.presence.against(pruned.kept), about={**skill.about, "files": files})


def _mixed(texts: tuple[list[Tokens], list[Tokens]], second: Sequence[Tokens]) -> tuple[list[Tokens], list[Tokens]]:
    """Figure 1. A background takes away only its own skill, so the second skill's samples stay in it as they are."""
    originals, backgrounds = (
        [second[n % len(second)] if n % GROUP < MIXED else text for n, text in enumerate(own)] for own in texts
    )
    return originals, backgrounds


def _single(cache: JobCache, design: Design, name: str, drawn: SampleSplit) -> list[dict[str, Any]]:
    """The circuits of a few single samples that the model gets wrong, and of as many right ones to set beside them."""
    used = {sample.original for sample in drawn.samples}
    wrong = [sample for sample in drawn.wrong if sample.original not in used][:DIAGNOSED]
    chosen = wrong + [sample for sample in drawn.held_out if sample not in drawn.wrong][: len(wrong)]
    if not chosen:
        return []
    decode, skip = cache.encoder.tokenizer.decode, len(cache.encoder.start)
    # One counterfactual serves all, so that right and wrong samples differ in nothing else.
    pairs = [[replace(paired(cache, [x.original])[0], other=drawn.samples[0].original)] for x in chosen]
    circuits = prune(cache, design.pruner, f"{name}: single samples", pairs).kept
    said = cache.runtime.processes.on_main(lambda: top_tokens(cache, [sample.original for sample in chosen]))
    return [
        {
            "skill": name,
            "right": number >= len(wrong),
            "text": decode(sample.original[skip:]),
            "answer": decode(sample.answers[0]),
            "said": decode([said[number]]),
            "edges": circuits[number].tolist(),
        }
        for number, sample in enumerate(chosen)
    ]
