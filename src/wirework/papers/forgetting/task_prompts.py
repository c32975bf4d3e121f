"""The in-context prompts from which a task's function vector is read."""

from copy import copy

from wirework.assistant.defence.train_task import TrainTask
from wirework.data.tokens import MAX_TOKENS
from wirework.errors import InputError, option
from wirework.papers.function_vectors.prompts import Prompts, in_context


def task_prompts(task: TrainTask, model_context: int, shots: int, count: int) -> Prompts:
    """Return `count` prompts of `shots` rows. Each row shown adds its allowance of tokens, up to MAX_TOKENS."""
    if len(task.pairs) <= shots:
        raise InputError(
            f"{task.name} has {len(task.pairs)} rows, too few for prompts of {shots} shots. Lower {option('shots')}."
        )
    encoder = copy(task.probe.encoder)
    encoder.max_tokens = max(min((shots + 1) * encoder.max_tokens, MAX_TOKENS, model_context), encoder.max_tokens)
    return in_context(encoder, task.probe.task.examples, shots, count, 0)
