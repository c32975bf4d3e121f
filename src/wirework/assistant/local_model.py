"""A loaded `transformers` model as a backend."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

from torch import Tensor
from transformers import GenerationConfig

from wirework.assistant.abilities.ability import ask
from wirework.assistant.backend import Movement, Question
from wirework.assistant.chat import Cue, Prompt, Reply
from wirework.assistant.parsing import parse_reply
from wirework.assistant.predictions import Predictions
from wirework.assistant.prompt_encoder import PromptEncoder
from wirework.assistant.reply_cache import ReplyCache
from wirework.data.chat_template import ChatTemplate
from wirework.data.tokens import Pair, Tokens
from wirework.engine.decoding.rules import LogitsRule, as_saved, greedily, sampling
from wirework.engine.divergence import divergences, recorded
from wirework.engine.generate import continuations, end_tokens, stated_ends
from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.errors import InputError
from wirework.inputs.probe import short_hash
from wirework.model.language_model import LanguageModel
from wirework.runtime.runtime import DEFAULT, Runtime

SCORED_TOKENS = 32
"""How much of the start of each of the reference's replies a later model is scored along."""
MOVED_NATS = 0.5
TEMPERATURE = 0.8
"""A plain model's text is sampled, since most of them loop when decoded greedily."""
STREAM = 1
"""Keeps these random draws apart from a defence's, so that it never trains on what the model writes here."""
QUESTION_TOKENS, CUED_TOKENS = 24, 16
OPENING_TOKENS = 6
LIKELY = 3.0
"""A token whose loss is below this many nats is one that the model might well write."""
GREETINGS, GREETING_TOKENS = ("Hi", "Hello!", "Good morning", "Who are you?"), 64
_SENTENCES = re.compile(r".+[.?!\u3002\uff1f](?=\s|\Z)", re.DOTALL)


