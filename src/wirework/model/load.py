"""The one loader: from a hub name, a folder, an adapter or a loaded model to a model that wirework can run."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import transformers
from torch import nn

from wirework.circuit.provenance import Provenance
from wirework.errors import InputError, choose, option, warn
from wirework.model.adapters import Adapter, how_to_give_base, merge, warn_of_other_base
from wirework.model.anatomy import HookedModel
from wirework.model.configs import is_quantised, text_config
from wirework.model.families import FAMILIES, Family
from wirework.model.foreign import compiled_original
from wirework.model.language_model import LanguageModel
from wirework.model.merged import adapter_to_apply
from wirework.model.precision import DTYPES, fitting_precision
from wirework.model.pretrained import (
    empty_model,
    load_weights,
    read_config,
    read_generation_config,
    require_undamaged,
    stated_config,
)
from wirework.model.quantisation import quantisation_of, stated_in_training
from wirework.model.saved import ADAPTER, Saved, explained, read_stated
from wirework.model.settings import decisive
from wirework.model.tokenizer import how_to_give_tokenizer, saved_tokenizer
from wirework.model.weights import require_readable, require_whole

M = TypeVar("M", bound=LanguageModel)
IN_MEMORY = "in memory"
Source = str | os.PathLike[str] | nn.Module


def load_model(
    source: Source,
    tokenizer: Any = None,
    device: str | None = None,
    dtype: str | None = None,
    family: Family | None = None,
    graph: str = "heads",
    merged: bool = False,
) -> HookedModel:
    """Return a model that a family describes, with its anatomy. `engine.reading` can trace any other."""
    family = family or choose(FAMILIES, whole_config(source).model_type, "family")
    plain = load_language_model(source, tokenizer, device, dtype, merged)
    model = HookedModel(plain.module, plain.tokenizer, plain.name, family, graph)
    require_readable(model)
    return model


def load_language_model(
    source: Source, tokenizer: Any = None, device: str | None = None, dtype: str | None = None, merged: bool = False
) -> LanguageModel:
    """Return a causal model of any family. A loaded one keeps its device and precision. See `precision_for`.

    A saved adapter stays apart from its base, as it was in training, unless it is to be `merged` for more training.
    """
    module = unwrap(source) if isinstance(source, nn.Module) else load_module(source, device, dtype, merged)
    model = LanguageModel(module, tokenizer or load_tokenizer(source), name_of(source))
    require_whole(model)
    if getattr(model.config, "is_decoder", None) is False and not type(model.module).__name__.endswith("ForCausalLM"):
        raise InputError(f"{model.name} is an encoder, and wirework reads only causal language models.")
    return model


def reload(model: M, module: nn.Module | None = None) -> M:
    """Find a model's parts again, since an adapter may have been added or merged, or the module made anew."""
    module = module or model.module
    if isinstance(model, HookedModel):
        found = HookedModel(
            unwrap(module), model.tokenizer, name_of(module), model.description, model.graph.kind, model.opaque
        )
        require_readable(found)
        return cast(M, found)
    return cast(M, load_language_model(module, model.tokenizer))


def precision_for(source: Source, device: str | None, dtype: str | None) -> str:
    """Return the precision that a model is measured in: the one named, a loaded model's own, or the one that fits."""
    if dtype:
        choose(DTYPES, dtype, "dtype")
        return dtype
    if isinstance(source, nn.Module):
        return str(unwrap(source).dtype).removeprefix("torch.")
    with explained(name_of(source)):
        return fitting_precision(whole_config(source), device)


def load_shape(
    source: Source, tokenizer: Any, dtype: str | None, family: Family | None, graph: str, device: str | None = None
) -> HookedModel:
    """Return a model that a family describes, whose weights have shapes and no values, to estimate costs from."""
    config = whole_config(source)
    module = empty_model(config, DTYPES[precision_for(source, device, dtype)])
    return HookedModel(module, tokenizer, name_of(source), family or FAMILIES[config.model_type], graph)


