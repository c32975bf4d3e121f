"""Hashes that change when any weight does.

Each is `SAMPLE-WHOLE`. Files of release 0.1.0 hold the sample alone, and `store/earlier.py` matches them by it.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor

from wirework.model.saved import ADAPTER, ADAPTER_WEIGHTS, MODEL_WEIGHTS, read_stated, weight_files

BLOCK = 2**18
"""Values hashed at a time, few enough to stay in the processor's cache."""
TRANSFER = 2**24
"""Values fetched from a device at a time."""
_ADAPTER_STATE = ("active_adapters", "disable_adapters", "merged_adapters", "scaling", "token_indices")
_CONFIG = (
    "rope_parameters",
    "sliding_window",
    "layer_types",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "query_pre_attn_scalar",
    "rms_norm_eps",
    "layer_norm_eps",
    "layer_norm_epsilon",
    "hidden_act",
    "hidden_activation",
    "activation_function",
)
"""The settings that change what the same weights compute."""
_INCIDENTAL = ("base_model_name_or_path", "revision", "inference_mode", "peft_version", "auto_mapping")


def of_module(module: Any) -> str:
    """Return a hash of every weight's value as float32, wherever it lies, and of the adapters' state."""
    sample, whole = hashlib.sha256(), xxhash.xxh3_64()
    for weight in module.parameters():
        flat = weight.detach().reshape(-1)
        sample.update(flat[:: len(flat) // 1021 + 1].float().cpu().numpy().tobytes())
        for block in _blocks(flat):
            whole.update(block)
    for name, layer in module.named_modules():
        if type(layer).__module__.startswith("peft."):
            whole.update(_as_bytes([name, *(getattr(layer, state, None) for state in _ADAPTER_STATE)]))
            for buffer in layer.buffers(recurse=False):
                for block in _blocks(buffer.detach().reshape(-1)):
                    whole.update(block)
    whole.update(_as_bytes([getattr(module.config, name, None) for name in _CONFIG]))
    return f"{sample.hexdigest()[:16]}-{whole.hexdigest()}"


def of_folder(folder: Path) -> str:
    """Return a hash of every byte of the weight files, and of the settings that decide what they compute."""
    sample, whole = hashlib.sha256(), xxhash.xxh3_64()
    for path in sorted([*folder.glob("*model*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        with path.open("rb") as file:
            size = path.stat().st_size
            for start in range(0, size, max(size // 1024, 4096)):
                file.seek(start)
                sample.update(file.read(4096))
    for path in (*weight_files(folder, MODEL_WEIGHTS), *weight_files(folder, ADAPTER_WEIGHTS)):
        with path.open("rb") as file:
            while block := file.read(4 * BLOCK):
                whole.update(block)
    adapter = {key: value for key, value in read_stated(folder / ADAPTER).items() if key not in _INCIDENTAL}
    for key in ("target_modules", "exclude_modules", "modules_to_save"):  # sets, which are saved in any order
        if isinstance(adapter.get(key), list):
            adapter[key] = sorted(adapter[key])
    config = read_stated(folder / "config.json")
    whole.update(_as_bytes([adapter, *(config.get(name) for name in (*_CONFIG, "rope_theta", "rope_scaling"))]))
    return f"{sample.hexdigest()[:16]}-{whole.hexdigest()}"


def _blocks(flat: Tensor) -> Iterator[memoryview]:
    for part in flat.split(TRANSFER):
        for block in part.cpu().split(BLOCK):
            yield block.to(torch.float32).contiguous().numpy().data


def _as_bytes(values: list[Any]) -> bytes:
    return json.dumps(values, sort_keys=True, default=str).encode()
