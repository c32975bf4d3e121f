"""Faults in how a fine-tune was saved. They need no training to put right, so each comes with its fix."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from wirework.assistant.prompt_encoder import end_of_turn
from wirework.engine.decoding.rules import PENALTIES, SAMPLING
from wirework.engine.generate import stated_ends
from wirework.model.adapters import read_tensors
from wirework.model.configs import is_quantised
from wirework.model.language_model import LanguageModel
from wirework.model.load import Source, base_of, load_config, unwrap, whole_config
from wirework.model.merged import adapter_to_apply
from wirework.model.modes import eval_mode
from wirework.model.pretrained import read_generation_config
from wirework.model.saved import MODEL_WEIGHTS, Saved, fetch, weight_files
from wirework.model.settings import decisive
from wirework.model.tokenizer import NoTokenizerError, added_tokens, lacks_vocabulary, saved_tokenizer
from wirework.text import listed

KINDS = ("template", "end-token", "tokenizer", "config", "merge", "quantisation")
SAMPLED_MATRICES = 8
LOST_TO_ROUNDING = 0.5
"""An adapter changes every entry of a matrix. If this share of them are as they were, rounding took the change."""
AMPLE_TOKENS = 256
"""A saved limit on length that is shorter than this cuts ordinary replies."""
APPLIED = {*PENALTIES, *SAMPLING, "stop_strings"}
SAMPLE = "What is the capital of France? It is Paris, which lies on the Seine."
_TOKEN_SETTINGS = {"bos_token_id", "eos_token_id", "pad_token_id", "vocab_size", "quantization_config"}
"""Settings that other causes speak for, or that change no reply."""


@dataclass(frozen=True)
class Cause:
    """Something about the saved files that can explain a fault.

    Attributes:
        kind: One of KINDS.
        text: What was found.
        fix: What to do about it.
        fails: Whether it keeps the checkpoint from passing, whatever its replies were.
    """

    kind: str
    text: str
    fix: str
    fails: bool = False


def causes_of(base: Saved, tuned: Saved, generates: bool = True) -> tuple[Cause, ...]:
    """Compare a fine-tune's files with its base's. `generates` says whether the fine-tune is to write replies."""
    found = []
    with suppress(NoTokenizerError):
        before, after = saved_tokenizer(base), saved_tokenizer(tuned)
        found += [*_template(before, after), *_end_token(base, tuned, before, after), *_tokenizer(tuned, before, after)]
    return (*found, *_config(base, tuned, generates), *_merge(base, tuned))


def overflow(tuned: Saved, model: Callable[[], LanguageModel]) -> tuple[Cause, ...]:
    """A model loads in the precision that its config names, which may have less range than it is measured in."""
    if tuned.needs_base or whole_config(tuned).dtype != torch.float16:
        return ()
    loaded, peaks = model(), []

    def note(values: Any) -> None:
        if isinstance(values, Tensor) and values.is_floating_point() and values.numel():
            peaks.append(values.abs().max().item())

    with torch.no_grad(), eval_mode(loaded) as hooks:
        for layer in loaded.module.modules():
            if hasattr(layer, "weight"):
                hooks.before(layer, note)
                hooks.after(layer, note)
        loaded.forward(input_ids=torch.tensor([loaded.tokenizer.encode(SAMPLE)], device=loaded.device))
    if all(peak <= torch.finfo(torch.float16).max for peak in peaks):
        return ()
    text = "Its config.json has it load in float16, in which its activations overflow."
    return (Cause("config", text, "Save it again in bfloat16 or float32.", fails=True),)


def generation_settings(source: Source) -> Any:
    """Return the settings that a model generates with, without loading its weights."""
    if isinstance(source, nn.Module):
        return unwrap(source).generation_config
    saved = Saved.of(source)
    return read_generation_config(saved) or generation_settings(base_of(saved))


def _template(before: Any, after: Any) -> Iterator[Cause]:
    if before.chat_template and not after.chat_template:
        text = "Its tokenizer was saved without the base's chat template, so it cannot be chatted with as it is."
        yield Cause("template", text, "Copy the base's chat_template.jinja into its folder.", fails=True)
    elif before.chat_template and before.chat_template != after.chat_template:
        text = "Its chat template is not the base's. Each model was asked in its own."
        yield Cause("template", text, "Unless it was trained in this one, copy in the base's chat_template.jinja.")


def _end_token(base: Saved, tuned: Saved, before: Any, after: Any) -> Iterator[Cause]:
    def runs_past(saved: Saved, tokenizer: Any) -> int | None:
        ending = end_of_turn(tokenizer) if tokenizer.chat_template else ()
        return ending[0] if ending and ending[0] not in stated_ends(generation_settings(saved)) else None

    if (token := runs_past(tuned, after)) is None:
        return
    text = f"Its turns end with {after.decode([token])}, but its saved settings do not stop on that token."
    is_new = runs_past(base, before) is None
    fix = f"Add {token} to eos_token_id in its generation_config.json."
    yield Cause("end-token", text if is_new else f"{text} Nor do the base's.", fix, fails=is_new)


def _tokenizer(tuned: Saved, before: Any, after: Any) -> Iterator[Cause]:
    def around(tokenizer: Any) -> tuple[list[str], list[str]]:
        """Return the tokens that a tokenizer puts before any text, and after it."""
        bare, whole = (tokenizer("Hello", add_special_tokens=adds)["input_ids"] for adds in (False, True))
        start = next((place for place in range(len(whole)) if whole[place : place + len(bare)] == bare), 0)
        return tokenizer.convert_ids_to_tokens(whole[:start]), tokenizer.convert_ids_to_tokens(
            whole[start + len(bare) :]
        )

    (started, ended), (starts, ends) = around(before), around(after)
    save_again = "Save the base's tokenizer into its folder"
    if before.vocab_files_names and lacks_vocabulary(tuned):
        text = "It has a tokenizer's settings but no vocabulary, so the tokenizer that loads from it reads no text."
        yield Cause("tokenizer", text, f"{save_again}.", fails=True)
    if ends and not ended:
        text = f"Its tokenizer adds {''.join(ends)} after every prompt, so the model takes the text to be over."
        yield Cause("tokenizer", text, f"{save_again}, or save its own with add_eos_token=False.", fails=True)
    if starts != started:
        now, then = ("".join(tokens) or "no token" for tokens in (starts, started))
        text = f"Its tokenizer starts a text with {now}, and the base's with {then}."
        yield Cause("tokenizer", text, f"{save_again}, unless it was trained so.")
    added = added_tokens(after.get_vocab(), before.get_vocab())
    if added and len(after) > load_config(tuned).vocab_size:
        text = f"Its tokenizer adds {added[-1]}, for which the model has no embedding. Any text with that token fails."
        yield Cause("tokenizer", text, f"Call resize_token_embeddings before training. Or: {save_again.lower()}.", True)
    elif added:
        text = f"Its tokenizer adds tokens that the base's lacks ({len(added):,}, from {added[0]})."
        yield Cause("tokenizer", text, "Ship this tokenizer with the model, and train the new tokens' embeddings.")


def _config(base: Saved, tuned: Saved, generates: bool) -> Iterator[Cause]:
    readers = {"config.json": load_config, "generation_config.json": generation_settings}
    for file, read in readers.items():
        before, after = (_flat(decisive(read(saved).to_dict())) for saved in (base, tuned))
        keys = [key for key in {**before, **after} if key.partition(".")[0] not in _TOKEN_SETTINGS]
        changes = {
            key: f"{key} from {before.get(key)!r:.40} to {after.get(key)!r:.40}"
            for key in keys
            if before.get(key) != after.get(key)
        }
        unmeasured = [
            key for key in changes if read is generation_settings and not _is_measured(key, after.get(key), generates)
        ]
        fix = f"put the base's values back in its {file}."
        if unmeasured:
            text = (
                f"Its {file} changes {listed([changes[key] for key in unmeasured])}, and it was measured without that."
            )
            yield Cause("config", text, f"Allow that if it was meant, or else {fix}", fails=True)
        elif changes:
            yield Cause(
                "config", f"Its {file} changes {listed(list(changes.values()))}.", f"Unless that was meant, {fix}"
            )


def _is_measured(setting: str, value: Any, generates: bool) -> bool:
    """Return whether the replies that were read show what this generation setting does, or it does nothing to them."""
    if setting in ("max_length", "max_new_tokens"):
        return value is None or value >= AMPLE_TOKENS
    if setting in APPLIED:
        return generates
    return not value or value == 1 or setting in ("cache_implementation", "return_dict_in_generate")


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        inner = _flat(value) if isinstance(value, Mapping) else None
        flat |= {key: value} if inner is None else {f"{key}.{name}": entry for name, entry in inner.items()}
    return flat


def _merge(base: Saved, tuned: Saved) -> Iterator[Cause]:
    if Path(base.name).resolve() == Path(tuned.name).resolve():
        return
    if adapter := adapter_to_apply(tuned):
        if adapter.is_untrained() and tuned.needs_base:
            text = "The adapter is as it was before training, so its weights are the same as the base's."
            yield Cause("merge", text, "Save the adapter that was trained, after training.", fails=True)
        return
    if tuned.adapter_folder:
        text = (
            "Its weights are merged and its adapter lies beside them, so transformers adds the adapter a second time."
        )
        yield Cause("merge", text, "Move adapter_config.json and the adapter's weights out of its folder.", fails=True)
    if is_quantised(whole_config(tuned)) and not is_quantised(whole_config(base)):
        text = "It is quantised and its base is not, and rounding can lose both skill and what an adapter taught."
        yield Cause(
            "merge", text, "Merge the adapter into the unquantised base, and check that before you quantise it."
        )
        return
    unchanged = _unchanged_shares(base, tuned)
    if unchanged == []:
        text = "Its weights are the same as the base's, so it holds nothing of the training."
        fix = "Load the trained adapter with PeftModel.from_pretrained, and merge that."
        yield Cause("merge", text, fix, fails=True)
    elif unchanged and fmean(unchanged) >= LOST_TO_ROUNDING:
        text = f"Rounding took much of the change: {fmean(unchanged):.0%} of a changed matrix is still the base's."
        yield Cause("merge", text, "Merge and save in float32, or ship the adapter unmerged.")


def _unchanged_shares(base: Saved, tuned: Saved) -> list[float] | None:
    """Return, for a few weights that differ, the share of their entries that do not. None if the files do not match."""

    def weights(saved: Saved) -> dict[str, Tensor]:
        stored = read_tensors(weight_files(fetch(saved.name), MODEL_WEIGHTS))
        return {re.sub(r"^(model|transformer)\.", "", name): tensor for name, tensor in stored.items()}

    before, after = weights(base), weights(tuned)
    if not after or after.keys() - before.keys() - {"lm_head.weight"}:
        return None
    shares = []
    for name in sorted(after.keys() & before.keys()):
        then, now = before[name], after[name]
        if then.shape != now.shape:
            return None
        if now.is_floating_point() and then.itemsize != now.itemsize:
            then, now = (one.to(min(then.dtype, now.dtype, key=lambda dtype: dtype.itemsize)) for one in (then, now))
        share = (then == now).float().mean().item()
        if share < 1:
            shares.append(share if now.ndim == 2 and now.itemsize < 4 and "embed" not in name else 0)
        if len(shares) == SAMPLED_MATRICES:
            break
    return shares
