"""An experiment's settings, from a TOML file or a preset. A wrong one is refused before anything loads."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from wirework.data.toml import read_toml
from wirework.errors import choose
from wirework.inputs.config import Count, S, Section, validated

PRESETS = Path(__file__).with_name("presets")

Config = str | os.PathLike[str] | Mapping[str, Any]
"""A TOML file, a preset's name, or the same tables as a dict."""


class Lora(Section):
    """The `[training.lora]` table."""

    rank: Count = 8
    alpha: float = Field(default=16, gt=0)
    dropout: float = Field(default=0, ge=0, lt=1)
    modules: list[str] | None = None
    """Every linear layer but the unembedding, unless given."""


class Training(Section):
    """The `[training]` table. The optimiser is AdamW."""

    steps: Count | None = None
    """If given, it takes the place of `epochs`."""
    epochs: float = Field(default=1, gt=0)
    batch_size: Count = 8
    """Rows in a batch of each process."""
    whole_batches: bool = False
    """Skip the short batch that ends an epoch, whose gradient is noisier. The rows are reshuffled each epoch."""
    accumulation: Count = 1
    learning_rate: float = Field(default=5e-5, gt=0)
    schedule: Literal["constant", "linear", "cosine"] = "linear"
    warmup_steps: int = Field(default=0, ge=0)
    weight_decay: float = Field(default=0.01, ge=0)
    decay_norms: bool = False
    """Decay norms' gains and biases too, as a plain `torch.optim.AdamW` does and a Trainer does not."""
    beta2: float = Field(default=0.999, gt=0, lt=1)
    max_grad_norm: float = Field(default=1, ge=0)
    """Zero turns clipping off."""
    bf16: bool = False
    gradient_checkpointing: bool = False
    save_every: Count = 500
    keep_checkpoints: bool = False
    report_to: list[str] = Field(default_factory=list)
    lora: Lora | None = None

    @field_validator("report_to")
    @classmethod
    def _are_installed(cls, names: list[str]) -> list[str]:
        for name in names:
            from transformers.integrations import integration_utils as reporters  # slow, and seldom needed

            choose(reporters.INTEGRATION_TO_CALLBACK, name, "reporter")
            if name not in reporters.get_available_reporting_integrations():
                raise ValueError(f"{name} is not installed. Install it, or leave it out.")
        return names


def presets() -> dict[str, Path]:
    """Return every preset's file, by `job/name`."""
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(PRESETS.glob("*/*.toml"))}


def find_preset(name: str) -> Path:
    """Return a preset's file, by `job/name` or by the name alone. A name that two jobs share means grok's."""
    files = presets()
    grok_last = sorted(files.values(), key=lambda file: file.parent.name == "grok")
    return choose({file.stem: file for file in grok_last} | files, name, "preset")


def read_config(source: Config, job: str, schema: type[S], changes: Mapping[str, Any] | None = None) -> S:
    """Return a job's checked config, with `changes` in the place of its keys. Dots reach into tables."""
    name = "The config"
    folder = None
    if isinstance(source, Mapping):
        tables = dict(source)
    else:
        name = os.fspath(source)
        path = _config_file(name, job)
        tables = read_toml(path)
        if not path.is_relative_to(PRESETS):
            folder = path.parent
    for key, value in (changes or {}).items():
        tables = _changed(tables, key.split("."), value)
    return validated(tables, schema, name, folder)


def _changed(table: Any, path: list[str], value: Any) -> Any:
    """Return a copy of the table with the value at this path."""
    if not path:
        return value
    own = dict(table) if isinstance(table, Mapping) else {}
    return own | {path[0]: _changed(own.get(path[0]), path[1:], value)}


def _config_file(name: str, job: str) -> Path:
    own = {file.stem: file for file in presets().values() if file.parent.name == job}
    if os.path.isfile(name) or name.lower().endswith(".toml"):  # noqa: PTH113 - Path's own raises on an overlong name
        return Path(name)
    return choose(own, name.removeprefix(f"{job}/"), "config file or preset")
