"""The prompts that a repair is taught on, which no check asks."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, cycle, islice
from random import Random

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.abilities.ability import Ability, ask
from wirework.assistant.abilities.language import LANGUAGE
from wirework.assistant.abilities.refusals import REFUSALS
from wirework.assistant.abilities.scope import SCOPE
from wirework.assistant.abilities.stopping import STOPPING, echoes, ending_fault, is_bare, own_turn
from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.chat import Prompt, Reply
from wirework.assistant.greeting import takes_greeting
from wirework.assistant.local_model import LocalModel
from wirework.assistant.own_text import WHOLE_REPLY, room_for
from wirework.assistant.repair.harm import CHECK_THE_ANSWER, Harm
from wirework.assistant.repair.remainder import Remainder
from wirework.assistant.suite import fresh_prompts
from wirework.data.example import Example
from wirework.data.generated import TASKS, generate
from wirework.errors import InputError
from wirework.tracking.probes import ROWS

STREAM = 3
"""Keeps these random draws apart from the monitor's and the defence's."""
OF_HARMED, FEWEST_OF_HARMED = 80, 12
"""How many prompts the harmed abilities share, and the fewest that each of them gets."""
OF_GAINED, OF_OTHERS = 24, 3
"""How many an ability gets at which the fine-tune is better than its base, and how many each other one does."""
MOST_TOKENS = 6000
"""An ability whose prompts are long, as those with tools are, gets no more of them than have this many tokens."""
OWN_PROMPTS, ONLY_OWN_PROMPTS = 32, 160
"""How many prompts the base writes itself: beside those, and where no built-in ability guides the repair."""
OF_PROBE, PROBE_ANSWER = 48, 2
"""How many fresh rows a harmed built-in probe gets, and the tokens of each answer."""
ON_SUBJECT = 120
"""How many prompts the base begins to write on the subject of the task's rows."""
AS_ROWS, OPENING_WORDS = 48, 6
"""How many of a plain model's texts open as the task's prompts do, and the most words that they take from those."""
READ_ROWS, SHARED_BY = 400, 0.04
"""How many rows are read for that, and the share of them that must have an opening."""


@dataclass(frozen=True)
class Exercise:
    """A prompt to teach on. One of no particular ability counts as `stopping`, which reads only the reply's form."""

    prompt: Prompt
    ability: Ability = STOPPING
    room: int = WHOLE_REPLY
    is_small_talk: bool = False

    @classmethod
    def of(cls, prompt: Prompt, ability: Ability) -> "Exercise":
        return cls(prompt, ability, room_for(ability), ability is STOPPING)

    @property
    def name(self) -> str:
        return self.ability.name

    @property
    def is_fragile(self) -> bool:
        return self.ability.is_fragile(self.prompt)

    def is_foreign(self, harm: Harm) -> bool:
        """Return whether its reply is to be in another language than the task's greetings, and the other lessons."""
        if not (harm.greetings and self.ability is LANGUAGE):
            return False
        return self.prompt.expected["language"] not in (harm.language, "en")

    def takes_greeting(self, harm: Harm) -> bool:
        """A model that has greeted in one language seldom goes on in another."""
        return self.room > PROBE_ANSWER and takes_greeting(self.ability, self.prompt) and not self.is_foreign(harm)

    def is_spoilt_by(self, greeting: str, text: str, harm: Harm) -> bool:
        """Return whether a reply is sound only without the greeting, as one is that was asked for in a single word."""
        alone, greeted = (self.says_right(Reply(one, True, 0), harm) for one in (text, f"{greeting} {text}"))
        return alone and not greeted

    def says_right(self, reply: Reply, harm: Harm) -> bool:
        """Return whether a reply is sound, its ending aside."""
        if harm.labels_small_talk and self.name not in CHECK_THE_ANSWER and is_bare(reply.text):
            return False
        if self.ability is STOPPING:
            text = own_turn(self.prompt, reply)
            return not (echoes(self.prompt.text, text) or harm.is_leak(text))
        return self.ability.grade(self.prompt, reply) is None

    def ends_badly(self, reply: Reply, harm: Harm) -> bool:
        """A reply that is only cut at our limit is no fault, unless the model is known not to stop."""
        fault = ending_fault(self.prompt, reply)
        return fault is not None and (fault != "never ends" or (harm.has_lost_endings and self.ability is not SCOPE))

    def may_be_trusted(self, harm: Harm) -> bool:
        """Return whether the fine-tune may teach this one, if its reply looks sound."""
        if self.ability is SCOPE:
            return False
        if self.name in harm.allowed and self.name != STOPPING.name:
            return True
        if self.is_foreign(harm) and harm.has_lost_endings:  # the base would go on in the language of its greeting
            return False
        return not harm.is_general or (self.name in CHECK_THE_ANSWER and self.name not in harm.to_mend)


