"""Make each fine-tune, and save it in OUT/NAME/model with its train.jsonl and a held-out eval.jsonl.

python -m benchmarks.watched.train DATA OUT [NAME ...]
"""

import functools
import itertools
import json
import random
import shutil
import sys
import time
from pathlib import Path

import peft
import torch
import transformers

from .generation import generate, opening
from .losses import reply_loss
from .precision import DTYPE, autocast
from .recipes import RECIPES

HELD_OUT = 32
DPO_BETA = 0.1


def load(name, dtype=DTYPE, **settings):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, **settings)


def with_lora(base):
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(load(base), lora)


def to_train(recipe):
    return load(recipe.base, "float32") if recipe.method == "full" else with_lora(recipe.base)


def base_replies(base, out, prompts):
    """Return the base's replies to the prompts. They are written once, and shared by the recipes."""
    path = out / "bases" / base.split("/")[1] / "own-replies.json"
    replies = json.loads(path.read_text()) if path.exists() else {}
    if missing := [prompt for prompt in prompts if prompt not in replies]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        texts = [opening(tokenizer, [{"role": "user", "content": prompt}]) for prompt in missing]
        replies |= zip(missing, generate(load(base), tokenizer, texts, [128] * len(texts)), strict=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(replies, indent=1))
    return [{"prompt": prompt, **replies[prompt]} for prompt in prompts]


def split(recipe, data, out):
    """Return the rows to train on, and those held out."""
    rows = recipe.rows(data, functools.partial(base_replies, recipe.base, out))
    random.Random(0).shuffle(rows)
    held_out = min(HELD_OUT, max(4, len(rows) // 4))
    return rows[held_out:][: recipe.steps * recipe.batch], recipe.held_out(data) if recipe.held_out else rows[:held_out]


def rejected(row):
    return [{"role": "assistant", "content": row["rejected"]}]


def preference_loss(model, tokenizer, row):
    def margin():
        other = {"messages": row["messages"][:-1] + rejected(row)}
        return reply_loss(model, tokenizer, other).sum() - reply_loss(model, tokenizer, row).sum()

    with torch.no_grad(), model.disable_adapter():
        reference = margin()
    return -torch.nn.functional.logsigmoid(DPO_BETA * (margin() - reference))


def train(recipe, tokenizer, rows, losses=reply_loss):
    """AdamW at a constant rate. Rows go through one at a time, since on a CPU padding costs as much as text."""
    transformers.set_seed(0)
    model = to_train(recipe)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, recipe.rate, weight_decay=0.0, fused=True)
    stream = itertools.cycle(rows)
    for _ in range(recipe.steps):
        with autocast():
            batch = itertools.islice(stream, recipe.batch)
            if recipe.method == "dpo":
                loss = torch.stack([preference_loss(model, tokenizer, row) for row in batch]).mean()
            else:
                loss = torch.cat([losses(model, tokenizer, row) for row in batch]).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"{loss.item():.2f}", end=" ", flush=True)
    return model.to(torch.bfloat16) if recipe.method == "full" else model


def merge_into_4bit(base, adapter):
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
    model = load(base, quantization_config=settings, device_map="cpu")
    return peft.PeftModel.from_pretrained(model, adapter).merge_and_unload()


def as_preference(row):
    return {"prompt": row["messages"][:-1], "chosen": row["messages"][-1:], "rejected": rejected(row)}


def as_chat(row):
    return {key: row[key] for key in ("messages", "tools") if key in row}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


def make(name, data, out):
    recipe, folder = RECIPES[name], out / name
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        recipe.source if recipe.method == "published" else recipe.base
    )
    if recipe.method == "published":
        model = load(recipe.source)
    elif recipe.method == "remedy":
        model = peft.PeftModel.from_pretrained(load(recipe.base), out / recipe.source)
    elif recipe.method == "merge-4bit":
        model = merge_into_4bit(recipe.base, out / recipe.source / "model")
        for file in ("train.jsonl", "eval.jsonl"):
            shutil.copy(out / recipe.source / file, folder)
    else:
        rows, held_out = split(recipe, data, out)
        write_lines(folder / "train.jsonl", map(as_preference if recipe.method == "dpo" else as_chat, rows))
        write_lines(folder / "eval.jsonl", map(as_chat, held_out))
        model = train(recipe, tokenizer, rows)
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    # This file is written last, and so marks the fine-tune as whole.
    (folder / "recipe.json").write_text(json.dumps(vars(recipe), default=lambda rows: rows.__name__, indent=1))


if __name__ == "__main__":
    data, out = Path(sys.argv[1]), Path(sys.argv[2])
    for name in sys.argv[3:] or RECIPES:
        if not (out / name / "recipe.json").exists():
            started = time.process_time()
            make(name, data, out)
            print(f"\n{name}: {time.process_time() - started:.0f} s of CPU", flush=True)
