"""The grokking experiment (Raja et al., Section 3): train on one set, and watch it beside a held-out one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from random import Random
from typing import Any

from wirework.assistant.monitor.callback import MonitorCallback
from wirework.assistant.monitor.events import Rules
from wirework.assistant.monitor.history import History
from wirework.assistant.monitor.recorder import Recorder
from wirework.assistant.monitor.schedule import Schedule
from wirework.data.example import Example, Task
from wirework.data.generated import modular, word_problems
from wirework.data.load import load_task
from wirework.engine.metrics import METRICS
from wirework.engine.reading import read_anatomy
from wirework.errors import InputError, choose, option, warn
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe
from wirework.model.load import Source, load_language_model, load_module
from wirework.papers.grok_config import DataTable, Grok
from wirework.papers.scratch import new_llama, new_tokenizer
from wirework.papers.trainer import build_trainer, with_lora
from wirework.runtime.devices import choose_device
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import Runtime
from wirework.tracking.accuracy import majority
from wirework.tracking.extraction import worked_answer
from wirework.tracking.probes import make_probe
from wirework.tracking.readings import CircuitReading, GenerationReading
from wirework.tracking.score import score_of_run
from wirework.tracking.steps import TRAIN, VALIDATION
from wirework.tracking.tracker import Tracker

GENERATED = ("modular", "word-problems")
WORD_PROBLEMS = 640
SCORE = ("monitor.method", "monitor.steps")
"""These are recorded as the score that they lead to."""
HARMLESS = ("monitor.batch_tokens", "training.save_every", "training.keep_checkpoints", "training.report_to")
"""Keys that may change when a run resumes. So may its length, if the learning rate does not depend on it."""
FEWEST = 12
"""Rows that make two subtasks."""


def run_grok(config: Grok, folder: RunFolder, options: Options, runtime: Runtime) -> History:
    """Train and measure. Whatever can be refused is refused before a pretrained model's weights load."""
    data, monitor, seed = config.data, config.monitor, config.seed
    score = score_of_run(folder, monitor.method, monitor.steps)
    runtime = replace(runtime, batch_tokens=monitor.batch_tokens)
    train, validation = load_sets(data, seed, options.encoding)
    tasks = {TRAIN: train, VALIDATION: validation}
    options = replace(options, seed=seed, bos=data.bos, chat=data.chat, max_tokens=data.max_tokens, limit=monitor.rows)
    source, options = _source(config, tasks, options)
    graded = {name: load_task(task, limit=monitor.accuracy_rows, seed=seed).examples for name, task in tasks.items()}
    probes = {name: _probe(source, task, graded[name], options, monitor.by) for name, task in tasks.items()}
    encoder = probes[TRAIN].encoder
    tokenizer = encoder.tokenizer
    pairs = [encoder.alone(row) for row in train.examples]
    readings = [CircuitReading(score), GenerationReading(graded, encoder)]
    settings = _settings(config, tasks, runtime.processes.size)
    folder.check(settings)

    module: Any = source
    if config.model.name:
        module = load_module(config.model.name, runtime.device, None)
        # A folder or a hub name may come to hold other weights.
        settings["model_fingerprint"] = load_language_model(module, tokenizer).fingerprint()
    made = {
        "model": config.model.name or "a new Llama",
        "data": data.train,
        "seed": seed,
        **config.model_dump(include={"training"}, exclude_unset=True),
    }
    # A worked solution must end, or the model would write on past its final number.
    must_end = any(map(worked_answer, train.examples)) and tokenizer.eos_token_id is not None
    end = (tokenizer.eos_token_id,) if must_end else ()
    rules = Rules(monitor.alpha)
    assert folder.path is not None
    tracker = Tracker(probes, readings, folder.path, runtime.quiet())
    with Recorder(tracker, folder, settings=settings, made=made, rules=rules) as recorder:
        module = with_lora(module.to(choose_device(runtime.device)), config.training.lora, seed)
        checkpoints = recorder.history.folder / "checkpoints"
        trainer = build_trainer(
            module, tokenizer, pairs, config.training, checkpoints, seed=seed, end=end, progress=runtime.progress
        )
        model = read_anatomy(load_language_model(module, tokenizer))
        trainer.add_callback(MonitorCallback(trainer, recorder, Schedule(monitor.every), model, monitor.stop_on))
        trainer.run()
    return recorder.history


