"""The most disk that a run takes at once."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from wirework.errors import InputError
from wirework.model.anatomy import HookedModel
from wirework.papers.forgetting.plan import Plan
from wirework.papers.forgetting.strategies import STRATEGIES
from wirework.papers.forgetting.tasks import MeasuredTask

SMALL_FILES = 5e6
"""The bytes of one strategy's records and tokenizers, and the page."""


def bytes_needed(plan: Plan, tasks: Sequence[MeasuredTask], model: HookedModel) -> int:
    """Return an upper estimate of the disk that the run takes at its peak."""
    graph, training = model.graph, plan.training
    weights = sum(weight.numel() for weight in model.trainable().values()) * model.exact_dtype.itemsize
    references = len(tasks) * 2 * plan.defence.prompts * len(graph.senders) * graph.width * 4
    copies = max(STRATEGIES[name](plan.defence).copies for name in plan.strategies)
    rows = max(len(task.train.pairs) for task in tasks)
    steps = training.steps or training.epochs * rows / (training.batch_size * training.accumulation)
    # A checkpoint has the weights and Adam's two moments. An old one, like an old state, goes once the new is whole.
    kept_checkpoints = steps // training.save_every + 1 if training.keep_checkpoints else 2
    checkpoints = 3 * weights * kept_checkpoints
    states = weights + references + 2 * ((1 + copies) * weights + references)
    milestones_per_task = steps // plan.measure.every + 2 if plan.measure.every else 0
    circuits = (len(tasks) ** 2 / 2 * milestones_per_task + 2 * len(tasks)) * (5 * graph.size + 4096)
    final_model = weights if plan.keep_models else 0
    runs = len(plan.strategies) * len(plan.seeds)
    return int(checkpoints + states + runs * (final_model + circuits + SMALL_FILES))


def require_room(folder: Path, needed: int) -> str:
    """Refuse a run that may not fit, or else say what it needs. What a stopped run has written counts toward it."""
    free = shutil.disk_usage(folder).free + sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    sentence = f"This run needs up to {_size(needed)} of disk, and {_size(free)} is free."
    if needed > free:
        raise InputError(f"{sentence} Make room, train with LoRA, or set keep_models = false.")
    return sentence


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
