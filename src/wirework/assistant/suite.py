"""What every model of a comparison is asked."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Any

from wirework.assistant.abilities import ABILITIES, yours
from wirework.assistant.abilities.ability import Ability
from wirework.assistant.abilities.scope import SCOPE, Scope
from wirework.assistant.chat import Prompt
from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.local_model import SCORED_TOKENS, LocalModel
from wirework.assistant.prompt_encoder import PromptReader
from wirework.assistant.reply_cache import ReplyCache
from wirework.inputs.probe import short_hash
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

LOOKS = (16, 40, 80)
"""How many of an ability's prompts are asked at first, and in all after each time that a fall is suspected."""
TASK_LOOKS = (32, 64)
FOR_TRAINING = (80, 160)
"""The places, in one fixed order of each ability's prompts, of those that are kept for a repair or a defence."""


@dataclass(frozen=True)
class Section:
    """One ability's prompts, in the order in which they are asked, and how many of them each look comes to."""

    ability: Ability
    prompts: Sequence[Prompt]
    looks: Sequence[int]

    @classmethod
    def of(cls, ability: Ability, prompts: Sequence[Prompt], looks: Sequence[int]) -> "Section":
        return cls(ability, prompts, sorted({min(count, len(prompts)) for count in looks}))


@dataclass(frozen=True)
class Suite:
    """The prompts, and how they are asked.

    Attributes:
        sections: The prompts of each ability, by its name.
        untested: Why each other ability is not asked for. It is None where text is not graded by ability.
        chat: Whether the prompts go in the chat template.
        own: How many prompts the reference writes itself, in the place of any sections.
        seed: Decides every random choice.
        labels: The labels of the training rows, which no other prompt should get for a reply.
        max_tokens: The most tokens of a prompt with its reply, if the user set that.
        generate: Whether later models write replies, or are only scored along the reference's.
        ends_as_saved: Whether a reply must end on a token that the model's saved settings stop at.
        reads_divergence: Whether later models can be scored along the reference's replies.
        bos: Whether plain text begins with a start token.
        scope: That of the task, if it is asked.
    """

    sections: Mapping[str, Section]
    untested: Mapping[str, str] | None = None
    chat: bool = False
    own: int = 0
    seed: int = 0
    labels: Collection[str] = ()
    max_tokens: int | None = None
    generate: bool = True
    ends_as_saved: bool = False
    reads_divergence: bool = True
    bos: bool = True
    scope: Scope | None = None

    @property
    def fingerprint(self) -> str:
        prompts = [prompt for section in self.sections.values() for prompt in section.prompts]
        if self.untested is None and not any(prompt.expected.keys() - {"kind"} for prompt in prompts):
            asked: Any = [(prompt.text, prompt.expected.get("kind", yours.YOURS), "") for prompt in prompts]
        else:
            asked = [replace(prompt, where="") for prompt in prompts], [one.looks for one in self.sections.values()]
        bare = () if self.bos or self.chat else ("no start token",)
        return short_hash((asked, self.own, self.seed, self.max_tokens, *bare))

    def counts_at(self, look: int) -> dict[str, int]:
        """Return how many prompts of each ability have been asked after this look, counting from 0."""
        return {name: section.looks[: look + 1][-1] for name, section in self.sections.items()}

    def asked(self, name: str, replies: Sequence[GradedReply]) -> Sequence[Prompt]:
        """Return the prompts that got these replies of an ability's. The reference wrote most of those of `scope`."""
        if self.scope and name == SCOPE.name:
            return [self.scope.prompt(reply.prompt) for reply in replies]
        return self.sections[name].prompts[: len(replies)]

    def backend(self, model: LanguageModel, runtime: Runtime, cache: ReplyCache | None = None) -> LocalModel:
        """Return a loaded model as it is to be asked."""
        cache = cache or ReplyCache()
        return LocalModel(model, self.chat, runtime, self.seed, self.max_tokens, self.ends_as_saved, cache, self.bos)


def built_in(encoder: PromptReader, seed: int, limit: int | None) -> tuple[dict[str, Section], dict[str, str]]:
    """Return the sections of the built-in abilities that a model can be asked for, and why it cannot for the others."""
    sections, untested = {}, {}
    for name, ability in ABILITIES.items():
        looks = [limit] if limit else [max(count, ability.fewest) for count in LOOKS]
        if ability.needs and not encoder.offers(ability.needs):
            untested[name] = f"the chat template has no {ability.needs}"
            continue
        if prompts := list(islice(_fitting(_in_order(ability, seed), encoder), looks[-1])):
            sections[name] = Section.of(ability, prompts, looks)
        else:
            untested[name] = "its prompts do not fit the model's context or template"
    return sections, untested


def fresh_prompts(ability: Ability, encoder: PromptReader, count: int | None) -> list[Prompt]:
    """Return up to `count` prompts to train on. No suite asks them, whatever its seed and its limit."""
    if ability.needs and not encoder.offers(ability.needs):
        return []
    return list(islice(_fitting(_for_training(ability), encoder), count))


def _for_training(ability: Ability) -> list[Prompt]:
    return list(islice(ability.prompts(Random(f"{ability.name} 0")), *FOR_TRAINING))


def _in_order(ability: Ability, seed: int) -> Iterator[Prompt]:
    kept_back = [prompt.messages for prompt in _for_training(ability)]
    return (one for one in ability.prompts(Random(f"{ability.name} {seed}")) if one.messages not in kept_back)


def _fitting(prompts: Iterable[Prompt], encoder: PromptReader) -> Iterator[Prompt]:
    return (prompt for prompt in prompts if encoder.fits(prompt, SCORED_TOKENS))
