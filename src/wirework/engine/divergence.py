"""How far a model's next-token distributions lie from an earlier model's, which need not be kept.

Only the earlier model's likeliest tokens are recorded, with all others as one more outcome. Merging outcomes can only
lower a KL divergence, so this is a lower bound, and a close one where those tokens hold most of the probability.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor, nn

from wirework.data.tokens import Pair, each_alone
from wirework.engine.budget import each_batch, without_gradients
from wirework.engine.decoding.rules import LogitsRule, greedily
from wirework.engine.generate import continuations
from wirework.engine.layouts import lay_out
from wirework.engine.lean import make_lean_for_training
from wirework.engine.metrics import Readout
from wirework.engine.predict import logits_of, measured, predict
from wirework.model.hooks import Hooks
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import DEFAULT, Runtime

KEPT = 64
"""How many of the likeliest tokens are recorded at each position."""
IMPOSSIBLE = -100.0
"""A log-probability that stands for zero, and keeps the divergence finite."""


@dataclass(frozen=True)
class Recording:
    """What a model expected at each token of some texts, text after text."""

    lengths: tuple[int, ...]
    tokens: Tensor  # (T, K)
    log_probs: Tensor  # (T, K + 1) of those tokens, and of all the others together

    def of(self, texts: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return the tokens and the log-probabilities of the texts in these places."""
        rows = torch.cat([torch.arange(self._starts[text], self._starts[text + 1]) for text in texts])
        return self.tokens[rows], self.log_probs[rows]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self.lengths)]


@dataclass(frozen=True)
class Texts:
    """Prompts with one answer each, and what some model expected along those answers."""

    pairs: Sequence[Pair]
    recording: Recording

    def __len__(self) -> int:
        return len(self.pairs)

    @classmethod
    def joined(cls, parts: Sequence["Texts"]) -> "Texts":
        recordings = [part.recording for part in parts]
        lengths = tuple(length for recording in recordings for length in recording.lengths)
        arrays = torch.cat([one.tokens for one in recordings]), torch.cat([one.log_probs for one in recordings])
        return cls([pair for part in parts for pair in part.pairs], Recording(lengths, *arrays))

    def start_of(self, place: int, length: int, end: int | None = None) -> "Texts":
        """Return one text, cut to this many tokens of its answer. With `end`, that token follows, and is certain."""
        pair = self.pairs[place]
        answer = pair.answers[0][:length]
        tokens, log_probs = (array[:length] for array in self.recording.of([place]))
        if end is not None:
            kept = tokens.shape[1]
            last = torch.tensor([[end, *(token for token in range(kept) if token != end)][:kept]])
            certain = torch.full((1, kept + 1), IMPOSSIBLE).index_fill(1, torch.tensor([0]), 0)
            answer, tokens, log_probs = (*answer, end), torch.cat([tokens, last]), torch.cat([log_probs, certain])
        return Texts([replace(pair, answers=(answer,))], Recording((len(answer),), tokens, log_probs))

    def each(self) -> list["Texts"]:
        return [self.at([place]) for place in range(len(self))]

    def at(self, places: Sequence[int]) -> "Texts":
        lengths = tuple(self.recording.lengths[place] for place in places)
        return Texts([self.pairs[place] for place in places], Recording(lengths, *self.recording.of(places)))


