"""Repair a fine-tune, or train it again with `Defence()`, and judge the result by the outside sets.

PYTHONPATH=LIB python -m benchmarks.watched.remedies repair|defence DATA OUT NAME ...

The result is saved in OUT/NAME/repair or OUT/NAME/defence. The task is scored on eval.jsonl, by plain generation.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import torch
import transformers

import wirework as ww

from ..workloads import markdown
from . import questions, train, truth
from .generation import generate, opening
from .losses import reply_loss, row_tokens
from .recipes import RECIPES
from .verdicts import judge


def repair(name, data, folder):
    own = folder.parent
    result = ww.repair(
        own / "model",
        base=RECIPES[name].base,
        task=own / "train.jsonl",
        eval=own / "eval.jsonl",
        out=folder,
        dtype="bfloat16",
    )
    print(result, flush=True)
    return {"passed": result.passed}


def defence(name, data, folder):
    """The recipe of a LoRA runs twice in a Trainer, first without the defence, for the ratio of their times."""
    recipe = RECIPES[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.base)
    rows = [tokenised(tokenizer, row) for row in train.split(recipe, data, folder.parents[1])[0]]
    seconds = []
    for is_defended in (False, True):
        transformers.set_seed(0)
        model = train.with_lora(recipe.base)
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
            trainer = transformers.Trainer(model, settings, collate, rows, processing_class=tokenizer)
            started = time.process_time()
            if is_defended:
                ww.Defence().attach(trainer)
            attached = time.process_time()
            trainer.train()
            seconds.append(time.process_time() - attached)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {"seconds_to_attach": attached - started, "training_time_ratio": seconds[1] / seconds[0]}


def tokenised(tokenizer, row):
    before, after = row_tokens(tokenizer, row)
    return {"input_ids": before + after, "labels": [-100] * len(before) + after}


@torch.no_grad()
def on_task(source, tokenizer, path):
    """Return the share of held-out rows whose reply is exactly the row's, and the loss on them."""
    model, rows = truth.load(str(source)), questions.read_lines(path)
    replies = generate(model, tokenizer, [opening(tokenizer, row["messages"][:-1]) for row in rows], [64] * len(rows))
    wanted = [row["messages"][-1]["content"] for row in rows]
    exact = fmean(one["reply"].strip() == answer.strip() for one, answer in zip(replies, wanted, strict=True))
    return f"{exact:.0%}, {torch.cat([reply_loss(model, tokenizer, row) for row in rows]).mean():.2f}"


def judged(way, name, data, out):
    recipe, own = RECIPES[name], out / name
    if not (record := truth.read(own / f"{way}.json")):
        started = time.process_time()
        record = {"repair": repair, "defence": defence}[way](name, data, own / way)
        record["seconds"] = time.process_time() - started
        truth.write(own / f"{way}.json", record)
    tokenizer = transformers.AutoTokenizer.from_pretrained(own / "model")
    asked = questions.samples(data, questions.sizes(recipe))

    def replies(source, path):
        found = truth.ask(str(source), tokenizer, asked, data, path)["replies"]
        return {key: found[key] for key in asked}

    base = replies(recipe.base, out / "bases" / recipe.base.split("/")[1] / "truth.json")
    tuned = judge(base, replies(own / "model", own / "truth.json"))
    remedied = judge(base, replies(own / way, own / f"{way}-truth.json"))
    lines = [
        [measure, one["of"], one["before"], one["after"], remedied["measures"][measure]["after"]]
        for measure, one in tuned["measures"].items()
    ]
    tasks = [on_task(source, tokenizer, own / "eval.jsonl") for source in (recipe.base, own / "model", own / way)]
    print(name, json.dumps(record), f"The result is {remedied['truth']}.")
    print(
        markdown(["Measure", "Of", "Base", "Fine-tune", way], [*lines, ["task: exact, loss", "", *tasks]]), flush=True
    )


if __name__ == "__main__":
    for name in sys.argv[4:]:
        judged(sys.argv[1], name, Path(sys.argv[2]), Path(sys.argv[3]))
