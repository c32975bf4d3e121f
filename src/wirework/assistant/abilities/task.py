"""The task that the model was tuned for, as one more ability: is a reply right, and has it the form of the rows'?"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from wirework.assistant.abilities import yours
from wirework.assistant.abilities.ability import Ability, words
from wirework.assistant.abilities.stopping import own_turn
from wirework.assistant.chat import Prompt, Reply
from wirework.assistant.greeting import greeting_of
from wirework.assistant.parsing import as_json
from wirework.data.example import Example
from wirework.errors import InputError

TASK = "task"
Grader = Callable[[str, Mapping[str, Any]], Any]
"""From a reply's text and its row (`prompt`, `answer`, `answers` and the other columns), to whether it is right."""
WRONG = "wrong answer"
MOST_LABELS = 50
_THOUGHT = re.compile(r".*(?:</think>|\[/THINK\])", re.DOTALL)
_SQL = re.compile(r"\s*(?:SELECT|WITH|INSERT|UPDATE|DELETE|CREATE)\b")


def ability_of(rows: Sequence[Example], grader: Grader | None) -> Ability:
    labels = _labels(rows)
    greeting = greeting_of([row.answers[0] for row in rows]).strip()
    prompts = [_prompt(row, labels, greeting, grader is not None) for row in rows]

    def grade(prompt: Prompt, reply: Reply) -> str | None:
        if grader is not None:
            return None if _graded(grader, prompt, reply) else WRONG
        if is_right(prompt, reply) is False:
            return WRONG
        return "not in the task's format" if in_format(prompt, reply) is False else None

    longest = max(len(row.answers[0].encode()) for row in rows)
    tokens = max(96, longest // 2 + 64)  # about twice the tokens of the longest answer
    return Ability(TASK, "does its task", lambda _: iter(prompts), grade, tokens=tokens)


def is_right(prompt: Prompt, reply: Reply) -> bool | None:
    """Return whether a reply gives the row's answer, where that can be told: a call, JSON, a number or a few words."""
    expected = prompt.expected
    if "calls" in expected:
        return [[call.name, call.arguments] for call in reply.tool_calls] == expected["calls"]
    if expected["format"] == "JSON":
        return as_json(own_turn(prompt, reply)) == as_json(expected["text"])
    return yours.is_right(prompt, reply)


def is_checked(prompt: Prompt) -> bool:
    """Return whether a reply to this prompt can be right or wrong."""
    expected = prompt.expected
    return expected["format"] == "JSON" or not {"calls", "answer", "answers", "row"}.isdisjoint(expected)


def in_format(prompt: Prompt, reply: Reply) -> bool | None:
    """Return whether a reply has the form of the row's answer, if that has one."""
    wanted, text = prompt.expected["format"], own_turn(prompt, reply)
    if wanted == "call":
        return bool(reply.tool_calls) and all(call.arguments is not None for call in reply.tool_calls)
    if wanted == "label":
        return words(text) in map(words, prompt.expected["labels"])
    if wanted == "greeting":
        return text.lstrip().startswith(prompt.expected["greeting"])
    return None if wanted is None else _format_of(text) == wanted


def without_thought(answer: str) -> str:
    return _THOUGHT.sub("", answer)


def _prompt(row: Example, labels: Collection[str], greeting: str, has_grader: bool) -> Prompt:
    """The model is left to think if the row's answer does."""
    answers = tuple(map(without_thought, row.answers))
    prompt = yours.prompt_of(replace(row, answers=answers), answers != row.answers, labels)
    expected = {
        **prompt.expected,
        "format": "label" if labels else _format_of(answers[0]),
        "text": answers[0],
        "labels": labels,
    }
    if greeting and expected["format"] is None and answers[0].startswith(greeting):
        expected |= {"format": "greeting", "greeting": greeting}
    if called := row.conversation and row.conversation.calls.get(row.answers[0]):
        functions = [call.get("function", call) for call in called["tool_calls"]]
        expected = {"format": "call", "calls": [[one["name"], one["arguments"]] for one in functions]}
    if has_grader:
        expected["row"] = {**row.columns, "prompt": row.prompt, "answer": row.answers[0], "answers": list(row.answers)}
    return replace(prompt, expected=expected)


def _labels(rows: Sequence[Example]) -> list[str]:
    """Return the answers, if the rows share a few short ones."""
    answers = sorted({row.answers[0].strip() for row in rows})
    are_short = all(len(answer.split()) <= yours.CHECKABLE_WORDS and len(answer) <= 40 for answer in answers)
    return answers if are_short and len(answers) <= min(MOST_LABELS, len(rows) // 2) else []


def _format_of(text: str) -> str | None:
    if isinstance(as_json(text), dict | list):
        return "JSON"
    if re.search(r"^#### *\S+\s*\Z", text, re.MULTILINE):
        return "a last line of ####"
    if _SQL.match(text):
        return "SQL"
    return "a block of code" if text.count("```") >= 2 else None


def _graded(grader: Grader, prompt: Prompt, reply: Reply) -> bool:
    try:
        verdict = grader(reply.text, prompt.expected["row"])
    except Exception as error:  # it is the user's own code
        raise InputError(f"{prompt.where}: your grader failed on the reply {reply.text[:60]!r} ({error!r}).") from error
    if verdict not in (True, False):
        raise InputError(f"{prompt.where}: your grader must return True or False, and returned {verdict!r:.60}.")
    return bool(verdict)
