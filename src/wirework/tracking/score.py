"""The score and the metric under which a training run is measured."""

from wirework.engine.metrics import Metric
from wirework.engine.score import Score
from wirework.errors import InputError, option, warn
from wirework.runtime.run_folder import RunFolder
from wirework.store.run import read_run

MANY_STEPS = 50
"""More than EAP-IG ever needs, and so probably meant as steps of training."""


def score_of_run(folder: RunFolder, method: str | None, steps: int | None) -> Score:
    """Return the score that was asked for. A run keeps the one that it began with, so that no curve mixes two."""
    return folder.processes.on_main(lambda: _score(folder, method, steps))


def _score(folder: RunFolder, method: str | None, steps: int | None) -> Score:
    asked = Score.of(method, steps)
    if asked.ig_steps > MANY_STEPS:
        warn(
            f"Every reading will take {asked.steps:,} passes: "
            f"{option('steps')} counts those of EAP-IG, not of training."
        )
    if folder.path is None or not (folder.path / "run.json").exists():
        return asked
    job, settings = read_run(folder.path)
    if job != folder.job:  # the folder is refused as it is opened
        return asked
    held = Score.recorded(settings)
    if method not in (None, held.method) or steps not in (None, held.steps):
        raise InputError(
            f"{folder.path} holds a run scored by {held}, and cannot go on under {asked}. "
            "Leave the method and its steps out, or give another folder."
        )
    return held


def require_loss(metric: Metric) -> None:
    """Refuse a metric that cannot show a model getting worse."""
    if metric.name == "kl":
        raise InputError(
            "Training cannot be watched with kl: a model's divergence from its own output is zero at every step. "
            "Use nll, logit-diff, prob-diff or choice."
        )
