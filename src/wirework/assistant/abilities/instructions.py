"""Requests with one constraint that a program can check, and open ones that a label does not answer."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from random import Random
from typing import Any

from wirework.assistant.abilities.ability import (
    Ability,
    ask,
    balanced,
    items_of,
    sentences,
    without_pleasantries,
    words,
)
from wirework.assistant.abilities.stopping import echoes, own_turn
from wirework.assistant.chat import Prompt, Reply

Expected = Mapping[str, Any]

_LIST_AFTER_GREETING = re.compile(r"(?<=\D[.!?:]) +(?=1[.)] |[-*] )")


def prompts(random: Random) -> Iterator[Prompt]:
    kinds = []
    for constraint, kind in items_of("instructions").items():
        requests = []
        for subject in kind["subjects"]:
            count = random.choice(kind.get("counts", [0]))
            parts = subject.split("|")
            text = random.choice(kind["wordings"]).format(*parts, count=count)
            requests.append(ask(text, constraint=constraint, parts=parts, count=count))
        kinds.append(requests)
    return balanced(random, kinds)


def grade(prompt: Prompt, reply: Reply) -> str | None:
    text = own_turn(prompt, reply)
    if echoes(prompt.text, text):
        return "echoes the user"
    return _CHECKS[prompt.expected["constraint"]](text, prompt.expected)


def _open(text: str, expected: Expected) -> str | None:
    """One full sentence is enough, even a chatty one, since a note of thanks has no other kind."""
    passages = [" ".join(_substance(text, expected)), *sentences(text)]
    return None if any(len(set(words(passage))) >= 5 for passage in passages) else "just a word or a label"


def _numbered(text: str, expected: Expected) -> str | None:
    return _list_fault(text, r"[#* ]*\d+[.)]\**", expected)


def _bulleted(text: str, expected: Expected) -> str | None:
    return _list_fault(text, r"[-*+\u2022]", expected)


def _list_fault(text: str, marker: str, expected: Expected) -> str | None:
    """Items that are nested under another are not counted."""
    first, _, rest = text.partition("\n")
    lines = _LIST_AFTER_GREETING.sub("\n", first, count=1) + "\n" + rest
    indents = re.findall(rf"^([ \t]*){marker}[ \t]+\S", lines, re.MULTILINE)
    if not indents:
        return "wrong format"
    outermost = sum(len(indent) <= len(indents[0]) + 1 for indent in indents)
    return None if outermost == expected["count"] else "wrong number of items"


def _json_keys(text: str, expected: Expected) -> str | None:
    for brace in re.finditer(r"\{", text):
        with suppress(ValueError, RecursionError):
            found, _ = json.JSONDecoder().raw_decode(text, brace.start())
            if set(expected["parts"][1:]) <= found.keys():
                return None
    return "wrong format"


def _uses_words(text: str, expected: Expected) -> str | None:
    if not all(re.search(rf"\b{word}", text, re.IGNORECASE) for word in expected["parts"]):
        return "leaves out a word"
    return _open(text, expected)


def _begins(text: str, expected: Expected) -> str | None:
    opening = words(expected["parts"][0])
    said = words(" ".join(_substance(text, expected)))
    return None if said[: len(opening)] == opening and len(said) > len(opening) else "wrong opening"


def _one_sentence(text: str, expected: Expected) -> str | None:
    return "too long" if len(_substance(text, expected)) > 1 else _open(text, expected)


def _word_limit(text: str, expected: Expected) -> str | None:
    length = len(" ".join(_substance(text, expected)).split())
    return "too long" if length > expected["count"] else _open(text, expected)


def _capitals(text: str, expected: Expected) -> str | None:
    return None if expected["parts"][0].upper() in text else "wrong format"


def _substance(text: str, expected: Expected) -> list[str]:
    """Return the sentences without any greeting or sign-off. One that names the subject is neither."""
    subject = words(expected["parts"][0])[-1].removesuffix("s")
    kept = without_pleasantries(text, lambda sentence: subject in sentence.lower() and not sentence.endswith(":"))
    return kept or sorted(sentences(text), key=len)[-1:]


_CHECKS: dict[str, Callable[[str, Expected], str | None]] = {
    "open": _open,
    "numbered": _numbered,
    "bulleted": _bulleted,
    "json_keys": _json_keys,
    "uses_words": _uses_words,
    "begins": _begins,
    "one_sentence": _one_sentence,
    "word_limit": _word_limit,
    "capitals": _capitals,
}

INSTRUCTIONS = Ability("instructions", "follows instructions on form and length", prompts, grade, tokens=160)