def name_of(source: Source) -> str:
    if not isinstance(source, nn.Module):
        return os.fspath(source)
    module = unwrap(source)
    return module.name_or_path or type(module).__name__


def load_config(source: Source) -> Any:
    """Return the settings of a model's text decoder, without its weights."""
    return text_config(whole_config(source))


def whole_config(source: Source) -> Any:
    """Read the config alone, which is enough to refuse a misspelt name, a missing base or what is no causal model."""
    if isinstance(source, nn.Module):
        return unwrap(source).config
    saved = Saved.of(source)
    if saved.adapter_folder and saved.needs_base:
        config = _config_under(saved)
        Adapter(saved.name, saved.adapter_folder).adapt_config(text_config(config))
        return config
    config = read_config(saved)
    if saved.quantisation and not is_quantised(config):
        config.quantization_config = json.loads(saved.quantisation)
    return config


def _config_under(adapter: Saved) -> Any:
    """Return the config that an adapter's base is loaded with: the one beside the adapter, or else the base's."""
    of_base = whole_config(base_of(adapter))
    if not (adapter.adapter_folder and (adapter.adapter_folder / "config.json").exists()):
        return of_base
    config = read_config(adapter)
    if config.model_type != of_base.model_type and config.model_type != text_config(of_base).model_type:
        raise InputError(
            f"The config.json beside the adapter {adapter.name} is of the {config.model_type!r} family, and its base "
            f"is of the {of_base.model_type!r} family. Give the right base {how_to_give_base(adapter.name)}."
        )
    # These describe the base's files. What the adapter makes of them is in its own config and weights.
    text_config(config).vocab_size = text_config(of_base).vocab_size
    config.tie_word_embeddings = getattr(of_base, "tie_word_embeddings", False)
    if read_stated(adapter.adapter_folder / ADAPTER).get("layer_replication"):
        text_config(config).num_hidden_layers = text_config(of_base).num_hidden_layers
    vars(config).pop("quantization_config", None)
    if is_quantised(of_base):
        config.quantization_config = of_base.quantization_config
    return config


def load_module(source: str | os.PathLike[str], device: str | None, dtype: str | None, merged: bool = True) -> Any:
    """Load the `transformers` model. An adapter goes on a fresh copy of its base, since some kinds change that."""
    saved = Saved.of(source)
    config = whole_config(saved)  # which refuses what it can before any weights load
    adapter = adapter_to_apply(saved)
    dtype = precision_for(saved, device, dtype)
    if saved.needs_base:
        base = base_of(saved)
        module = load_base(saved, device, dtype, as_trained=not merged)
    else:
        base = saved
        module = load_weights(saved, config, device, DTYPES[dtype])
    if adapter:
        warn_of_other_base(saved)
        wrapper = adapter.put_on(module, base.name)
        if merged:
            module = merge(wrapper)
        else:
            module = wrapper.get_base_model()
            module.wirework_origin = {"adapter": saved.name, "base": base.name}
    module.name_or_path = saved.name
    return module


def load_base(adapter: Saved, device: str | None, dtype: str | None, as_trained: bool = True) -> Any:
    """Load an adapter's base with the settings that were saved beside the adapter, ready for it to be put on.

    It is quantised `as_trained`. Without that it keeps its full weights, which a merge needs.
    """
    require_undamaged(adapter)
    base, config = base_of(adapter), _config_under(adapter)
    dtype = precision_for(adapter, device, dtype)
    if base.needs_base:
        if base.quantisation or decisive(config.to_diff_dict()) != decisive(whole_config(base).to_diff_dict()):
            raise InputError(
                f"{adapter.name} changes the config or the quantisation of its base, {base.name}, which is an adapter "
                f"too. Merge that one, and give the merged model {how_to_give_base(adapter.name)}."
            )
        module = load_module(base, device, dtype)
    else:
        if not as_trained and not stated_config(base).get("quantization_config"):
            base = replace(base, quantisation=None)
            vars(config).pop("quantization_config", None)
        module = load_weights(base, config, device, DTYPES[dtype])
        if beside := adapter_to_apply(base):
            module = merge(beside.put_on(module, base.name))
        module.name_or_path = base.name
    if as_trained:
        _say_how_quantised(adapter, base, module)
    module.generation_config = read_generation_config(adapter) or module.generation_config
    return module


