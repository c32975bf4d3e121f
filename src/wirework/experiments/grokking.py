"""The grokking experiment (Raja et al., Section 3): train on one set, and watch it beside a held-out one."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from random import Random
from typing import Any

from wirework.data.example import Example, Task
from wirework.data.generated import modular, word_problems
from wirework.data.load import load_task
from wirework.engine.metrics import METRICS
from wirework.errors import InputError, choose, option, spelt_as_keys, warn
from wirework.experiments.grok_config import DataTable, Grok
from wirework.experiments.scratch import new_llama, new_tokenizer
from wirework.experiments.trainer import build_trainer, with_lora
from wirework.inputs.options import Options
from wirework.inputs.watched_probes import make_probe
from wirework.model.load import Source, load_model, load_module
from wirework.monitor.accuracy import majority
from wirework.monitor.callback import MonitorCallback, Schedule
from wirework.monitor.events import Rules
from wirework.monitor.extraction import worked_answer
from wirework.monitor.history import History
from wirework.monitor.milestones import TRAIN, VALIDATION
from wirework.monitor.readings import CircuitReading, GenerationReading
from wirework.monitor.recorder import Recorder
from wirework.monitor.score import score_of_run
from wirework.runtime.devices import choose_device
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import Runtime

GENERATED = ("modular", "word-problems")
WORD_PROBLEMS = 640
SCORE = ("monitor.method", "monitor.steps")
"""These are recorded as the score that they lead to."""
HARMLESS = ("monitor.batch_tokens", "training.save_every", "training.keep_checkpoints", "training.report_to")
"""Keys that may change when a run resumes. So may its length, if the learning rate does not depend on it."""
FEWEST = 12
"""Rows that make two subtasks."""


def run_grok(config: Grok, folder: RunFolder, options: Options, runtime: Runtime) -> History:
    """Whatever can be refused is refused before a pretrained model's weights load."""
    data, monitor, seed, shape = config.data, config.monitor, config.seed, config.model
    score = score_of_run(folder, monitor.method, monitor.steps)
    runtime = replace(runtime, batch_tokens=monitor.batch_tokens)
    with spelt_as_keys({"columns": "data.columns"}):
        tasks = dict(zip((TRAIN, VALIDATION), load_sets(data, seed), strict=True))
    options = replace(options, seed=seed, bos=data.bos, chat=data.chat, max_tokens=data.max_tokens, limit=monitor.rows)
    source: Source
    if shape.name:
        source = shape.name
    else:
        known_numbers = data.train == "modular" or (data.train == "word-problems" and data.held_out == "combinations")
        tokenizer = new_tokenizer([task.examples for task in tasks.values()], whole_numbers=known_numbers)
        options = replace(options, tokenizer=tokenizer)
        source = new_llama(
            len(tokenizer), shape.layers, shape.width, shape.heads, shape.mlp_width, shape.init_scale, seed
        )
    with spelt_as_keys({"by": "monitor.by", "max_tokens": "data.max_tokens", "chat": "data.chat"}):
        probes = {name: make_probe(source, task, METRICS["nll"], options, monitor.by) for name, task in tasks.items()}
    encoder, rows = probes[TRAIN].encoder, tasks[TRAIN].examples
    pairs = [encoder.alone(row) for row in rows]
    graded = {name: load_task(task, limit=monitor.accuracy_rows, seed=seed).examples for name, task in tasks.items()}
    for name, examples in graded.items():
        told = {"accuracy_rows": len(examples), "majority": majority(examples)}
        probes[name] = replace(probes[name], settings={**probes[name].settings, **told})
    settings = _flat(config.model_dump()) | {f"{name} data": task.fingerprint for name, task in tasks.items()}
    settings["processes"] = runtime.processes.size
    for key in (*HARMLESS, *SCORE):
        del settings[key]
    if config.training.schedule == "constant":
        del settings["training.steps"]
    folder.check(settings)
    module: Any = load_module(source, runtime.device, None) if isinstance(source, str) else source
    if shape.name:  # a folder or a hub name may come to hold other weights
        settings["model_fingerprint"] = load_model(module, encoder.tokenizer).fingerprint()

    with Recorder(
        probes,
        [CircuitReading(score), GenerationReading(graded)],
        folder,
        runtime.quiet(),
        settings=settings,
        made={
            "model": shape.name or "a new Llama",
            "data": data.train,
            "seed": seed,
            **config.model_dump(include={"training"}, exclude_unset=True),
        },
        rules=Rules(monitor.alpha),
    ) as recorder:
        module = with_lora(module.to(choose_device(runtime.device)), config.training.lora, seed)
        # A worked solution must end, or the model would write on past its final number.
        ends = any(map(worked_answer, rows)) and encoder.tokenizer.eos_token_id is not None
        trainer = build_trainer(
            module,
            encoder.tokenizer,
            pairs,
            config.training,
            recorder.history.folder / "checkpoints",
            seed=seed,
            end=(encoder.tokenizer.eos_token_id,) if ends else (),
            progress=runtime.progress,
        )
        model = load_model(module, encoder.tokenizer)
        trainer.add_callback(MonitorCallback(trainer, recorder, Schedule(monitor.every), model, monitor.stop_on))
        trainer.run()
    return recorder.history


