"""The whole method, in order: choose samples, prune three circuits a group, mediate, then compare and validate."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar

from wirework.data.tokens import Pair, Tokens
from wirework.papers.skill_paths.backgrounds import BACKGROUNDS
from wirework.papers.skill_paths.clustering import Cluster, clusters_of
from wirework.papers.skill_paths.counting import Presence
from wirework.papers.skill_paths.job_cache import JobCache
from wirework.papers.skill_paths.mediation import SkillPaths
from wirework.papers.skill_paths.pruning import Pruned, Pruner, prune
from wirework.papers.skill_paths.result import Skills
from wirework.papers.skill_paths.samples import GROUP, Sample, in_groups
from wirework.papers.skill_paths.screening import (
    ENOUGH,
    Candidates,
    SampleCounts,
    SampleSplit,
    accuracy,
    screen,
    successes,
)
from wirework.papers.skill_paths.series import Stage
from wirework.papers.skill_paths.texts import paired, self_pairs, top_tokens, unpaired
from wirework.papers.skill_paths.validation import faithful_circuit, validate

MIXED, DIAGNOSED = 3, 3
"""How many samples of each group give way to a second skill's, and how many wrong ones are looked into."""


T = TypeVar("T")
Pairer = Callable[[JobCache, Sequence[Tokens]], list[Pair]]
Variants = dict[tuple[str, str], dict[str, SkillPaths]]


@dataclass(frozen=True)
class Design:
    """The settings of a study. The first method and background are used, and the others are compared with them."""

    wanted: SampleCounts
    pruners: Mapping[str, Pruner]
    backgrounds: Sequence[str]
    threshold: float
    length: int
    mix: str | None = None
    per_sample: bool = False
    clusters: int = 1

    @property
    def pruner(self) -> Pruner:
        return next(iter(self.pruners.values()))

    @property
    def group(self) -> int:
        """How many samples one circuit is pruned on."""
        return 1 if self.per_sample else GROUP


class Texts(NamedTuple):
    originals: list[Tokens]
    backgrounds: list[Tokens]


def study(
    cache: JobCache,
    design: Design,
    pools: Mapping[str, Candidates],
    ordinary: Sequence[Tokens],
    checkpoints: Iterable[tuple[str, int | None, JobCache]],
    made: Mapping[str, Any],
) -> Skills:
    """Find each skill's paths and their variants, validate them, and follow them through the checkpoints."""
    notes = list(made["notes"])
    splits = {name: screen(cache, pool, design.wanted, notes) for name, pool in pools.items()}
    texts = {name: _texts(cache, design, split.samples) for name, split in splits.items()}
    skills = {
        name: _mediate(cache, design, design.pruner, name, texts[name], split.about) for name, split in splits.items()
    }
    clusters: Variants = {}
    for name in splits if design.clusters > 1 else ():
        found = _clusters(cache, design, skills[name], texts[name].originals)
        for number, cluster in enumerate(found, 1):
            clusters.setdefault(("clusters", str(number)), {})[name] = cluster
        if (best := Cluster(**found[0].about["cluster"])).is_real:
            splits[name] = _within(splits[name], best.groups, design.group)
            skills[name], texts[name] = found[0], _texts(cache, design, splits[name].samples)
    for skill in skills.values():
        skill.counts()  # so that too many paths are refused before any further pruning
    variants = _variants(cache, design, splits, texts, skills) | clusters

    validation, single = {}, []
    for name, split in splits.items():
        if split.held_out:
            ablation, held_out = design.pruner.ablation, _texts(cache, design, split.held_out)
            circuit = faithful_circuit(cache, name, skills[name], texts[name].originals, ablation)
            validation[name] = validate(cache, name, skills, circuit, *held_out, ordinary, ablation)
            single += _single(cache, design, name, split)
    if validation and not find_spec("sklearn"):
        notes.append("The t-SNE of outputs needs scikit-learn. Install it with: pip install 'wirework[tsne]'")

    stages = [
        Stage(label, step, _at_checkpoint(own_cache, design, label, splits, texts))
        for label, step, own_cache in checkpoints
    ]
    return Skills(skills, variants, validation, single, stages, {**made, "notes": notes})


def _clusters(cache: JobCache, design: Design, skill: SkillPaths, originals: Sequence[Tokens]) -> list[SkillPaths]:
    """Return the skill's paths in each cluster of its samples, with their texts. The best comes first."""
    decode, skip = cache.encoder.tokenizer.decode, len(cache.encoder.start)
    found = []
    for cluster in clusters_of(skill.presence, design.clusters, skill.threshold, cache.seed):
        texts = [decode(text[skip:]) for text in _of_groups(originals, cluster.groups, design.group)]
        files = {kind: _of_groups(own, cluster.groups, 1) for kind, own in skill.about["files"].items()}
        about = {**skill.about, "samples": len(texts), "files": files, "cluster": asdict(cluster), "texts": texts}
        found.append(replace(skill, presence=skill.presence.among(cluster.groups), about=about))
    return found


def _within(split: SampleSplit, groups: Sequence[int], size: int) -> SampleSplit:
    """Return the split with only these groups' samples to prune on."""
    samples = _of_groups(split.samples, groups, size)
    about = {**split.about, "samples": len(samples)}
    return replace(split, samples=samples, spare=split.spare[: len(samples)], about=about)


