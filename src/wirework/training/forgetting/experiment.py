"""From a plan to its result: read the tasks, hold the folder, and run the course for each seed."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from wirework.engine.options import Options
from wirework.engine.probe import identity
from wirework.errors import WireworkWarning, warn
from wirework.model.families import family_of
from wirework.model.load import DTYPES, Source, choose_device, load_config
from wirework.model.model import Model, graph_of
from wirework.progress import Progress
from wirework.store.run import open_run, require_free
from wirework.training.defences.lesson import Lesson, default_lessons
from wirework.training.earlier import comparable
from wirework.training.forgetting.course import Split, Subject, split
from wirework.training.forgetting.disk import bytes_needed, require_room
from wirework.training.forgetting.plan import Plan
from wirework.training.forgetting.result import Forgetting, write_forgetting
from wirework.training.forgetting.scores import Run
from wirework.training.forgetting.sequence import Course
from wirework.training.score import Score
from wirework.training.scratch import new_llama, new_tokenizer
from wirework.training.trainer import with_lora
from wirework.vectors.extract import require_heads

JOB = "forget"


def run_plan(
    plan: Plan, folder: Path, options: Options, progress: Progress, publish: Callable[[Forgetting], object]
) -> Forgetting:
    team = options.team()
    plan = plan.scored_by(team.lead(lambda: Score.for_run(folder, plan.measure.method, plan.measure.steps)))
    splits = split(plan.tasks_in_order, plan.data, plan.limit)
    options = replace(options, bos=plan.bos, chat=plan.chat, max_tokens=plan.max_tokens)
    if not plan.model.name:
        rows = [row for one in splits for row in one.train.examples]
        options = replace(options, tokenizer=new_tokenizer([rows], whole_numbers=True))
    source = _source(plan, options, 0)
    config = load_config(source, options.family)
    require_heads(graph_of(config, options.family or family_of(config.model_type)), plan.defence.heads)
    with _quietly():
        numbers = count(1)
        subjects = [_subject(one, 0 if one.plan.known else next(numbers), source, plan, options) for one in splits]
    notes = [note for one in splits for note in one.notes]
    notes += [note for one in subjects for note in one.lesson.notes]
    settings = _settings(plan, splits) | _fingerprints(subjects)
    team.lead(lambda: require_free(folder, JOB, comparable(folder, settings)))

    module, model, weights = _fresh(plan, options, plan.seeds[0])
    settings |= weights
    if plan.protect:
        lessons, blanks = default_lessons(model, options := replace(options, tokenizer=model.tokenizer))
        notes += blanks
        with _quietly():
            protected = [Subject.of(*own, 0, None, module, plan, options) for own in lessons]
        subjects = [one for one in protected if one.name not in {task.name for task in subjects}] + subjects
    learned = {subject.name: subject.learned for subject in subjects}
    runs: dict[str, list[Run]] = {name: [] for name in plan.strategies}
    with ExitStack() as held:
        team.lead(lambda: held.enter_context(open_run(folder, JOB, comparable(folder, settings))))
        room = team.lead(lambda: require_room(folder, bytes_needed(plan, subjects, model)))
        for note in [*notes, room] if team.leads else ():
            warn(note)
        for seed in plan.seeds:
            if seed != plan.seeds[0]:
                del module, model
                module, model, _ = _fresh(plan, options, seed)
            course = Course(
                plan, subjects, module, model, seed, folder / f"seed-{seed}", team, options.batch_tokens, progress
            )
            for name, milestones in course.run().items():
                runs[name].append(Run(name, seed, milestones, learned))
                notes += [f"{name}, seed {seed}: {note}" for one in milestones for note in one["notes"]]
            del course
        versions = {name: version(name) for name in ("wirework", "torch", "transformers")}
        made = {
            **settings,
            "model": plan.model.name or "a small Llama from scratch",
            "seeds": plan.seeds,
            "processes": team.size,
        }
        result = Forgetting(runs, folder, {**made, "notes": notes, "versions": versions})
        team.lead(lambda: write_forgetting(result))
        team.lead(lambda: publish(result))
    return result


def _source(plan: Plan, options: Options, seed: int) -> Source:
    if (table := plan.model).name:
        return table.name
    shape = (table.layers, table.width, table.heads, table.mlp_width, table.init_scale)
    return new_llama(len(options.tokenizer), *shape, seed)


def _fresh(plan: Plan, options: Options, seed: int) -> tuple[Any, Model, dict[str, str]]:
    """The module to train, the same as the engine reads it, and what no seed changes of its weights."""
    source: Any = _source(plan, options, seed)
    if not plan.model.name:
        source.to(choose_device(options.device), DTYPES[options.dtype or "float32"])
        options = replace(options, device=None, dtype=None)
    base = options.model(source, merged=True)
    weights = identity(base) if plan.model.name else {"dtype": identity(base)["dtype"]}
    module = with_lora(base.module, plan.training.lora, seed)
    return module, Model(base.module, base.tokenizer, base.name, base.family), weights  # LoRA has replaced its layers


def _subject(one: Split, number: int, source: Source, plan: Plan, options: Options) -> Subject:
    options = replace(options, max_tokens=one.plan.max_tokens or options.max_tokens)
    lesson = Lesson.of(one.plan.title, source, one.train, options, ended=not one.plan.known)
    return Subject.of(lesson, one.test, number, one.plan.by, source, plan, options)


def _settings(plan: Plan, splits: list[Split]) -> dict[str, Any]:
    """Tasks count by their rows, so a run resumes after its data has moved. Seeds may be added."""
    tasks = {
        one.plan.title: {
            "rows": len(one.train.examples),
            "test_rows": len(one.test.examples),
            "by": one.plan.by,
            "max_tokens": one.plan.max_tokens,
            "fingerprint": one.train.fingerprint[:8] + one.test.fingerprint[:8],
            "known": one.plan.known,
        }
        for one in splits
    }
    shape = {} if plan.model.name else {"shape": plan.model.model_dump(exclude={"name"})}
    rest = plan.model_dump(exclude={"model", "tasks", "data", "seeds"})
    return {"model": plan.model.name, **shape, "order": list(tasks), "tasks": tasks, **rest, **plan.score.settings}


def _fingerprints(subjects: list[Subject]) -> dict[str, str]:
    """Hashes that change with the column that rows are grouped by, and with the tokenizer or chat template."""
    found = {
        "subtask_fingerprint": [[(pair.row, pair.subtask) for pair in one.probe.pairs] for one in subjects],
        "token_fingerprint": [one.lesson.probe.settings["token_fingerprint"] for one in subjects],
    }
    return {name: hashlib.sha256(repr(value).encode()).hexdigest()[:16] for name, value in found.items()}


@contextmanager
def _quietly() -> Iterator[None]:
    """Every task would say twice that its rows borrow their counterfactuals."""
    with warnings.catch_warnings(action="ignore", category=WireworkWarning):
        yield
