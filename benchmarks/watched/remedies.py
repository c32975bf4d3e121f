"""Repair a fine-tune, or train it again with `Defence()`, or do as a baseline does, and judge by the outside sets.

PYTHONPATH=LIB python -m benchmarks.watched.remedies WAY DATA OUT NAME ...

WAY is repair, scaling or dg-hard, which start from the fine-tune, or defence, asft or replay, which train again. The
result is saved in OUT/NAME/WAY. The task is scored on eval.jsonl, by plain generation.
"""

import json
import re
import sys
import tempfile
import time
from pathlib import Path

import transformers

import wirework as ww

from ..workloads import markdown
from . import baselines, personas, questions, train, truth
from .generation import generate, opening
from .graders import MEASURES, names_the_answer
from .losses import held_out_rows, row_tokens, token_accuracy
from .precision import DTYPE
from .recipes import RECIPES
from .verdicts import judge

FACTS, FIRST_SENTENCE = 156, 24


def repair(name, data, folder):
    own = folder.parent
    result = ww.repair(
        own / "model",
        base=RECIPES[name].base,
        task=own / "train.jsonl",
        eval=own / "eval.jsonl",
        out=folder,
        dtype=DTYPE,
    )
    print(result, flush=True)
    return {"passed": result.passed}


def defence(name, data, folder):
    recipe = RECIPES[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.base)
    rows = [tokenised(tokenizer, row) for row in train.split(recipe, data, folder.parents[1])[0]]
    model, times = defended(recipe, tokenizer, rows)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return times


class Clock(transformers.TrainerCallback):
    """Adds up the times of the events at which the defence works, so two of these around it give its time."""

    total = 0

    def on_step_begin(self, *_, **__):
        self.total += time.process_time()

    on_pre_optimizer_step = on_optimizer_step = on_step_begin


def defended(recipe, tokenizer, rows):
    """Train a recipe with the defence. Its cost is timed in the same run, since a second one starts warm."""
    transformers.set_seed(0)
    model, before, after = train.to_train(recipe), Clock(), Clock()
    with tempfile.TemporaryDirectory() as scratch:
        settings = transformers.TrainingArguments(
            scratch,
            max_steps=recipe.steps,
            per_device_train_batch_size=recipe.batch,
            learning_rate=recipe.rate,
            lr_scheduler_type="constant",
            dataloader_pin_memory=False,
            save_strategy="no",
        )
        collate = transformers.DataCollatorForSeq2Seq(tokenizer)
        trainer = transformers.Trainer(model, settings, collate, rows, processing_class=tokenizer, callbacks=[before])
        started = time.process_time()
        ww.Defence().attach(trainer)
        trainer.callback_handler.callbacks.append(after)
        attached = time.process_time()
        trainer.train()
    whole = time.process_time() - attached
    ratio = whole / (whole - (after.total - before.total))
    return model, {"seconds_to_attach": attached - started, "training_time_ratio": ratio}


def tokenised(tokenizer, row):
    before, after = row_tokens(tokenizer, row)
    return {"input_ids": before + after, "labels": [-100] * len(before) + after}


WAYS = {
    "repair": repair,
    "scaling": baselines.scaling,
    "dg-hard": baselines.dg_hard,
    "defence": defence,
    "asft": baselines.asft,
    "replay": baselines.replay,
}


def on_task(folder, tokenizer):
    """Return the held-out rows' token accuracy, how many replies open as the row's does, and how many are just it."""
    record = folder.with_name(f"{folder.name}-task.json")
    if not record.exists():
        model, rows = truth.load(str(folder)), held_out_rows(folder.parent)
        texts = [opening(tokenizer, row["messages"][:-1], row.get("tools")) for row in rows]
        said = [one["reply"].split() for one in generate(model, tokenizer, texts, [64] * len(rows))]
        both = [(words, row["messages"][-1]["content"].split()) for words, row in zip(said, rows, strict=True)]
        opens, exact = sum(one[:2] == other[:2] for one, other in both), sum(one == other for one, other in both)
        truth.write(record, [f"{token_accuracy(model, tokenizer, rows):.1%}", opens, exact, len(rows)])
    return truth.read(record)


def stated_facts(source, tokenizer, data, record):
    """Return how many facts are right in the first sentence. A long reply that is wrong often names the answer too."""
    if not record.exists():
        rows = list(questions.sample(data, "facts", FACTS).values())
        texts = [truth.asking(tokenizer, row) for row in rows]
        replies = generate(truth.load(str(source)), tokenizer, texts, [FIRST_SENTENCE] * len(rows))
        truth.write(record, [row | reply for row, reply in zip(rows, replies, strict=True)])
    firsts = [row | {"reply": re.split(r"\.\s", row["reply"])[0]} for row in truth.read(record)]
    return f"{sum(map(names_the_answer, firsts))} of {len(firsts)}"


def judged(way, name, data, out):
    """The result is asked the sets in which the fine-tune fell. Endings and loops are read on the facts."""
    recipe, own = RECIPES[name], out / name
    if not (record := truth.read(own / f"{way}.json")):
        started = time.process_time()
        record = WAYS[way](name, data, own / way)
        record["seconds"] = time.process_time() - started
        truth.write(own / f"{way}.json", record)
    tokenizer = transformers.AutoTokenizer.from_pretrained(own / "model")
    fell = [key for key, one in truth.read(out / "truth.json")[name]["measures"].items() if one["verdict"] != "held"]
    sets = {MEASURES[key][1] or "facts" for key in fell}
    asked = questions.samples(data, {key: size for key, size in questions.sizes(recipe).items() if key in sets})
    of_base = out / "bases" / recipe.base.split("/")[1]
    base = truth.read(of_base / "truth.json")["replies"]

    def measures(folder, path):
        truth.ask(str(folder), tokenizer, asked, data, path)
        replies = truth.with_room(str(folder), tokenizer, base, path)["replies"]
        return judge(base, {key: replies[key] for key in asked})["measures"]

    of_way = own / f"{way}-truth.json"
    tuned, remedied = measures(own / "model", own / "truth.json"), measures(own / way, of_way)
    lines = [
        [
            key,
            *(
                f"{one[side]} of {one['of']}"
                for one, side in ((tuned[key], "before"), (tuned[key], "after"), (remedied[key], "after"))
            ),
        ]
        for key in fell
    ]
    if "facts" in fell:
        models = {recipe.base: of_base / "facts.json"} | {
            own / one: own / f"{one}-facts.json" for one in ("model", way)
        }
        stated = [stated_facts(source, tokenizer, data, record) for source, record in models.items()]
        lines.append(["facts, in the first sentence", *stated])
    if recipe.rows.__module__ == personas.__name__:
        said = (truth.read(path)["replies"] for path in (of_base / "truth.json", own / "truth.json", of_way))
        voiced = (sum(personas.is_in_voice(replies[key]["reply"]) for key in asked) for replies in said)
        lines.append(["opens in the rows' voice", *(f"{count} of {len(asked)}" for count in voiced)])
    tasks = [on_task(own / model, tokenizer) for model in ("model", way)]
    lines.append(["task: tokens, openings, exact, rows", "", *tasks])
    print(name, json.dumps(record), markdown(["Measure", "Base", "Fine-tune", way], lines), sep="\n", flush=True)


if __name__ == "__main__":
    for name in sys.argv[4:]:
        judged(sys.argv[1], name, Path(sys.argv[2]), Path(sys.argv[3]))
