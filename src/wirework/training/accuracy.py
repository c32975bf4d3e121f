"""Accuracy three ways, so that learning and forgetting can be told from a lost format or a constant guess."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from transformers import GenerationConfig

from wirework.data.example import Example
from wirework.data.tokens import Encoder, Pair, Tokens
from wirework.engine.budget import each_batch
from wirework.engine.doubts import chance
from wirework.engine.record import predict
from wirework.model.hooks import undisturbed
from wirework.model.model import Model, context_of
from wirework.training.extraction import is_right, worked_answer

SLACK = 6
"""Tokens allowed beyond the longest answer: room for "The answer is"."""
MOST_LABELS = 26


@dataclass(frozen=True)
class Accuracy:
    generation: float
    """Decode greedily, then extract the answer."""
    likelihood: float | None
    """A right answer is likelier than every wrong one. None where the rows have no wrong answers."""
    majority: float
    """Always giving the commonest answer."""
    right: tuple[bool, ...]
    """Each row, by generation."""
    chance: float = 0
    """What guessing among a row's right and wrong answers gives: the baseline of `likelihood`."""
    replies: tuple[str, ...] = ()
    """What the model wrote for each row."""


def measure_accuracy(
    model: Model, encoder: Encoder, examples: Sequence[Example], budget: int | None = None
) -> Accuracy:
    examples = with_choices(examples)
    pairs = [replace(encoder.alone(example), chunk=row) for row, example in enumerate(examples)]
    longest = max(len(answer) for pair in pairs for answer in pair.answers + pair.wrong)
    prefers: dict[int, bool] = {}

    def compare(row: int, logits: Tensor) -> None:
        """One-token answers are settled by generation's first step, which saves a pass."""
        if longest == 1 and pairs[row].wrong:
            right, wrong = (logits[[token for (token,) in own]].max() for own in (pairs[row].answers, pairs[row].wrong))
            prefers[row] = bool(right > wrong)

    texts = generate(model, pairs, longest + max(SLACK, longest // 4), budget, compare)
    right = tuple(map(is_right, texts, examples))
    likelihood = None
    if len(prefers) == len(pairs):
        likelihood = sum(prefers.values()) / len(pairs)
    elif all(pair.wrong for pair in pairs):
        likelihood = int(predict(model, pairs, lambda out: out.correct, budget).sum()) / len(pairs)
    return Accuracy(sum(right) / len(right), likelihood, majority(examples), right, chance(pairs), tuple(texts))


def forced_accuracy(
    model: Model, encoder: Encoder, examples: Sequence[Example], found: Accuracy, budget: int | None = None
) -> float | None:
    """Accuracy when the model must give one of the task's answers, so that a lost format costs it nothing.

    Rows with wrong answers choose among their own. Others that the model got wrong are decoded again, and held
    to the answers that any of the rows has. A worked solution cannot be forced, and gives None.
    """
    if found.likelihood is not None or any(map(worked_answer, examples)):
        return found.likelihood
    pairs = [encoder.alone(example) for example in examples]
    answers = {answer for pair in pairs for answer in pair.answers}
    missed = [row for row, right in enumerate(found.right) if not right]
    texts = generate(model, [pairs[row] for row in missed], max(map(len, answers)), budget, among=answers)
    mended = sum(is_right(text, examples[row]) for row, text in zip(missed, texts, strict=True))
    return (sum(found.right) + mended) / len(examples)


def generate(
    model: Model,
    pairs: Sequence[Pair],
    tokens: int,
    budget: int | None = None,
    first: Callable[[int, Tensor], None] = lambda row, logits: None,
    among: Collection[Tokens] = (),
) -> list[str]:
    """Each prompt's greedy continuation, whatever sampling the model's own settings ask for.

    `first` is shown each prompt's place, and the logits of its first new token. With `among`, each
    continuation is one of those, chosen greedily token by token.
    """
    if not pairs:
        return []
    following: dict[Tokens, set[int]] = {}
    for answer in among:
        for length, token in enumerate(answer):
            following.setdefault(answer[:length], set()).add(token)
    tokenizer, context = model.tokenizer, context_of(model.config)
    own = model.module.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])} - {None}

    def job(part: list[Pair]) -> list[str]:
        width = max(len(pair.prompt) for pair in part)
        ids = torch.tensor([(0,) * (width - len(pair.prompt)) + pair.prompt for pair in part], device=model.device)
        mask = torch.arange(width, 0, -1) <= torch.tensor([[len(pair.prompt)] for pair in part])
        settings = GenerationConfig(
            max_new_tokens=max(min(tokens, context + 1 - width), 1),
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            use_cache=True,
            eos_token_id=sorted(ends) or None,
            pad_token_id=min(ends, default=0),
        )

        def shown(so_far: Tensor, logits: Tensor) -> Tensor:
            for pair, own in zip(part, logits, strict=True) if so_far.shape[1] == width else ():
                first(pair.chunk, own)
            if not among:
                return logits
            allowed = torch.zeros_like(logits, dtype=torch.bool)
            for row, written in enumerate(so_far[:, width:].tolist()):
                allowed[row, list(following.get(tuple(written), {min(ends, default=0)}))] = True
            return logits.masked_fill(~allowed, -torch.inf)

        with torch.no_grad(), undisturbed(model):
            written = model.module.generate(
                ids, attention_mask=mask.to(ids), generation_config=settings, logits_processor=[shown]
            )
        rows = written[:, width:].tolist()
        return [tokenizer.decode(row[: next((i for i, t in enumerate(row) if t in ends), None)]) for row in rows]

    order = sorted(range(len(pairs)), key=lambda row: len(pairs[row].prompt))  # like lengths need little padding
    prompts = [Pair(pairs[row].prompt, ((0,),), chunk=row, where=pairs[row].where) for row in order]
    texts = [text for _, part in each_batch(model, prompts, job, budget, "all") for text in part]
    return [text for _, text in sorted(zip(order, texts, strict=True))]


def majority(examples: Sequence[Example]) -> float:
    """The accuracy of the best constant answer."""
    counts: Counter[object] = Counter()
    for row in examples:
        final = worked_answer(row)
        counts.update({answer.strip() for answer in row.answers} if final is None else {final})
    return max(counts.values()) / len(examples)


def with_choices(examples: Sequence[Example]) -> list[Example]:
    """Rows that name no choices, but share a few answers, get those as their choices."""
    labels = sorted({answer.strip() for row in examples for answer in row.answers})
    if not 2 <= len(labels) <= min(MOST_LABELS, len(examples) // 2) or any(map(worked_answer, examples)):
        return list(examples)

    def labelled(row: Example) -> Example:
        own = {answer.strip().casefold() for answer in row.answers}
        return replace(row, choices=tuple(labels), wrong=tuple(x for x in labels if x.casefold() not in own))

    return [row if row.choices or row.wrong else labelled(row) for row in examples]
