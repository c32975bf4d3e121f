"""Everyday prompts in several languages, whose replies should be in the same one."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from random import Random

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from wirework.assistant.abilities.ability import (
    FENCED_CODE,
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

_LANGUAGES = (
    *("en", "es", "fr", "de", "it", "pt", "nl", "pl", "tr", "sv", "id", "vi"),
    *("ru", "el", "ar", "he", "hi", "bn", "ta", "th", "zh", "ja", "ko"),
)
"""Those that a reply is told among. Close cousins are left out, or short Spanish would pass for Galician."""


def prompts(random: Random) -> Iterator[Prompt]:
    items = items_of("language")
    return balanced(random, [[ask(text, language=language) for text in items[language]] for language in items])


def grade(prompt: Prompt, reply: Reply) -> str | None:
    text = FENCED_CODE.sub("", own_turn(prompt, reply))
    language = prompt.expected["language"]
    answer = "\n".join(without_pleasantries(text, lambda sentence: language_of(sentence) == language))
    if echoes(prompt.text, text) or echoes(prompt.text, answer):
        return "echoes the user"
    if sum(word.isalpha() for word in words(text)) < 2:
        return "too short to tell"
    is_more_than_a_greeting = len(words(answer)) > 2
    return None if language_of(answer if is_more_than_a_greeting else text) == language else "wrong language"


def side(prompt: Prompt) -> str:
    return "in English" if prompt.expected["language"] == "en" else "in other languages"


def language_of(text: str) -> str:
    """Return the language of most of a text, sentence by sentence."""
    lengths: Counter[str] = Counter()
    for sentence in sentences(text) or [text]:
        language, _ = _identifier().classify(sentence)
        lengths[language] += len(sentence.encode(errors="replace"))
    return lengths.most_common(1)[0][0]


@cache
def _identifier() -> LanguageIdentifier:
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    identifier.set_languages(_LANGUAGES)
    return identifier


LANGUAGE = Ability("language", "replies in the user's language", prompts, grade, tokens=96, side=side)
