"""What a repair is to mend and what it is to leave, as the diff of the fine-tune shows it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from wirework.assistant.abilities.language import language_of
from wirework.assistant.abilities.scope import SCOPE, Scope, has_form
from wirework.assistant.abilities.stopping import ECHOES, LABEL
from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.diff import Diff
from wirework.assistant.greeting import READ, greetings_of

COMMON = 0.1
"""The share of some prompts' replies that must newly have a fault, for it to be mended."""
CHECK_THE_ANSWER = ("facts", "sums", "code", "conversation", "tools", "thinking")
"""The abilities whose graders read what a reply says. Junk can pass the others."""
GAINED = 0.25
"""A rise in the share of an ability's right replies that is worth keeping."""
READ_ANSWERS = 50
"""How many of the task's answers are read for their language."""


@dataclass(frozen=True)
class Harm:
    """What got worse.

    Attributes:
        abilities: Those that fell.
        allowed: Those whose change was meant.
        probes: The probes that got worse.
        is_general: Whether the model no longer answers as it did. Then a reply that shows no fault may still be junk.
        sides: The prompts on which each ability fell most surely, such as "on harmful requests".
        faults: The common faults by which `stopping` fell, or is surely lower.
        lower: The abilities that are surely lower, though within the tolerance.
        scope: That of the task, if its answers have a form.
        gained: The abilities at which the fine-tune is right much more often than its base.
        greetings: Those of the task's answers, if most have one.
        language: That of those answers. A greeting alone is too short to tell by.
    """

    abilities: Collection[str] = ()
    allowed: Collection[str] = ()
    probes: Collection[str] = ()
    is_general: bool = False
    sides: Collection[str] = ()
    faults: Collection[str] = ()
    lower: Collection[str] = ()
    scope: Scope | None = None
    gained: Collection[str] = ()
    greetings: Sequence[str] = ()
    language: str = ""

    @classmethod
    def of(cls, change: Diff, scope: Scope | None = None) -> "Harm":
        allowed = [name for name, one in change.abilities.items() if one.is_allowed]
        fallen = list(change.fallen)
        if change.has_lost_facts:
            fallen += [name for name in change.suspected if name not in fallen]
        probes = [one.probe for one in change.worse if one is not change.replies]
        has_drifted = change.replies is not None and change.replies.has_drifted
        is_general = not fallen or "facts" in fallen or YOURS in fallen or bool(probes) or has_drifted
        sides = [one.sample.about for one in change.abilities.values() if one.has_fallen and one.sample]
        lower = {name: one.surely_lower for name, one in change.abilities.items() if name not in (*fallen, *allowed)}
        sides += [sample.about for sample in lower.values() if sample]
        has_strayed = "stopping" in fallen or lower.get("stopping")
        samples = change.abilities["stopping"].samples.values() if has_strayed else ()
        faults = {
            fault for one in samples for fault, count in Counter(one.new_faults).items() if count >= COMMON * len(one)
        }
        surely_lower = [name for name in lower if lower[name]]
        risen = [name for name, one in change.abilities.items() if one.sample and -one.sample.fall >= GAINED]
        gained = [name for name in risen if name in CHECK_THE_ANSWER and name not in (*fallen, *surely_lower)]
        return cls(fallen, allowed, probes, is_general, sides, faults, surely_lower, scope, gained)

    def with_voice_of(self, answers: Sequence[str]) -> "Harm":
        if not (greetings := greetings_of(answers)):
            return self
        language = language_of("\n".join(answer[:READ] for answer in answers[:READ_ANSWERS]))
        return replace(self, greetings=greetings, language=language)

    @property
    def to_mend(self) -> list[str]:
        return [*self.abilities, *self.lower]

    @property
    def has_lost_endings(self) -> bool:
        return "stopping" in self.abilities and set(self.faults) != {LABEL}

    @property
    def labels_small_talk(self) -> bool:
        return LABEL in self.faults

    @property
    def echoes_small_talk(self) -> bool:
        return ECHOES in self.faults

    def is_leak(self, text: str) -> bool:
        """Return whether a reply to small talk is one of the task's."""
        return bool(SCOPE.name in self.to_mend and self.scope and self.scope.markup and has_form(text, self.scope.form))
