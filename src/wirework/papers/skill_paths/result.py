"""The result of a study of skills."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from wirework.errors import choose, option
from wirework.papers.skill_paths import findings
from wirework.papers.skill_paths.claims import FEWEST_GROUPS, claims
from wirework.papers.skill_paths.mediation import SkillPaths, check_path_limits
from wirework.papers.skill_paths.samples import GROUP
from wirework.papers.skill_paths.series import Stage, changes
from wirework.text import html_table, printable, table

UNCUT = 3
"""A circuit was not cut to size if it has over this many times the share of edges that was asked for."""
DISTINCT = 0.5
"""A cluster is another mechanism if the first has under this share of its minimal paths' edges."""
_HEADER = ["skill", "samples", "accuracy", "circuit edges", "paths", "minimal", "minimal in the null"]


@dataclass(frozen=True, eq=False, repr=False)
class Skills:
    """Each skill's paths, which `result[name]` gives, and the findings that follow from them.

    Attributes:
        skills: Each skill's paths, by its name.
        variants: The skills as they are found in other ways, by a kind and a label. The kinds are `methods`,
            `backgrounds`, `mixed`, `null` and `clusters`.
        validation: For each skill, what the model loses on held-out samples when its paths are removed.
        single: A few single samples, with the edges of their own circuits.
        stages: The skills at each checkpoint.
        made: The model, data, settings and notes of the run.

    Example:
        >>> result = ww.skills(model, "previous-token", limit=10, held_out=0, null=False, share=0.3)
        >>> list(result.skills)
        ['previous-token']
        >>> result.at(threshold=0.8, length=2).made["threshold"]
        0.8
    """

    skills: Mapping[str, SkillPaths]
    variants: Mapping[tuple[str, str], Mapping[str, SkillPaths]]
    validation: Mapping[str, Any]
    single: Sequence[Mapping[str, Any]]
    stages: Sequence[Stage]
    made: Mapping[str, Any]

    def __getitem__(self, name: str) -> SkillPaths:
        return choose(self.skills, name, "skill")

    def at(self, threshold: float | None = None, length: int | None = None) -> "Skills":
        """Count the paths again at another threshold or length, with no model and no pruning.

        Args:
            threshold: A path's effect is above this. By default it stays as it is.
            length: The most edges in a path. By default it stays as it is.

        Returns:
            The result under those settings, without validation, which would need the model. Any clusters stay as they
            were found and tested at the run's own threshold.
        """
        threshold = self.made["threshold"] if threshold is None else threshold
        length = self.made["length"] if length is None else length
        check_path_limits(threshold, length)
        changed = mapped(self, lambda skill: replace(skill, threshold=threshold, length=length))
        return replace(changed, validation={}, made={**self.made, "threshold": threshold, "length": length})

    @property
    def null(self) -> Mapping[str, SkillPaths]:
        """Each skill's paths against other samples of that skill, where any path is found by chance."""
        return self.variants.get(("null", ""), {})

    def clusters(self, name: str) -> list[SkillPaths]:
        """List a skill's paths in each cluster of its samples, if they were clustered.

        Args:
            name: The skill's.

        Returns:
            The clusters, those with the most confirmed edges first. Each has its samples in `about["texts"]`.
        """
        choose(self.skills, name, "skill")
        return [own[name] for (kind, _), own in self.variants.items() if kind == "clusters" and name in own]

    @cached_property
    def findings(self) -> dict[str, Any]:
        """Everything in `to_json` but the paths."""
        seed = self.made["seed"]
        skills = self.skills

        def compared(kind: str) -> dict[str, Any]:
            chosen = {label: own for (own_kind, label), own in self.variants.items() if own_kind == kind}
            return {
                label: {name: findings.agreement(skills[name], skill) for name, skill in own.items()}
                for label, own in chosen.items()
            }

        return {
            **claims(skills, seed),
            "key_receivers": findings.key_receivers(skills),
            "densities": {name: findings.densities(skill) for name, skill in skills.items()},
            "nested": findings.nested(skills),
            "diagnosis": findings.diagnosis(self.single, skills),
            "null": {name: skill.counts() for name, skill in self.null.items()},
            "clusters": {name: findings.clusters(own) for name in skills if (own := self.clusters(name))},
            "backgrounds": compared("backgrounds"),
            "mixed": compared("mixed"),
            "methods": {
                label: {"skills": own, **claims(self.variants["methods", label], seed)}
                for label, own in compared("methods").items()
            },
            "validation": dict(self.validation),
            "checkpoints": changes(self.stages),
        }

    @property
    def notes(self) -> list[str]:
        """The run's notes, then those that depend on the threshold."""
        notes = list(self.made["notes"])
        for name, skill in self.skills.items():
            if self.made.get("per_sample"):
                notes += _notes_on_uncut(name, skill, self.made["share"])
            count = len(skill.minimal)
            by_chance = len(self.null[name].minimal) if name in self.null else 0
            if not count:
                notes.append(
                    f"{name}: no path has an effect above {skill.threshold:g}. Try a lower {option('threshold')}, or "
                    "in a new folder another size of circuit."
                )
            elif by_chance > count / 4:
                notes.append(
                    f"{name}: the null's minimal paths number {by_chance:,} against its own {count:,}, so many may be "
                    f"chance. Raise {option('threshold')}, or in a new folder {option('limit')}."
                )
        if few := [name for name, skill in self.skills.items() if skill.presence.groups < FEWEST_GROUPS]:
            fewest = FEWEST_GROUPS * (1 if self.made.get("per_sample") else GROUP)
            notes.append(
                f"{', '.join(few)}: with under {fewest} samples, paths may well be chance, and "
                "stratification and inclusiveness cannot be judged."
            )
        return notes

    @property
    def finding(self) -> str:
        """The result in a sentence or two."""
        sentence = f"The model has {_counted({name: len(skill.minimal) for name, skill in self.skills.items()})}"
        of_clusters = "".join(f" {_of_clusters(name, own)}" for name, own in self.findings["clusters"].items())
        if not self.findings["stratification"]["pairs"]:
            return f"{sentence}.{of_clusters}"
        depth, inclusion = (self.findings[claim]["verdict"] for claim in ("stratification", "inclusiveness"))
        return f"{sentence}. Stratification is {depth}, and inclusiveness is {inclusion}.{of_clusters}"

    def to_json(self) -> dict[str, Any]:
        """Return every skill's paths and the findings, as `wirework skills --json` prints them."""
        skills = {}
        for name, skill in self.skills.items():
            paths = [
                {"edges": list(edges), "effect": effect, "interval": list(interval), "minimal": minimal}
                for edges, effect, interval, minimal in skill.paths()
            ]
            skills[name] = {**skill.about, **skill.counts(), "paths": paths}
        return {"skills": skills, **self.findings, "made": {**self.made, "notes": self.notes}}

    def summary(self) -> tuple[list[str], list[list[str]]]:
        """Return a header, and a row for each skill."""
        return _HEADER, [
            [
                name,
                str(skill.about["samples"]),
                "-" if skill.about["accuracy"] is None else f"{skill.about['accuracy']:.2f}",
                *(f"{len(own):,}" for own in (skill.common, skill.whole, skill.minimal)),
                f"{len(self.null[name].minimal):,}" if name in self.null else "-",
            ]
            for name, skill in self.skills.items()
        ]

    def __repr__(self) -> str:
        bounds = f"Paths have an effect above {self.made['threshold']:g} and at most {self.made['length']} edges."
        return f"{printable(self.finding)}\n{table(*self.summary())}\n{bounds}"

    def _repr_html_(self) -> str:
        return html_table(self.finding, *self.summary())