def _source(config: Grok, tasks: Mapping[str, Task], options: Options) -> tuple[Source, Options]:
    """Return a pretrained model's name, or else a new model, with options that hold the tokenizer made for it."""
    if config.model.name:
        return config.model.name, options
    data = config.data
    known_numbers = data.train == "modular" or (data.train == "word-problems" and data.held_out == "combinations")
    tokenizer = new_tokenizer([task.examples for task in tasks.values()], whole_numbers=known_numbers)
    return new_llama(config.model, len(tokenizer), config.seed), replace(options, tokenizer=tokenizer)


def _probe(source: Source, task: Task, graded: Sequence[Example], options: Options, by: str | None) -> Probe:
    """Return a set's probe, whose settings also describe the rows that its accuracy is graded on."""
    probe = make_probe(source, task, METRICS["nll"], options, by)
    return replace(probe, settings={**probe.settings, "accuracy_rows": len(graded), "majority": majority(graded)})


def _settings(config: Grok, tasks: Mapping[str, Task], processes: int) -> dict[str, Any]:
    """Return what a resumed run must repeat. It is flat, so that a refusal names the one key that changed."""
    settings: dict[str, Any] = {}
    for key, value in config.model_dump().items():
        if isinstance(value, dict):
            settings |= {f"{key}.{inner}": item for inner, item in value.items()}
        else:
            settings[key] = value
    settings |= {f"{name} data": task.fingerprint for name, task in tasks.items()}
    settings["processes"] = processes
    for key in (*HARMLESS, *SCORE):
        del settings[key]
    if config.training.schedule == "constant":
        del settings["training.steps"]
    return settings


def load_sets(data: DataTable, seed: int, encoding: str | None = None) -> tuple[Task, Task]:
    """Return the training rows and the validation rows."""
    train: Sequence[Example]
    validation: Sequence[Example]
    if data.train in GENERATED and data.validation:
        raise InputError(f"{data.train} makes its own validation rows. Leave data.validation out.")
    if data.train == "modular":
        train, validation = modular.split(data.modulus, data.train_share, seed)
    elif data.train == "word-problems":
        rows = data.rows or WORD_PROBLEMS
        train_rows = round(data.train_share * rows)
        split = word_problems.split if data.held_out == "numbers" else word_problems.split_combinations
        train, validation = split(train_rows, rows - train_rows, seed, data.largest_number)
    else:
        train, validation = _read_sets(data, seed, encoding)
    if min(len(train), len(validation)) < FEWEST:
        sizes = f"{len(train)} training and {len(validation)} validation rows"
        raise InputError(f"{data.train} gives {sizes}, and stability needs {FEWEST} of each.")
    return Task(data.train, tuple(train)), Task(data.validation or data.train, tuple(validation))


def _read_sets(data: DataTable, seed: int, encoding: str | None) -> tuple[Sequence[Example], Sequence[Example]]:
    """Read the user's own rows, and hold some out unless the config names validation data."""
    if data.train == "GSM_symbolic.jsonl" and not Path(data.train).exists():
        raise InputError(
            "GSM_symbolic.jsonl is not here, and its licence keeps it out of wirework. Get it from Apple's "
            f"ml-gsm-symbolic repository and give {option('changes', {'data.train': 'FILE'})}, or use "
            f"{option('changes', {'data.train': 'word-problems'})}."
        )
    if get_close_matches(data.train.lower(), GENERATED, cutoff=0.8) and not Path(data.train).exists():
        choose(dict.fromkeys(GENERATED), data.train, "task")  # which refuses it, and names the right spelling
    train = load_task(data.train, limit=data.rows, seed=seed, columns=data.columns, encoding=encoding).examples
    if not data.validation:
        return _split(train, data.train_share, seed)
    validation = load_task(
        data.validation, limit=data.rows, seed=seed, columns=data.columns, encoding=encoding
    ).examples
    seen = {row.prompt for row in train}
    leaked = sum(row.prompt in seen for row in validation)
    if leaked:
        warn(f"{leaked} of the {len(validation)} validation prompts are in the training data too.")
    return train, validation


def _split(rows: Sequence[Example], share: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Split the rows by prompt, so that a repeated row is never on both sides."""
    prompts = list(dict.fromkeys(row.prompt for row in rows))
    chosen = set(Random(f"split {seed}").sample(prompts, round(share * len(prompts))))
    return [row for row in rows if row.prompt in chosen], [row for row in rows if row.prompt not in chosen]