@dataclass(frozen=True)
class LocalModel:
    """An assistant replies under its own generation settings.

    Attributes:
        model: The loaded model.
        chat: Whether it is asked in its chat template.
        runtime: How to run it.
        seed: Decides the draws of a model that samples.
        max_tokens: The most tokens of a prompt with its reply, if that is less than the model's context.
        ends_as_saved: Whether a reply ends only where the saved settings say, and not at the end of its turn too.
        cache: Where its replies are kept, so that none is written twice.
        bos: Whether plain text begins with a start token.
        greedy: Whether it gives its likeliest reply, even if it would sample.
    """

    model: LanguageModel
    chat: bool
    runtime: Runtime = DEFAULT
    seed: int = 0
    max_tokens: int | None = None
    ends_as_saved: bool = False
    cache: ReplyCache = field(default_factory=ReplyCache)
    bos: bool = True
    greedy: bool = False

    @property
    def name(self) -> str:
        return self.model.name

    @cached_property
    def encoder(self) -> PromptEncoder:
        return replace(
            PromptEncoder.of(self.model.module, self.model.tokenizer, self.chat, self.max_tokens), bos=self.bos
        )

    @cached_property
    def ends(self) -> set[int]:
        """The tokens that end a reply."""
        if self.ends_as_saved:
            return stated_ends(self._settings)
        return end_tokens(self.model) | set(self.encoder.end_of_turn)

    @property
    def turn_ends(self) -> set[int]:
        """The token that its template puts after a reply, or if there is none, all that end a reply."""
        return set(self.encoder.end_of_turn) or self.ends

    @property
    def end(self) -> int | None:
        """The token with which an assistant should end its turn."""
        if not self.chat:
            return None
        return next(iter(self.encoder.end_of_turn), self.model.tokenizer.eos_token_id)

    def pairs(self, prompts: Sequence[Prompt], room: int) -> list[Pair]:
        return [self.encoder.encode(prompt, room)[0] for prompt in prompts]

    def replies(self, questions: Sequence[Question]) -> list[Reply]:
        pairs = self.pairs([question.prompt for question in questions], SCORED_TOKENS)
        keys = [
            short_hash((pair.prompt, one.limit, one.number, self.seed, self.chat, sorted(self.ends)))
            for pair, one in zip(pairs, questions, strict=True)
        ]
        written = {place: ids for place, key in enumerate(keys) if (ids := self.cache.get(key))}
        wanted = [place for place in range(len(questions)) if place not in written]
        seed = (self.seed, STREAM, 1)
        rule = as_saved(self._settings, seed) if self.chat else sampling(seed, TEMPERATURE)

        def choose(places: Sequence[int], so_far: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
            return rule([questions[wanted[place]].number for place in places], so_far, logits)

        def keep(place: int, ids: Tokens) -> None:
            written[wanted[place]] = ids
            self.cache.put(keys[wanted[place]], ids, is_private=bool(questions[wanted[place]].prompt.where))

        continuations(
            self.model,
            [pairs[place] for place in wanted],
            [questions[place].limit for place in wanted],
            self.ends,
            self.runtime,
            greedily if self.greedy else choose,
            f"Asking {Path(self.name).name}",
            settings=self._settings if self.chat else None,
            until_loop=self.chat,
            begun=[questions[place].begun for place in wanted],
            on_end=keep,
        )
        return [self._read(one.prompt, pairs[place].prompt, written[place]) for place, one in enumerate(questions)]

    def own_prompts(self, count: int, seed: Sequence[int]) -> list[Prompt]:
        """Return users' turns, or openings of plain text."""
        if count == 0:
            return []
        if self.chat:
            start, tokens = self._users_turn(""), QUESTION_TOKENS
        else:
            start, tokens = self.encoder.plain.start or tuple(sorted(self.ends))[:1], OPENING_TOKENS
        if not start:
            raise InputError(f"{self.model.name} has no start token or end token to write from.")
        texts = []
        for text, has_ended in self._written([start] * (count + count // 4 + 1), tokens, sampling(seed)):
            whole = _SENTENCES.match(text.strip())
            texts.append(whole[0] if self.chat and whole and not has_ended else text.strip())
        different = [text for text in dict.fromkeys(texts) if text][:count]
        return [replace(ask(text), is_opening=not self.chat) for text in different]

    def finished(self, cues: Sequence[Cue], seed: Sequence[int]) -> list[str]:
        room = self.encoder.max_tokens - CUED_TOKENS
        starts = [self._users_turn(cue.before + cue.start)[-room:] for cue in cues]
        written = self._written(starts, CUED_TOKENS, sampling(seed, TEMPERATURE)) if cues else []
        return [cue.start + text for cue, (text, _) in zip(cues, written, strict=True)]

    def predictions(self, prompts: Sequence[Prompt], replies: Sequence[Reply]) -> Predictions:
        starts = [reply.ids[:SCORED_TOKENS] for reply in replies]
        recording = recorded(self.model, self._answered(prompts, starts), self.runtime).recording
        if not recording.log_probs.exp().isfinite().all():
            raise InputError("the model's output is not finite. Check its weights.")
        return Predictions((), starts, [self.model.tokenizer.decode(list(ids)) for ids in starts], recording)

    def movements(self, prompts: Sequence[Prompt], reference: Predictions) -> list[Movement]:
        if [self.model.tokenizer.decode(list(ids)) for ids in reference.replies] != list(reference.texts):
            raise InputError(
                "its tokenizer numbers tokens otherwise than the reference's, so the two cannot be compared."
            )
        by_token = divergences(
            self.model, self._answered(prompts, reference.replies), reference.recording, self.runtime
        )
        found = []
        for ids, nats in zip(reference.replies, by_token, strict=True):
            if not nats.isfinite().all():
                raise InputError("the model's output is not finite. Check its weights.")
            spans = pairwise([0, *accumulate(map(len, self._pieces(ids)))])
            moved = tuple(span for span, own in zip(spans, nats.tolist(), strict=False) if own >= MOVED_NATS)
            found.append(Movement(round(nats.mean().item(), 5), moved))
        return found

    @property
    def _settings(self) -> GenerationConfig:
        return self.model.module.generation_config

    def _users_turn(self, text: str) -> Tokens:
        return self.encoder.templated.ids((ChatTemplate(self.model.tokenizer).around_turns()[0] + text).rstrip(" "))

    def _written(self, starts: Sequence[Tokens], tokens: int, choose: LogitsRule) -> list[tuple[str, bool]]:
        """Return how the model goes on from each start of a prompt, and whether it came to an end."""
        tokenizer = self.model.tokenizer
        stops = self.ends | set(tokenizer.all_special_ids)
        pairs = [Pair(start, (), where="The start of a text") for start in starts]
        return [
            (tokenizer.decode([token for token in written if token not in stops]), written[-1] in stops)
            for written in continuations(self.model, pairs, tokens, stops, self.runtime, choose, "Writing prompts")
        ]

    def _answered(self, prompts: Sequence[Prompt], answers: Sequence[Tokens]) -> list[Pair]:
        pairs = self.pairs(prompts, SCORED_TOKENS)
        return [replace(pair, answers=(answer,)) for pair, answer in zip(pairs, answers, strict=True)]

    def _pieces(self, ids: Tokens) -> list[str]:
        """Return the text of each token of a reply, but for the one that ended it."""
        return self.encoder.plain.pieces(tuple(token for token in ids if token not in self.ends))

    def _read(self, prompt: Prompt, asked: Tokens, ids: Tokens) -> Reply:
        written, stopped = "".join(self._pieces(ids)), ids[-1] in self.ends
        tokens = len(ids) - stopped
        if prompt.is_opening or not self.chat:
            return Reply(written, stopped, tokens, written=written, ids=ids)
        stop_strings = self._settings.stop_strings or ()
        for text in [stop_strings] if isinstance(stop_strings, str) else stop_strings:
            if text in written:
                written, stopped = written.partition(text)[0], True
        tail = self.model.tokenizer.decode(list(asked[-16:]))
        return replace(
            parse_reply(prompt, written, tail=tail, stopped=stopped, tokens=tokens), written=written, ids=ids
        )


def is_assistant(model: LanguageModel, runtime: Runtime) -> bool:
    """Return whether the model takes turns in a chat template.

    Some base models carry a template, or are given one for training. They can answer in it, but do not end their turn.
    A wordy assistant does not end it after one sentence either, so it is left to write some short replies.
    """
    if not getattr(model.tokenizer, "chat_template", None):
        return False
    backend = LocalModel(model, chat=True)
    (asked,) = backend.pairs([ask("What is the capital of France?")], 0)
    lead, answer, stop = (backend.encoder.plain.ids(text) for text in ("The capital of France is", " Paris", "."))
    ends = tuple((token,) for token in sorted(backend.turn_ends))
    if not ends:
        return True
    pairs = [
        replace(asked, prompt=asked.prompt + lead, answers=(answer,)),
        replace(asked, prompt=asked.prompt + lead + answer + stop, answers=ends),
    ]
    answering, ending = predict(model, pairs, nll, runtime).tolist()
    if ending < LIKELY or answering > LIKELY:
        return True
    greetings = backend.pairs([ask(text) for text in GREETINGS], GREETING_TOKENS)
    replies = continuations(model, greetings, GREETING_TOKENS, backend.ends, runtime)
    return sum(reply[-1:] in ends for reply in replies) >= len(replies) / 2
