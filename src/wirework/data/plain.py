"""Rows that bring their own prompt, which is used exactly as typed."""

from string import ascii_uppercase
from typing import NoReturn

from wirework.data.example import Example
from wirework.data.record import PLAIN_TEXT, Record
from wirework.errors import option


def plain(row: Record) -> Example:
    prompt, answer = row.spelling("prompt"), row.spelling("answer")
    if not (prompt and answer):
        _refuse_incomplete(row, [role for role, column in (("prompt", prompt), ("answer", answer)) if not column])
    choices = row.texts("choices")
    answers = [_chosen(row, text, choices) for text in row.texts(answer)]
    return row.example(row.text(prompt), answers, choices=choices, passage=None, used=[prompt, answer, "choices"])


def _refuse_incomplete(row: Record, lacking: list[str]) -> NoReturn:
    """Refuse the row, with one message for all that it lacks."""
    mapping = option("columns", dict.fromkeys(lacking, "NAME"))
    advice = f" Say which is the {' and which the '.join(lacking)}: {mapping}"
    if "answer" in lacking and len(row.fields) == 1:
        row.refuse(f"has only the column {next(iter(row.fields))!r}. {PLAIN_TEXT}")
    if "answer" in lacking and "text" in row.fields:
        advice = f" {PLAIN_TEXT} If they are columns here: {mapping}"
    row.missing(lacking[0], advice)


def _chosen(row: Record, answer: str, choices: tuple[str, ...]) -> str:
    """Return the choice that the answer names, by its text or by its letter."""
    if not choices or answer.strip() in map(str.strip, choices):
        return answer
    lettered = dict(zip(ascii_uppercase, choices, strict=False))
    if answer.strip() not in lettered:
        why = " (a position could count from 0 or from 1)" if answer.strip().isdigit() else ""
        row.refuse(f"the answer {answer[:80]!r} is not among the choices{why}. Give its text or its letter.")
    return lettered[answer.strip()]
