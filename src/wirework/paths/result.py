"""The result of a study of skills."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from wirework.errors import choose, option
from wirework.paths import findings
from wirework.paths.claims import FEWEST_GROUPS, claims
from wirework.paths.mediation import SkillPaths, require_sound
from wirework.paths.samples import GROUP
from wirework.paths.series import Stage, changes
from wirework.text import html_table, printable, table

_HEADER = ["skill", "samples", "accuracy", "circuit edges", "paths", "minimal", "minimal in the null"]


@dataclass(frozen=True, eq=False, repr=False)
class Skills:
    """Each skill's paths. `result["induction"].paths()` lists them."""

    skills: Mapping[str, SkillPaths]
    variants: Mapping[tuple[str, str], Mapping[str, SkillPaths]]
    """The same found another way, by kind and name: `methods`, `backgrounds`, `mixed` or `null`."""
    validation: Mapping[str, Any]
    single: Sequence[Mapping[str, Any]]
    """Samples with the edges of their own circuits."""
    stages: Sequence[Stage]
    made: Mapping[str, Any]

    def __getitem__(self, name: str) -> SkillPaths:
        return choose(self.skills, name, "skill")

    def at(self, threshold: float | None = None, length: int | None = None) -> "Skills":
        """The paths at another threshold or length. Validation would need the model, and is left out."""
        threshold = self.made["threshold"] if threshold is None else threshold
        length = self.made["length"] if length is None else length
        require_sound(threshold, length)
        changed = mapped(self, lambda skill: replace(skill, threshold=threshold, length=length))
        return replace(changed, validation={}, made={**self.made, "threshold": threshold, "length": length})

    @property
    def null(self) -> Mapping[str, SkillPaths]:
        return self.variants.get(("null", ""), {})

    @cached_property
    def findings(self) -> dict[str, Any]:
        """Everything in `to_json` but the paths."""
        seed, skills = self.made["seed"], self.skills

        def compared(kind: str) -> dict[str, Any]:
            chosen = {label: own for (of, label), own in self.variants.items() if of == kind}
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
            count, false = len(skill.minimal), len(self.null[name].minimal) if name in self.null else 0
            if not count:
                notes.append(
                    f"{name}: no path has an effect above {skill.threshold:g}. Try a lower {option('threshold')}, or "
                    "in a new "
                    "folder another size of circuit."
                )
            elif false > count / 4:
                notes.append(
                    f"{name}: the null's minimal paths number {false:,} against its own {count:,}, so many may be "
                    f"chance. Raise {option('threshold')}, or in a new folder {option('limit')}."
                )
        if few := [name for name, skill in self.skills.items() if skill.presence.groups < FEWEST_GROUPS]:
            notes.append(
                f"{', '.join(few)}: with under {FEWEST_GROUPS * GROUP} samples, paths may well be chance, and "
                "stratification and inclusiveness cannot be judged."
            )
        return notes

    @property
    def finding(self) -> str:
        sizes = {name: len(skill.minimal) for name, skill in self.skills.items()}
        (name, size), *others = sizes.items()
        counts = [f"{size:,} minimal path{'s' * (size != 1)} for {name}", *(f"{n:,} for {x}" for x, n in others)]
        listed = f"{', '.join(counts[:-1])} and {counts[-1]}" if others else counts[0]
        if len(counts) > 3:
            listed = f"{min(sizes.values()):,} to {max(sizes.values()):,} minimal paths for each of {len(sizes)} skills"
        sentence = f"The model has {listed}"
        if not self.findings["stratification"]["pairs"]:
            return f"{sentence}."
        depth, inclusion = (self.findings[claim]["verdict"] for claim in ("stratification", "inclusiveness"))
        return f"{sentence}. Stratification is {depth}, and inclusiveness is {inclusion}."

    def to_json(self) -> dict[str, Any]:
        skills = {}
        for name, skill in self.skills.items():
            paths = [
                {"edges": list(edges), "effect": effect, "interval": list(interval), "minimal": minimal}
                for edges, effect, interval, minimal in skill.paths()
            ]
            skills[name] = {**skill.about, **skill.counts(), "paths": paths}
        return {"skills": skills, **self.findings, "made": {**self.made, "notes": self.notes}}

    def summary(self) -> tuple[list[str], list[list[str]]]:
        """A header, and a row for each skill."""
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


def mapped(result: Skills, change: Callable[[Any], Any]) -> Skills:
    """With a function applied to every skill's paths, wherever they are."""

    def each(skills: Mapping[str, Any]) -> dict[str, Any]:
        return {name: change(skill) for name, skill in skills.items()}

    return replace(
        result,
        skills=each(result.skills),
        variants={key: each(own) for key, own in result.variants.items()},
        stages=[replace(stage, skills=each(stage.skills)) for stage in result.stages],
    )