def recorded(model: LanguageModel, pairs: Sequence[Pair], runtime: Runtime = DEFAULT) -> Texts:
    """Return the pairs with what the model expects along their answers, of which each must have one."""

    def note(out: Readout) -> Tensor:
        logits = out.logits[out.answers.read]
        likeliest = _likeliest(logits)
        return torch.cat([likeliest.cpu().double(), merged(logits, likeliest).cpu().double()], 1)

    apart = each_alone(pairs)
    found = predict(model, apart, note, without_gradients(model, runtime))
    tokens, log_probs = found.tensor_split([found.shape[1] // 2], 1)
    return Texts(pairs, Recording(tuple(len(pair.answers[0]) for pair in pairs), tokens.long(), log_probs.float()))


def recorded_continuations(
    model: LanguageModel,
    pairs: Sequence[Pair],
    limits: int | Sequence[int],
    ends: Collection[int],
    runtime: Runtime = DEFAULT,
    choose: LogitsRule = greedily,
    label: str = "",
) -> Texts:
    """Return the pairs with what `continuations` gives as their answers, and what the model expected along those."""
    seen: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def note(places: Sequence[int], written: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
        likeliest = _likeliest(logits)
        rows = zip(places, written, likeliest.cpu(), merged(logits, likeliest).cpu(), strict=True)
        seen.update({(place, len(so_far)): (own, log_probs) for place, so_far, own, log_probs in rows})
        return choose(places, written, logits)

    replies = continuations(model, pairs, limits, ends, runtime, note, label)
    steps = [seen[place, step] for place, reply in enumerate(replies) for step in range(len(reply))]
    likeliest, log_probs = map(torch.stack, zip(*steps, strict=True))
    answered = [replace(pair, answers=(reply,)) for pair, reply in zip(pairs, replies, strict=True)]
    return Texts(answered, Recording(tuple(map(len, replies)), likeliest, log_probs))


def divergences(
    model: LanguageModel, pairs: Sequence[Pair], recording: Recording, runtime: Runtime = DEFAULT
) -> list[Tensor]:
    """Return, for each pair, the divergence from the recording at each token of its answer, in nats."""

    def job(part: list[Pair]) -> Tensor:
        expected = recording.of([pair.chunk for pair in part])
        return measured(model, lay_out(model, part, "shared"), lambda out: kl(out.logits[out.answers.read], *expected))

    apart = each_alone(pairs)
    batches = each_batch(model, apart, job, without_gradients(model, runtime), "all")
    return list(torch.cat([values for _, values in batches]).clamp(min=0).split(list(recording.lengths)))


def answer_logits(model: LanguageModel, pairs: Sequence[Pair]) -> Tensor:
    """Return the logits that predict each token of each pair's answer, with their gradient. (T, V)

    The caller sets the model's mode.
    """
    batch = lay_out(model, each_alone(replace(pair, answers=pair.answers[:1], wrong=()) for pair in pairs), "shared")
    with Hooks() as hooks:
        make_lean_for_training(model, hooks, batch.main.width)
        return logits_of(model, batch, batch.answers.reads[batch.answers.read]).to(model.device, model.exact_dtype)


def own_losses(logits: Tensor, pairs: Sequence[Pair]) -> Tensor:
    """Return the loss of each token of the pairs' answers. (T, V) -> (T,)"""
    tokens = torch.tensor([token for pair in pairs for token in pair.answers[0]], device=logits.device)
    return nn.functional.cross_entropy(logits, tokens, reduction="none")


def kl(logits: Tensor, tokens: Tensor, expected: Tensor) -> Tensor:
    """Return KL(recorded, now) at each position. (T, V), (T, K), (T, K + 1) -> (T,)"""
    expected = expected.to(logits)
    return (expected.exp() * (expected - merged(logits, tokens.to(logits.device)))).sum(1)


def odds_gaps(logits: Tensor, tokens: Tensor, expected: Tensor) -> Tensor:
    """Return Huber's loss between the recorded and the present log-odds of the token that was likeliest. -> (T,)

    A model that was sure of a token has a KL near zero until it is about to flip, and this sees it sooner.
    """
    both = merged(logits, tokens.to(logits.device)), expected.to(logits)
    now, then = (log_probs[:, 0] - log_probs[:, 1:].logsumexp(1) for log_probs in both)
    return nn.functional.huber_loss(now, then, reduction="none")


def merged(logits: Tensor, tokens: Tensor) -> Tensor:
    """Return the log-probability of each of these tokens, and then of any other. (T, V), (T, K) -> (T, K + 1)"""
    rest = logits.scatter(1, tokens, -torch.inf)
    # This is logsumexp in place, since each copy is as wide as the vocabulary.
    largest = rest.detach().amax(1, keepdim=True).clamp(min=torch.finfo(rest.dtype).min)
    others = rest.sub_(largest).exp_().sum(1, keepdim=True).log() + largest
    return torch.cat([logits.gather(1, tokens), others], 1).log_softmax(1)


def _likeliest(logits: Tensor) -> Tensor:
    return logits.topk(min(KEPT, logits.shape[1] - 1)).indices