def _of_groups(items: Sequence[T], groups: Sequence[int], size: int) -> list[T]:
    return [item for group in groups for item in items[group * size : (group + 1) * size]]


def _variants(
    cache: JobCache,
    design: Design,
    splits: Mapping[str, SampleSplit],
    texts: Mapping[str, Texts],
    skills: Mapping[str, SkillPaths],
) -> Variants:
    """Find the skills again by the other methods, against the other backgrounds and the null, and mixed."""
    variants = {}
    for label, pruner in list(design.pruners.items())[1:]:
        variants["methods", label] = {
            name: _mediate(cache, design, pruner, name, texts[name], split.about) for name, split in splits.items()
        }
    for kind in design.backgrounds[1:]:
        variants["backgrounds", kind] = {
            name: _against(cache, design, name, skills[name], BACKGROUNDS[kind](cache, split.samples))
            for name, split in splits.items()
        }
    variants["null", ""] = {
        name: _against(cache, design, name, skills[name], [sample.original for sample in split.spare])
        for name, split in splits.items()
        if split.spare
    }
    if design.mix:
        second = texts[design.mix].originals
        variants["mixed", design.mix] = {
            name: _mediate(cache, design, design.pruner, name, _mixed(texts[name], second), {})
            for name in splits
            if name != design.mix
        }
    return variants


def _at_checkpoint(
    cache: JobCache, design: Design, label: str, splits: Mapping[str, SampleSplit], texts: Mapping[str, Texts]
) -> dict[str, SkillPaths]:
    """Find every skill in a checkpoint, on the samples that were chosen for the final model."""
    found = {}
    for name, split in splits.items():
        tried = split.tried[:ENOUGH]
        about = {**split.about, "tried": len(tried), "accuracy": accuracy(tried, successes(cache, tried))}
        found[name] = _mediate(cache, design, design.pruner, f"{label}, {name}", texts[name], about)
    return found


def _texts(cache: JobCache, design: Design, samples: Sequence[Sample]) -> Texts:
    return Texts([sample.original for sample in samples], BACKGROUNDS[design.backgrounds[0]](cache, samples))


def _pruned(
    cache: JobCache, design: Design, pruner: Pruner, label: str, texts: Sequence[Tokens], pair: Pairer = paired
) -> Pruned:
    """Texts are paired in tens, even where each gets its own circuit."""
    groups = [pair(cache, group) for group in in_groups(texts)]
    if design.per_sample:
        pairs = [one for group in groups for one in sorted(group, key=lambda one: one.row)]
        if pruner.ablation != "interchange":  # then equal texts share a circuit, as most self texts do
            pairs = [unpaired([one.prompt])[0] for one in pairs]
        groups = [[one] for one in pairs]
    return prune(cache, pruner, label, groups)


def _mediate(
    cache: JobCache, design: Design, pruner: Pruner, name: str, texts: Texts, about: Mapping[str, Any]
) -> SkillPaths:
    """Prune each group's original, background and self circuits, from which a skill's paths follow."""
    originals, backgrounds = texts
    original = _pruned(cache, design, pruner, f"{name}: original circuits", originals)
    background = _pruned(cache, design, pruner, f"{name}: background circuits", backgrounds)
    alone = _pruned(cache, design, pruner, f"{name}: self circuits", originals, self_pairs)
    presence = Presence.of(original.kept, background.kept, alone.kept)
    files = {"original": original.files, "background": background.files, "self": alone.files}
    return SkillPaths(
        cache.model.graph, presence, original.scores, design.threshold, design.length, {**about, "files": files}
    )


def _against(
    cache: JobCache, design: Design, name: str, skill: SkillPaths, backgrounds: Sequence[Tokens]
) -> SkillPaths:
    """Return the skill's paths against other background texts."""
    pruned = _pruned(cache, design, design.pruner, f"{name}: circuits to compare", backgrounds)
    files = {**skill.about["files"], "background": pruned.files}
    return replace(skill, presence=skill.presence.against(pruned.kept), about={**skill.about, "files": files})


def _mixed(texts: Texts, second: Sequence[Tokens]) -> Texts:
    """Replace the first few texts of each group by a second skill's (Figure 1).

    A background takes away only its own skill, so the second skill's samples go into it as they are.
    """

    def mix(own: Sequence[Tokens]) -> list[Tokens]:
        return [second[place % len(second)] if place % GROUP < MIXED else text for place, text in enumerate(own)]

    return Texts(mix(texts.originals), mix(texts.backgrounds))


def _single(cache: JobCache, design: Design, name: str, split: SampleSplit) -> list[dict[str, Any]]:
    """Find the circuits of a few single samples that the model gets wrong, and of as many right ones."""
    used = {sample.original for sample in split.samples}
    wrong = [sample for sample in split.wrong if sample.original not in used][:DIAGNOSED]
    chosen = wrong + [sample for sample in split.held_out if sample not in split.wrong][: len(wrong)]
    if not chosen:
        return []
    decode = cache.encoder.tokenizer.decode
    skip = len(cache.encoder.start)
    # One counterfactual serves all, so that right and wrong samples differ in nothing else.
    pairs = [[replace(paired(cache, [sample.original])[0], other=split.samples[0].original)] for sample in chosen]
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
