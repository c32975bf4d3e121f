"""Accuracy three ways, so that learning and forgetting can be told from a lost format or a constant guess."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from wirework.data.example import Example
from wirework.data.tokens import Encoder, each_alone
from wirework.engine.diagnostics import chance
from wirework.engine.generate import generate
from wirework.engine.predict import predict
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.tracking.extraction import is_right, worked_answer

SLACK = 6
"""Tokens allowed beyond the longest answer: room for "The answer is"."""
MOST_LABELS = 26


@dataclass(frozen=True)
class Accuracy:
    generation: float
    """The share of rows whose greedy continuation holds a right answer."""
    likelihood: float | None
    """The share of rows where a right answer is likelier than every wrong one. None if rows have no wrong answers."""
    majority: float
    """What always giving the commonest answer would score."""
    right: tuple[bool, ...]
    """Whether each row is right by generation."""
    chance: float = 0
    """What guessing among a row's right and wrong answers gives: the baseline of `likelihood`."""
    replies: tuple[str, ...] = ()
    """What the model wrote for each row."""


def measure_accuracy(
    model: LanguageModel, encoder: Encoder, examples: Sequence[Example], runtime: Runtime = DEFAULT
) -> Accuracy:
    """Return the model's accuracy on these rows by generation and by likelihood, with the baselines of both."""
    examples = with_choices(examples)
    pairs = each_alone(map(encoder.alone, examples))
    longest = max(len(answer) for pair in pairs for answer in pair.answers + pair.wrong)
    prefers_right: dict[int, bool] = {}

    def compare(row: int, logits: Tensor) -> None:
        # One-token answers are settled by generation's first step, which saves a pass.
        pair = pairs[row]
        if longest == 1 and pair.wrong:
            best_right = logits[[token for (token,) in pair.answers]].max()
            best_wrong = logits[[token for (token,) in pair.wrong]].max()
            prefers_right[row] = bool(best_right > best_wrong)

    texts = generate(model, pairs, longest + max(SLACK, longest // 4), runtime, compare)
    right = tuple(map(is_right, texts, examples))
    likelihood = None
    if len(prefers_right) == len(pairs):
        likelihood = sum(prefers_right.values()) / len(pairs)
    elif all(pair.wrong for pair in pairs):
        likelihood = int(predict(model, pairs, lambda out: out.correct, runtime).sum()) / len(pairs)
    return Accuracy(sum(right) / len(right), likelihood, majority(examples), right, chance(pairs), tuple(texts))


def forced_accuracy(
    model: LanguageModel, encoder: Encoder, examples: Sequence[Example], found: Accuracy, runtime: Runtime = DEFAULT
) -> float | None:
    """Return the accuracy when the model must give one of the task's answers, so that a lost format costs it nothing.

    Rows with wrong answers choose among their own. Others that the model got wrong are decoded again, and held
    to the answers that any of the rows has. A worked solution cannot be forced, and gives None.
    """
    if found.likelihood is not None or any(map(worked_answer, examples)):
        return found.likelihood
    pairs = [encoder.alone(example) for example in examples]
    answers = {answer for pair in pairs for answer in pair.answers}
    missed = [row for row, right in enumerate(found.right) if not right]
    texts = generate(model, [pairs[row] for row in missed], max(map(len, answers)), runtime, among=answers)
    rescued = sum(is_right(text, examples[row]) for row, text in zip(missed, texts, strict=True))
    return (sum(found.right) + rescued) / len(examples)


def majority(examples: Sequence[Example]) -> float:
    """Return the accuracy of the best constant answer."""
    counts: Counter[object] = Counter()
    for row in examples:
        final = worked_answer(row)
        if final is None:
            counts.update({answer.strip() for answer in row.answers})
        else:
            counts[final] += 1
    return max(counts.values()) / len(examples)


def with_choices(examples: Sequence[Example]) -> list[Example]:
    """Return the rows, with choices for those that name none, if all the rows share a few answers."""
    labels = sorted({answer.strip() for row in examples for answer in row.answers})
    if not 2 <= len(labels) <= min(MOST_LABELS, len(examples) // 2) or any(map(worked_answer, examples)):
        return list(examples)

    def labelled(row: Example) -> Example:
        own = {answer.strip().casefold() for answer in row.answers}
        return replace(
            row, choices=tuple(labels), wrong=tuple(label for label in labels if label.casefold() not in own)
        )

    return [row if row.choices or row.wrong else labelled(row) for row in examples]
