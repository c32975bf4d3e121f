"""Saved fine-tunes of a tiny base, and the loss that plain `transformers` gives them."""

import json

import peft
import torch
import transformers
from tiny import byte_tokenizer, save_tiny

import wirework as ww

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay", "kite", "lynx"]
ROWS = [{"prompt": f"the {word} ran to", "answer": WORDS[i - 1]} for i, word in enumerate(WORDS)]


def base_in(folder, family="llama"):
    return transformers.AutoModelForCausalLM.from_pretrained(save_tiny(folder, family))


def with_lora(module, **settings):
    """As if trained: every weight of the adapter is random, and its config asks for the usual start, at zero."""
    config = peft.LoraConfig(**{"task_type": "CAUSAL_LM", "r": 2, "target_modules": ["q_proj", "v_proj"], **settings})
    with torch.random.fork_rng():
        torch.manual_seed(1)
        tuned = peft.get_peft_model(module, config)
        for weight in tuned.parameters():
            if weight.requires_grad:
                weight.data += 0.2 * torch.randn_like(weight)
    return tuned.eval()


def true_loss(module, tokenizer=None, rows=ROWS, template="<s>{}"):
    tokenizer, losses = tokenizer or byte_tokenizer(), []
    for row in rows:
        prompt, answer = tokenizer.encode(template.format(row["prompt"])), tokenizer.encode(" " + row["answer"])
        logits = module(input_ids=torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, torch.tensor(answer)).item())
    return sum(losses) / len(losses)


def measured_loss(source, rows=ROWS, edges=110, **options):
    return ww.patch(source, rows, torch.ones(edges), progress=False, **options).mean().item()


def restate(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
