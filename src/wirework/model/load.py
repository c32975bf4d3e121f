"""The one loader: from a hub name, a folder, an adapter or a loaded model to a model that wirework can run."""

import copy
import os
import re
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import huggingface_hub
import torch
import transformers
from torch import nn

from wirework.circuit.provenance import Provenance
from wirework.errors import InputError, choose, option, warn
from wirework.model.adapters import Adapter, how_to_give_base, merge
from wirework.model.anatomy import HookedModel
from wirework.model.configs import caps_attention
from wirework.model.families import Family, family_of
from wirework.model.foreign import compiled_original
from wirework.model.language_model import LanguageModel
from wirework.model.saved import ADAPTER, Saved, explained, is_whole, read_stated
from wirework.model.tokenizer import how_to_give_tokenizer, saved_tokenizer
from wirework.model.weights import require_readable, require_whole
from wirework.runtime.devices import choose_device

M = TypeVar("M", bound=LanguageModel)
IN_MEMORY = "in memory"
Source = str | os.PathLike[str] | nn.Module
DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64")}


def load_model(
    source: Source,
    tokenizer: Any = None,
    device: str | None = None,
    dtype: str | None = None,
    family: Family | None = None,
    graph: str = "heads",
    merged: bool = False,
) -> HookedModel:
    """A loaded model stays on its device and in its precision; a named one loads in float32.

    A saved adapter stays apart from its base, as it was in training, unless it is to be `merged` for more training.
    """
    module = unwrap(source) if isinstance(source, nn.Module) else load_module(source, device, dtype, family, merged)
    family = family or family_of(module.config.model_type)
    model = HookedModel(module, tokenizer or load_tokenizer(source), name_of(source), family, graph)
    require_readable(model)
    return model


def load_language_model(module: nn.Module, tokenizer: Any = None) -> LanguageModel:
    """Take a loaded causal model of any family, for work that needs its logits and not its anatomy."""
    model = LanguageModel(unwrap(module), tokenizer or load_tokenizer(module), name_of(module))
    require_whole(model)
    return model


def reload(model: M, module: nn.Module | None = None) -> M:
    """Find a model's parts again, since an adapter may have been added or merged, or the module made anew."""
    module = module or model.module
    if isinstance(model, HookedModel):
        return cast(M, load_model(module, model.tokenizer, family=model.family, graph=model.graph.kind))
    return cast(M, load_language_model(module, model.tokenizer))


def load_shape(source: Source, tokenizer: Any, dtype: str | None, family: Family | None, graph: str) -> HookedModel:
    """A model without its weights' values, to count from."""
    config = copy.deepcopy(load_config(source, family))
    own = unwrap(source).dtype if isinstance(source, nn.Module) else torch.float32
    with torch.device("meta"):
        module = transformers.AutoModelForCausalLM.from_config(
            config, dtype=choose(DTYPES, dtype, "dtype") if dtype else own
        )
    return HookedModel(module, tokenizer, name_of(source), family or family_of(config.model_type), graph)


def name_of(source: Source) -> str:
    if not isinstance(source, nn.Module):
        return os.fspath(source)
    module = unwrap(source)
    return module.name_or_path or type(module).__name__


def load_config(source: Source, family: Family | None = None) -> Any:
    """Read the config alone, which is enough to refuse a misspelt name, an unknown family or a missing base.

    The family of a model that is loaded already is not checked here, since not every job needs its anatomy.
    """
    if isinstance(source, nn.Module):
        return unwrap(source).config
    if (saved := Saved.of(source)).adapter_folder and saved.needs_base:
        config = Adapter(saved.name, saved.adapter_folder).adapt_config(load_config(base_of(saved), family))
    else:
        stated = _stated_config(saved)
        family = family or family_of(stated.get("model_type", "unnamed"))
        with explained(saved.name):
            config = transformers.AutoConfig.from_pretrained(saved.location(weights=False), trust_remote_code=False)
    return config


