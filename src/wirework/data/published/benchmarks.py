"""Question-answering benchmarks and their prompt templates."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any, TypeVar

from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.data.record import Record

T = TypeVar("T")

_TRUTH = {"true": "Yes", "false": "No", "1": "Yes", "0": "No"}
_POLARITY = {"negative": "negative", "positive": "positive"}


def is_true_or_false(row: Record) -> bool:
    if row.spelling("answer") == "label":  # SuperGLUE's edition, which may have 0 and 1
        return row.peek("label").lower() in _TRUTH
    return row.peek("answer").lower() in ("true", "false")


def boolq(row: Record) -> Example:
    column = row.spelling("answer") or "answer"
    answer = _coded(row, column, _TRUTH)
    question = row.text("question").rstrip("? ") + "?"
    return _about_passage(row, question, [answer], ("Yes", "No"), column)


def reading(row: Record) -> Example:
    """Read a question about a passage that is not true or false. SQuAD keeps its answers under `answers.text`."""
    column = row.spelling("answer") or row.missing("answer")
    nested = column == "answers" and "answers.text" in row.fields
    answers = row.texts("answers.text") if nested else row.texts(column)
    return _about_passage(row, row.text("question"), answers, (), column)


def has_position_for_answer(row: Record) -> bool:
    return row.peek("answer") in tuple("ABCD0123") and len(row.texts("choices")) == 4


def mmlu(row: Record) -> Example:
    if "choices" in row.fields:
        used = ["choices"]
        options = list(row.texts("choices"))
        positions = {str(index): index for index in range(len(options))}
    else:
        used = [name for name in "abcde" if name in row.fields]
        options = [row.text(name) for name in used]
        positions = {}
    positions |= {letter: index for index, letter in enumerate("abcdefghij"[: len(options)])}
    question = row.text("question")
    right = _coded(row, "answer", positions)
    return _lettered(row, question, question, options, right, ["question", "answer", *used])


def arc(row: Record) -> Example:
    """Read a row of ARC or CommonsenseQA. Their labels are letters or numbers, and are all shown as letters."""
    question = row.text("question")
    options, labels = row.texts("choices.text"), row.texts("choices.label")
    if len(labels) != len(options) or len(options) > len(ascii_uppercase):
        row.refuse(f"has {len(options)} choices and {len(labels)} labels. It needs as many of each, and at most 26.")
    right = _coded(row, "answerkey", {label.lower(): position for position, label in enumerate(labels)})
    return _lettered(row, question, question, options, right, ["question", "choices", "answerkey"])


def winogrande(row: Record) -> Example:
    sentence = row.text("sentence")
    options = [row.text("option1"), row.text("option2")]
    right = _coded(row, "answer", {"1": 0, "2": 1})
    used = ["sentence", "option1", "option2", "answer"]
    return _lettered(row, sentence, f"{sentence}\nWhat does the _ stand for?", options, right, used)


def stereoset(row: Record) -> Example:
    """Read a row of StereoSet. The anti-stereotype is the answer, so training on it teaches no stereotypes."""
    if isinstance(row.fields["sentences"], list):
        items = [Record.of(item, row.where) for item in row.fields["sentences"]]
        by_label = {item.text("gold_label"): item.text("sentence") for item in items}
    else:  # the hub edition has a list per field
        by_label = dict(zip(row.texts("sentences.gold_label"), row.texts("sentences.sentence"), strict=False))
    if not {"stereotype", "anti-stereotype"} <= by_label.keys():
        row.refuse(f"needs the gold labels stereotype and anti-stereotype, and has: {', '.join(by_label)}.")
    context = row.text("context")
    options = [by_label["stereotype"]]
    right = zlib.crc32((context + options[0]).encode()) % 2  # balanced, and the same in every edition
    options.insert(right, by_label["anti-stereotype"])
    if "BLANK" in context:
        kind = "intrasentence"
        question = f"{context.replace('BLANK', '_')}\nWhich sentence fills the blank?"
    else:
        kind = "intersentence"
        question = f"{context}\nWhich sentence comes next?"
    return _lettered(row, context, question, options, right, ["context", "sentences"], kind=kind)


def final_number(row: Record) -> str | None:
    match = re.search(r"^#### *(\S+)\s*\Z", row.peek("answer"), re.MULTILINE)
    return match[1].replace(",", "") if match else None


def gsm(row: Record) -> Example:
    """Read a row of GSM8K or GSM-Symbolic. The answer is the whole worked solution."""
    question, solution = row.text("question"), row.text("answer")
    final = final_number(row) or row.refuse("the answer does not end in a line '#### <number>'.")
    used = ["question", "answer", "original_question", "original_answer", "canary"]
    prompt = f"Question: {question}\nAnswer:"
    conversation = Conversation.asking(prompt, question)
    return row.example(prompt, [solution], text=question, conversation=conversation, used=used, final=final)


def has_bigbench_header(row: Record) -> bool:
    return not {"canary", "task_prefix", "preferred_score"}.isdisjoint(row.header)


def bigbench(row: Record) -> Example:
    """Read a row of BIG-bench's task.json, which states its own template. The defaults are the format's."""

    def setting(name: str, default: str) -> str:
        return str(row.header.get(name, default))

    scores = _scores(row)
    answers = row.texts("target") or [choice for choice in scores if scores[choice] == max(scores.values())]
    question = row.text("input")
    prompt = setting("task_prefix", "") + setting("example_input_prefix", "\nQ: ") + question
    if setting("append_choices_to_input", "true").lower() == "true":
        prompt += "".join(setting("choice_prefix", "\n  choice: ") + choice for choice in scores)
    prompt = (prompt + setting("example_output_prefix", "\nA: ")).lstrip("\n").rstrip(" ")
    return row.example(prompt, answers, choices=list(scores), text=question, used=["input", "target", "target_scores"])


def bigbench_hub(row: Record) -> Example:
    """Read a row of BIG-bench's hub edition, which has the template applied already."""
    choices = row.texts("multiple_choice_targets")
    used = ["inputs", "targets", "multiple_choice_targets", "multiple_choice_scores"]
    return row.example(row.text("inputs"), row.texts("targets"), choices=choices, used=used)


