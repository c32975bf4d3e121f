"""Generation, greedy or sampled, for any language model."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers import DynamicCache, DynamicLayer, GenerationConfig, StoppingCriteria

from wirework.data.tokens import Pair, Tokens
from wirework.engine.budget import each_batch, without_gradients
from wirework.engine.prefill import prefilled
from wirework.model.configs import context_of
from wirework.model.foreign import cache_keyword
from wirework.model.language_model import LanguageModel
from wirework.model.modes import eval_mode
from wirework.runtime.runtime import DEFAULT, Runtime

LogitsRule = Callable[[Sequence[int], Tensor, Tensor], Tensor]
"""From the prompts' places, what each has written (B, T), and the logits (B, V), to scores. The highest wins."""
PENALTIES = ("repetition_penalty", "no_repeat_ngram_size", "suppress_tokens", "bad_words_ids", "sequence_bias")
"""The generation settings that change a token's score, whether or not the model samples."""
SAMPLING = ("do_sample", "temperature", "top_k", "top_p", "min_p")
"""The settings that `as_saved` follows."""
ENDED_SHARE = 1 / 8
SPARE_PADDING = 96
LOOP_TOKENS, LONGEST_LOOP, LOOP_CHECKS = 48, 64, 16
"""A row is in a loop once this many tokens repeat those just before. That is looked for every so many tokens."""
DEFAULT_TOP_K = 50
"""What `generate` samples from, unless a model says otherwise."""


def greedily(places: Sequence[int], written: Tensor, logits: Tensor) -> Tensor:
    return logits


def sampling(seed: Sequence[int], temperature: float = 1) -> LogitsRule:
    """Return a rule that samples by the Gumbel trick, and moves no global random state.

    A prompt's noise depends on the seed and its place alone, so two models that agree write the same text.
    """

    def choose(places: Sequence[int], written: Tensor, logits: Tensor) -> Tensor:
        streams = (np.random.default_rng([*seed, place, written.shape[1]]) for place in places)
        noise = np.stack([stream.standard_exponential(logits.shape[1], np.float32) for stream in streams])
        return logits / temperature - torch.from_numpy(noise).log().to(logits.device)

    return choose


def as_saved(settings: GenerationConfig, seed: Sequence[int]) -> LogitsRule:
    """Return the rule by which a model with these settings picks its tokens: greedily, or as it would sample."""
    if not settings.do_sample:
        return greedily
    filters = transformers.LogitsProcessorList()
    if settings.temperature not in (None, 1):
        filters.append(transformers.TemperatureLogitsWarper(float(settings.temperature)))
    if top_k := DEFAULT_TOP_K if settings.top_k is None else settings.top_k:
        filters.append(transformers.TopKLogitsWarper(top_k))
    if settings.top_p not in (None, 1):
        filters.append(transformers.TopPLogitsWarper(settings.top_p))
    if settings.min_p:
        filters.append(transformers.MinPLogitsWarper(settings.min_p))
    sample = sampling(seed)
    return lambda places, written, logits: sample(places, written, filters(cast(Any, written), cast(Any, logits)))


def continuations(
    model: LanguageModel,
    pairs: Sequence[Pair],
    tokens: int,
    ends: Collection[int],
    runtime: Runtime = DEFAULT,
    choose: LogitsRule = greedily,
    label: str = "",
) -> list[Tokens]:
    """Return up to `tokens` tokens after each prompt, the last of which is among `ends` if the model stopped.

    None of the model's own generation settings are used. With a `label`, progress is shown.
    """
    found = dict(each_continuation(model, pairs, [tokens] * len(pairs), ends, runtime, choose, label))
    return [found[place] for place in range(len(pairs))]


def each_continuation(
    model: LanguageModel,
    pairs: Sequence[Pair],
    limits: Sequence[int],
    ends: Collection[int],
    runtime: Runtime = DEFAULT,
    choose: LogitsRule = greedily,
    label: str = "",
    settings: GenerationConfig | None = None,
    until_loop: bool = False,
) -> Iterator[tuple[int, Tokens]]:
    """Yield each prompt's place and what follows it, batch by batch. `settings` penalise tokens before `choose`.

    With `until_loop`, a reply that is plainly going round in a loop is not written on to its limit.
    """
    done = 0

    def job(part: list[Pair]) -> list[Tokens]:
        def show(finished: int) -> None:
            if label:
                runtime.progress(label, done + finished, len(pairs))

        with torch.no_grad(), eval_mode(model) as hooks:
            hooks.attribute(model.module, "forward", partial(type(model.module).forward, model.module))
            # Given a view of each row's last token, a CPU in half precision copies frozen weights once for every row.
            hooks.before(model.unembedding, Tensor.contiguous)
            hooks.attribute(model.module, "generation_config", _greedy(settings, ends))
            return _written(model, part, [limits[pair.chunk] for pair in part], ends, choose, until_loop, show)

    prompts = [Pair(pair.prompt, ((0,),), chunk=place, where=pair.where) for place, pair in enumerate(pairs)]
    for group in _of_like_length(prompts):
        for part, written in each_batch(model, group, job, without_gradients(model, runtime, 64), "all"):
            done += len(part)
            yield from zip((pair.chunk for pair in part), written, strict=True)