def load_module(
    source: str | os.PathLike[str],
    device: str | None,
    dtype: str | None,
    family: Family | None = None,
    merged: bool = True,
) -> Any:
    """The `transformers` model. An adapter goes on a fresh copy of its base, since some kinds change that."""
    saved = Saved.of(source)
    adapter = _adapter_to_apply(saved)
    base = base_of(saved) if saved.needs_base else saved
    if saved.needs_base:
        load_config(saved, family)  # which refuses what it can before the base's weights load
        module = load_module(base, device, dtype, family)
    else:
        module = _load_weights(saved, device, dtype, family)
    if adapter:
        _note_other_base(saved)
        wrapper = adapter.put_on(module, base.name)
        module = merge(wrapper) if merged else wrapper.get_base_model()
        if not merged:
            module.wirework_origin = {"adapter": saved.name, "base": base.name}
        if read_stated(adapter.folder / "config.json").get("quantization_config"):
            warn(f"{saved.name} was trained on quantised weights, and is measured on {base.name} as it was saved.")
    module.name_or_path = saved.name
    return module


def load_tokenizer(source: Source) -> Any:
    if not isinstance(source, nn.Module):
        return saved_tokenizer(Saved.of(source))
    module = unwrap(source)
    if not module.name_or_path:
        raise InputError(f"This model was not loaded by name, so its tokenizer is unknown. {how_to_give_tokenizer()}")
    return saved_tokenizer(Saved(module.name_or_path))


def base_of(adapter: Saved) -> Saved:
    """The model under an adapter, once it is known to be usable. It may be an adapter on another in turn."""
    how, link, seen = how_to_give_base(adapter.name), adapter, {Path(adapter.name).resolve()}
    while link.needs_base:
        if not link.base_name or Path(link.base_name).resolve() in seen:
            raise InputError(f"The adapter {link.name} does not name its model. Give it {how}.")
        link = Saved(link.base_name)
        seen.add(Path(link.name).resolve())
    try:
        _stated_config(link)
    except InputError as error:
        message = f"The adapter {adapter.name} needs its base. {error} Give the whole, unquantised base {how}."
        raise InputError(message) from error
    return Saved(adapter.base_name or link.name)


def token_notes(saved: Saved, base: Saved, family: Family | None) -> list[str]:
    """How a fine-tune's embeddings differ from its base's, in size or by rows that an adapter trained."""
    notes = []
    own, before = (load_config(one, family).vocab_size for one in (saved, base))
    if own != before:
        notes.append(f"{saved.name} has its own embeddings, resized to {own:,} tokens from {before:,} in {base.name}.")
    if saved.adapter_folder and read_stated(saved.adapter_folder / ADAPTER).get("trainable_token_indices"):
        notes.append(f"{saved.name} has its own trained rows for some tokens, in place of those of {base.name}.")
    return notes


def origin_of(module: Any) -> dict[str, str]:
    """For a result to record: the adapter that a model has, if any, and the base under it."""
    if origin := getattr(module, "wirework_origin", None):
        return origin
    if any(hasattr(layer, "get_base_layer") for layer in module.modules()):
        return {"adapter": IN_MEMORY, "base": name_of(module)}
    return {}


def recorded_source(made: Provenance) -> Saved:
    """The model that a circuit was found on, with the base and the tokenizer that it was given."""
    name = made.model
    # A model that was built in memory goes by its class.
    if not isinstance(name, str) or (re.fullmatch(r"\w*(ForCausalLM|LMHeadModel)", name) and not Path(name).is_dir()):
        raise InputError(f"This circuit does not name its model. Give one with {option('model')}.")
    if made.adapter == IN_MEMORY:
        raise InputError(
            f"This circuit was found on {name} with an adapter in memory. Give the adapter with {option('model')}."
        )
    saved = Saved(name, made.base, made.tokenizer)
    try:
        base_of(saved)
    except InputError:  # the base has moved since, and the adapter may know where to
        return replace(saved, base=None)
    return saved