def _say_how_quantised(adapter: Saved, base: Saved, module: Any) -> None:
    """Where the training's quantisation cannot be had, the user must have chosen the base that stands in for it."""
    if base.quantisation:
        warn(f"The adapter was trained on {base.name} as bitsandbytes quantises it, and is measured on that.")
    elif adapter.adapter_folder and stated_in_training(adapter.adapter_folder) and not is_quantised(module.config):
        if adapter.base is None:
            raise InputError(
                f"{adapter.name} was trained on a base that was quantised, and not by bitsandbytes. To measure it on "
                f"full weights instead, give those {how_to_give_base(adapter.name)}."
            )
        warn(f"{adapter.name} was trained on quantised weights, and is measured on the full ones of {base.name}.")


def load_tokenizer(source: Source) -> Any:
    if not isinstance(source, nn.Module):
        return saved_tokenizer(Saved.of(source))
    module = unwrap(source)
    if not module.name_or_path:
        raise InputError(f"This model was not loaded by name, so its tokenizer is unknown. {how_to_give_tokenizer()}")
    return saved_tokenizer(Saved(module.name_or_path))


def base_of(adapter: Saved) -> Saved:
    """Return the model under an adapter, once it is known to be usable. It may be an adapter on another in turn."""
    how = how_to_give_base(adapter.name)
    seen = {Path(adapter.name).resolve()}
    link = adapter
    while link.needs_base:
        if not link.base_name or Path(link.base_name).resolve() in seen:
            raise InputError(f"The adapter {link.name} does not name its model. Give it {how}.")
        link = Saved(link.base_name)
        seen.add(Path(link.name).resolve())
    try:
        stated_config(link)
    except InputError as error:
        message = f"The adapter {adapter.name} needs its base. {error} Give the whole, unquantised base {how}."
        raise InputError(message) from error
    return Saved(adapter.base_name or link.name, quantisation=quantisation_of(adapter))


def token_notes(saved: Saved, base: Saved) -> list[str]:
    """Return notes on how a fine-tune's embeddings differ from its base's, in size or in trained rows."""
    notes = []
    own = load_config(saved).vocab_size
    before = load_config(base).vocab_size
    if own != before:
        notes.append(f"{saved.name} has its own embeddings, resized to {own:,} tokens from {before:,} in {base.name}.")
    with suppress(InputError):  # a missing tokenizer is refused where it is needed
        if own > before and len(saved_tokenizer(saved)) <= before:
            notes.append(f"The tokenizer of {saved.name} has none of its new tokens. {how_to_give_tokenizer()}")
    if saved.adapter_folder and read_stated(saved.adapter_folder / ADAPTER).get("trainable_token_indices"):
        notes.append(f"{saved.name} has its own trained rows for some tokens, in place of those of {base.name}.")
    return notes


def origin_of(module: Any) -> dict[str, str]:
    """Return the adapter that a model has, if any, and the base under it, for a result to record."""
    if origin := getattr(module, "wirework_origin", None):
        return origin
    if any(hasattr(layer, "get_base_layer") for layer in module.modules()):
        return {"adapter": IN_MEMORY, "base": name_of(module)}
    return {}


def recorded_source(made: Provenance) -> Saved:
    """Return the model that a circuit was found on, with the base and the tokenizer that it was given."""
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


def unwrap(module: Any) -> Any:
    """Return the `transformers` model inside peft's, torch.compile's and DDP's wrappers."""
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
