"""From a plan to its result: read the tasks, hold the folder, and run the course for each seed."""

from dataclasses import replace
from itertools import count
from typing import Any

from wirework.defences.train_task import TrainTask, default_tasks
from wirework.experiments.forgetting.disk import bytes_needed, require_room
from wirework.experiments.forgetting.plan import Plan
from wirework.experiments.forgetting.result import Forgetting, write_forgetting
from wirework.experiments.forgetting.scores import Run
from wirework.experiments.forgetting.sequence import TaskSequence
from wirework.experiments.forgetting.tasks import MeasuredTask, Split, split
from wirework.experiments.scratch import new_llama, new_tokenizer
from wirework.experiments.trainer import with_lora
from wirework.inputs.options import Options
from wirework.inputs.probe import short_hash, versions
from wirework.model.anatomy import HookedModel, graph_of
from wirework.model.families import family_of
from wirework.model.load import DTYPES, Source, load_config
from wirework.monitor.score import score_of_run
from wirework.runtime.devices import choose_device
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import Runtime
from wirework.vectors.extract import require_heads


def run_plan(plan: Plan, folder: RunFolder, options: Options, runtime: Runtime) -> Forgetting:
    path, processes = folder.path, runtime.processes
    assert path is not None
    plan = plan.scored_by(score_of_run(folder, plan.measure.method, plan.measure.steps))
    splits = split(plan.tasks_in_order, plan.data, plan.limit)
    options = replace(options, bos=plan.bos, chat=plan.chat, max_tokens=plan.max_tokens)
    if not plan.model.name:
        rows = [row for one in splits for row in one.train.examples]
        options = replace(options, tokenizer=new_tokenizer([rows], whole_numbers=True))
    source = _source(plan, options, 0)
    config = load_config(source, options.family)
    require_heads(graph_of(config, options.family or family_of(config.model_type)), plan.defence.heads)
    numbers = count(1)
    subjects = [_subject(one, 0 if one.plan.known else next(numbers), source, plan, options) for one in splits]
    notes = [note for one in splits for note in one.notes]
    notes += [note for one in subjects for note in one.train.notes]
    settings = _settings(plan, splits) | _fingerprints(subjects)
    folder.check(settings)

    module, model, weights = _fresh(plan, options, plan.seeds[0])
    settings |= weights
    if plan.protect:
        options = replace(options, tokenizer=model.tokenizer)
        built_in, blanks = default_tasks(model, options)
        notes += blanks
        protected = [MeasuredTask.of(*own, 0, None, module, plan, options) for own in built_in]
        subjects = [one for one in protected if one.name not in {task.name for task in subjects}] + subjects
    learned = {subject.name: subject.learned for subject in subjects}
    runs: dict[str, list[Run]] = {name: [] for name in plan.strategies}
    with folder.held(settings):
        room = processes.on_main(lambda: require_room(path, bytes_needed(plan, subjects, model)))
        runtime.announce([*notes, room])
        for seed in plan.seeds:
            if seed != plan.seeds[0]:
                del module, model
                module, model, _ = _fresh(plan, options, seed)
            sequence = TaskSequence(plan, subjects, module, model, seed, path / f"seed-{seed}", runtime)
            for name, milestones in sequence.run().items():
                runs[name].append(Run(name, seed, milestones, learned))
                notes += [f"{name}, seed {seed}: {note}" for one in milestones for note in one["notes"]]
            del sequence
        made = {
            **settings,
            "model": plan.model.name or "a small Llama from scratch",
            "seeds": plan.seeds,
            "processes": processes.size,
        }
        result = Forgetting(runs, path, {**made, "notes": notes, "versions": versions()})
        folder.finish(result, write_forgetting)
    return result


def _source(plan: Plan, options: Options, seed: int) -> Source:
    if (table := plan.model).name:
        return table.name
    shape = (table.layers, table.width, table.heads, table.mlp_width, table.init_scale)
    return new_llama(len(options.tokenizer), *shape, seed)


def _fresh(plan: Plan, options: Options, seed: int) -> tuple[Any, HookedModel, dict[str, str]]:
    """The module to train, the same as the engine reads it, and what no seed changes of its weights."""
    source: Any = _source(plan, options, seed)
    if not plan.model.name:
        source.to(choose_device(options.runtime.device), DTYPES[options.dtype or "float32"])
        options = options.for_loaded()
    base = options.model(source, merged=True)
    weights = base.identity() if plan.model.name else {"dtype": base.identity()["dtype"]}
    module = with_lora(base.module, plan.training.lora, seed)
    return (
        module,
        HookedModel(base.module, base.tokenizer, base.name, base.family),
        weights,
    )  # LoRA has replaced its layers


def _subject(one: Split, number: int, source: Source, plan: Plan, options: Options) -> MeasuredTask:
    options = replace(options, max_tokens=one.plan.max_tokens or options.max_tokens)
    train = TrainTask.of(one.plan.title, source, one.train, options, ended=not one.plan.known)
    return MeasuredTask.of(train, one.test, number, one.plan.by, source, plan, options)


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


def _fingerprints(subjects: list[MeasuredTask]) -> dict[str, str]:
    """Hashes that change with the column that rows are grouped by, and with the tokenizer or chat template."""
    found = {
        "subtask_fingerprint": [[(pair.row, pair.subtask) for pair in one.probe.pairs] for one in subjects],
        "token_fingerprint": [one.train.probe.settings["token_fingerprint"] for one in subjects],
    }
    return {name: short_hash(value) for name, value in found.items()}
