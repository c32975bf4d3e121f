"""Fine-tune through tasks in turn, and measure what is forgotten."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wirework.api.stored import PathLike
from wirework.engine.options import Options
from wirework.errors import choose
from wirework.model.load import DTYPES, choose_device
from wirework.progress import bars
from wirework.store.run import PAGE
from wirework.training.config import Config, read_config
from wirework.training.defences import STRATEGIES
from wirework.training.forgetting.experiment import run_plan
from wirework.training.forgetting.plan import Plan
from wirework.training.forgetting.result import Forgetting

OPTIONS = dict.fromkeys(["batch_tokens", "device", "dtype", "family", "progress", "tokenizer"])


def forget(
    config: Config,
    *,
    out: PathLike,
    strategies: str | Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    changes: Mapping[str, Any] | None = None,
    method: str | None = None,
    steps: int | None = None,
    **options: Any,
) -> Forgetting:
    """Run a TOML file, a preset or a dict of the same tables, for each strategy and seed. A stopped run resumes.

    `strategies` may be `all`. `changes` replace the config's keys, as in `{"reverse": True}`.
    `method` and `steps` say how edges are scored, for the readings and for the strategies that use circuits.
    """
    for name in options:
        choose(OPTIONS, name, "option")
    common, changes = Options.of(options), dict(changes or {})
    choose(DTYPES, common.dtype or "float32", "dtype")
    choose_device(common.device)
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
    with bars(common.progress and common.team().leads) as progress:
        return run_plan(plan, Path(out), common, progress, _write_page)


def _write_page(result: Forgetting) -> None:
    from wirework.api.reports import report  # matplotlib is slow to import

    report(result, out=result.folder / PAGE)