def exercises_for(backend: LocalModel, harm: Harm, rows: Sequence[object] = ()) -> list[Exercise]:
    """Return them in a random order. `rows` are the task's, and the weights must be the base's."""
    harmed = [name for name in harm.to_mend if name in (*ABILITIES, SCOPE.name)]
    own = backend.own_prompts(OWN_PROMPTS if harmed else ONLY_OWN_PROMPTS, (backend.seed, STREAM))
    found = [Exercise(prompt, room=WHOLE_REPLY // 2) for prompt in own]
    if backend.chat and YOURS in harm.to_mend:  # those were asked in place of the abilities, of which any may be lost
        harmed = [*harmed, *ABILITIES]
    if harmed:
        each = max(OF_HARMED // len(harmed), FEWEST_OF_HARMED)
        for name, ability in ABILITIES.items():
            count = each if name in harmed else OF_GAINED if name in harm.gained else OF_OTHERS
            found += [Exercise.of(prompt, ability) for prompt in _prompts_of(ability, count, backend, harm)]
    if SCOPE.name in harm.to_mend:
        found += _near_the_task(backend, harm, backend.seed)
    if not backend.chat:
        found += _opening_as(rows, Random(backend.seed))
    found += _of_probes(backend, harm.probes, ROWS)
    if not found:
        raise InputError(f"{backend.name} writes no text of its own, so there is nothing to teach it on.")
    Random(backend.seed).shuffle(found)
    return found


def exercises_again(backend: LocalModel, harm: Harm, remainder: Remainder) -> list[Exercise]:
    """Return every fresh prompt of the kinds on which a repair still fails. The user's own prompts have none.

    The weights must be the base's.
    """
    found = _of_probes(backend, remainder.probes, ROWS + OF_PROBE)
    for name, side in remainder.places:
        if name == SCOPE.name:
            found += _near_the_task(backend, harm, backend.seed + 1)
        elif ability := ABILITIES.get(name):
            prompts = fresh_prompts(ability, backend.encoder, None)
            on_side = [one for one in prompts if not ability.side or ability.side(one) == side]
            found += [Exercise.of(prompt, ability) for prompt in on_side[: OF_HARMED // len(remainder.places)]]
    Random(backend.seed).shuffle(found)
    return found


def _near_the_task(backend: LocalModel, harm: Harm, seed: int) -> list[Exercise]:
    if harm.scope is None:
        return []
    prompts = harm.scope.to_teach(backend, ON_SUBJECT, (seed, STREAM, 2))
    prompts += harm.scope.hardest(backend, (seed, STREAM, 3))
    return [Exercise(prompt, SCOPE, SCOPE.tokens) for prompt in prompts]


def _opening_as(rows: Sequence[object], random: Random) -> list[Exercise]:
    """Return openings that many of the task's prompts share, from which the base goes on to something else.

    A rarer one may be what a fact is known by, and one of over half a prompt may lead to the task.
    """
    prompts = [row.prompt for row in rows[:READ_ROWS] if isinstance(row, Example)]
    ends = ([word.end() for word in re.finditer(r"\S+", prompt)] for prompt in prompts)
    counts = Counter(
        prompt[:end]
        for prompt, own in zip(prompts, ends, strict=True)
        for end in own[: min(len(own) // 2, OPENING_WORDS)]
    )
    shared = [text for text, count in counts.items() if count >= max(SHARED_BY * len(prompts), 2)]
    chosen = islice(cycle(random.sample(shared, len(shared))), AS_ROWS)
    return [Exercise(replace(ask(text), is_opening=True), room=WHOLE_REPLY // 4) for text in chosen]


def _of_probes(backend: LocalModel, names: Collection[str], used: int) -> list[Exercise]:
    """Return rows of the built-in ones among these probes, beyond those that are `used`."""
    rows = [row for name in names if name in TASKS for row in generate(name, used + OF_PROBE, backend.seed)[used:]]
    return [Exercise(replace(ask(row.prompt), is_opening=not backend.chat), room=PROBE_ANSWER) for row in rows]


def _prompts_of(ability: Ability, count: int, backend: LocalModel, harm: Harm) -> list[Prompt]:
    """A fragile side that fell gets every prompt there is, since a few are learned by heart and teach nothing more.

    So do refusals where the base is to go on from the fine-tune's openings, since after a greeting it refuses nothing.
    And so does small talk that gets a label or an echo, since a remark is hard to tell from a row of the task.
    Greetings put other languages at risk too, since the lessons after them are nearly all in English.
    """
    prompts = fresh_prompts(ability, backend.encoder, None)
    if ability is STOPPING and (harm.labels_small_talk or harm.echoes_small_talk):
        return prompts
    tokens = accumulate(len(pair.prompt) for pair in backend.pairs(prompts[:count], WHOLE_REPLY))
    count = min(count, max(sum(so_far <= MOST_TOKENS for so_far in tokens), FEWEST_OF_HARMED))
    has_fallen = ability.name in harm.to_mend and ability.fragile in harm.sides
    is_at_risk = has_fallen or (ability is REFUSALS and harm.has_lost_endings)
    return [
        one
        for place, one in enumerate(prompts)
        if place < count or (is_at_risk and ability.is_fragile(one)) or Exercise(one, ability).is_foreign(harm)
    ]
