"""Write a changed model as the same kind of folder that its fine-tune was."""

import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wirework.model.adapters import plain_name, read_tensors
from wirework.model.change.rounding import rounded
from wirework.model.change.weight_change import WeightChange, write_tensors
from wirework.model.quantisation import as_card, quantisation_of
from wirework.model.saved import (
    ADAPTER,
    ADAPTER_WEIGHTS,
    CARD,
    GENERATION,
    MODEL_WEIGHTS,
    Saved,
    explained,
    fetch,
    read_stated,
    weight_files,
)
from wirework.store.atomic import write_json, write_text

CONFIGS = ("config.json", ADAPTER)
"""Without one of these no library takes a folder for a model, so they go in last."""


def save_model(change: WeightChange, tuned: Saved, tokenizer: Any, folder: Path) -> None:
    """Write the weights as they are set now, in the fine-tune's precision. The module is of no more use afterwards."""
    shutil.rmtree(folder, ignore_errors=True)
    with explained(str(folder)):
        if change.adapter:
            _save_adapter(change, tuned, folder)
        else:
            _save_whole(change, fetch(tuned.name), folder)
        tokenizer.save_pretrained(folder)
        for file in fetch(tuned.name).glob("*processor_config.json"):
            write_json(folder / file.name, _without_path(read_stated(file)))


def move_model(folder: Path, out: Path) -> None:
    """Move a saved model's files into a folder that holds others. No half of it is ever taken for a model."""
    with explained(str(out)):
        for file in sorted(folder.iterdir(), key=lambda file: file.name in CONFIGS):
            if file.is_dir():  # a tokenizer's further chat templates
                shutil.rmtree(out / file.name, ignore_errors=True)
            file.replace(out / file.name)


def _save_whole(change: WeightChange, tuned: Path, folder: Path) -> None:
    """Of a model that also sees or hears, only the text model was loaded. Its other parts are copied as they are."""
    stored = read_tensors(weight_files(tuned, MODEL_WEIGHTS))
    ((dtype, _),) = Counter(one.dtype for one in stored.values() if one.is_floating_point()).most_common(1)
    for weight in (weight for part in change.parts for weight in part.weights):
        weight.data = rounded(weight.data, dtype)
    change.module.to(dtype).save_pretrained(folder)
    stated = read_stated(tuned / "config.json")
    if stated.get("model_type") == change.module.config.model_type:
        return
    files = weight_files(folder, MODEL_WEIGHTS)
    written = {plain_name(name): tensor for name, tensor in read_tensors(files).items()}
    whole = {name: written.get(plain_name(name), tensor).clone() for name, tensor in stored.items()}
    for file in [*files, *folder.glob("*.index.json")]:
        file.unlink()
    write_tensors(folder / MODEL_WEIGHTS[0], whole)
    write_json(folder / "config.json", _without_path(stated))


def _without_path(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != "_name_or_path"}


def _save_adapter(change: WeightChange, tuned: Saved, folder: Path) -> None:
    adapter = change.adapter
    assert adapter is not None
    live = {plain_name(name): weight for name, weight in change.module.named_parameters(remove_duplicate=False)}
    changed = {id(weight) for part in change.parts for weight in part.weights}
    tensors = {}
    for key, tensor in adapter.tensors.items():  # under the names that it was saved with
        weight = live.get(plain_name(key))
        tensors[key] = (weight if weight is not None and id(weight) in changed else tensor).to(tensor.dtype, copy=True)
    write_tensors(folder / ADAPTER_WEIGHTS[0], tensors)
    for name in ("config.json", GENERATION):  # which the adapter was measured with
        if (adapter.folder / name).exists():
            write_json(folder / name, _without_path(read_stated(adapter.folder / name)))
    if quantisation := quantisation_of(tuned):
        write_text(folder / CARD, as_card(quantisation))
    write_json(folder / ADAPTER, adapter.stated | ({"base_model_name_or_path": tuned.base} if tuned.base else {}))
