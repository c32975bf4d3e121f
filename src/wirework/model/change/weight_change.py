"""The difference between a base and its fine-tune, held in one loaded model."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from wirework.errors import InputError, option
from wirework.model.adapters import Adapter, plain_name, read_tensors
from wirework.model.change.parts import Dense, LowRank, Part
from wirework.model.configs import is_quantised, text_config
from wirework.model.load import load_base, load_module, whole_config
from wirework.model.merged import adapter_to_apply
from wirework.model.saved import Saved
from wirework.store.atomic import replacing

PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
"""The ways of starting LoRA that leave the base's own weights as they were."""


@dataclass(frozen=True)
class WeightChange:
    """The module runs as whatever its parts were last set to. At first that is the fine-tune."""

    module: Any
    parts: list[Part]
    adapter: Adapter | None = None
    wrapper: Any = None
    """peft's model around the module."""

    def scale(self, share: float) -> None:
        for part in self.parts:
            part.scale(share)

    @cached_property
    def layers(self) -> dict[Part, int]:
        """The layer of each part that lies in one."""
        found = {part: re.search(r"(?:^|\.)(\d+)(?:\.|$)", part.name) for part in self.parts}
        return {part: int(number[1]) for part, number in found.items() if number}

    def size(self) -> float:
        """Return the norm of the change that is set now."""
        return sum(part.squared_size() for part in self.parts) ** 0.5

    def save_state(self, path: Path) -> None:
        write_tensors(path, {str(place): weight for place, weight in enumerate(self._weights)})

    def load_state(self, path: Path) -> None:
        stored = read_tensors([path])
        for place, weight in enumerate(self._weights):
            weight.data.copy_(stored[str(place)])

    @property
    def _weights(self) -> list[nn.Parameter]:
        return [weight for part in self.parts for weight in part.weights]


def require_change(tuned: Saved) -> Adapter | None:
    """Return the fine-tune's adapter, if it is one. Refuse, before any model loads, what is no plain weight change."""
    adapter = adapter_to_apply(tuned)
    if adapter is None:
        if is_quantised(whole_config(tuned)):
            raise InputError(f"{tuned.name} is quantised, so its change cannot be read. Give its adapter instead.")
        return None
    stated = adapter.stated
    merge = f"Merge it and give the merged model, with {option('base')} for the model before training."
    if stated.get("peft_type") != "LORA":
        raise InputError(f"{tuned.name} is an adapter of the kind {stated.get('peft_type')}, and not LoRA. {merge}")
    if stated.get("init_lora_weights", True) not in PLAIN_STARTS:
        raise InputError(
            f"{tuned.name} has init_lora_weights={stated['init_lora_weights']}, which rewrites its base. {merge}"
        )
    if stated.get("layer_replication"):
        raise InputError(f"{tuned.name} repeats layers, so it is more than a change of its base's weights.")
    return adapter


def load_change(tuned: Saved, base: Saved, scratch: Path, device: str | None, dtype: str | None) -> WeightChange:
    """Load a fine-tune as its change from the base. Full weights are copied to `scratch`, and read from there."""
    adapter = require_change(tuned)
    module = load_base(tuned, device, dtype) if tuned.needs_base else load_module(base, device, dtype)
    if adapter:
        return _of_adapter(module, adapter, base.name)
    before = _on_disk(module, scratch / "base.safetensors")
    del module
    module = load_module(tuned, device, dtype)
    after = _on_disk(module, scratch / "tuned.safetensors")
    if strange := [name for name in after if name not in before or before[name].shape[1:] != after[name].shape[1:]]:
        raise InputError(f"{tuned.name} was not tuned from {base.name}: they differ in the shape of {strange[0]}.")
    return WeightChange(module, _dense_parts(module, before.get, lambda name, _: after[name]))


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with replacing(path) as temporary:
        save_file({name: one.detach().contiguous() for name, one in tensors.items()}, temporary, {"format": "pt"})


def _on_disk(module: nn.Module, path: Path) -> dict[str, Tensor]:
    """Return the weights as tensors that are mapped from a file, under every name that each has."""
    own = dict(module.named_parameters())
    write_tensors(path, own)
    stored, first_names = read_tensors([path]), {id(weight): name for name, weight in own.items()}
    return {name: stored[first_names[id(weight)]] for name, weight in module.named_parameters(remove_duplicate=False)}


def _of_adapter(module: Any, adapter: Adapter, base: str) -> WeightChange:
    def in_base(name: str) -> str:
        return plain_name(name).replace(".base_layer", "").replace(".token_adapter", "")

    saved = set(map(in_base, adapter.tensors))
    weights = module.named_parameters(remove_duplicate=False)
    before = {in_base(name): weight.detach().clone() for name, weight in weights if in_base(name) in saved}
    known = text_config(module.config).vocab_size
    wrapper = adapter.put_on(module, base)
    active = wrapper.active_adapter
    parts: list[Part] = []
    for name, layer in module.named_modules():
        if active in getattr(layer, "lora_A", ()) or active in getattr(layer, "lora_embedding_A", ()):
            label = (
                f"{name.replace('.base_layer', '')}.{layer.parameter_name}"
                if hasattr(layer, "parameter_name")
                else name
            )
            parts.append(LowRank(label, layer, active, known))
        elif (rows := getattr(layer, "trainable_tokens_delta", {})) and not layer.tied_adapter:
            tokens, after = torch.tensor(layer.token_indices[active]), rows[active].detach().clone()
            was = layer.get_base_layer().weight.detach()[tokens].to(after)
            parts.append(
                Dense(name, rows[active], torch.where((tokens < known)[:, None].to(was.device), was, after), after)
            )

    def was_before(name: str) -> Tensor | None:
        if ".lora_B." in name and name.endswith(".bias"):
            return torch.zeros_like(module.get_parameter(name))
        return before.get(in_base(name))

    parts += _dense_parts(module, was_before, lambda _, weight: weight.detach().clone())
    return WeightChange(module, parts, adapter, wrapper)


def _dense_parts(
    module: Any, before_of: Callable[[str], Tensor | None], after_of: Callable[[str, Tensor], Tensor]
) -> list[Part]:
    """Return a part for each weight that differs. The rows of new tokens have no base, so they stay as they are."""
    parts: dict[int, Part] = {}
    for name, weight in module.named_parameters(remove_duplicate=False):
        before = before_of(name)
        if before is None:
            continue
        after = after_of(name, weight)
        if before.shape != after.shape:
            before = torch.cat([before[: len(after)].to(after), after[len(before) :]])
        if torch.equal(before, after):
            continue
        owner = module.get_submodule(name.rpartition(".")[0])
        layer = _multiplying(owner, module.get_output_embeddings()) if weight.ndim == 2 else None
        if layer is not None or id(weight) not in parts:  # a tied table counts as the unembedding
            label = name.removesuffix(".weight").replace(".modules_to_save.default", "")
            parts[id(weight)] = Dense(label, weight, before, after, layer, isinstance(owner, Conv1D))
    return list(parts.values())


def _multiplying(owner: nn.Module, unembedding: nn.Module) -> nn.Module | None:
    """Return the module that is given a matrix's input. peft may keep the unembedding inside a wrapper."""
    if not isinstance(owner, nn.Linear | Conv1D):
        return None
    inside: Iterable[nn.Module] = unembedding.modules()
    return unembedding if owner in inside else owner
