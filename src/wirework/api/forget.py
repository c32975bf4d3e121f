"""Fine-tune through tasks in turn, and measure what is forgotten."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from wirework.api.runs import run_folder
from wirework.defences import STRATEGIES, StrategyName
from wirework.errors import choose, spelt_as_keys
from wirework.experiments.config import Config, read_config
from wirework.experiments.forgetting.experiment import run_plan
from wirework.experiments.forgetting.plan import Plan
from wirework.experiments.forgetting.result import Forgetting
from wirework.inputs.declared import MachineOptions, PathLike, ScoreName
from wirework.inputs.options import Options
from wirework.model.load import DTYPES
from wirework.runtime.devices import choose_device

OPTIONS = dict.fromkeys(MachineOptions.__annotations__)
KEYS = {"by": "tasks.by", "columns": "tasks.columns", "max_tokens": "max_tokens", "chat": "chat"}
"""The options of other jobs that are keys of the config here."""


def forget(
    config: Config,
    *,
    out: PathLike,
    strategies: StrategyName | Sequence[StrategyName] | None = None,
    seeds: Sequence[int] | None = None,
    changes: Mapping[str, Any] | None = None,
    method: ScoreName | None = None,
    steps: int | None = None,
    **options: Unpack[MachineOptions],
) -> Forgetting:
    """Run a TOML file, a preset or a dict of the same tables, for each strategy and seed. A stopped run resumes.

    `strategies` may be `all`. `changes` replace the config's keys, as in `{"reverse": True}`.
    `method` and `steps` say how edges are scored, for the readings and for the strategies that use circuits.
    """
    for name in options:
        choose(OPTIONS, name, "option")
    common, changes = Options.of(options), dict(changes or {})
    choose(DTYPES, common.dtype or "float32", "dtype")
    choose_device(common.runtime.device)
    if strategies is not None:
        names = [strategies] if isinstance(strategies, str) else list(strategies)
        changes["strategies"] = list(STRATEGIES) if "all" in names else names
    if seeds is not None:
        changes["seeds"] = list(seeds)
    if method is not None:
        changes["measure.method"] = method
    if steps is not None:
        changes["measure.steps"] = steps
    plan = read_config(config, "forget", Plan, changes, Path(out))
    with common.running() as runtime, spelt_as_keys(KEYS):
        return run_plan(plan, run_folder("forget", out, runtime), common, runtime)
