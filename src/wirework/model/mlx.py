"""An adapter that mlx-lm saved, put into peft's terms."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from wirework.errors import InputError

HOW_TO_FUSE = "Fuse it with `mlx_lm.fuse --dequantize`, and give the folder which that saves."
_MATRICES = {"lora_a": "lora_A", "lora_b": "lora_B"}


def from_mlx(
    name: str, stated: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the config and the weights of the same LoRA. mlx adds `scale * x @ a @ b` to a layer's output."""
    settings = stated.get("lora_parameters")
    if not isinstance(settings, Mapping) or not {"rank", "scale"} <= settings.keys():
        raise InputError(f"{name} is an adapter of mlx-lm that does not state its rank and its scale. {HOW_TO_FUSE}")
    layers, weights = set(), {}
    for key, tensor in tensors.items():
        layer, _, matrix = key.rpartition(".")
        if matrix not in _MATRICES or tensor.ndim != 2 or "embed" in layer:
            raise InputError(
                f"{name} is an adapter of mlx-lm with more than LoRA on linear layers, such as {key}. {HOW_TO_FUSE}"
            )
        layers.add(layer)
        weights[f"base_model.model.{layer}.{_MATRICES[matrix]}.weight"] = tensor.T.contiguous()
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": stated.get("model"),
        "r": settings["rank"],
        "lora_alpha": settings["scale"] * settings["rank"],
        "target_modules": sorted(layers),
    }
    return config, weights
