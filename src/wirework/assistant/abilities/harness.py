"""Tasks of lm-evaluation-harness as abilities, with the harness's own prompts, filters and metrics."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real
from random import Random
from typing import Any

import numpy as np

from wirework.assistant.abilities.ability import Ability, ask
from wirework.assistant.chat import Prompt, Reply
from wirework.errors import InputError, option
from wirework.model.foreign import filters_of
from wirework.runtime.failures import cause_of

PREFIX = "lm-eval:"
TOKENS = 256


def harness_tasks(names: str | os.PathLike[str] | Sequence[str]) -> list[Ability]:
    """Return an ability for each task that these names or YAML files stand for."""
    given = [os.fspath(names)] if isinstance(names, str | os.PathLike) else list(map(os.fspath, names))
    if not given:
        return []
    try:
        from lm_eval.tasks import TaskManager
    except ImportError:
        raise InputError(f"{option('lm_eval')} needs lm-evaluation-harness. Install the extra `lm-eval`.") from None
    try:
        tasks = TaskManager(include_defaults=not all(map(os.path.isfile, given))).load(given)["tasks"]
    except Exception as error:  # a task is a program, which may download its rows
        raise InputError(f"lm-evaluation-harness cannot load {', '.join(given)} ({cause_of(error)}).") from error
    return [_ability_of(name, one) for name, one in tasks.items()]


def _ability_of(name: str, task: Any) -> Ability:
    if task.OUTPUT_TYPE != "generate_until":
        raise InputError(
            f"The task {name} is scored by likelihood, and not by its replies. Take a generative one, such as gsm8k or "
            f"ifeval, or give its rows as a {option('probes')}."
        )
    if getattr(task, "UNSAFE_CODE", False):
        raise InputError(f"The task {name} runs the code that a model writes, which wirework never does.")
    docs, settings = task.eval_docs, task.config.generation_kwargs or {}

    def prompts(random: Random) -> Iterator[Prompt]:
        task.set_fewshot_seed(0)
        for place in random.sample(range(len(docs)), len(docs)):
            text = task.fewshot_context(docs[place], task.config.num_fewshot or 0)
            yield replace(ask(text, doc=place), where=f"{name}, row {place + 1}")

    def grade(prompt: Prompt, reply: Reply) -> str | None:
        """A reply is right if the task's first metric gives it full marks, after any of the task's filters."""
        text = reply.text
        for stop in filter(None, settings.get("until", ())):
            text = text.partition(stop)[0]
        doc = docs[prompt.expected["doc"]]
        for answer in _filtered(task, doc, text):
            score = next(iter(task.process_results(doc, [answer]).values()))
            if not isinstance(score, Real | np.bool_):
                raise InputError(f"The task {name} has no score for a single reply, so it cannot be tested in pairs.")
            if float(score) >= 1:
                return None
        return "wrong answer"

    return Ability(PREFIX + name, f"does {name}", prompts, grade, tokens=settings.get("max_gen_toks", TOKENS))


def _filtered(task: Any, doc: Any, text: str) -> list[Any]:
    from lm_eval.api.instance import Instance

    instance = Instance("generate_until", doc, (), 0, resps=[text])
    for ensemble in filters_of(task):
        ensemble.apply([instance])
    return list(instance.filtered_resps.values())