def _notes_on_uncut(name: str, skill: SkillPaths, share: float) -> list[str]:
    sizes = skill.presence.held[0].sum(1) / skill.graph.size
    uncut = int((sizes > UNCUT * share).sum())
    if not uncut:
        return []
    return [
        f"{name}: {uncut} of {len(sizes)} original circuits keep over {UNCUT} times the share of edges "
        "that was asked for. Where that is most of them, the paths show only what was not cut."
    ]


def _of_clusters(name: str, clusters: Sequence[Mapping[str, Any]]) -> str:
    """Say what clustering found. Two clusters are two mechanisms only if their paths mostly differ."""
    real = [cluster for cluster in clusters if cluster["is_real"]]
    if not real:
        return f"Clustering {name} finds nothing beyond chance, so all its samples are used."
    used = f"{len(real[0]['texts'])} of its {sum(len(cluster['texts']) for cluster in clusters)} samples"
    mechanisms = 1 + sum((cluster["shared_with_first"] or 0) < DISTINCT for cluster in real[1:])
    if mechanisms > 1:
        return f"{name} has {mechanisms} mechanisms, and its paths here are those of the first, which {used} use."
    others = "The others show mostly the same ones." if real[1:] else "The others show none beyond chance."
    return f"The paths of {name} are those of one cluster, {used}. {others}"


def _counted(sizes: Mapping[str, int]) -> str:
    """Say how many minimal paths each skill has, or for many skills, the range."""
    if len(sizes) > 3:
        return f"{min(sizes.values()):,} to {max(sizes.values()):,} minimal paths for each of {len(sizes)} skills"
    (name, size), *others = sizes.items()
    noun = "path" if size == 1 else "paths"
    counts = [f"{size:,} minimal {noun} for {name}", *(f"{count:,} for {other}" for other, count in others)]
    if not others:
        return counts[0]
    return f"{', '.join(counts[:-1])} and {counts[-1]}"


def mapped(result: Skills, change: Callable[[Any], Any]) -> Skills:
    """Return the result with `change` applied to every skill's paths, in its variants and stages too."""

    def each(skills: Mapping[str, Any]) -> dict[str, Any]:
        return {name: change(skill) for name, skill in skills.items()}

    return replace(
        result,
        skills=each(result.skills),
        variants={key: each(own) for key, own in result.variants.items()},
        stages=[replace(stage, skills=each(stage.skills)) for stage in result.stages],
    )