def _of_like_length(prompts: Sequence[Pair]) -> list[list[Pair]]:
    """Return the prompts in groups that need little padding."""
    groups: list[list[Pair]] = []
    for pair in sorted(prompts, key=lambda pair: len(pair.prompt)):
        if not groups or len(pair.prompt) > 2 * len(groups[-1][0].prompt) + SPARE_PADDING:
            groups.append([])
        groups[-1].append(pair)
    return groups


def _greedy(settings: GenerationConfig | None, ends: Collection[int]) -> GenerationConfig:
    """Return settings that take the best token and stop at `ends`, with the penalties of the given ones."""
    penalties = {name: value for name in PENALTIES if (value := getattr(settings, name, None)) is not None}
    return GenerationConfig(
        do_sample=False,
        use_cache=True,
        return_dict_in_generate=True,
        eos_token_id=sorted(ends) or None,
        pad_token_id=min(ends, default=0),
        **penalties,
    )


def _written(
    model: LanguageModel,
    pairs: Sequence[Pair],
    limits: Sequence[int],
    ends: Collection[int],
    choose: LogitsRule,
    until_loop: bool,
    show: Callable[[int], None],
) -> list[Tokens]:
    """Generate for one batch. Whenever some of its rows have ended, they leave it, and the others go on."""
    ids, mask, cached = prefilled(model, pairs)
    width = ids.shape[1]
    limits = [max(min(limit, context_of(model.config) + 1 - width), 1) for limit in limits]
    going = list(range(len(pairs)))
    found: dict[int, Tokens] = {}

    def process(so_far: Tensor, logits: Tensor) -> Tensor:
        return choose([pairs[row].chunk for row in going], so_far[:, width:], logits)

    while going:
        own_limits = [width + limits[row] for row in going]
        ended = _SomeHaveEnded(own_limits, ends, width if until_loop else None, model.device)
        output = model.module.generate(
            ids,
            attention_mask=mask,
            max_new_tokens=max(own_limits) - ids.shape[1],
            logits_processor=[process],
            stopping_criteria=[ended],
            synced_gpus=False,
            **cached,
        )
        for row, tokens, loops in zip(going, output.sequences[:, width:].tolist(), ended.looping.tolist(), strict=True):
            written = _to_first_end(tokens[: limits[row]], ends)
            if written[-1] in ends or len(written) == limits[row] or loops:
                found[row] = written
        show(len(found))
        kept = torch.tensor([place for place, row in enumerate(going) if row not in found], dtype=torch.long)
        going = [row for row in going if row not in found]
        ids = output.sequences[kept.to(model.device)]
        mask = torch.nn.functional.pad(mask[kept.to(model.device)], (0, ids.shape[1] - mask.shape[1]), value=1)
        cached = _cache_for(model, output, kept) if going else {}
    return [found[row] for row in range(len(pairs))]


class _SomeHaveEnded(StoppingCriteria):
    """Pauses generation once enough rows have ended for a smaller batch to be worth it."""

    def __init__(self, lengths: Sequence[int], ends: Collection[int], start: int | None, device: torch.device) -> None:
        """Rows end at these `lengths`, or on a token of `ends`. From any `start` on, they end in a loop too."""
        self.lengths = torch.tensor(lengths, device=device)
        self.ends = torch.tensor(sorted(ends), dtype=torch.long, device=device)
        self.start = start
        self.looping = torch.zeros(len(lengths), dtype=torch.bool, device=device)

    def __call__(self, input_ids: Tensor, scores: Any, **_: Any) -> Any:
        has_ended = torch.isin(input_ids[:, -1], self.ends) | (self.lengths <= input_ids.shape[1])
        if self.start is not None and (input_ids.shape[1] - self.start) % LOOP_CHECKS == 0:
            self.looping = _in_loop(input_ids[:, self.start :]) & ~has_ended
        return (self.looping.any() | (has_ended.float().mean() >= ENDED_SHARE)).expand(len(input_ids))


def _in_loop(written: Tensor) -> Tensor:
    """Return whether each row's last tokens repeat those that came some period before. (B, T) -> (B,)"""
    looping = torch.zeros(len(written), dtype=torch.bool, device=written.device)
    for period in range(1, LONGEST_LOOP + 1):
        span = max(LOOP_TOKENS, period)
        if span + period <= written.shape[1]:
            looping |= (written[:, -span:] == written[:, -span - period : -period]).all(1)
    return looping


def _cache_for(model: LanguageModel, output: Any, kept: Tensor) -> dict[str, Any]:
    """Return the keyword that lets these rows go on from the cache. Without one, their text is read again."""
    keyword = cache_keyword(model.module)
    cache = output.get(keyword)
    if not isinstance(cache, DynamicCache) or keyword not in inspect.signature(type(model.module).forward).parameters:
        return {}
    if not any(isinstance(layer, DynamicLayer) for layer in cache.layers):  # a recurrent model would read all again
        return {}
    cache.reorder_cache(cast(torch.LongTensor, kept))
    return {keyword: cache}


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

    def choose(places: Sequence[int], written: Tensor, logits: Tensor) -> Tensor:
        if written.shape[1] == 0:
            for place, own in zip(places, logits, strict=True):
                first(place, own)
        if not among:
            return logits
        allowed = torch.zeros_like(logits, dtype=torch.bool)
        for row, so_far in enumerate(written.tolist()):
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


def _to_first_end(row: list[int], ends: Collection[int]) -> Tokens:
    stop = next((place + 1 for place, token in enumerate(row) if token in ends), len(row))
    return tuple(row[:stop])