def _stated_config(saved: Saved) -> dict[str, Any]:
    if Path(saved.name).is_file():
        raise InputError(f"{saved.name} is a file. Give a folder that save_pretrained wrote, or a hub name.")
    with explained(saved.name):
        stated, _ = transformers.PretrainedConfig.get_config_dict(saved.location(weights=False))
    if not stated:
        raise InputError(f"{saved.name} is not a model: it has no config.json, and no {ADAPTER}.")
    if stated.get("quantization_config"):
        raise InputError(f"{saved.name} is quantised, which wirework cannot read exactly. It needs the full weights.")
    return stated


def _adapter_to_apply(saved: Saved) -> Adapter | None:
    """None also where the weights beside an adapter already hold it, as torchtune saves them."""
    if saved.adapter_folder is None:
        return None
    adapter = Adapter(saved.name, saved.adapter_folder)
    if saved.needs_base:
        return adapter
    base = _at_hand(saved.base_name) if saved.base_name else None
    if base and (base.resolve() == saved.adapter_folder.resolve() or not adapter.is_merged(base)):
        return adapter
    if base is None:
        warn(
            f"{saved.name} holds a model beside an adapter, and its base is not at hand to compare with. The model is "
            "taken to have the adapter merged in. If it has not, give this same folder as the base."
        )
    return None


def _note_other_base(saved: Saved) -> None:
    """An adapter fits any model of its base's shape, so a wrong base would not show."""
    if saved.base is None or not saved.needs_base:
        return
    stated = replace(saved, base=None).base_name
    if stated and Path(stated).is_dir() and Path(stated).resolve() != Path(saved.base).resolve():
        warn(f"The adapter names {stated} as its base, and is measured on {saved.base}.")


def _at_hand(name: str) -> Path | None:
    """A model's folder, unless it would have to be downloaded."""
    if Path(name).is_dir():
        return Path(name)
    repository, _, revision = name.partition("@")
    try:
        config = huggingface_hub.try_to_load_from_cache(repository, "config.json", revision=revision or None)
    except ValueError:  # a folder that is gone is no hub name
        return None
    return Path(config).parent if isinstance(config, str) and is_whole(Path(config).parent) else None


def _load_weights(saved: Saved, device: str | None, dtype: str | None, family: Family | None) -> Any:
    precision = choose(DTYPES, dtype or "float32", "dtype")
    place = "auto" if device == "spread" else choose_device(device)
    config, location = load_config(saved, family), saved.location()
    with explained(saved.name), ExitStack() as stack:
        if saved.adapter_folder:  # transformers would put on any adapter that it sees
            location = stack.enter_context(tempfile.TemporaryDirectory())
            for file in saved.adapter_folder.iterdir():
                if file.name != ADAPTER:
                    Path(location, file.name).symlink_to(file.resolve())
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            location,
            config=config,
            dtype=precision,
            device_map=place if device == "spread" else None,
            attn_implementation="eager" if caps_attention(config) else None,
            trust_remote_code=False,
            output_loading_info=True,
        )
    module, found = loaded
    if missing := sorted(found["missing_keys"]):
        message = f"{saved.name} lacks {len(missing)} weights of a language model, such as {missing[0]}."
        if other := sorted(found["unexpected_keys"]):
            message += f" It has {other[0]} instead. If it was saved inside a wrapper, unwrap it and save it again."
        raise InputError(message)
    if unused := sorted(key for key in found["unexpected_keys"] if re.search(r"\.\d+\..*(weight$|lora_)", key)):
        raise InputError(
            f"{saved.name} holds {len(unused)} weights that its config.json has no place for, such as {unused[0]}. "
            "If they are an adapter's, merge it or save it by itself."
        )
    return module if device == "spread" else module.to(place)


def unwrap(module: Any) -> Any:
    """The `transformers` model inside peft's, torch.compile's and DDP's wrappers."""
    while not isinstance(module, transformers.PreTrainedModel):
        if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
            module = module.module
        elif (original := compiled_original(module)) is not None:
            module = original
        elif hasattr(module, "get_base_model"):
            config = module.active_peft_config
            if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
                raise InputError("wirework reads adapters that change weights, such as LoRA, and not this kind.")
            module = module.get_base_model()
        else:
            raise InputError(f"{type(module).__name__} is not a transformers model.")
    return module
