"""A row as its file has it, before it is understood. Every reader gives these."""

import ast
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.data.odd_rows import NothingToScoreError
from wirework.errors import InputError, option

MAX_CHARACTERS = 4_000_000  # in one value that is used: about a million tokens
MAX_DEPTH = 32
MAX_ROWS = 1_000_000  # that are kept; any number may be read
PLAIN_TEXT = (
    "Plain text has no answer to score: it serves as a corpus for `wirework skills`, or as a fine-tune's task, and "
    "other jobs need each text split into a prompt and an answer."
)

SPELLINGS = {
    "prompt": ("prompt", "clean", "question", "input"),
    "answer": ("answer", "answers", "output", "target", "targets", "completion", "label", "response"),
    "counterfactual": ("counterfactual", "corrupt", "corrupted"),
    "wrong": ("wrong", "wrong_answers", "wrong_answer"),
    "choices": ("choices",),
}

_NOT_TEXT = (Mapping, list, tuple, set, bytes)
_PLURAL = {"answers", "targets", "wrong_answers", "choices"}
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_MEANT_FOR_MODEL = re.compile(
    r"[a-e]|(opt|option|choice|answer|ans|ending|distractor)s?_?[a-e\d]?|system(_\w+)?|history|context|passage|hint|"
    r"instructions?|input|question|output|response|completion|chosen|rejected|reasoning|rationale|images?|tools"
)
_ABOUT_THE_ROW = {"title", "template", "comment", "topic", "subject", "category", "source"}


class Number(str):
    """A JSON number as it was typed."""


class UnreadableCell(str):
    """A spreadsheet's cell whose text is in doubt, such as #N/A. It is refused if the model is to see it."""

    cause: str

    @classmethod
    def of(cls, text: str, cause: str) -> "UnreadableCell":
        cell = cls(text)
        cell.cause = cause
        return cell


def column_name(name: object) -> str:
    """Return a column's name in the one form in which `Wrong Answers ` and `wrong_answers` are equal."""
    return "_".join(str(name).casefold().split())


def column_names(columns: Mapping[str, str] | None) -> dict[str, str]:
    return {column_name(ours): column_name(theirs) for ours, theirs in (columns or {}).items()}


