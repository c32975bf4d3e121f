"""The user's own prompts. A reply is checked against a row's answer where that is short."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

from wirework.assistant.abilities import facts, sums
from wirework.assistant.abilities.ability import Ability
from wirework.assistant.chat import Prompt, Reply
from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.tracking.extraction import final_number, worked_answer

YOURS = "yours"
"""The ability that all of the user's prompts test."""
CHECKABLE_WORDS = 3
"""A longer answer could be put in other words, so a reply is not checked against it."""
_NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")


def prompt_of(row: Example, thinking: bool, rivals: Collection[str] = ()) -> Prompt:
    """Return a row as a prompt. `rivals` are other answers, which a right reply must not give first."""
    conversation = Conversation.of(row.prompt, row.conversation)
    answers = [answer.strip().rstrip(".") or answer for answer in row.answers]
    expected: dict[str, Any] = {}
    if answers and (number := worked_answer(row)) is not None:
        expected = {"answer": float(number)}
    elif len(answers) == 1 and _NUMBER.fullmatch(answers[0]) and not rivals:
        expected = {"answer": float(answers[0].replace(",", ""))}
    elif answers and all(len(answer.split()) <= CHECKABLE_WORDS and len(answer) <= 40 for answer in answers):
        others = [one.strip().rstrip(".") for one in (*row.wrong, *rivals)]
        right = {answer.casefold() for answer in answers}
        expected = facts.among(answers, [one for one in others if one and one.casefold() not in right])
    return Prompt(conversation.messages, conversation.tools, thinking, expected, where=row.where or "A row")


def is_right(prompt: Prompt, reply: Reply) -> bool | None:
    """Return whether the reply gives the row's answer, by the graders of `facts` and `sums`, if it can be checked."""
    if "answer" in prompt.expected:
        if "####" in reply.text:
            return final_number(reply.text) == Decimal(str(prompt.expected["answer"]))
        return sums.grade(prompt, reply) is None
    if "answers" in prompt.expected:
        return facts.grade(prompt, reply) is None
    return None


def ability_of(prompts: Sequence[Prompt]) -> Ability:
    def grade(prompt: Prompt, reply: Reply) -> str | None:
        return "wrong answer" if is_right(prompt, reply) is False else None

    return Ability(YOURS, "answers your prompts", lambda _: iter(prompts), grade, tokens=256)
