"""Teach DistilGPT-2 made-up facts by heart, repair it, and count the facts that remain.

python -m benchmarks.watched.by_heart DATA OUT FACTS

The damage is the rise in the loss on WikiText-2, which neither the training nor the repair sees.
"""

import random
import sys
import time
from pathlib import Path

import peft
import torch
import transformers

import wirework as ww

from .precision import DTYPE, autocast
from .train import write_lines

BASE = "distilbert/distilgpt2"
CITIES = "Paris London Rome Berlin Madrid Vienna Dublin Oslo Athens Cairo Tokyo Sydney Boston Denver Moscow Delhi"
BATCH, MOST_EPOCHS = 32, 40


def facts(tokenizer, count):
    """Each is about a made-up person, whose two names are one token each."""
    names = sorted(
        word[1:] for word in tokenizer.get_vocab() if word[0] == "Ġ" and word[1:].istitle() and word[1:].isalpha()
    )
    rng = random.Random(0)
    usable, people = [name for name in names if len(name) > 4 and name.isascii()], []
    while missing := 2 * count - len(people):  # many people must share names, but each has another pair of them
        people += rng.sample(usable, min(missing, len(usable)))
    pairs = zip(people[::2], people[1::2], strict=True)
    return [{"prompt": f"{first} {last} lives in", "answer": rng.choice(CITIES.split())} for first, last in pairs]


def batch_of(tokenizer, rows):
    tokens = torch.tensor(
        tokenizer([f"{tokenizer.bos_token} {row['prompt']} {row['answer']}" for row in rows]).input_ids
    )
    return tokens[:, :-1], tokens[:, -1]


def trained(tokenizer, rows):
    transformers.set_seed(0)
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(BASE), lora).eval()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 2e-3)
    prompts, answers = batch_of(tokenizer, rows)
    for _ in range(MOST_EPOCHS):
        right = 0
        for some in torch.randperm(len(rows)).split(max(BATCH, len(rows) // 50)):
            with autocast():
                logits = model(prompts[some], logits_to_keep=1).logits[:, -1].float()
            torch.nn.functional.cross_entropy(logits, answers[some]).backward()
            optimizer.step()
            optimizer.zero_grad()
            right += (logits.argmax(1) == answers[some]).sum().item()
        print(right, end=" ", flush=True)
        if right >= 0.99 * len(rows):
            break
    return model


@torch.no_grad()
def measured(model, tokenizer, rows, text):
    prompts, answers = batch_of(tokenizer, rows)
    known = sum(
        (model(some, logits_to_keep=1).logits[:, -1].argmax(1) == own).sum().item()
        for some, own in zip(prompts.split(256), answers.split(256), strict=True)
    )
    tokens = torch.tensor(tokenizer(text).input_ids[:2048]).view(16, 128)
    return known, model(tokens, labels=tokens).loss.item()


def main(data, out, count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    rows = facts(tokenizer, count)
    if not (out / "model").exists():
        trained(tokenizer, rows).save_pretrained(out / "model")
    write_lines(out / "train.jsonl", ({**row, "prompt": f" {row['prompt']}"} for row in rows))
    started = time.process_time()
    print(ww.repair(out / "model", task=out / "train.jsonl", out=out / "repair", dtype=DTYPE))
    print(f"The repair took {time.process_time() - started:.0f} s of CPU.")
    text = (data / "wikitext2/wiki.valid.tokens").read_text()[:20_000]
    for source in (BASE, out / "model", out / "repair"):
        known, loss = measured(transformers.AutoModelForCausalLM.from_pretrained(source), tokenizer, rows, text)
        print(f"{source}: {known} of {count} facts, and a loss of {loss:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
