"""Train a model and watch for grokking."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wirework.api.live_page import LivePage
from wirework.api.stored import PathLike
from wirework.engine.options import Options
from wirework.engine.team import Team
from wirework.errors import InputError
from wirework.model.load import choose_device
from wirework.progress import bars
from wirework.training.config import Config, read_config
from wirework.training.grok_config import Grok
from wirework.training.grokking import run_grok
from wirework.training.history import History


def grok(
    config: Config,
    *,
    out: PathLike,
    changes: Mapping[str, Any] | None = None,
    seed: int | None = None,
    method: str | None = None,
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
    options = Options.of({"device": device, "tokenizer": tokenizer})
    team = Team.launched(device)
    choose_device(device)
    with bars(progress and team.leads) as shown:
        return run_grok(settings, Path(out), options, team, shown, LivePage())
