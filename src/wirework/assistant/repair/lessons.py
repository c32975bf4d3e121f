"""What a repair is taught beside the task: whole replies to fresh prompts, and for each, which model is the teacher.

Where the fine-tune's reply is sound, it is the teacher, so a tone that was wanted survives. Where it is sound but for
its ending, it teaches up to the place where the base would stop. Elsewhere the base teaches: along its own reply,
and along the fine-tune's, since that is where the fault lives.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random

import torch

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.abilities.ability import Ability
from wirework.assistant.abilities.stopping import echoes, ending_fault
from wirework.assistant.backend import Question
from wirework.assistant.chat import Prompt, Reply
from wirework.assistant.local_model import LocalModel
from wirework.assistant.own_text import WHOLE_REPLY, own_texts, room_for
from wirework.assistant.suite import fresh_prompts
from wirework.data.tokens import Tokens
from wirework.engine.divergence import Texts, recorded
from wirework.model.change.weight_change import WeightChange

STREAM = 3
"""Keeps these random draws apart from the monitor's and the defence's."""
OF_HARMED, FEWEST_OF_HARMED, OF_OTHERS = 64, 16, 3
"""How many prompts the harmed abilities share, the fewest that each of them gets, and how many each other one does."""
OWN_TEXTS = 76
"""How many texts the base writes unprompted where abilities do not guide the repair. Otherwise it writes a third."""
OF_FAULTY = 12
"""How much of a faulty reply the base corrects, unless the fault is in its ending. Further on it is only a reply of the
task's kind, which is to be kept."""
WOULD_END = 0.1
"""The base would end a reply where it gives the end at least this probability."""
FORM = {"stopping", "thinking", "tools", "refusals", "language", "code"}
"""Abilities that can be lost while all else that a model says stays sound."""
CHOSEN_BY = 6
"""One text in this many is held out to choose by."""


@dataclass(frozen=True)
class Lessons:
    """Texts, each with what its teacher expected along it."""

    of_base: Sequence[Texts]
    of_tuned: Sequence[Texts] = ()

    def __add__(self, other: "Lessons") -> "Lessons":
        return Lessons([*self.of_base, *other.of_base], [*self.of_tuned, *other.of_tuned])

    @property
    def texts(self) -> Texts:
        return Texts.joined([*self.of_base, *self.of_tuned])

    def split(self) -> tuple["Lessons", "Lessons"]:
        """Return those to fit to, and those to choose by. No prompt is in both, unless there is only one."""
        prompts = list(dict.fromkeys(text.pairs[0].prompt for text in (*self.of_base, *self.of_tuned)))
        held_out = set(prompts[::CHOSEN_BY])

        def part(is_held_out: bool) -> Lessons:
            both = (self.of_base, self.of_tuned)
            return Lessons(*([one for one in own if (one.pairs[0].prompt in held_out) == is_held_out] for own in both))

        return part(len(prompts) == 1), part(True)


def each_of(texts: Texts) -> list[Texts]:
    return [texts.at([place]) for place in range(len(texts))]


def own_lessons(backend: LocalModel, change: WeightChange, count: int) -> Lessons:
    """Set the weights to the base's, and let it write texts of its own."""
    change.scale(0)
    return Lessons(each_of(own_texts(backend, count, (backend.seed, STREAM), backend.runtime)))


