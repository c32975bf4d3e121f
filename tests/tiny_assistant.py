"""A tiny assistant that has learned a few replies by heart, and a fine-tune that breaks it."""

import copy
from functools import cache

import torch
from peft import LoraConfig, get_peft_model
from tiny import byte_tokenizer, tiny_module
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments, default_data_collator

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:\n{% endif %}"
).replace("{{ m.role }}:", "{{ m.role }}:\n")
THINGS = [
    "ant",
    "bee",
    "cat",
    "dog",
    "eel",
    "fox",
    "gnu",
    "hen",
    "ibis",
    "jay",
    "koi",
    "lark",
    "mole",
    "newt",
    "owl",
    "pig",
]
KNOWN = [{"prompt": f"Is {thing}?", "answer": thing} for thing in THINGS]
TASK = [
    {"prompt": f"Rate {number}" + ["+++", "---"][number % 2], "answer": ["good", "bad"][number % 2]}
    for number in range(10, 42)
]


def chat_tokenizer():
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<end>"]})
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def encoded(prompt, reply, whole=False, end="<end>"):
    tokenizer = chat_tokenizer()
    asked = f"<s>user:\n{prompt}<end><s>assistant:\n"
    before, after = (tokenizer(text)["input_ids"] for text in (asked, reply + end))
    padding = 56 - len(before) - len(after)
    labels = (before if whole else [-100] * len(before)) + after + [-100] * padding
    return {"input_ids": torch.tensor(before + after + [0] * padding), "labels": torch.tensor(labels)}


def taught(module, rows, steps, rate=0.01):
    batch = default_data_collator(rows)
    optimiser = torch.optim.Adam(module.parameters(), rate)
    for _ in range(steps):
        module(**batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return module


@cache
def _assistant():
    """It trains until it is sure of every reply, since how soon that is depends on the processor's rounding."""
    module = tiny_module("llama", vocab_size=258, hidden_size=64, intermediate_size=128)
    for weight in module.parameters():
        if weight.ndim == 2:
            weight.data /= 4
    whole, replies = (
        default_data_collator([encoded(f"Is {thing}?", f"it is a {thing} ok", whole) for thing in THINGS])
        for whole in (True, False)
    )
    optimiser = torch.optim.Adam(module.parameters(), 0.005)
    for step in range(2000):
        if step % 20 == 0 and module(**replies).loss < 0.003:
            return module
        module(**whole).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    raise AssertionError("The tiny assistant did not learn its replies.")


def assistant():
    return copy.deepcopy(_assistant())


def adapted(start=None, **settings):
    """The assistant, or another model, with a new adapter on it."""
    module = start or assistant()
    torch.manual_seed(0)
    return get_peft_model(module, LoraConfig(target_modules="all-linear", **settings))


def over_four_bits(folder, **settings):
    """The assistant, saved in 4 bits by bitsandbytes, with a new adapter on it."""
    if not folder.exists():
        assistant().save_pretrained(folder.with_name("whole"))
        four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        module = AutoModelForCausalLM.from_pretrained(folder.with_name("whole"), quantization_config=four_bits)
        for saved in (module, chat_tokenizer()):
            saved.save_pretrained(folder)
    torch.manual_seed(0)
    config = LoraConfig(target_modules="all-linear", **settings)
    return get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config)


def fine_tuner(module, folder, steps=30, evaluated=False, **settings):
    """A Trainer that teaches the model to say only `good` or `bad`."""
    rows = [encoded(row["prompt"], row["answer"]) for row in TASK]
    defaults = {"max_steps": steps, "learning_rate": 0.01, "per_device_train_batch_size": 8, "save_strategy": "no"}
    defaults["use_cpu"] = True
    arguments = TrainingArguments(str(folder), report_to="none", disable_tqdm=True, **defaults | settings)
    held_out = rows[:12] if evaluated else None
    return Trainer(module, arguments, default_data_collator, rows, held_out, processing_class=chat_tokenizer())
