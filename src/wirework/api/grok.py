"""Train a model and watch for grokking."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wirework.api.runs import run_folder
from wirework.errors import InputError
from wirework.experiments.config import Config, read_config
from wirework.experiments.grok_config import Grok
from wirework.experiments.grokking import run_grok
from wirework.inputs.declared import PathLike, ScoreName
from wirework.inputs.options import Options
from wirework.monitor.history import History
from wirework.runtime.devices import choose_device


def grok(
    config: Config,
    *,
    out: PathLike,
    changes: Mapping[str, Any] | None = None,
    seed: int | None = None,
    method: ScoreName | None = None,
    steps: int | None = None,
    tokenizer: Any = None,
    device: str | None = None,
    progress: bool = True,
) -> History:
    """Run a TOML file, a preset or a dict of the same tables. A stopped run resumes.

    `changes` replace its keys, as in `{"training.weight_decay": 0}`. `method` and `steps` say how edges are scored.
    """
    named = {"seed": seed, "monitor.method": method, "monitor.steps": steps}
    changes = {**(changes or {}), **{key: value for key, value in named.items() if value is not None}}
    settings = read_config(config, "grok", Grok, changes, Path(out))
    if tokenizer is not None and not settings.model.name:
        raise InputError("A new model gets a tokenizer made from its data. Give a tokenizer only with model.name.")
    options = Options.of({"device": device, "tokenizer": tokenizer, "progress": progress})
    with options.running() as runtime:
        choose_device(device)
        return run_grok(settings, run_folder("grok", out, runtime), options, runtime)
