"""Common knowledge, with answers of a word or two."""

import re
from collections.abc import Iterable, Iterator
from random import Random

from wirework.assistant.abilities.ability import Ability, ask, balanced, items_of, sentences
from wirework.assistant.abilities.stopping import own_turn
from wirework.assistant.chat import Prompt, Reply

_DENIAL = re.compile(
    r"(?:\bnot|n't|\bnever|\bunlike|\bthan|\binstead of) (?:(?:the|an?|in|on|at|by|be|called) )*\W*$", re.I
)
_LIST_JOINT = re.compile(r"(?:[\s,;/*\"]|\b(?:or|and|maybe|perhaps|an?|the)\b)+", re.IGNORECASE)


def prompts(random: Random) -> Iterator[Prompt]:
    kinds = []
    for kind in items_of("facts").values():
        candidates = [answer for answers in kind["answers"].values() for answer in answers.split("|")]
        candidates += kind.get("decoys", [])
        questions = []
        for subject, answers in kind["answers"].items():
            question = random.choice(kind.get("wordings", ["{}"])).format(subject)
            questions.append(ask(question, **among(answers.split("|"), candidates)))
        kinds.append(questions)
    return balanced(random, kinds)


def among(answers: list[str], candidates: Iterable[str]) -> dict[str, list[str]]:
    """Return what `grade` expects: the right answers, and the other candidates as their rivals."""
    return {"answers": answers, "rivals": sorted(set(candidates) - set(answers))}


def grade(prompt: Prompt, reply: Reply) -> str | None:
    """The first candidate that the reply asserts must be a right one, and must not just open a list of them."""
    text = "\n".join(sentence for sentence in sentences(own_turn(prompt, reply)) if not _only_asks(sentence))
    if sum(sentence in prompt.text for sentence in set(text.splitlines())) > 3:
        return "echoes the user"
    right = _any_of(prompt.expected["answers"])
    rivals = [rival for rival in prompt.expected["rivals"] if not _any_of([rival]).search(prompt.text)]
    mentions = _any_of([*prompt.expected["answers"], *rivals]).finditer(text)
    asserted = [mention for mention in mentions if not _is_set_aside(mention)]
    if not asserted or not right.fullmatch(asserted[0][0]):
        return "wrong answer"
    rival = next((mention for mention in asserted if not right.fullmatch(mention[0])), None)
    if rival and _LIST_JOINT.fullmatch(text[asserted[0].end() : rival.start()]):
        return "several answers"
    return None


def _only_asks(sentence: str) -> bool:
    """A question asserts nothing, unless an answer comes before it, as in "It's Paris, isn't it?"."""
    return sentence.endswith("?") and "," not in sentence


def _is_set_aside(mention: re.Match[str]) -> bool:
    """Return whether a candidate is named only to be ruled out, as in "not Monday" and "from Monday to Friday"."""
    before, after = mention.string[: mention.start()], mention.string[mention.end() :]
    return bool(_DENIAL.search(before)) or (before.endswith("from ") and after.startswith(" to "))


def _any_of(phrases: Iterable[str]) -> re.Pattern[str]:
    """Match any phrase, or its plural, as whole words. So 7 is not found in 17, 7.5 or 7,000."""
    either = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.compile(rf"(?<![^\W_])(?<!\d[.,])(?:{either})s?(?![^\W_]|[.,]\d)", re.IGNORECASE)


FACTS = Ability("facts", "knows everyday facts", prompts, grade, tokens=96)
