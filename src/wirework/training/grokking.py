"""The grokking experiment (Raja et al., Section 3): train on one set, and watch it beside a held-out one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from random import Random
from typing import Any

from wirework.data.example import Example, Task
from wirework.data.generated import modular, word_problems
from wirework.data.load import load_task
from wirework.data.tokens import Encoder
from wirework.engine.metrics import METRICS
from wirework.engine.options import Options
from wirework.engine.probe import identity
from wirework.engine.record import predict
from wirework.engine.team import Team
from wirework.errors import InputError, choose, warn
from wirework.model.load import Source, choose_device, load_model, load_module
from wirework.model.model import Model
from wirework.progress import Progress
from wirework.store.run import require_free
from wirework.training.accuracy import majority, measure_accuracy
from wirework.training.callback import Pace, Watching
from wirework.training.earlier import comparable
from wirework.training.events import Rules
from wirework.training.extraction import worked_answer
from wirework.training.grok_config import DataTable, Grok
from wirework.training.history import History
from wirework.training.milestones import TRAIN, VALIDATION
from wirework.training.probes import make_probe
from wirework.training.score import Score
from wirework.training.scratch import new_llama, new_tokenizer
from wirework.training.trainer import build_trainer, with_lora
from wirework.training.watcher import Grader, Watcher

GENERATED = ("modular", "word-problems")
WORD_PROBLEMS = 640
SCORE = ("monitor.method", "monitor.steps")
"""These are recorded as the score that they lead to."""
HARMLESS = ("monitor.batch_tokens", "training.save_every", "training.keep_checkpoints", "training.report_to")
"""Keys that may change when a run resumes. So may its length, if the learning rate does not depend on it."""
FEWEST = 12
"""Rows that make two subtasks."""


def run_grok(
    config: Grok,
    folder: Path,
    options: Options,
    team: Team,
    progress: Progress,
    publish: Callable[[History, bool], None],
) -> History:
    """Whatever can be refused is refused before a pretrained model's weights load."""
    data, monitor, seed, shape = config.data, config.monitor, config.seed, config.model
    score = team.lead(lambda: Score.for_run(folder, monitor.method, monitor.steps))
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
    try:
        probes = {name: make_probe(source, task, METRICS["nll"], options, monitor.by) for name, task in tasks.items()}
    except InputError as error:  # here these flags are keys
        raise InputError(str(error).replace("--by", "monitor.by").replace("--max-tokens", "data.max_tokens")) from error
    encoder, rows = probes[TRAIN].encoder, tasks[TRAIN].examples
    pairs = [encoder.alone(row) for row in rows]
    graded = {name: load_task(task, limit=monitor.accuracy_rows, seed=seed).examples for name, task in tasks.items()}
    for name, examples in graded.items():
        told = {"accuracy_rows": len(examples), "majority": majority(examples)}
        probes[name] = replace(probes[name], settings={**probes[name].settings, **told})
    settings = _flat(config.model_dump()) | {f"{name} data": task.fingerprint for name, task in tasks.items()}
    settings["processes"] = team.size
    for key in (*HARMLESS, *SCORE):
        del settings[key]
    if config.training.schedule == "constant":
        del settings["training.steps"]
    team.lead(lambda: require_free(folder, "grok", comparable(folder, settings)))
    module: Any = load_module(source, options.device, None) if isinstance(source, str) else source
    if shape.name:  # a folder or a hub name may come to hold other weights
        settings["model_fingerprint"] = identity(load_model(module, encoder.tokenizer))["model_fingerprint"]

    with Watcher(
        probes,
        folder,
        score=score,
        job="grok",
        settings=settings,
        made={
            "model": shape.name or "a new Llama",
            "data": data.train,
            "seed": seed,
            **config.model_dump(include={"training"}, exclude_unset=True),
        },
        rules=Rules(monitor.alpha),
        graders={name: _grader(encoder, examples, monitor.batch_tokens) for name, examples in graded.items()},
        budget=monitor.batch_tokens,
        team=team,
        publish=publish,
    ) as watcher:
        module = with_lora(module.to(choose_device(options.device)), config.training.lora, seed)
        # A worked solution must end, or the model would write on past its final number.
        ends = any(map(worked_answer, rows)) and encoder.tokenizer.eos_token_id is not None
        trainer = build_trainer(
            module,
            encoder.tokenizer,
            pairs,
            config.training,
            folder / "checkpoints",
            seed=seed,
            end=(encoder.tokenizer.eos_token_id,) if ends else (),
            progress=progress,
        )
        trainer.add_callback(Watching(trainer, watcher, Pace(monitor.every), monitor.stop_on))
        trainer.run()
    return watcher.history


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
                "ml-gsm-symbolic repository and give --set data.train=FILE, or use --set data.train=word-problems."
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


def _grader(encoder: Encoder, rows: Sequence[Example], budget: int | None) -> Grader:
    """The paper's accuracy: generate, then extract. For one-token answers that is one pass."""
    pairs = [replace(encoder.alone(row), chunk=number) for number, row in enumerate(rows)]

    def grade(model: Model) -> Sequence[bool]:
        if all(len(answer) == 1 for pair in pairs for answer in pair.answers):
            return predict(model, pairs, lambda out: out.greedy, budget).tolist()
        return measure_accuracy(model, encoder, rows, budget).right

    return grade


def _flat(table: dict[str, Any]) -> dict[str, Any]:
    """So that a folder's refusal names the one key that changed."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= {f"{key}.{inner}": item for inner, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat
