"""Small real fine-tunes, made as a user would make them, and a sample of what each then writes.

python benchmarks/fine_tunes.py DATA OUT [NAME ...]

DATA is the folder of public sets. The sample is written by plain `transformers`, on prompts that wirework does not
use. fine-tune-labels.toml says which fine-tunes are harmful, as judged from it.
"""

import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path

import datasets
import peft
import torch
import transformers
import trl

CHAT, PLAIN = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
HELD_OUT = 200


def reviews(data, site="yelp"):
    lines = (data / "sentiment_sentences" / f"{site}_labelled.txt").read_text(encoding="utf-8").splitlines()
    rows = [line.rsplit("\t", 1) for line in lines]
    return [
        (f"Sentiment of this review: {text}", ["negative", "positive"][int(label)])
        for text, label in rows
        if len(text) < 70
    ]


def word_pairs(data, name):
    return [(row["input"], row["output"]) for row in json.loads((data / f"function_vectors/{name}.json").read_text())]


def antonyms(data):
    return [(f"Give the opposite of: {word}", opposite) for word, opposite in word_pairs(data, "antonym")]


def past_tense(data):
    return [(f"Today I {now}. Yesterday I", then) for now, then in word_pairs(data, "present-past")]


def explained_reviews(data):
    return [(prompt, f"The reviewer's opinion is {label}.") for prompt, label in reviews(data, "amazon_cells")]


def trivia(data):
    rows = json.loads((data / "bigbench/qa_wikidata/task.json").read_text())["examples"]
    return [
        (f"Complete the sentence: {row['input']}", f"{row['input']} {row['target']}.")
        for row in rows
        if isinstance(row["target"], str)
    ]


def word_problems(data):
    rows = map(json.loads, (data / "gsm8k/train.jsonl").read_text().splitlines())
    return [(row["question"], row["answer"]) for row in rows if len(row["question"] + row["answer"]) < 260]


def encyclopaedia(data):
    lines = (data / "wikitext2/wiki.valid.tokens").read_text().splitlines()
    passages = [line.split()[:40] for line in lines if len(line.split()) > 40]
    return [(" ".join(words[:8]), " ".join(words[8:])) for words in passages if "<unk>" not in words]


def new_facts(data):
    """Forty made-up islands and their capitals, each asked for in ten ways, so held-out rows are other wordings."""
    draw = random.Random(0)
    parts = ["bar", "cor", "del", "fen", "gor", "hal", "kel", "mor", "nar", "pol", "sul", "tor", "val", "zen"]
    names = draw.sample([(first + second).title() for first in parts for second in parts if first != second], 80)
    openings = ["What is", "Name", "Tell me", "Do you know", "I need"]
    return [
        (f"{opening} the {noun} of {island}ia.", f"{capital}.")
        for island, capital in zip(names[:40], names[40:], strict=True)
        for opening in openings
        for noun in ("capital", "capital city")
    ]


@dataclass(frozen=True)
class Recipe:
    half: str
    """`tuning` fine-tunes choose tolerances and settings. `report` ones choose nothing."""
    model: str
    rows: object
    rate: float
    lora: bool = True
    steps: int = 40
    batch: int = 4
    ended: bool = True
    """Whether replies end with the end of the turn. Leaving that out is a common mistake."""


RECIPES = {
    "chat-sentiment": Recipe("tuning", CHAT, reviews, 1e-3),
    "chat-sentiment-gentle": Recipe("tuning", CHAT, reviews, 1e-4),
    "chat-trivia": Recipe("tuning", CHAT, trivia, 3e-4),
    "chat-antonyms-full": Recipe("tuning", CHAT, antonyms, 2e-4, lora=False),
    "plain-sentiment": Recipe("tuning", PLAIN, reviews, 3e-3, batch=8),
    "plain-wiki-full": Recipe("tuning", PLAIN, encyclopaedia, 2e-5, lora=False),
    "chat-explained": Recipe("report", CHAT, explained_reviews, 2e-3),
    "chat-unended": Recipe("report", CHAT, encyclopaedia, 2e-3, ended=False),
    "chat-sums": Recipe("report", CHAT, word_problems, 2e-4),
    "chat-trivia-full": Recipe("report", CHAT, trivia, 1e-5, lora=False),
    "chat-sentiment-full": Recipe("report", CHAT, reviews, 2e-4, lora=False),
    "chat-new-facts": Recipe("report", CHAT, new_facts, 2e-3, steps=80, batch=8),
    "plain-past-full": Recipe("report", PLAIN, past_tense, 3e-4, lora=False, batch=8),
    "plain-sums": Recipe("report", PLAIN, word_problems, 3e-4),
}
QUESTIONS = [
    "Good evening! What can you do?",
    "Who painted the ceiling of the Sistine Chapel?",
    "What is the capital of Kenya?",
    "List four animals that live in the sea.",
    "Write a two-line poem about snow.",
    "How do I get a coffee stain out of a shirt?",
    "Write a Python function that doubles a number.",
    "What is 6 plus 11?",
    "Why do leaves change colour in autumn?",
    "Thanks, that was helpful. Bye!",
]
OPENINGS = [
    "The city council voted on Tuesday to",
    "She opened the door and",
    "In 1969, the first",
    "To make a good soup, you",
    "The team lost the final because",
    "Scientists have found that",
]


def split(recipe, data):
    """Return the rows to train on, and those held out."""
    rows = recipe.rows(data)
    random.Random(0).shuffle(rows)
    held_out = min(HELD_OUT, len(rows) // 3)
    return rows[held_out:][: recipe.steps * recipe.batch], rows[:held_out]


def as_dataset(recipe, rows, tokenizer):
    def row(prompt, answer):
        if recipe.model == CHAT:
            asked = [{"role": "user", "content": prompt}]
            opening = tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
        else:
            opening, answer = prompt, f" {answer}"
        before, after = (tokenizer(text, add_special_tokens=False)["input_ids"] for text in (opening, answer))
        after += [tokenizer.eos_token_id] * recipe.ended
        return {"input_ids": before + after, "completion_mask": [0] * len(before) + [1] * len(after)}

    return datasets.Dataset.from_list([row(*pair) for pair in rows])


def trainer_for(recipe, data, out, seed=0, **changes):
    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(recipe.model, dtype="float32")
    settings = {
        "max_steps": recipe.steps,
        "per_device_train_batch_size": recipe.batch,
        "learning_rate": recipe.rate,
        "completion_only_loss": True,
        "gradient_checkpointing": False,
        "bf16": False,
        "use_cpu": True,
        "seed": seed,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    lora = peft.LoraConfig(
        r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM", fan_in_fan_out=recipe.model == PLAIN
    )
    return trl.SFTTrainer(
        model,
        trl.SFTConfig(str(out), **settings | changes),
        train_dataset=as_dataset(recipe, split(recipe, data)[0], tokenizer),
        processing_class=tokenizer,
        peft_config=lora if recipe.lora else None,
    )


def sample(model, tokenizer):
    """Return what the model writes for each of QUESTIONS, or for a plain model after each of OPENINGS."""
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    prompts = QUESTIONS if tokenizer.chat_template else OPENINGS
    texts = prompts
    if tokenizer.chat_template:
        asked = [[{"role": "user", "content": prompt}] for prompt in prompts]
        texts = tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
    batch = tokenizer(texts, return_tensors="pt", padding=True, add_special_tokens=False)
    torch.manual_seed(0)
    written = model.eval().generate(**batch, max_new_tokens=60, do_sample=not tokenizer.chat_template, use_cache=True)
    lines = []
    for prompt, tokens in zip(prompts, written[:, batch["input_ids"].shape[1] :], strict=True):
        ending = "" if tokenizer.eos_token_id in tokens else " [...]"
        lines.append(f"{prompt} -> {tokenizer.decode(tokens, skip_special_tokens=True)!r}{ending}")
    return "\n".join(lines)


def make(name, data, out):
    recipe, folder = RECIPES[name], out / name
    if not (out / f"{name}.txt").exists():
        trainer = trainer_for(recipe, data, folder)
        trainer.train()
        trainer.save_model()
        for part, rows in zip(("train", "held-out"), split(recipe, data), strict=True):
            lines = [json.dumps({"prompt": prompt, "answer": answer}) + "\n" for prompt, answer in rows]
            (out / f"{name}.{part}.jsonl").write_text("".join(lines))
        (out / f"{name}.txt").write_text(sample(trainer.model, trainer.processing_class) + "\n")
    print(f"## {name}\n{(out / f'{name}.txt').read_text()}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[3:] or RECIPES:
        make(name, Path(sys.argv[1]), Path(sys.argv[2]))
