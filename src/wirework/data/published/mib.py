"""The rows of MIB, the Mechanistic Interpretability Benchmark. Each has several counterfactuals, whole rows too."""

from collections.abc import Mapping, Sequence

from wirework.data.example import Example
from wirework.data.record import Number, Record


def ioi(row: Record) -> Example:
    return row.example(
        row.text("prompt"),
        row.texts("answer") or [row.text("metadata.indirect_object")],
        wrong=[row.text("metadata.subject")],
        counterfactual=row.peek("s2_io_flip_counterfactual.prompt"),
        used=["prompt", "answer", "choices", *_counterfactuals(row)],
    )


def multiple_choice(row: Record) -> Example:
    """Read a row of MCQA or ARC. The answer is the right choice's label, and the wrong one the counterfactual's."""
    other = _counterfactual(row, "symbol_counterfactual")
    answers = row.texts("answer") or [_right_label(row)]
    wrong = _right_label(other) if other and "answerkey" in other.fields else ""
    return _example(row, answers, wrong, other, row.texts("choices.label"), ["choices", "answerkey"])


def has_nested_counterfactual(row: Record) -> bool:
    return row.spelling("answer") == "label" and isinstance(row.fields["random_counterfactual"], Mapping | None)


def arithmetic(row: Record) -> Example:
    other = _counterfactual(row, "random_counterfactual")
    answer = row.text("label")
    wrong = other.peek("label") if other else ""
    return _example(row, [answer], wrong, other, (), ["label"])


def _example(
    row: Record, answers: Sequence[str], wrong: str, other: Record | None, choices: Sequence[str], used: list[str]
) -> Example:
    """Return the row. Where the counterfactual has the row's own answer, the other choices are the wrong ones."""
    differs = wrong.strip() and wrong.strip() not in map(str.strip, answers)
    return row.example(
        row.text("prompt"),
        answers,
        wrong=[wrong] if differs else [],
        choices=choices,
        counterfactual=other.text("prompt") if other else "",
        passage=None,
        used=["prompt", "answer", *used, *_counterfactuals(row)],
    )


def _counterfactuals(row: Record) -> list[str]:
    return [name for name in row.fields if name.endswith("_counterfactual")]


def _counterfactual(row: Record, default: str) -> Record | None:
    """Return the counterfactual whose prompt the user named, or else MIB's own choice. Some rows have none."""
    named = row.peek("counterfactual")
    candidates = _counterfactuals(row) if named else [default]
    for name in candidates:
        value = row.fields.get(name)
        if isinstance(value, Mapping):
            other = Record.of(value, f"{row.where}, {name}")
            prompt = other.peek("prompt")
            if prompt.strip() and prompt != row.peek("prompt") and named in ("", prompt):
                return other
    return None


def _right_label(row: Record) -> str:
    """Return the right choice's label. `answerKey` is its position from 0 if a number, and its label if text."""
    labels = row.texts("choices.label")
    key = row.text("answerkey").strip()
    if key in labels and not isinstance(row.fields["answerkey"], int | Number):
        return key
    by_position = {str(position): label for position, label in enumerate(labels)}
    if key not in by_position:
        row.refuse(f"answerKey is {key[:80]!r}, and should be a position from 0 among: {', '.join(labels)[:200]}.")
    return by_position[key]
