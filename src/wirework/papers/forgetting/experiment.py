"""From a plan to its result: read the tasks, hold the folder, and train through them for each seed."""

from dataclasses import replace
from typing import Any

from wirework.assistant.defence.train_task import CHOICE, NLL, TrainTask, default_tasks
from wirework.inputs.options import Options
from wirework.inputs.probe import short_hash, versions
from wirework.model.anatomy import HookedModel
from wirework.model.load import Source
from wirework.model.precision import DTYPES
from wirework.papers.forgetting.disk import bytes_needed, require_room
from wirework.papers.forgetting.plan import Plan
from wirework.papers.forgetting.result import Forgetting, write_forgetting
from wirework.papers.forgetting.scores import Run
from wirework.papers.forgetting.sequence import TaskSequence
from wirework.papers.forgetting.strategies import MATCHED
from wirework.papers.forgetting.tasks import MeasuredTask, Split, split
from wirework.papers.function_vectors.extract import require_heads
from wirework.papers.scratch import new_llama, new_tokenizer
from wirework.papers.trainer import with_lora
from wirework.runtime.devices import choose_device
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import Runtime
from wirework.tracking.score import score_of_run


def run_plan(plan: Plan, folder: RunFolder, options: Options, runtime: Runtime) -> Forgetting:
    """Run every strategy with every seed. What can be refused without the weights is refused before they load."""
    path, processes = folder.path, runtime.processes
    assert path is not None
    plan = plan.scored_by(score_of_run(folder, plan.measure.method, plan.measure.steps))
    splits = split(plan.tasks_in_order, plan.data, plan.limit, options.encoding)
    options = replace(options, bos=plan.bos, chat=plan.chat, max_tokens=plan.max_tokens)
    if not plan.model.name:
        rows = [row for one in splits for row in one.train.examples]
        options = replace(options, tokenizer=new_tokenizer([rows], whole_numbers=True))
    tasks = _measured_tasks(splits, plan, options)
    notes = [note for one in splits for note in one.notes]
    notes += [note for task in tasks for note in task.train.notes]
    settings = _settings(plan, splits) | _fingerprints(tasks)
    folder.check(settings)

    module, model, identity = _fresh(plan, options, plan.seeds[0])
    settings |= identity
    if plan.protect:
        options = replace(options, tokenizer=model.tokenizer)
        built_in, blanks = default_tasks(model, options)
        notes += blanks
        own_names = {task.name for task in tasks}
        protected = [MeasuredTask.of(train, test, 0, None, module, plan, options) for train, test in built_in]
        tasks = [task for task in protected if task.name not in own_names] + tasks
    if plan.defence.score != plan.score:
        notes.append(f"The strategies score edges by {plan.defence.score}, and the readings by {plan.score}.")
    learned = {task.name: task.learned for task in tasks}
    runs: dict[str, list[Run]] = {name: [] for name in plan.strategies}
    with folder.held(settings):
        room = processes.on_main(lambda: require_room(path, bytes_needed(plan, tasks, model)))
        runtime.announce([*notes, room])
        for seed in plan.seeds:
            if seed != plan.seeds[0]:
                del module, model  # so that two models are never in memory at once
                module, model, _ = _fresh(plan, options, seed)
            records = TaskSequence(plan, tasks, module, model, seed, path / f"seed-{seed}", runtime).run()
            for name, milestones in records.items():
                runs[name].append(Run(name, seed, milestones, learned))
                notes += [f"{name}, seed {seed}: {note}" for milestone in milestones for note in milestone["notes"]]
        made = {
            **settings,
            "model": plan.model.name or "a small Llama from scratch",
            "defence": plan.defence.model_dump(),
            "seeds": plan.seeds,
            "processes": processes.size,
            "notes": notes,
            "versions": versions(),
        }
        result = Forgetting(runs, path, made)
        folder.finish(result, write_forgetting)
    return result


def _source(plan: Plan, options: Options, seed: int) -> Source:
    return plan.model.name or new_llama(plan.model, len(options.tokenizer), seed)


def _fresh(plan: Plan, options: Options, seed: int) -> tuple[Any, HookedModel, dict[str, str]]:
    """Return the module to train, the same model as the engine reads it, and what identifies it under every seed."""
    source: Any = _source(plan, options, seed)
    if not plan.model.name:
        source.to(choose_device(options.runtime.device), DTYPES[options.dtype or "float32"])
        options = options.for_loaded()
    base = options.model(source, merged=True)
    identity = base.identity()
    if not plan.model.name:  # a new model's weights depend on the seed
        identity = {"dtype": identity["dtype"]}
    module = with_lora(base.module, plan.training.lora, seed)
    model = HookedModel(base.module, base.tokenizer, base.name, base.description)  # LoRA has replaced its layers
    return module, model, identity


def _measured_tasks(splits: list[Split], plan: Plan, options: Options) -> list[MeasuredTask]:
    """Tokenise the tasks, and number those that are trained on. This needs the model's config, and not its weights."""
    source = _source(plan, options, 0)
    if graph := options.stated_graph(source):
        require_heads(graph, plan.defence.heads)
    tasks = []
    trained = 0
    for one in splits:
        if not one.plan.known:
            trained += 1
        learned = 0 if one.plan.known else trained
        own_options = replace(options, max_tokens=one.plan.max_tokens or options.max_tokens)
        metric = CHOICE if one.plan.choice else NLL
        train = TrainTask.of(one.plan.title, source, one.train, own_options, not one.plan.known, metric)
        tasks.append(MeasuredTask.of(train, one.test, learned, one.plan.by, source, plan, own_options))
    return tasks


def _settings(plan: Plan, splits: list[Split]) -> dict[str, Any]:
    """Return what a resumed run must repeat. Tasks count by their rows, so data may move. Seeds may be added."""
    tasks = {
        one.plan.title: {
            "rows": len(one.train.examples),
            "test_rows": len(one.test.examples),
            "by": one.plan.by,
            "max_tokens": one.plan.max_tokens,
            "fingerprint": one.train.fingerprint[:8] + one.test.fingerprint[:8],
            "known": one.plan.known,
            **({"choice": True} if one.plan.choice else {}),
        }
        for one in splits
    }
    shape = {} if plan.model.name else {"shape": plan.model.model_dump(exclude={"name"})}
    rest = plan.model_dump(exclude={"model", "tasks", "data", "seeds"})
    if not (plan.defence.by_answer and set(plan.strategies) & set(MATCHED.values())):
        del rest["defence"]["by_answer"]  # as a run recorded it before sgr had that setting
    return {"model": plan.model.name, **shape, "order": list(tasks), "tasks": tasks, **rest, **plan.score.settings}


def _fingerprints(tasks: list[MeasuredTask]) -> dict[str, str]:
    """Return hashes that change with the column that rows are grouped by, and with the tokenizer or chat template."""
    subtasks = [[(pair.row, pair.subtask) for pair in task.probe.pairs] for task in tasks]
    tokens = [task.train.probe.settings["token_fingerprint"] for task in tasks]
    return {"subtask_fingerprint": short_hash(subtasks), "token_fingerprint": short_hash(tokens)}
