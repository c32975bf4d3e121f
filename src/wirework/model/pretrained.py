"""Read a saved model's config and weights through `transformers`, and refuse what would load only in part."""

import copy
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers.models.auto import modeling_auto

from wirework.errors import InputError
from wirework.model.configs import caps_attention, is_quantised, text_config
from wirework.model.linears import is_four_bit
from wirework.model.mlx import HOW_TO_FUSE
from wirework.model.quantisation import is_bitsandbytes, require_bitsandbytes
from wirework.model.saved import ADAPTER, GENERATION, Saved, damaged_files, explained, fetch, read_stated
from wirework.runtime.devices import choose_device

_CONSTANT = re.compile(r"\.(attn|attention)\.(bias|masked_bias)$|\.inv_freq$")
"""Causal masks and rotary frequencies, which older releases of `transformers` saved among the weights."""


def stated_config(saved: Saved) -> dict[str, Any]:
    """Return the fields of a model's config.json, or refuse what is not a model that can be loaded."""
    if Path(saved.name).is_file():
        raise InputError(f"{saved.name} is a file. Give a folder that save_pretrained wrote, or a hub name.")
    with explained(saved.name):
        stated, _ = transformers.PretrainedConfig.get_config_dict(saved.location(weights=False))
    if not stated:
        raise InputError(f"{saved.name} is not a model: it has no config.json, and no {ADAPTER}.")
    if stated.get("quantization"):
        raise InputError(f"{saved.name} is quantised by mlx. wirework needs the full weights. {HOW_TO_FUSE}")
    if quantisation := stated.get("quantization_config"):
        if not is_bitsandbytes(quantisation):
            raise InputError(f"{saved.name} is quantised, and not by bitsandbytes. wirework needs the full weights.")
        require_bitsandbytes(saved.name)
    return stated


def read_config(saved: Saved) -> Any:
    """Return the config in a model's own config.json, or in the one that lies beside an adapter."""
    if not saved.needs_base:
        stated = stated_config(saved)
        if loader_of(stated) is None:
            kind = stated.get("model_type", "unnamed")
            raise InputError(f"{saved.name} is of the {kind!r} family, which transformers has no causal model for.")
    with explained(saved.name):
        return transformers.AutoConfig.from_pretrained(saved.location(weights=False), trust_remote_code=False)


def read_generation_config(saved: Saved) -> Any:
    """Return the generation settings that a folder has, or None for an adapter that has its base's."""
    folder = fetch(saved.name, weights=False)
    with explained(saved.name):
        if (folder / GENERATION).exists():
            return transformers.GenerationConfig.from_pretrained(folder)
        if saved.needs_base:
            return None
        return transformers.GenerationConfig.from_model_config(read_stated(folder / "config.json"))


def require_undamaged(saved: Saved) -> None:
    folder = saved.adapter_folder or Path(saved.name)
    with explained(saved.name):
        if damaged := damaged_files(folder):
            raise InputError(f"{damaged[0]} is cut off or damaged.")


def loader_of(stated: Mapping[str, Any]) -> Any:
    """Return the class that loads a model with this config, or None if it is no causal model and holds none."""
    kind, text = stated.get("model_type"), stated.get("text_config") or {}
    if kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return transformers.AutoModelForCausalLM
    if (
        kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        and text
        and not stated.get("is_encoder_decoder")
    ):
        return transformers.AutoModelForImageTextToText
    return None


def empty_model(config: Any, dtype: torch.dtype) -> Any:
    """Return a model whose weights have shapes and no values."""
    with torch.device("meta"):
        return loader_of(config.to_dict()).from_config(copy.deepcopy(config), dtype=dtype)


def load_weights(saved: Saved, config: Any, device: str | None, dtype: torch.dtype) -> Any:
    """Return the `transformers` model, read straight to its device, without any adapter that lies beside it."""
    place = "auto" if device == "spread" else choose_device(device)
    require_undamaged(saved)
    config, quantising = copy.deepcopy(config), None
    if saved.quantisation and not stated_config(saved).get("quantization_config"):
        require_bitsandbytes(saved.name)
        vars(config).pop("quantization_config", None)  # which would say that the files are quantised
        with explained(saved.name):
            quantising = transformers.BitsAndBytesConfig(**json.loads(saved.quantisation))
    with explained(saved.name), _without_adapter(saved) as location:
        loaded: Any = loader_of(config.to_dict()).from_pretrained(
            location,
            config=config,
            dtype=dtype,
            device_map=place,
            quantization_config=quantising,
            ignore_mismatched_sizes=True,  # so that they are listed, and refused below by name
            attn_implementation="eager" if caps_attention(text_config(config)) else None,
            trust_remote_code=False,
            use_kernels=False,  # the hub's are remote code, and those for inference pass no gradient
            output_loading_info=True,
        )
    module, loading_info = loaded
    _require_all_loaded(saved.name, loading_info)
    if is_quantised(module.config) and all(type(weight) is nn.Parameter for weight in module.parameters()):
        raise InputError(
            f"The config of {saved.name} says that it is quantised, and its weights are not. If it is an adapter's "
            "base, give the whole one with --base in a command, or with `base` in Python."
        )
    if is_quantised(module.config):
        _compute_in(module, dtype)
    return module


def _compute_in(module: nn.Module, dtype: torch.dtype) -> None:
    """Give a quantised model this precision, in place of the one that it was saved with."""
    for weight in module.parameters():
        if type(weight) is nn.Parameter and weight.is_floating_point():
            weight.data = weight.data.to(dtype)
    for layer in filter(is_four_bit, module.modules()):
        vars(layer).update(compute_dtype=dtype, compute_type_is_set=True)


@contextmanager
def _without_adapter(saved: Saved) -> Iterator[str]:
    """Yield a location that shows no adapter, since `transformers` would put on any that it sees."""
    if saved.adapter_folder is None:
        yield saved.location()
        return
    with tempfile.TemporaryDirectory() as folder:
        for file in saved.adapter_folder.iterdir():
            if file.name != ADAPTER:
                Path(folder, file.name).symlink_to(file.resolve())
        yield folder


def _require_all_loaded(name: str, loading_info: Mapping[str, Any]) -> None:
    missing = sorted(loading_info["missing_keys"])
    unexpected = sorted(key for key in loading_info["unexpected_keys"] if not _CONSTANT.search(key))
    if misshapen := sorted(loading_info["mismatched_keys"]):
        key, stored, wanted = misshapen[0]
        raise InputError(
            f"{name} has {len(misshapen)} weights of another shape than its config.json says, such as {key}, "
            f"which is {tuple(stored)} and not {tuple(wanted)}. Check that the config is this model's."
        )
    if missing:
        message = f"{name} lacks {len(missing)} weights of a language model, such as {missing[0]}."
        if unexpected:
            message += (
                f" It has {unexpected[0]} instead. If it was saved inside a wrapper, unwrap it and save it again."
            )
        raise InputError(message)
    if unexpected:
        raise InputError(
            f"{name} holds {len(unexpected)} weights that its config.json has no place for, such as {unexpected[0]}. "
            "Check that the config is this model's. If they are an adapter's, merge it or save it by itself. If they "
            "are another head's, load the model with AutoModelForCausalLM and save that."
        )