class MissingColumnError(InputError):
    """A row lacks a column that is needed, or a table has no header that names one."""

    def __init__(self, message: str, where: str = "", found: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.where, self.found = where, found


@dataclass(frozen=True)
class Record:
    fields: Mapping[str, Any]
    """Values by column name. Nested objects are also here by their dotted names."""
    where: str
    header: Mapping[str, Any] = field(default_factory=dict)
    """What the file says about all its rows."""

    @classmethod
    def of(cls, row: object, where: str, header: Mapping[str, Any] | None = None) -> "Record":
        if not isinstance(row, Mapping):
            raise InputError(f"{where}: a row needs named fields, such as prompt and answer.")
        fields: dict[str, Any] = {}
        for name, value in _flatten(row, where):
            if name in fields and "." not in name:
                raise InputError(f"{where}: two columns are named {name!r}.")
            fields[name] = value
        return cls(fields, where, header or {})

    @staticmethod
    def of_row(row: object, where: str, header: Mapping[str, Any] | None = None) -> "Record":
        """Return a row of a list, which may be a bare text."""
        is_text = isinstance(row, str) and not isinstance(row, Number)
        return BareText({"text": row}, where) if is_text else Record.of(row, where, header)

    def refuse(self, cause: str) -> NoReturn:
        raise InputError(f"{self.where}: {cause}")

    def leave_out(self, cause: str) -> NoReturn:
        raise NothingToScoreError(f"{self.where}: {cause}")

    def missing(self, name: str, advice: str = "") -> NoReturn:
        message = f"{self.where}: has no {name!r} column. Its columns are: {', '.join(self.fields)[:500]}.{advice}"
        raise MissingColumnError(message, self.where, list(self.fields))

    def renamed(self, columns: Mapping[str, str]) -> "Record":
        """Return the row with each of our names standing for the column of theirs."""
        if not columns:
            return self
        for theirs in columns.values():
            if theirs not in self.fields:
                self.missing(theirs)
        fields = {name: value for name, value in self.fields.items() if name not in columns.values()}
        for ours, theirs in columns.items():
            value = self.fields[theirs]
            if ours in _PLURAL or theirs in _PLURAL:
                value = self._unpacked(value, theirs)
            role = next((role for role, names in SPELLINGS.items() if ours in names and ours in _PLURAL), ours)
            fields[role] = value
        return replace(self, fields=fields)

    def spelling(self, role: str) -> str | None:
        """Return the column that plays this role. Our own name wins, then any other, then `label`, then `response`."""
        found = [name for name in SPELLINGS[role] if name in self.fields]
        if role in found:
            return role
        found = [name for name in found if name not in ("label", "response")] or found[:1]
        if len(found) > 1:
            mapping = option("columns", {role: found[0]})
            self.refuse(f"{' and '.join(found)} could each be the {role}. Say which: {mapping}")
        return found[0] if found else None

    def peek(self, name: str) -> str:
        """Return the value as text, or nothing where it is absent or is not one value."""
        value = self.fields.get(name)
        return "" if isinstance(value, _NOT_TEXT) else self._as_text(value, name)

    def text(self, name: str) -> str:
        """Return a value that must be there, as typed."""
        if name not in self.fields:
            self.missing(name)
        text = self._as_text(self.fields[name], name)
        if not text.strip():
            self.refuse(f"{name!r} is empty.")
        return text

    def texts(self, name: str | None) -> tuple[str, ...]:
        """Return a column's values: none, one or a list. A list written in a cell counts only under a plural name."""
        if name is None:
            return ()
        value = self.fields.get(name)
        if name in _PLURAL:
            value = self._unpacked(value, name)
        if not isinstance(value, list | tuple):
            text = self._as_text(value, name)
            return (text,) if text.strip(" ") else ()
        texts = tuple(self._as_text(item, name) for item in value)
        if not all(text.strip(" ") for text in texts):
            self.refuse(f"{name!r} has an empty item.")
        return texts

    def structure(self, name: str) -> Any:
        """Return a list or an object, which a table's cell may spell out. Anything else is given as it is."""
        value = self.fields.get(name)
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                return json.loads(value)
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(value.strip())  # as pandas writes them
        return value

    def example(
        self,
        prompt: str,
        answers: Sequence[str],
        *,
        used: Iterable[str | None],
        wrong: Sequence[str] = (),
        choices: Sequence[str] = (),
        text: str = "",
        passage: tuple[int, int] | None = (0, 0),
        counterfactual: str = "",
        conversation: Conversation | None = None,
        unread: Iterable[str] = (),
        **columns: str,
    ) -> Example:
        """Return the finished row. Fields that were not `used` become its columns."""
        if not answers:
            self.refuse("the answer is empty.")
        wrong_column, counterfactual_column = self.spelling("wrong"), self.spelling("counterfactual")
        right = {answer.strip() for answer in answers}
        wrong = self.texts(wrong_column) or wrong or [choice for choice in choices if choice.strip() not in right]
        if both := right.intersection(answer.strip() for answer in wrong):
            self.refuse(f"{min(both)[:80]!r} is both a right and a wrong answer.")
        if counterfactual_column:
            own = self._as_text(self.fields[counterfactual_column], counterfactual_column)
            if own.strip():
                counterfactual = own
        spent = {*used, wrong_column, counterfactual_column}
        rest = {name: value for name, value in self.fields.items() if spent.isdisjoint((name, name.partition(".")[0]))}
        others = {name: _written(value) for name, value in rest.items() if not isinstance(value, _NOT_TEXT)}
        unseen = [name for name, value in rest.items() if _is_meant_for_model(name, value, prompt)]
        return Example(
            prompt=prompt,
            answers=tuple(dict.fromkeys(answers)),
            wrong=tuple(dict.fromkeys(wrong)),
            counterfactual=counterfactual or None,
            choices=tuple(choices),
            text=text,
            passage=passage,
            columns=columns | others,
            where=self.where,
            conversation=conversation,
            unread=tuple(dict.fromkeys([*unread, *unseen])),
        )

    def _as_text(self, value: object, name: str) -> str:
        if isinstance(value, _NOT_TEXT):
            self.refuse(
                f"{name!r} should be text, not {type(value).__name__}. {option('columns')} reaches in with dots."
            )
        if isinstance(value, UnreadableCell):
            self.refuse(f"{name!r} {value.cause}")
        text = _written(value)
        if len(text) > MAX_CHARACTERS:
            self.refuse(f"{name!r} is longer than the limit of {MAX_CHARACTERS:,} characters.")
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            self.refuse(f"{name!r} has half of a surrogate pair, which is not a character.")
        return text

    def _unpacked(self, value: object, name: str) -> object:
        """Return the list that a cell spells out, or else the value as it is."""
        if not (isinstance(value, str) and value.lstrip().startswith("[")):
            return value
        cell = self._as_text(value, name).strip()
        with suppress(ValueError, RecursionError):
            return json.loads(cell, parse_int=str, parse_float=str)
        # pandas writes lists as Python prints them, and arrays without the commas.
        if re.fullmatch(rf"\[(?:(?:{_QUOTED})[,\s]*)*\]", cell):
            with suppress(ValueError, SyntaxError):
                return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
        return self.refuse(f'{name!r} starts like a list but is not one. Write it as ["one", "two"].')


class BareText(Record):
    """A string in the place of a row. It is read as the column `text`, whatever other data calls its columns."""

    def renamed(self, columns: Mapping[str, str]) -> Record:
        return self


class Line(BareText):
    """A line of a file of prose."""


def _written(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_meant_for_model(name: str, value: object, prompt: str) -> bool:
    """Return whether an unused field is more than a label: a list, a sentence, or named as a prompt's part."""
    if isinstance(value, Mapping):
        return False  # its own fields are judged, under their dotted names
    if isinstance(value, _NOT_TEXT):
        return bool(value)
    text = _written(value).strip()
    if not text or name in _ABOUT_THE_ROW:
        return False
    is_sentence = len(text) > 60 or text.count(" ") > 3
    if is_sentence:
        return text not in prompt
    return bool(_MEANT_FOR_MODEL.fullmatch(name))


def _flatten(row: Mapping[Any, Any], where: str, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        raise InputError(f"{where}: is nested deeper than the limit of {MAX_DEPTH} levels.")
    for key, value in row.items():
        name = prefix + column_name(key)
        if hasattr(value, "tolist"):  # NumPy's arrays and scalars
            value = value.tolist()
        yield name, value
        if isinstance(value, Mapping) and len(name) < 500:  # every name inside would repeat a long one
            yield from _flatten(value, where, f"{name}.", depth + 1)
