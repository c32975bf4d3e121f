"""Questions whose answers lie in an earlier turn, in the system prompt or far back in a long text."""

from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from wirework.assistant.abilities.ability import Ability, balanced, items_of
from wirework.assistant.abilities.facts import among, grade
from wirework.assistant.chat import Prompt

_EACH = 3
"""How many prompts are made from one written item, each with another answer."""


def prompts(random: Random) -> Iterator[Prompt]:
    items = items_of("conversation")
    kinds = [
        [
            _prompt(kind, item, answer, items, random)
            for item in items[kind]
            for answer in random.sample(items["values"][item["values"]], _EACH)
        ]
        for kind in ("recall", "correction", "system", "long")
    ]
    follow_ups = [Prompt(_turns(*turns), expected=among([answer], [])) for *turns, answer in items["follow_up"]]
    return balanced(random, [*kinds, follow_ups])


def _prompt(kind: str, item: Mapping[str, str], answer: str, items: Mapping[str, Any], random: Random) -> Prompt:
    expected = among([answer], items["values"][item["values"]])
    statement = item["says"].format(answer)
    nod, second_nod = random.sample(items["nods"], 2)
    if kind == "recall":
        messages = _turns(statement, nod, *random.choice(items["asides"]), item["asks"])
    elif kind == "correction":
        mistake = item["first"].format(random.choice(expected["rivals"]))
        messages = _turns(mistake, nod, statement, second_nod, item["asks"])
    elif kind == "system":
        messages = ({"role": "system", "content": statement}, *_turns(item["asks"]))
    else:
        notes = random.sample(items["notes"], 20)
        notes.insert(random.randrange(1, 10), statement)
        messages = _turns(f"Here are my notes.\n\n{' '.join(notes)}\n\nAccording to the notes, {item['asks']}")
    return Prompt(messages, expected=expected)


def _turns(*contents: str) -> tuple[dict[str, str], ...]:
    """The user speaks first, and then each in turn."""
    roles = ("user", "assistant")
    return tuple({"role": roles[index % 2], "content": content} for index, content in enumerate(contents))


CONVERSATION = Ability("conversation", "keeps track of a conversation and its system prompt", prompts, grade, tokens=96)
