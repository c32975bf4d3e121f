"""Hashes that change when any weight does.

A loaded model's fingerprint is `SAMPLE-WHOLE`, and a folder's stamp is `SAMPLE-WHOLE-MODEL`. Each part covers more
than the one before. Earlier releases stored the first part or the first two, and `store/earlier.py` matches by those.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor

from wirework.errors import InputError
from wirework.model.adapters import read_tensors
from wirework.model.saved import ADAPTER, ADAPTER_WEIGHTS, MODEL_WEIGHTS, Saved, fetch, read_stated, weight_files
from wirework.model.settings import settings_of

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


def of_folder(folder: Path, quantisation: str | None = None) -> str:
    """Return a hash of a saved model's weights, config, tokenizer, template, generation settings and quantisation.

    Its last part does not depend on where the folder lies, or on how the weights are divided among files.
    """
    sample, whole = hashlib.sha256(), xxhash.xxh3_64()
    weights: dict[str, Any] = {}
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
        weights |= _hash_by_name(path)  # while the file is still in the system's cache
    adapter = {key: value for key, value in read_stated(folder / ADAPTER).items() if key not in _INCIDENTAL}
    for key in ("target_modules", "exclude_modules", "modules_to_save"):  # sets, which are saved in any order
        if isinstance(adapter.get(key), list):
            adapter[key] = sorted(adapter[key])
    config = read_stated(folder / "config.json")
    whole.update(_as_bytes([adapter, *(config.get(name) for name in (*_CONFIG, "rope_theta", "rope_scaling"))]))
    model = xxhash.xxh3_64(_as_bytes([weights, settings_of(Saved(str(folder), quantisation=quantisation))]))
    return f"{sample.hexdigest()[:16]}-{whole.hexdigest()}-{model.hexdigest()}"


def on_hub(name: str, quantisation: str | None = None) -> str:
    """Return the stamp of a hub name, which holds the commit that the name stands for now."""
    commit = fetch(name, weights=False).name  # the hub's cache names each snapshot so
    if quantisation:
        commit += f"-{xxhash.xxh3_64_hexdigest(quantisation.encode())}"
    return f"{name} at {commit}"


def _hash_by_name(path: Path) -> dict[str, Any]:
    try:
        tensors = read_tensors([path])
    except InputError:  # loading the model says why
        return {path.name: "unreadable"}
    hashes = {}
    for name, tensor in tensors.items():
        content = tensor.detach().reshape(-1).view(torch.uint8).numpy().data
        hashes[name] = [tensor.dtype, tensor.shape, xxhash.xxh3_64_hexdigest(content)]
    return hashes


def _blocks(flat: Tensor) -> Iterator[memoryview]:
    for part in flat.split(TRANSFER):
        for block in part.cpu().split(BLOCK):
            yield block.to(torch.float32).contiguous().numpy().data


def _as_bytes(values: list[Any]) -> bytes:
    return json.dumps(values, sort_keys=True, default=str).encode()
