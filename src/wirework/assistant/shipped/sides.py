"""The two models of a comparison in which one, or both, are served."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wirework.assistant.abilities.ability import ask
from wirework.assistant.backend import Backend
from wirework.assistant.causes import Cause, generation_settings
from wirework.assistant.chat import Prompt
from wirework.assistant.monitor.following import listings
from wirework.assistant.prompt_encoder import PromptEncoder, PromptReader
from wirework.assistant.reply_cache import ReplyCache
from wirework.assistant.saved_run import SavedRun
from wirework.assistant.shipped.gguf import is_gguf, serving
from wirework.assistant.shipped.served_model import ServedModel
from wirework.assistant.shipped.server import RefusedError, Server
from wirework.assistant.suite import Suite
from wirework.engine.decoding.rules import DEFAULT_TOP_K
from wirework.errors import InputError, option, warn
from wirework.inputs.options import Options
from wirework.runtime.runtime import Runtime

GREEDY = {"temperature": 0}
UNQUANTISED_BITS = 15
PENALISED_TOKENS = 4096
"""llama.cpp's penalty looks back only 64 tokens unless it is told, and that of `transformers` over them all."""
SAMPLES = (
    ask("Hello"),
    Prompt(
        (
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Name a fruit."},
            {"role": "assistant", "content": "A pear."},
            {"role": "user", "content": "And another?"},
        )
    ),
)
"""Prompts on which two templates are compared."""


@dataclass(frozen=True)
class Named:
    """A model as the user named it, with its server if it has one, and the variable that holds that server's key."""

    name: str
    url: str | None
    key_variable: str

    @property
    def is_served(self) -> bool:
        return self.url is not None or is_gguf(self.name)


@dataclass(frozen=True)
class Side:
    name: str
    reader: PromptReader
    backend: Callable[[Suite], Backend]
    prompt_tokens: Callable[[Prompt], int]
    sampling: dict[str, Any]
    is_served: bool = False
    bits: float | None = None
    """The size of a weight, where a server states it."""


def opened(
    base: Named, tuned: Named, options: Options, folder: Path, runtime: Runtime, stack: ExitStack
) -> tuple[Side, Side]:
    """Return both models. A served one samples as the saved one does, so that neither gains from that."""
    saved = {one: _saved(one, options, folder, runtime) for one in (base, tuned) if not one.is_served}
    sampling = next((side.sampling for side in saved.values()), GREEDY)
    servers = {one: _server(one, sampling, runtime, stack) for one in (base, tuned) if one.is_served}
    if base.url == tuned.url and (base.name == tuned.name or (base.url and len(servers[base].models) == 1)):
        raise InputError(
            f"{servers[tuned].name} would be compared with itself. Check each model's name and address: a server "
            "of one model answers to any name."
        )
    before, after = (saved.get(one) or _served(servers[one], options, folder, runtime) for one in (base, tuned))
    return before, after


def causes_between(base: Side, tuned: Side) -> Iterator[Cause]:
    """A server shows no template, but it counts the tokens that its template makes."""
    for prompt in SAMPLES:
        before, after = (_counted(side, prompt) for side in (base, tuned))
        if before is not None and before != after:
            does = f"takes {after} tokens" if after else "is refused"
            text = f"Its chat template is not the base's: a prompt of {before} tokens there {does} here."
            fix = "Serve it with the template that it was trained in. If this one is that, allow the template."
            yield Cause("template", text, fix, fails=True)
            break
    if tuned.bits and tuned.bits < min(UNQUANTISED_BITS, 0.95 * (base.bits or UNQUANTISED_BITS + 1)):
        text = f"It is quantised to {tuned.bits:.1f} bits a weight, and rounding can lose skill."
        yield Cause("quantisation", text, "If it got worse, check a quantisation with more bits, such as Q8_0.")


def _counted(side: Side, prompt: Prompt) -> int | None:
    """Some templates take no system prompt."""
    if not side.reader.fits(prompt, 1):
        return None
    try:
        return side.prompt_tokens(prompt)
    except RefusedError:
        return None


def _saved(named: Named, options: Options, folder: Path, runtime: Runtime) -> Side:
    checkpoint = next(listings([named.name], follow=False))[-1]
    run = SavedRun([checkpoint], None, options, circuits=False)
    if not run.options.tokenizer.chat_template:
        raise InputError(
            f"A server is asked through its chat API, and {named.name} has no chat template to be asked alike. "
            f"Give your fine-tune, as it was before it was converted or served, as {option('base')}."
        )
    source, stamp = checkpoint.on(None), checkpoint.stamp()
    encoder = PromptEncoder.of(source, run.options.tokenizer, True, options.max_tokens)
    return Side(
        checkpoint.name,
        encoder,
        lambda suite: run.backend(checkpoint, stamp, suite, folder, runtime),
        lambda prompt: len(encoder.encode(prompt, 1)[0].prompt),
        _sampling_of(generation_settings(source)),
    )


def _server(named: Named, sampling: dict[str, Any], runtime: Runtime, stack: ExitStack) -> Server:
    if named.url is None:
        url, key = stack.enter_context(serving(Path(named.name), runtime.device))
        return stack.enter_context(closing(Server(url, Path(named.name).name, key, sampling, named.name)))
    key = os.environ.get(named.key_variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{named.key_variable} has a line break, or another character that no key has.")
    return stack.enter_context(closing(Server(named.url, named.name, key, sampling)))


def _served(server: Server, options: Options, folder: Path, runtime: Runtime) -> Side:
    model = ServedModel(server, runtime, options.seed)
    kept = folder / f"served-{model.stamp}.jsonl"
    if kept.exists():
        warn(f"Going on from what {server.name} said in a stopped run. If the model has changed, use a new folder.")
    model = replace(model, cache=ReplyCache(kept))
    return Side(model.name, model, lambda _: model, server.prompt_tokens, {}, True, server.bits_a_weight())


def _sampling_of(settings: Any) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    if (penalty := settings.repetition_penalty or 1) != 1:  # in vLLM's words, and in llama.cpp's
        stated = {"repetition_penalty": penalty, "repeat_penalty": penalty, "repeat_last_n": PENALISED_TOKENS}
    if not settings.do_sample:
        return stated | GREEDY
    stated |= {"temperature": settings.temperature or 1, "top_p": settings.top_p or 1, "min_p": settings.min_p or 0}
    return stated | {"top_k": DEFAULT_TOP_K if settings.top_k is None else settings.top_k}
