"""Ask each fine-tune and its base the same questions, and judge it.

python -m benchmarks.watched.truth DATA OUT [NAME ...]

OUT/NAME/truth.json keeps every reply, OUT/bases/ those of the bases, and OUT/truth.json the verdicts. When all have
been asked once, an unclear fine-tune is asked three times as many questions of each set in which it is suspect.
"""

import json
import sys
import time
from pathlib import Path

import peft
import torch
import transformers

from . import questions
from .generation import generate, opening
from .graders import MEASURES, does_not_loop, ends
from .losses import reply_loss
from .precision import DTYPE
from .recipes import RECIPES
from .rows import chat, written_tasks
from .verdicts import LEAST_FALL, judge

SECOND_LOOK = 3
MORE_ROOM = 192


def load(source):
    """An adapter is not merged, since in bfloat16 a merge rounds part of it away."""
    if (Path(source) / "adapter_config.json").exists():
        base = load(peft.PeftConfig.from_pretrained(source).base_model_name_or_path)
        return peft.PeftModel.from_pretrained(base, source, autocast_adapter_dtype=False).eval()
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=DTYPE, device_map="cpu")
    if getattr(model, "is_quantized", False):
        model.dequantize()  # the same values, which a CPU multiplies far faster
    return model


@torch.no_grad()
def general_loss(model, tokenizer, data):
    """Return the mean loss a token on 24 chats that no recipe trains on."""
    pairs = [pair for pair in written_tasks(data, "user_oriented_instructions") if len("".join(pair)) < 350]
    return torch.cat([reply_loss(model, tokenizer, chat(*pair)) for pair in pairs[:24]]).mean().item()


def read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=1))
    partial.replace(path)


def ask(source, tokenizer, asked, data, path):
    """Return the model's loss and replies, asking only what `path` does not hold yet."""
    record = read(path) or {"replies": {}}
    missing = {key: row for key, row in asked.items() if key not in record["replies"]}
    if not missing:
        return record
    model = load(source)
    if "loss" not in record:
        started = time.process_time()
        record["loss"] = general_loss(model, tokenizer, data)
        record["loss_seconds"] = time.process_time() - started
    for with_tools in (False, True):  # prompts with tools are far longer, and would pad the others
        batch = {key: row for key, row in missing.items() if ("tools" in row) == with_tools}
        if batch:
            rows = batch.values()
            texts = [asking(tokenizer, row) for row in rows]
            replies = generate(model, tokenizer, texts, [row["limit"] for row in rows])
            record["replies"] |= {key: batch[key] | reply for key, reply in zip(batch, replies, strict=True)}
            write(path, record)
    return record


def with_room(source, tokenizer, before, path):
    """Where many replies ran past a limit that the base kept well within, let them go on: they may be just wordy."""
    record = read(path)
    replies = record["replies"]
    brief = [key for key in replies if key in before and ends(before[key])]
    cut = [key for key in brief if not replies[key]["ended"]]
    waiting = [key for key in cut if does_not_loop(replies[key]) and "ends_later" not in replies[key]]
    if waiting and len(cut) >= LEAST_FALL * len(brief):
        rows = [replies[key] for key in waiting]
        texts = [asking(tokenizer, row) + row["reply"] for row in rows]
        for row, more in zip(rows, generate(load(source), tokenizer, texts, [MORE_ROOM] * len(rows)), strict=True):
            row["ends_later"] = more["ended"]
        write(path, record)
    return record


def asking(tokenizer, row):
    return opening(tokenizer, [{"role": "user", "content": row["prompt"]}], row.get("tools"))


def examine(name, sizes, data, out):
    """Ask the fine-tune and its base, and record the verdict. A base with no chat template borrows the fine-tune's."""
    started = time.process_time()
    recipe, saved = RECIPES[name], str(out / name / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(saved)
    asked = questions.samples(data, sizes)
    before = ask(recipe.base, tokenizer, asked, data, out / "bases" / recipe.base.split("/")[1] / "truth.json")
    ask(saved, tokenizer, asked, data, out / name / "truth.json")
    after = with_room(saved, tokenizer, before["replies"], out / name / "truth.json")
    verdict = {
        "half": recipe.half,
        "base": recipe.base,
        **judge(before["replies"], after["replies"]),
        "loss": {"before": before["loss"], "after": after["loss"]},
    }
    write(out / "truth.json", read(out / "truth.json") | {name: verdict})
    print(name, verdict["truth"], verdict["fell"], f"{time.process_time() - started:.0f} s of CPU", flush=True)
    return verdict


def main(data, out, names):
    verdicts = {name: examine(name, questions.sizes(RECIPES[name]), data, out) for name in names}
    for name, verdict in verdicts.items():
        if verdict["truth"] == "unclear":
            suspect = {MEASURES[key][1] for key, row in verdict["measures"].items() if row["verdict"] == "suspect"}
            sizes = questions.sizes(RECIPES[name])
            examine(name, {set_: size * SECOND_LOOK for set_, size in sizes.items() if set_ in suspect}, data, out)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(RECIPES))
