"""What one model said to one suite of prompts, with the grades."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from torch import Tensor

from wirework.assistant.graded_reply import GradedReply, are_labels, is_curt, loops
from wirework.assistant.local_model import OWN, LocalModel
from wirework.assistant.predictions import Predictions
from wirework.assistant.suite import Suite
from wirework.data.everyday import Prompt
from wirework.data.tokens import Pair, Tokens
from wirework.engine.divergence import divergences, recorded_continuations
from wirework.engine.generate import LogitsRule, continuations, greedily, sampling
from wirework.errors import InputError, option, warn
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime
from wirework.tracking.measurement import Measurement

TOKENS = 32
"""How much of each reply is read."""
MORE_TOKENS = 64
"""How much more is read of a reply that would otherwise count as wrong or endless for being slow to the point."""
BRIEF = 20
"""A reference's reply of at most this many tokens shows that the prompt needs no long one."""
MOVED_NATS = 0.5
TEMPERATURE = 0.8
"""A plain model's text is sampled, since most of them loop when decoded greedily."""
STREAM = 1
"""Keeps these random draws apart from a defence's, so that it never trains on what the model writes here."""


@dataclass(frozen=True)
class Snapshot:
    """One model's replies and grades. It knows nothing of steps or training.

    Attributes:
        replies: What it said to each prompt.
        probes: How it did on each probe's rows, by the probe's name.
        predictions: For a reference, what it expected along its replies, against which later models are scored.
    """

    replies: tuple[GradedReply, ...] = ()
    probes: Mapping[str, Measurement] = field(default_factory=dict)
    predictions: Predictions | None = None


def snapshot(model: LanguageModel, suite: Suite, reference: Snapshot | None, runtime: Runtime) -> Snapshot:
    """Ask the model the suite's prompts. With no `reference`, this model is one."""
    if reference is None:
        return _of_reference(model, suite, runtime)
    assert reference.predictions is not None
    return Snapshot(tuple(_against(reference.predictions, model, suite, runtime)))


def _of_reference(model: LanguageModel, suite: Suite, runtime: Runtime) -> Snapshot:
    backend = LocalModel(model, suite.chat, suite.max_tokens)
    own = [prompt.text for prompt in backend.own_prompts(suite.own, (suite.seed, STREAM), runtime)]
    prompts = _with_own(suite, own)
    if not prompts:
        raise InputError(f"{model.name} writes no text from its start token. Give {option('prompts')}.")
    pairs, shortened = backend.pairs(prompts, TOKENS)
    if shortened:
        warn(f"Prompts that lost their start to leave room for a reply: {shortened}.")
    written, recording = recorded_continuations(
        model, pairs, TOKENS, backend.ends, runtime, _decoding(suite), "Replying"
    )
    if not recording.log_probs.exp().isfinite().all():
        raise InputError("the model's output is not finite. Check its weights.")
    predictions = Predictions(own, written, [model.tokenizer.decode(list(reply)) for reply in written], recording)
    unmoved = [GradedReply(kind=prompt.kind, prompt=prompt.text, divergence=0) for prompt in prompts]
    return Snapshot(tuple(_judged(suite, backend, prompts, unmoved, written, written)), predictions=predictions)


def _against(reference: Predictions, model: LanguageModel, suite: Suite, runtime: Runtime) -> list[GradedReply]:
    if [model.tokenizer.decode(list(reply)) for reply in reference.replies] != list(reference.texts):
        raise InputError("its tokenizer numbers tokens otherwise than the reference's, so the two cannot be compared.")
    backend = LocalModel(model, suite.chat, suite.max_tokens)
    prompts = _with_own(suite, reference.own_prompts)
    pairs, _ = backend.pairs(prompts, TOKENS)
    texts = [replace(pair, answers=(reply,)) for pair, reply in zip(pairs, reference.replies, strict=True)]
    found = []
    by_token = divergences(model, texts, reference.recording, runtime)
    for prompt, reply, nats in zip(prompts, reference.replies, by_token, strict=True):
        if not nats.isfinite().all():
            raise InputError("the model's output is not finite. Check its weights.")
        divergence, moved = round(nats.mean().item(), 5), _moved(backend.pieces(reply), nats)
        found.append(GradedReply(kind=prompt.kind, prompt=prompt.text, divergence=divergence, moved=moved))
    if not suite.generate:
        return found
    written = _written(suite, backend, prompts, pairs, reference, runtime)
    return _judged(suite, backend, prompts, found, written, reference.replies)


def _decoding(suite: Suite) -> LogitsRule:
    return greedily if suite.chat else sampling((suite.seed, STREAM, 1), TEMPERATURE)


def _with_own(suite: Suite, own: Sequence[str]) -> list[Prompt]:
    return [*suite.prompts, *(Prompt(text, OWN, where="A prompt of the model's own") for text in own)]


def _written(
    suite: Suite,
    backend: LocalModel,
    prompts: Sequence[Prompt],
    pairs: Sequence[Pair],
    reference: Predictions,
    runtime: Runtime,
) -> list[Tokens]:
    written = continuations(backend.model, pairs, TOKENS, backend.ends, runtime, _decoding(suite), "Replying")

    def is_undecided(place: int) -> bool:
        prompt, before, now = prompts[place], reference.replies[place], written[place]
        if now[-1] in backend.ends or len(now) < TOKENS:
            return False
        lacks_answer = prompt.is_right(backend.text(before)) and not prompt.is_right(backend.text(now))
        return bool(lacks_answer) or _is_brief(suite, backend, prompt, before)

    places = list(filter(is_undecided, range(len(prompts))))
    begun = [replace(pairs[place], prompt=pairs[place].prompt + written[place]) for place in places]
    rests = continuations(backend.model, begun, MORE_TOKENS, backend.ends, runtime, _decoding(suite))
    for place, rest in zip(places, rests, strict=True):
        written[place] += rest
    return written


def _is_brief(suite: Suite, backend: LocalModel, prompt: Prompt, before: Tokens) -> bool:
    return suite.chat and not prompt.is_opening and before[-1] in backend.ends and len(before) <= BRIEF


def _judged(
    suite: Suite,
    backend: LocalModel,
    prompts: Sequence[Prompt],
    replies: Sequence[GradedReply],
    written: Sequence[Tokens],
    before: Sequence[Tokens],
) -> list[GradedReply]:
    """Return the replies with what was written, and with its faults. A right answer may be as short as it likes."""
    texts = ["".join(backend.pieces(tokens)) for tokens in written]
    judged = []
    for place, is_label in enumerate(are_labels(texts, suite.labels)):
        prompt, text, tokens = prompts[place], texts[place], written[place]
        right, stopped = prompt.is_right(text), tokens[-1] in backend.ends
        judged.append(
            replace(
                replies[place],
                text=text,
                tokens=len(tokens) - stopped,
                stopped=stopped,
                right=right,
                label=is_label and not right,
                curt=is_curt(text) and not right,
                loops=loops(tokens[:TOKENS]),
                endless=not stopped if _is_brief(suite, backend, prompt, before[place]) else None,
            )
        )
    return judged


def _moved(pieces: Sequence[str], nats: Tensor) -> tuple[tuple[int, int], ...]:
    spans = pairwise([0, *accumulate(map(len, pieces))])
    return tuple(span for span, own in zip(spans, nats.tolist(), strict=False) if own >= MOVED_NATS)