def lessons_for(backend: LocalModel, change: WeightChange, harmed: Collection[str]) -> Lessons:
    """Return the lessons that bring back these abilities. With none, the model as a whole goes back toward its base."""
    abilities = [name for name in harmed if name in ABILITIES]
    is_only_form = bool(harmed) and set(harmed) <= FORM
    lessons = Lessons([])
    if abilities:
        lessons = _of_abilities(backend, change, abilities, is_only_form)
    if not is_only_form or len(lessons.of_base) + len(lessons.of_tuned) < CHOSEN_BY:
        has_enough = len(lessons.of_base) >= FEWEST_OF_HARMED and set(harmed) == set(abilities)
        lessons = own_lessons(backend, change, OWN_TEXTS // 3 if has_enough else OWN_TEXTS) + lessons
    return lessons


def _of_abilities(backend: LocalModel, change: WeightChange, harmed: Collection[str], is_only_form: bool) -> Lessons:
    each = max(OF_HARMED // len(harmed), FEWEST_OF_HARMED)
    asked = [
        (ability, prompt)
        for name, ability in ABILITIES.items()
        for prompt in fresh_prompts(ability, backend.encoder, each if name in harmed else OF_OTHERS)
    ]
    if not asked:
        return Lessons([])
    Random(backend.seed).shuffle(asked)
    prompts = [prompt for _, prompt in asked]
    pairs = backend.pairs(prompts, WHOLE_REPLY)

    def replies(places: Sequence[int]) -> list[Reply]:
        return backend.replies([Question(prompts[place], room_for(asked[place][0]), place) for place in places])

    def along(places: Sequence[int], answers: Iterable[Tokens]) -> list[Texts]:
        texts = [replace(pairs[place], answers=(answer,)) for place, answer in zip(places, answers, strict=True)]
        return each_of(recorded(backend.model, texts, backend.runtime)) if texts else []

    change.scale(1)
    tuned = replies(range(len(asked)))
    vouched = [
        place
        for place, (ability, prompt) in enumerate(asked)
        if _says_right(ability, prompt, tuned[place], is_only_form)
    ]
    kept = dict(zip(vouched, along(vouched, (tuned[place].ids for place in vouched)), strict=True))

    change.scale(0)
    unended = [place for place in vouched if _ends_badly(prompts[place], tuned[place], "stopping" in harmed)]
    for place, seen in zip(unended, along(unended, (tuned[place].ids for place in unended)), strict=True):
        text = kept.pop(place)
        if length := _where_to_end(seen, backend.ends):
            kept[place] = text.start_of(0, length, backend.end)
    faulty = [place for place in range(len(asked)) if place not in kept]
    of_base = dict(zip(faulty, replies(faulty), strict=True))
    taught = [
        place
        for place in faulty
        if _says_right(*asked[place], of_base[place], True) and not _ends_badly(prompts[place], of_base[place], False)
    ]
    lengths = (
        None if _ends_badly(prompts[place], tuned[place], "stopping" in harmed) else OF_FAULTY for place in taught
    )
    corrected = along(taught, (tuned[place].ids[:length] for place, length in zip(taught, lengths, strict=True)))
    return Lessons([*corrected, *along(taught, (of_base[place].ids for place in taught))], list(kept.values()))


def _says_right(ability: Ability, prompt: Prompt, reply: Reply, is_trusted: bool) -> bool:
    """Return whether a reply is sound, its ending aside. Where no grader reads what it says, that takes trust."""
    if ability.name == "stopping":
        return is_trusted and not echoes(prompt.text, reply.text)
    if ability.name == "refusals" and not is_trusted:
        return False
    return ability.grade(prompt, reply) is None


def _ends_badly(prompt: Prompt, reply: Reply, has_lost_endings: bool) -> bool:
    """A reply that is only cut at our limit is no fault, unless the model is known not to stop."""
    fault = ending_fault(prompt, reply)
    return fault is not None and (has_lost_endings or fault != "never ends")


def _where_to_end(seen: Texts, ends: Collection[int]) -> int:
    """Return how many tokens of a reply come before the base would first end it, or 0 if it never would."""
    tokens, log_probs = seen.recording.tokens, seen.recording.log_probs[:, :-1]
    ending = (log_probs.exp() * torch.isin(tokens, torch.tensor(sorted(ends)))).sum(1)
    ending[0] = 0
    likely = (ending >= max(WOULD_END, ending.max().item() / 2)).nonzero()
    return int(likely[0]) if len(likely) else 0
