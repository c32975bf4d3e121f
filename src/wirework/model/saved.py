"""A model or an adapter as it was saved: in a folder, or on the hub."""

import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from safetensors import SafetensorError, safe_open
from transformers.utils.peft_utils import find_adapter_config_file

from wirework.errors import InputError

ADAPTER = "adapter_config.json"
HUB_NAME = r"\w[\w.-]*(/[\w.-]+)?(@.+)?"
MLX_WEIGHTS = "adapters.safetensors"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", MLX_WEIGHTS)
MODEL_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
GENERATION = "generation_config.json"
TRAINING_ARGUMENTS = "training_args.bin"
CARD = "README.md"
_JSON_FILES = ("*config.json", "*.index.json", "tokenizer.json", "vocab.json")


@dataclass(frozen=True)
class Saved(os.PathLike[str]):
    name: str
    """A folder, or a hub name with an optional `@revision`."""
    base: str | None = None
    """The model that it was tuned from, if the user gave one."""
    tokenizer: str | None = None
    """Where its tokenizer is, if the user gave one."""
    quantisation: str | None = None
    """For an adapter's base, the settings of bitsandbytes that it is quantised with as it loads, as JSON."""

    @classmethod
    def of(cls, source: str | os.PathLike[str]) -> "Saved":
        return source if isinstance(source, Saved) else cls(os.fspath(source))

    def __fspath__(self) -> str:
        return self.name

    def location(self, weights: bool = True) -> str:
        """Return what to hand to `transformers`, which fetches a plain hub model by itself."""
        if self.adapter_folder:
            return str(self.adapter_folder)
        if "@" in self.name:
            return str(fetch(self.name, weights))
        return self.name

    @cached_property
    def adapter_folder(self) -> Path | None:
        """The folder, once fetched, if it holds an adapter."""
        if Path(self.name).is_dir() or "@" in self.name:
            found = (fetch(self.name, weights=False) / ADAPTER).exists()
        else:
            try:
                found = find_adapter_config_file(self.name) is not None
            except (OSError, ValueError):  # reading its config.json will say why
                found = False
        return fetch(self.name) if found else None

    @property
    def needs_base(self) -> bool:
        """Whether it is an adapter with no model's weights beside it."""
        return self.adapter_folder is not None and not has_model_weights(self.adapter_folder)

    @property
    def base_name(self) -> str | None:
        """The base that was given, or else the one that an adapter names."""
        if self.base or self.adapter_folder is None:
            return self.base
        stated = read_stated(self.adapter_folder / ADAPTER)
        name = stated.get("base_model_name_or_path") or stated.get("model")  # the second is mlx-lm's word
        revision = stated.get("revision")
        if not name or not isinstance(name, str):
            return None
        if revision in (None, "", "unsloth") or Path(name).is_dir():  # unsloth has written its own name there
            return name
        return f"{name}@{revision}"


def fetch(name: str, weights: bool = True) -> Path:
    """Return a folder as it is, or a hub revision's files."""
    if Path(name).is_dir():
        return Path(name)
    repository, _, revision = name.partition("@")

    def download(*patterns: str) -> Path:
        wanted = ["*.json", "*.txt", "*.model", "*.jinja", *patterns]
        found = huggingface_hub.snapshot_download(
            repository, revision=revision or None, allow_patterns=wanted, ignore_patterns="*/*"
        )
        return Path(found)

    try:
        if not weights:
            return download()
        folder = download("*.safetensors", TRAINING_ARGUMENTS, CARD)
        return folder if is_whole(folder) else download("pytorch_model*.bin", "adapter_model.bin")
    except (OSError, ValueError) as error:
        raise InputError(unserved(name, error)) from error


def weight_files(folder: Path, kinds: tuple[str, ...]) -> list[Path]:
    """Return the files of the first kind that is there. An index names shards, which may be still to come."""
    for name in kinds:
        if (folder / name).exists():
            return [folder / name]
        if shards := read_stated(folder / f"{name}.index.json").get("weight_map"):
            return [folder / shard for shard in sorted(set(shards.values()))]
    return []


def has_model_weights(folder: Path) -> bool:
    return (folder / "config.json").exists() and bool(weight_files(folder, MODEL_WEIGHTS))


def is_whole(folder: Path) -> bool:
    """Return whether a config and every weight are there, and no file that loading reads is cut off or unreadable."""
    try:
        parts = []
        if (folder / ADAPTER).exists():
            parts.append((ADAPTER, weight_files(folder, ADAPTER_WEIGHTS)))
        if not parts or has_model_weights(folder):
            parts.append(("config.json", weight_files(folder, MODEL_WEIGHTS)))
        if not all(read_stated(folder / config) and files and all(map(_opens, files)) for config, files in parts):
            return False
        return not damaged_files(folder)
    except OSError:
        return False


def damaged_files(folder: Path) -> list[Path]:
    """Return the settings and vocabularies that are no JSON. `transformers` passes over some of them in silence."""
    files = [path for pattern in _JSON_FILES for path in folder.glob(pattern) if not path.name.startswith(".")]
    return [path for path in files if not _is_json(path, path.stat().st_size, path.stat().st_mtime_ns)]


def read_stated(path: Path) -> dict[str, Any]:
    """Return a JSON file's fields, or none if it is absent or half-written."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def unserved(name: str, error: Exception) -> str:
    return (
        f"{name} is not a folder, and the hub did not serve it. Check its spelling and your connection; "
        f"if it is gated or private, run `hf auth login`. ({first_line(error)})"
    )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Say what to do next when the hub or a folder fails."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        cause = error.__cause__ or error
        detail = first_line(error)
        if isinstance(cause, GatedRepoError):
            message = f"{name} is gated. Accept its terms on huggingface.co, then run `hf auth login`."
        elif Path(name).exists():
            message = f"Cannot load the model in {name}: {detail}"
        elif not re.fullmatch(HUB_NAME, name):
            message = f"Cannot find the model {name!r}: it is not a folder, and cannot be a name on the hub."
        elif isinstance(cause, RepositoryNotFoundError):
            message = f"There is no model {name!r}, in a folder or on the hub. If it is private, run `hf auth login`."
        else:
            message = (
                f"Cannot find the model {name!r}: it is not a folder, and the hub did not serve it. "
                f"Check its spelling and your connection, or give a folder. ({detail})"
            )
        raise InputError(message) from error


@lru_cache(maxsize=4096)
def _is_json(path: Path, *_version: int) -> bool:
    """A vocabulary is slow to parse, and a run that is followed is listed every few seconds."""
    try:
        json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return True


def _opens(path: Path) -> bool:
    """A weight file's header states its length."""
    if path.suffix == ".bin":  # the older layout has no index at its end to look for
        return zipfile.is_zipfile(path)
    try:
        with safe_open(path, "numpy"):
            return True
    except (SafetensorError, OSError):
        return False
