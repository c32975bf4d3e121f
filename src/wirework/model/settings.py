"""Everything in a model's folder, apart from its weights, that decides how the model behaves.

Files are read through `transformers`, so that one model has the same settings however it was written down.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from wirework.errors import InputError
from wirework.model.pretrained import read_config, read_generation_config
from wirework.model.quantisation import quantisation_of
from wirework.model.saved import ADAPTER, Saved, read_stated
from wirework.model.tokenizer import has_own_tokenizer, saved_tokenizer, tokenizer_files

_INCIDENTAL = {
    *("architectures", "auto_map", "dtype", "torch_dtype", "use_cache", "gradient_checkpointing"),
    *("name_or_path", "is_local", "local_files_only", "unsloth_fixed"),
    *("base_model_name_or_path", "revision", "inference_mode", "auto_mapping"),
    *("model", "adapter_path", "data", "config", "resume_adapter_file"),  # the paths in mlx-lm's config
}
"""Fields that say where a file came from, or how it was trained or stored. Any other field is taken to matter."""


def settings_of(saved: Saved) -> dict[str, Any]:
    """Return the settings that a folder holds. Those that an adapter takes from its base are not among them."""
    readers: dict[str, Callable[[Saved], Any]] = {
        "config": _config,
        "generation": _generation,
        "tokenizer": _tokenizer,
        "adapter": _adapter,
        "quantisation": quantisation_of,
    }
    settings = {}
    for name, read in readers.items():
        try:
            settings[name] = read(saved)
        except InputError:  # loading the model says why
            settings[name] = "unreadable"
    return settings


def _config(saved: Saved) -> Any:
    if saved.adapter_folder and not (saved.adapter_folder / "config.json").exists():
        return None
    return decisive(read_config(saved).to_diff_dict())


def _generation(saved: Saved) -> Any:
    found = read_generation_config(saved)
    return found and decisive(found.to_diff_dict())


def _adapter(saved: Saved) -> Any:
    if saved.adapter_folder is None:
        return None
    stated = decisive(read_stated(saved.adapter_folder / ADAPTER))
    for name in ("target_modules", "target_parameters", "exclude_modules", "modules_to_save"):
        if isinstance(stated.get(name), list):  # sets, which are saved in any order
            stated[name] = sorted(stated[name])
    return {name: value for name, value in stated.items() if value}  # each release of peft adds some that are off


def _tokenizer(saved: Saved) -> Any:
    folder = Path(saved.name)
    if not has_own_tokenizer(folder):  # it may still have files that go over its base's
        return {
            name: decisive(read_stated(path)) or path.read_bytes() for name, path in tokenizer_files(folder).items()
        }
    tokenizer = saved_tokenizer(saved)
    if tokenizer.is_fast:
        rules = json.loads(tokenizer.backend_tokenizer.to_str())
        rules |= {"padding": None, "truncation": None}  # which are left as the last call had them
    else:
        rules = tokenizer.get_vocab()
    ends = [tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token, tokenizer.unk_token]
    return [rules, ends, tokenizer.chat_template, tokenizer.split_special_tokens]


def decisive(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config's fields without the incidental ones."""
    kept = {}
    for key, value in fields.items():
        name = str(key)
        if value is not None and name not in _INCIDENTAL and not name.startswith("_") and not name.endswith("_version"):
            kept[name] = decisive(value) if isinstance(value, Mapping) else value
    return kept
