"""Fine-tune through tasks in turn, and measure what is forgotten."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from wirework.api.runs import run_folder
from wirework.errors import choose, spelt_as_keys
from wirework.inputs.declared import MachineOptions, PathLike, ScoreName
from wirework.inputs.options import Options
from wirework.model.precision import DTYPES
from wirework.papers.config import Config, read_config
from wirework.papers.forgetting.experiment import run_plan
from wirework.papers.forgetting.plan import Plan
from wirework.papers.forgetting.result import Forgetting
from wirework.papers.forgetting.strategies import STRATEGIES, StrategyName
from wirework.runtime.devices import choose_device

OPTIONS = dict.fromkeys(MachineOptions.__annotations__)
KEYS = {
    "by": "tasks.by",
    "columns": "tasks.columns",
    "max_tokens": "max_tokens",
    "chat": "chat",
    "share": "defence.share",
    "shots": "defence.shots",
}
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
    encoding: str | None = None,
    **options: Unpack[MachineOptions],
) -> Forgetting:
    """Fine-tune through tasks in turn, under each strategy and seed, and measure what is forgotten.

    A stopped run resumes, and a finished one can be given more seeds.

    Args:
        config: A TOML file, a preset (`quick`, `real`, `lost-skills`, `held-vector`, `benchmarks` or `paper`), or a
            dict of the same tables.
        out: The folder for the milestones, the result and its page.
        strategies: The defences to compare, or `all`. They replace the config's.
        seeds: The seeds to run. They replace the config's.
        changes: Keys of the config to replace, as in `{"reverse": True, "defence.buffer": 64}`.
        method: How edges are scored, for the measurements and for the strategies that use circuits: `eap-ig`, the
            default, or `eap`. A resumed run keeps its own.
        steps: The steps of EAP-IG, two by default. The steps of training are `training.steps`.
        encoding: That of the tasks' files, if it is not UTF-8.
        **options: How the model is loaded and run, such as `device` and `dtype`.

    Returns:
        A `Forgetting`, which compares the strategies and judges the paper's claims on this run.

    Example:
        >>> tasks = [{"name": name, "data": f"toy:{name}", "rows": 16, "test_rows": 12} for name in ("first", "last")]
        >>> config = {"model": {"name": model}, "tasks": tasks, "training": {"steps": 1}, "measure": {"every": 0}}
        >>> result = ww.forget(config, out="runs/two-tasks", changes={"defence": {"shots": 2, "heads": 2}})
        >>> list(result.accuracy["none"][-1])
        ['first', 'last']
        >>> learned, final = result.circuits("first")
    """
    for name in options:
        choose(OPTIONS, name, "option")
    common = Options.of({**options, "encoding": encoding})
    choose(DTYPES, common.dtype or "float32", "dtype")
    choose_device(common.runtime.device)
    changes = dict(changes or {})
    if strategies is not None:
        names = [strategies] if isinstance(strategies, str) else list(strategies)
        changes["strategies"] = list(STRATEGIES) if "all" in names else names
    if seeds is not None:
        changes["seeds"] = list(seeds)
    if method is not None:
        changes["measure.method"] = method
    if steps is not None:
        changes["measure.steps"] = steps
    plan = read_config(config, "forget", Plan, changes)
    with common.running() as runtime, spelt_as_keys(KEYS):
        return run_plan(plan, run_folder("forget", out, runtime), common, runtime)
