"""Train a model and watch for grokking."""

from collections.abc import Mapping
from typing import Any

from wirework.api.runs import run_folder
from wirework.assistant.monitor.history import History
from wirework.errors import InputError, option, spelt_as_keys
from wirework.inputs.declared import PathLike, ScoreName
from wirework.inputs.options import Options
from wirework.papers.config import Config, read_config
from wirework.papers.grok_config import Grok
from wirework.papers.grokking import run_grok
from wirework.runtime.devices import choose_device

KEYS = {
    "by": "monitor.by",
    "batch_tokens": "monitor.batch_tokens",
    "columns": "data.columns",
    "max_tokens": "data.max_tokens",
    "chat": "data.chat",
}
"""The options of other jobs that are keys of the config here."""


def grok(
    config: Config,
    *,
    out: PathLike,
    changes: Mapping[str, Any] | None = None,
    seed: int | None = None,
    method: ScoreName | None = None,
    steps: int | None = None,
    encoding: str | None = None,
    tokenizer: Any = None,
    device: str | None = None,
    progress: bool = True,
) -> History:
    """Train a model, and watch its accuracy and stability for grokking. A stopped run resumes.

    Args:
        config: A TOML file, a preset (`modular`, `word-problems` or `paper`), or a dict of the same tables.
        out: The folder for the milestones, the checkpoints and the page.
        changes: Keys of the config to replace, as in `{"training.weight_decay": 0}`.
        seed: It replaces the config's `seed`.
        method: How edges are scored: `eap-ig`, the default, or `eap`. A resumed run keeps its own.
        steps: The steps of EAP-IG, two by default. The steps of training are `training.steps`.
        encoding: That of the config's files of data, if it is not UTF-8.
        tokenizer: A tokenizer, or its name or folder, for a pretrained model that has none.
        device: Where to train. By default it is the best device.
        progress: Whether to show progress bars.

    Returns:
        A `History` of the probes `train` and `validation`.

    Example:
        >>> short = {"data.modulus": 11, "training.steps": 2, "training.batch_size": 16}
        >>> history = ww.grok("modular", out="runs/modular", changes=short)
        >>> [milestone.step for milestone in history.milestones]
        [0, 2]
    """
    named = {"seed": seed, "monitor.method": method, "monitor.steps": steps}
    changes = {**(changes or {}), **{key: value for key, value in named.items() if value is not None}}
    settings = read_config(config, "grok", Grok, changes)
    if tokenizer is not None and not settings.model.name:
        raise InputError(
            f"A new model gets a tokenizer made from its data. Give {option('tokenizer')} only with model.name."
        )
    options = Options.of({"encoding": encoding, "device": device, "tokenizer": tokenizer, "progress": progress})
    with options.running() as runtime, spelt_as_keys(KEYS):
        choose_device(device)
        return run_grok(settings, run_folder("grok", out, runtime), options, runtime)