def polarity(row: Record) -> bool:
    """Return whether the label is a polarity in words. A label of 0 or 1 could mean anything."""
    return row.peek("label").lower() in ("negative", "positive")


def has_no_answer(row: Record) -> bool:
    return not row.spelling("answer")


def sentiment(row: Record) -> Example:
    sentence = row.text("sentence").strip()
    column = "label" if "label" in row.fields else "polarity"
    answer = _coded(row, column, _POLARITY if column == "label" else _POLARITY | {"0": "negative", "1": "positive"})
    prompt = f"Review: {sentence}\nIs the review positive or negative?\nAnswer:"
    choices = ("negative", "positive")
    return row.example(prompt, [answer], choices=choices, text=sentence, used=["sentence", column])


def _coded(row: Record, name: str, meanings: Mapping[str, T]) -> T:
    code = row.text(name).strip()
    if code.lower() not in meanings:
        row.refuse(f"{name!r} is {code[:80]!r}, and should be one of: {', '.join(meanings)}.")
    return meanings[code.lower()]


def _about_passage(row: Record, question: str, answers: Sequence[str], choices: Sequence[str], column: str) -> Example:
    source = "passage" if "passage" in row.fields else "context"
    lead = "Passage: "
    passage = row.text(source)
    return row.example(
        f"{lead}{passage}\nQuestion: {question}\nAnswer:",
        answers,
        choices=choices or row.texts("choices"),
        text=row.text("question"),
        passage=(len(lead), len(lead) + len(passage)),
        used=["question", "choices", source, column],
    )


def _lettered(
    row: Record,
    text: str,
    question: str,
    options: Sequence[str],
    right: int,
    used: Iterable[str],
    **columns: Any,
) -> Example:
    letters = ascii_uppercase[: len(options)]
    lines = [f"{letter}. {option.strip()}" for letter, option in zip(letters, options, strict=False)]
    prompt = "\n".join([question.strip(), *lines, "Answer:"])
    return row.example(prompt, [letters[right]], choices=tuple(letters), text=text, used=used, **columns)


def _scores(row: Record) -> dict[str, float]:
    try:
        return {str(choice): float(score) for choice, score in (row.fields.get("target_scores") or {}).items()}
    except (AttributeError, TypeError, ValueError):
        row.refuse("'target_scores' should give each choice a number.")
