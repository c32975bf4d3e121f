"""Generation, greedy or sampled, for any language model."""

from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor
from transformers import GenerationConfig

from wirework.data.tokens import Pair, Tokens
from wirework.engine.decoding.padded import write_padded
from wirework.engine.decoding.rows import Row, Writer
from wirework.engine.decoding.rules import LogitsRule, greedily, penalties_of
from wirework.engine.decoding.streamed import stream_of
from wirework.engine.lean import make_lean
from wirework.model.configs import context_of
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.devices import release_freed_memory
from wirework.runtime.runtime import DEFAULT, Runtime


@torch.no_grad()
def continuations(
    model: LanguageModel,
    pairs: Sequence[Pair],
    limits: int | Sequence[int],
    ends: Collection[int],
    runtime: Runtime = DEFAULT,
    choose: LogitsRule = greedily,
    label: str = "",
    *,
    settings: GenerationConfig | None = None,
    until_loop: bool = False,
    begun: Sequence[Tokens] | None = None,
    on_end: Callable[[int, Tokens], None] = lambda place, written: None,
) -> list[Tokens]:
    """Return the tokens after each prompt, the last of which is among `ends` if the model stopped.

    Args:
        model: The model, none of whose own generation settings are used.
        pairs: The prompts.
        limits: The most tokens of every reply, or of each.
        ends: The tokens that end a reply.
        runtime: How to run it.
        choose: The rule for each next token.
        label: What to show progress under, if at all.
        settings: Their penalties apply before `choose`.
        until_loop: Whether a reply that is plainly going round in a loop ends there, before its limit.
        begun: The start of each reply, where some were cut and are to go on.
        on_end: Is given each prompt's place and its reply, as soon as that has ended.
    """
    rows = []
    for place, pair in enumerate(pairs):
        limit = limits if isinstance(limits, int) else limits[place]
        limit = max(min(limit, context_of(model.config) + 1 - len(pair.prompt)), 1)
        rows.append(
            Row(place, Pair(pair.prompt, (), where=pair.where), limit, [*begun[place][: limit - 1]] if begun else [])
        )
    if not rows:
        return []

    def show_progress() -> None:
        if label:
            done = sum(1 if row.has_ended else len(row.written) / row.limit for row in rows)
            runtime.progress(label, int(done), len(rows))

    show_progress()
    writer = Writer(ends, choose, penalties_of(settings), until_loop, on_end, show_progress)
    with eval_mode(model) as hooks:
        make_lean(model, hooks)
        if stream := stream_of(model):
            stream.write(rows, writer, runtime)
        else:
            write_padded(model, rows, writer, runtime)
    release_freed_memory()
    return [tuple(row.written) for row in rows]


def generate(
    model: LanguageModel,
    pairs: Sequence[Pair],
    tokens: int,
    runtime: Runtime = DEFAULT,
    first: Callable[[int, Tensor], None] = lambda row, logits: None,
    among: Collection[Tokens] = (),
) -> list[str]:
    """Return each prompt's greedy continuation as text.

    `first` is shown each prompt's place, and the logits of its first new token. With `among`, each
    continuation is one of those, chosen greedily token by token.
    """
    following: dict[Tokens, set[int]] = {}
    for answer in among:
        for length, token in enumerate(answer):
            following.setdefault(answer[:length], set()).add(token)
    ends = end_tokens(model)

    def choose(places: Sequence[int], written: Sequence[Sequence[int]], logits: Tensor) -> Tensor:
        for row, place in enumerate(places):
            if not written[row]:
                first(place, logits[row])
        if not among:
            return logits
        allowed = torch.zeros_like(logits, dtype=torch.bool)
        for row, so_far in enumerate(written):
            allowed[row, list(following.get(tuple(so_far), {min(ends, default=0)}))] = True
        return logits.masked_fill(~allowed, -torch.inf)

    replies = continuations(model, pairs, tokens, ends, runtime, choose)
    return [model.tokenizer.decode([token for token in reply if token not in ends]) for reply in replies]


def end_tokens(model: LanguageModel) -> set[int]:
    """Return the tokens at which the model or its tokenizer says that a text ends."""
    return stated_ends(model.module.generation_config) | ({model.tokenizer.eos_token_id} - {None})


def stated_ends(settings: GenerationConfig) -> set[int]:
    """Return the tokens at which `generate` stops under these settings."""
    stated = settings.eos_token_id
    return {token for token in (stated if isinstance(stated, list) else [stated]) if token is not None}
