"""Whether the full weights that lie beside an adapter already hold it, as torchtune's do."""

from collections import Counter
from pathlib import Path

import torch
from torch import Tensor

from wirework.errors import InputError, option
from wirework.model.adapters import Adapter, merge, plain_name, read_tensors
from wirework.model.configs import is_quantised
from wirework.model.pretrained import load_weights, read_config
from wirework.model.saved import ADAPTER, MODEL_WEIGHTS, Saved, fetch, weight_files

TOLERANCE = 0.1
"""Merged weights hold the adapter's change once, give or take this share of it."""


def adapter_to_apply(saved: Saved) -> Adapter | None:
    """Return the saved adapter, unless there is none or the weights beside it are seen to hold it."""
    if saved.adapter_folder is None:
        return None
    adapter = Adapter(saved.name, saved.adapter_folder)
    if saved.needs_base:
        return adapter
    if not saved.base_name:
        raise _undecided(saved, "it names no base to compare with")
    try:
        folder = fetch(saved.base_name)
    except InputError as error:
        raise _undecided(saved, f"its base, {saved.base_name}, cannot be found") from error
    own = _stored(saved.adapter_folder)
    if folder.resolve() == saved.adapter_folder.resolve() or _are_alike(adapter, own, _stored(folder)):
        return adapter
    ((dtype, _),) = Counter(one.dtype for one in own.values() if one.is_floating_point()).most_common(1)
    share = _share_held(adapter, saved, Saved(saved.base_name), dtype)
    if not abs(share - 1) <= TOLERANCE:
        raise _undecided(saved, f"they are neither the weights of {saved.base_name} nor those with the adapter added")
    return None


def _stored(folder: Path) -> dict[str, Tensor]:
    return {plain_name(key): tensor for key, tensor in read_tensors(weight_files(folder, MODEL_WEIGHTS)).items()}


def _are_alike(adapter: Adapter, own: dict[str, Tensor], base: dict[str, Tensor]) -> bool:
    """Return whether the layers that the adapter changes are the base's. No model has to be loaded for this."""
    layers = {plain_name(key).rpartition(".")[0] for key in adapter.tensors}
    compared = [key for key in own if key in base and key in layers]
    return bool(compared) and all(torch.equal(own[key], base[key].to(own[key].dtype)) for key in compared)


def _share_held(adapter: Adapter, saved: Saved, base: Saved, dtype: torch.dtype) -> float:
    """Return how much of the adapter's change the weights hold: 1 if it was merged, and 0 if it was not.

    This projects their difference from the base on that change, so a base that was rounded or quantised before the
    merge makes no difference.
    """
    own_config, base_config = read_config(saved), read_config(base)
    if is_quantised(own_config) or is_quantised(base_config):
        raise _undecided(saved, "quantised weights cannot be compared")
    module = load_weights(base, base_config, "cpu", dtype)
    before = {name: weight.data for name, weight in module.named_parameters(remove_duplicate=False)}
    merged = merge(adapter.put_on(module, base.name)).state_dict()
    own = load_weights(saved, own_config, "cpu", dtype).state_dict()
    held = whole = 0.0
    for name, start in before.items():
        if name in own and own[name].shape == merged[name].shape == start.shape:
            change = merged[name].float() - start
            held += (change * (own[name].float() - start)).sum().item()
            whole += change.square().sum().item()
    return held / whole if whole else 1.0  # an adapter that changes nothing is as good as merged


def _undecided(saved: Saved, cause: str) -> InputError:
    return InputError(
        f"{saved.name} holds full weights beside an adapter, and it cannot be told whether that is merged in: {cause}. "
        f"Give the model that the adapter was trained on with {option('base')}, or this same folder if it is not "
        f"merged. If it is merged, move {ADAPTER} out of the folder."
    )
