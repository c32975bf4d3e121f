"""How an adapter's base was quantised in training, as far as the files beside the adapter show it.

peft's own config does not say. Axolotl saves the model's config, TRL's arguments hold what it loaded the model with,
and peft once wrote it into the model card.
"""

import ast
import json
import pickle
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wirework.errors import InputError
from wirework.model.saved import CARD, TRAINING_ARGUMENTS, Saved, read_stated

_DECISIVE = (
    "bnb_4bit_quant_type",
    "bnb_4bit_use_double_quant",
    "llm_int8_threshold",
    "llm_int8_skip_modules",
    "load_in_4bit",
    "load_in_8bit",
)
"""The settings of bitsandbytes that decide the weights' values. The precision of the products is wirework's choice."""
_IN_CARD = "The following `bitsandbytes` quantization config was used during training:"


def stated_in_training(folder: Path) -> Mapping[str, Any]:
    """Return the quantisation settings that lie beside an adapter, of any library. They are empty if there are none."""
    return (
        read_stated(folder / "config.json").get("quantization_config")
        or _in_arguments(folder / TRAINING_ARGUMENTS)
        or _in_card(folder / CARD)
    )


def quantisation_of(saved: Saved) -> str | None:
    """Return, as JSON, the settings of bitsandbytes that full weights are quantised with as this model loads."""
    if not (saved.adapter_folder and saved.needs_base):
        return saved.quantisation
    stated = stated_in_training(saved.adapter_folder)
    if not is_bitsandbytes(stated):
        return None
    public = {name.removeprefix("_"): value for name, value in stated.items()}
    return json.dumps({name: public[name] for name in _DECISIVE if public.get(name) is not None})


def as_card(quantisation: str) -> str:
    """Return a model card that states the settings from `quantisation_of`, as peft's once did."""
    return "\n".join([_IN_CARD, *(f"- {name}: {value}" for name, value in json.loads(quantisation).items())]) + "\n"


def is_bitsandbytes(stated: Mapping[str, Any]) -> bool:
    return any(stated.get(name) for name in ("load_in_4bit", "load_in_8bit", "_load_in_4bit", "_load_in_8bit"))


def require_bitsandbytes(name: str) -> None:
    if find_spec("bitsandbytes") is None:
        raise InputError(f"{name} runs on quantised weights. To load it, run: pip install 'wirework[qlora]'.")


class _Record(dict[str, Any]):
    """Stands in for every class and function that a pickle names. It keeps an object's fields, and does nothing."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)


class _FieldReader(pickle.Unpickler):
    """Reads a pickle's plain values. It imports nothing, so none of the pickle's code can run."""

    def find_class(self, module: str, name: str) -> type:
        return type("Record", (_Record,), {})

    def persistent_load(self, pid: Any) -> None:
        return None


def _in_arguments(path: Path) -> Mapping[str, Any]:
    if not path.exists():
        return {}
    try:
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                loading = _FieldReader(file).load().get("model_init_kwargs") or {}
        return dict(loading.get("quantization_config") or (loading if is_bitsandbytes(loading) else {}))
    except Exception as error:  # a damaged pickle may raise anything
        raise InputError(
            f"{path} is cut off or damaged, so it does not show whether the adapter's base was quantised. "
            "Copy it again, or delete it."
        ) from error


def _in_card(path: Path) -> Mapping[str, Any]:
    if not path.exists():
        return {}
    listing = path.read_text(encoding="utf-8", errors="replace").partition(_IN_CARD)[2].strip().partition("\n\n")[0]
    stated = {}
    for name, text in re.findall(r"^- (\w+): (.*)$", listing, re.MULTILINE):
        stated[name] = text.strip()
        with suppress(ValueError, SyntaxError):  # a word is written without quotes
            stated[name] = ast.literal_eval(text)
    return stated
