"""The answer within what a model wrote."""

import re
from collections.abc import Sequence
from decimal import Decimal

from wirework.data.example import Example

_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<!\w)(?=\.\d))(?:\.\d+)?")
_LEAD_IN = re.compile(r"\A\W*(?:(?:the )?(?:correct |final |right )?answer(?: is\b|:):?|option\b)", re.IGNORECASE)
_NEXT_PROBLEM = re.compile(r"^\s*(?:Question|Q):", re.MULTILINE)
_ARTICLE = re.compile(r"\A(?:a|an|the) ")
_SAME = {"yes": "true", "no": "false", "true": "yes", "false": "no"}


def is_right(text: str, example: Example) -> bool:
    """Return whether a continuation of the prompt gives one of the row's answers."""
    final = worked_answer(example)
    if final is not None:
        return final_number(text) == final
    if example.choices:
        return choice_in(text, example.choices) in {answer.strip() for answer in example.answers}
    line = _first_line(text)
    return any(_begins_with(line, answer) for answer in example.answers)


def worked_answer(example: Example) -> Decimal | None:
    """Return the number that a row's worked solution ends in, if it has one."""
    return final_number(example.answers[0]) if "####" in example.answers[0] else None


def final_number(text: str) -> Decimal | None:
    """Return the number after `####`, or else the last before the model makes up another problem."""
    solution, mark, after = _NEXT_PROBLEM.split(text)[0].partition("####")
    numbers = _numbers(after)[:1] if mark else _numbers(solution)
    return numbers[-1] if numbers else None


def choice_in(text: str, choices: Sequence[str]) -> str | None:
    """Return the first choice that the first line names. Of two that start together, the longer counts."""
    line = _first_line(text)
    choice_of = {choice.strip(): choice.strip() for choice in choices}
    if {name.lower() for name in choice_of} in ({"yes", "no"}, {"true", "false"}):
        choice_of |= {_SAME[name.lower()]: name for name in choice_of}
    found = []
    for name, choice in choice_of.items():
        if match := re.search(_pattern(name), line):
            found.append((match.start(), -len(name), choice))
    return min(found)[2] if found else None


def _pattern(name: str) -> str:
    if len(name) > 1 or not name.isalpha():
        return rf"(?i)(?<!\w){re.escape(name)}(?!\w|[.,]\d)"
    # "A cat" and "I think" name no option, and neither do the letters of "don't" and "e.g.".
    word = r"(?! +(?!(?:is|because|and|or)\b)(?:[A-Za-z]{2}|\d))" if name.upper() in "AI" else ""
    return rf"(?<![\w'])(?<!\w\.)[{name.upper()}{name.lower()}](?![\w']|\.\w\.){word}"


def _first_line(text: str) -> str:
    return _LEAD_IN.sub("", text.strip()).strip().partition("\n")[0]


def _begins_with(line: str, answer: str) -> bool:
    """Return whether the line opens with the answer. Case, spacing and the marks around an answer do not count."""
    if _NUMBER.fullmatch(answer.strip()):
        opening = re.match(rf"[^\w.-]*({_NUMBER.pattern})(?![/:]?\d)", line)
        return bool(opening and _numbers(opening[1]) == _numbers(answer))
    said = _words(line)
    wanted = _words(answer.strip().partition("\n")[0].rstrip(".,;:!?"))
    if not wanted:  # an answer of punctuation alone
        return line.startswith(answer.strip())
    return any(f"{words} ".startswith(f"{wanted} ") for words in (said, _ARTICLE.sub("", said)))


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+[+#]*(?!\w)|\w+|\S", re.sub(r"\A\W+", "", text.casefold())))


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)]
