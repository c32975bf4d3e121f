"""What the model says at the answer, and the losses made of it. Lower is always better."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from wirework.data.tokens import Pair
from wirework.engine.layouts.batch import Answers
from wirework.errors import InputError, choose
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode

MetricFunction = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""One row's loss, from the logits that predict its answer, the answer's ids and a wrong answer's."""


@dataclass(frozen=True)
class Readout:
    """A batch's final stream where answers are predicted. Logits are made only if a metric asks."""

    model: LanguageModel
    answers: Answers
    stream: Tensor  # (M, D)
    clean: "Readout | None" = None
    """The readout of the untouched model, where this one is of a changed model."""
    differentiable: bool = False
    """Whether gradients may reach the model's weights."""
    is_logits: bool = False
    """Whether `stream` holds the logits already (M, V), as when the model's own forward pass made them."""

    @cached_property
    def logits(self) -> Tensor:  # (M, V)
        if self.is_logits:
            return self.stream.to(self.model.exact_dtype)
        with eval_mode(self.model, self.differentiable):
            return self._capped(self.model.unembedding.forward(self.stream).to(self.stream.device))

    @cached_property
    def log_probs(self) -> Tensor:  # (M, V)
        return self.logits.log_softmax(-1)

    @cached_property
    def answer_log_probs(self) -> Tensor:
        """The log-probability of each whole answer. (P, C)"""
        return self.per_answer(self.log_probs[self.answers.read, self.answers.token])

    @cached_property
    def answer_logits(self) -> Tensor:
        """Each answer's log-probability, up to a constant for each pair. One-token answers need only their own rows."""
        answers, head = self.answers, self.model.unembedding
        if self.is_logits or answers.longest > 1 or type(head) is not nn.Linear or head.bias is not None:
            return self.answer_log_probs
        rows = head.weight if self.differentiable else head.weight.detach()
        exact, token = self.model.exact_dtype, answers.token.to(rows.device)
        logits = (self.stream[answers.read].to(exact) * rows[token].to(self.stream.device, exact)).sum(-1)
        return self.per_answer(self._capped(logits))

    @property
    def correct(self) -> Tensor:
        """Whether a right answer beats every wrong one, or, with none given, is what greedy decoding says. (P,)"""
        right, wrong = self.answers.right, self.wrong
        has_wrong = wrong.any(1)
        if not has_wrong.any():
            return self.greedy
        scores = self.answer_logits
        beats = scores.masked_fill(~right, -torch.inf).amax(1) > scores.masked_fill(~wrong, -torch.inf).amax(1)
        return beats if has_wrong.all() else torch.where(has_wrong, beats, self.greedy)

    @property
    def greedy(self) -> Tensor:
        """Whether greedy decoding would begin with a right answer. (P,)"""
        misses = self.per_answer((self.logits.argmax(-1)[self.answers.read] != self.answers.token).float())
        return ((misses == 0) & self.answers.right).any(1)

    @property
    def wrong(self) -> Tensor:
        return ~self.answers.right & (self.answers.lengths > 0)

    def per_answer(self, values: Tensor) -> Tensor:
        """Sum a value of each answer token over its answer. -> (P, C)"""
        lengths = self.answers.lengths
        return values.new_zeros(lengths.numel()).index_add(0, self.answers.answer, values).view_as(lengths)

    def _capped(self, logits: Tensor) -> Tensor:
        logits = logits.to(self.model.exact_dtype)
        scale, cap = self.model.logit_scale, self.model.logit_cap
        if scale != 1:
            logits = logits * scale
        return torch.tanh(logits / cap) * cap if cap else logits


Measure = Callable[[Readout], Tensor]
"""Takes a readout to some figures for each pair. -> (P, ...)"""


def _any_of(scores: Tensor, chosen: Tensor) -> Tensor:
    """Add up the chosen answers' probabilities, as logs. (P, C) -> (P,)"""
    return scores.masked_fill(~chosen, -torch.inf).logsumexp(1)


def nll(out: Readout) -> Tensor:
    """Return the negative log-probability of giving any right answer, per token."""
    right = out.answers.right
    length = (out.answers.lengths * right).sum(1).to(out.model.exact_dtype) / right.sum(1)
    return -_any_of(out.answer_log_probs, right) / length


def logit_diff(out: Readout) -> Tensor:
    return _any_of(out.answer_logits, out.wrong) - _any_of(out.answer_logits, out.answers.right)


def choice(out: Readout) -> Tensor:
    """Return the negative log-probability of a right answer, where the model must choose among the row's own."""
    return nn.functional.softplus(logit_diff(out))


def prob_diff(out: Readout) -> Tensor:
    return _any_of(out.answer_log_probs, out.wrong).exp() - _any_of(out.answer_log_probs, out.answers.right).exp()


def kl(out: Readout) -> Tensor:
    """Return the divergence from the untouched model's next-token distribution, averaged along the first answer."""
    clean = (out.clean or out).log_probs
    if out.clean is None or not out.differentiable:  # otherwise the untouched model depends on the weights too
        clean = clean.detach()
    divergence = (clean.exp() * (clean - out.log_probs)).sum(-1)  # (M,)
    return out.per_answer(divergence[out.answers.read])[:, 0] / out.answers.lengths[:, 0]


def _by_function(function: MetricFunction, out: Readout) -> Tensor:
    answers, places = out.answers, out.answers.lengths.shape[1]
    losses = []
    for p, rights in enumerate(answers.right.sum(1).tolist()):
        first = answers.answer == p * places
        wrong = answers.token[answers.answer == p * places + rights] if out.wrong[p].any() else None
        loss = function(out.logits[answers.read[first]], answers.token[first], wrong)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or loss.requires_grad != out.logits.requires_grad:
            raise InputError("A metric function must return a tensor of one number, computed from the logits.")
        losses.append(loss.reshape(()))
    return torch.stack(losses)


@dataclass(frozen=True)
class Metric:
    name: str
    loss: Callable[[Readout], Tensor]  # -> (P,)
    needs_wrong: bool = False
    reads_wrong: bool = False

    def fit(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Return the pairs without the wrong answers that would cost a pass and never be read."""
        if self.needs_wrong or self.reads_wrong:
            return list(pairs)
        return [replace(pair, wrong=()) if any(len(w) > 1 for w in pair.wrong) else pair for pair in pairs]


METRICS = {
    metric.name: metric
    for metric in (
        Metric("nll", nll),
        Metric("logit-diff", logit_diff, needs_wrong=True),
        Metric("prob-diff", prob_diff, needs_wrong=True),
        Metric("choice", choice, needs_wrong=True),
        Metric("kl", kl),
    )
}


def choose_metric(metric: str | MetricFunction) -> Metric:
    if callable(metric):
        name = f"function {getattr(metric, '__name__', type(metric).__name__)}"
        return Metric(name, partial(_by_function, metric), reads_wrong=True)
    return choose(METRICS, metric, "metric")