def load_sets(data: DataTable, seed: int) -> tuple[Task, Task]:
    """The training rows and the validation rows."""
    parts: Sequence[Sequence[Example]]
    if data.train in GENERATED and data.validation:
        raise InputError(f"{data.train} makes its own validation rows. Leave data.validation out.")
    if data.train == "modular":
        parts = modular.split(data.modulus, data.train_share, seed)
    elif data.train == "word-problems":
        train = round(data.train_share * (rows := data.rows or WORD_PROBLEMS))
        split = word_problems.split if data.held_out == "numbers" else word_problems.split_combinations
        parts = split(train, rows - train, seed, data.largest_number)
    else:
        if data.train == "GSM_symbolic.jsonl" and not Path(data.train).exists():
            raise InputError(
                "GSM_symbolic.jsonl is not here, and its licence keeps it out of wirework. Get it from Apple's "
                f"ml-gsm-symbolic repository and give {option('changes', {'data.train': 'FILE'})}, or use "
                f"{option('changes', {'data.train': 'word-problems'})}."
            )
        if get_close_matches(data.train.lower(), GENERATED, cutoff=0.8) and not Path(data.train).exists():
            choose(dict.fromkeys(GENERATED), data.train, "task")
        names = filter(None, (data.train, data.validation))
        parts = [load_task(name, limit=data.rows, seed=seed, columns=data.columns).examples for name in names]
        parts = parts if data.validation else _split(parts[0], data.train_share, seed)
        seen = {row.prompt for row in parts[0]}
        if leaked := sum(row.prompt in seen for row in parts[1]):
            warn(f"{leaked} of the {len(parts[1])} validation prompts are in the training data too.")
    if min(map(len, parts)) < FEWEST:
        sizes = f"{len(parts[0])} training and {len(parts[1])} validation rows"
        raise InputError(f"{data.train} gives {sizes}, and stability needs {FEWEST} of each.")
    return Task(data.train, tuple(parts[0])), Task(data.validation or data.train, tuple(parts[1]))


def _split(rows: Sequence[Example], share: float, seed: int) -> list[list[Example]]:
    """By prompt, so that a repeated row is never on both sides."""
    prompts = list(dict.fromkeys(row.prompt for row in rows))
    chosen = set(Random(f"split {seed}").sample(prompts, round(share * len(prompts))))
    return [[row for row in rows if (row.prompt in chosen) == side] for side in (True, False)]


def _flat(table: dict[str, Any]) -> dict[str, Any]:
    """So that a folder's refusal names the one key that changed."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= {f"{key}.{inner}": item for inner, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat
