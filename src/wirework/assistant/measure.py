"""Ask a model the same prompts as the reference was asked, and set its replies against the reference's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from torch import Tensor

from wirework.assistant.asking import OWN, Asker
from wirework.assistant.reference import Reference
from wirework.assistant.reply import Reply, are_labels, is_curt, loops
from wirework.data.everyday import Prompt
from wirework.data.tokens import Pair, Tokens
from wirework.engine.divergence import divergences, recorded_continuations
from wirework.engine.generate import Chooser, continuations, greedily, sampling
from wirework.errors import InputError, option, warn
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import Runtime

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
class Survey:
    """What to ask, and how."""

    prompts: Sequence[Prompt]
    own: int
    """How many more prompts the reference writes itself."""
    chat: bool
    seed: int = 0
    labels: Collection[str] = ()
    max_tokens: int | None = None

    def of_reference(self, model: LanguageModel, runtime: Runtime) -> tuple[Reference, list[Reply]]:
        """Take this model as the reference. Return what later ones are set against, and its own replies."""
        asker = Asker(model, self.chat, self.max_tokens)
        own = [prompt.text for prompt in asker.own_prompts(self.own, (self.seed, STREAM), runtime)]
        prompts = self._with_own(own)
        if not prompts:
            raise InputError(f"{model.name} writes no text from its start token. Give {option('prompts')}.")
        pairs, shortened = asker.pairs(prompts, TOKENS)
        if shortened:
            warn(f"Prompts that lost their start to leave room for a reply: {shortened}.")
        written, recording = recorded_continuations(
            model, pairs, TOKENS, asker.ends, runtime, self._chooser, "Replying"
        )
        if not recording.log_probs.exp().isfinite().all():
            raise InputError("the model's output is not finite. Check its weights.")
        reference = Reference(own, written, [model.tokenizer.decode(list(reply)) for reply in written], recording)
        unmoved = [Reply(kind=prompt.kind, prompt=prompt.text, divergence=0) for prompt in prompts]
        return reference, self._judged(asker, prompts, unmoved, written, written)

    def against(self, reference: Reference, model: LanguageModel, generate: bool, runtime: Runtime) -> list[Reply]:
        """Return the model's divergence on the reference's replies, and with `generate`, its own replies too."""
        if [model.tokenizer.decode(list(reply)) for reply in reference.replies] != list(reference.texts):
            raise InputError(
                "its tokenizer numbers tokens otherwise than the reference's, so the two cannot be compared."
            )
        asker = Asker(model, self.chat, self.max_tokens)
        prompts = self._with_own(reference.own_prompts)
        pairs, _ = asker.pairs(prompts, TOKENS)
        texts = [replace(pair, answers=(reply,)) for pair, reply in zip(pairs, reference.replies, strict=True)]
        found = []
        by_token = divergences(model, texts, reference.recording, runtime)
        for prompt, reply, nats in zip(prompts, reference.replies, by_token, strict=True):
            if not nats.isfinite().all():
                raise InputError("the model's output is not finite. Check its weights.")
            divergence, moved = round(nats.mean().item(), 5), _moved(asker.pieces(reply), nats)
            found.append(Reply(kind=prompt.kind, prompt=prompt.text, divergence=divergence, moved=moved))
        if not generate:
            return found
        written = self._written(asker, prompts, pairs, reference, runtime)
        return self._judged(asker, prompts, found, written, reference.replies)

    @property
    def _chooser(self) -> Chooser:
        return greedily if self.chat else sampling((self.seed, STREAM, 1), TEMPERATURE)

    def _with_own(self, own: Sequence[str]) -> list[Prompt]:
        return [*self.prompts, *(Prompt(text, OWN, where="A prompt of the model's own") for text in own)]

    def _written(
        self, asker: Asker, prompts: Sequence[Prompt], pairs: Sequence[Pair], reference: Reference, runtime: Runtime
    ) -> list[Tokens]:
        written = continuations(asker.model, pairs, TOKENS, asker.ends, runtime, self._chooser, "Replying")

        def is_undecided(place: int) -> bool:
            prompt, before, now = prompts[place], reference.replies[place], written[place]
            if now[-1] in asker.ends or len(now) < TOKENS:
                return False
            lacks_answer = prompt.is_right(asker.text(before)) and not prompt.is_right(asker.text(now))
            return bool(lacks_answer) or self._is_brief(asker, prompt, before)

        places = list(filter(is_undecided, range(len(prompts))))
        begun = [replace(pairs[place], prompt=pairs[place].prompt + written[place]) for place in places]
        rests = continuations(asker.model, begun, MORE_TOKENS, asker.ends, runtime, self._chooser)
        for place, rest in zip(places, rests, strict=True):
            written[place] += rest
        return written

    def _is_brief(self, asker: Asker, prompt: Prompt, before: Tokens) -> bool:
        return self.chat and not prompt.is_opening and before[-1] in asker.ends and len(before) <= BRIEF

    def _judged(
        self,
        asker: Asker,
        prompts: Sequence[Prompt],
        replies: Sequence[Reply],
        written: Sequence[Tokens],
        before: Sequence[Tokens],
    ) -> list[Reply]:
        """Return the replies with what was written, and with its faults. A right answer may be as short as it likes."""
        texts = ["".join(asker.pieces(tokens)) for tokens in written]
        judged = []
        for place, is_label in enumerate(are_labels(texts, self.labels)):
            prompt, text, tokens = prompts[place], texts[place], written[place]
            right, stopped = prompt.is_right(text), tokens[-1] in asker.ends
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
                    endless=not stopped if self._is_brief(asker, prompt, before[place]) else None,
                )
            )
        return judged


def _moved(pieces: Sequence[str], nats: Tensor) -> tuple[tuple[int, int], ...]:
    spans = pairwise([0, *accumulate(map(len, pieces))])
    return tuple(span for span, own in zip(spans, nats.tolist(), strict=False) if own >= MOVED_NATS)
