"""Saved fine-tunes of every kind, with random weights, and their logits by plain transformers and peft."""

import copy

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from tiny import byte_tokenizer, tiny_module
from tiny_assistant import over_four_bits
from transformers import AutoModelForCausalLM

from wirework.model.change.weight_change import load_change
from wirework.model.saved import Saved

TOKENS = torch.tensor([[5, 17, 3, 99, 42, 8, 61, 200]])
LINEAR = {"target_modules": "all-linear"}
KINDS = {
    "full": ("llama", None),
    "full-tied": ("llama-3.2", None),
    "full-gpt2": ("gpt2", None),
    "lora": ("llama", LINEAR),
    "gpt2": ("gpt2", {**LINEAR, "fan_in_fan_out": True}),
    "rslora-ranks": ("llama", {**LINEAR, "use_rslora": True, "rank_pattern": {"q_proj": 2}}),
    "dora": ("llama", {**LINEAR, "use_dora": True}),
    "saved-modules": ("llama", {**LINEAR, "modules_to_save": ["lm_head", "embed_tokens", "input_layernorm"]}),
    "embedding-biases": ("llama", {"target_modules": ["embed_tokens", "o_proj"], "bias": "all"}),
    "token-rows": ("llama", {**LINEAR, "trainable_token_indices": [5, 17]}),
    "four-bits": (None, {}),
    "four-bits-dora": (None, {"use_dora": True}),
}


def save_pair(folder, kind, size=0.05, dtype=torch.float32):
    """Write `base` and `tuned` in the folder."""
    family, settings = KINDS[kind]
    if family is None:
        tuned = over_four_bits(folder / "base", **settings)
    else:
        for saved in (tiny_module(family), byte_tokenizer()):
            saved.save_pretrained(folder / "base")
        tuned = AutoModelForCausalLM.from_pretrained(folder / "base")
        torch.manual_seed(0)
        tuned = get_peft_model(tuned, LoraConfig(**copy.deepcopy(settings))) if settings else tuned
    for weight in tuned.parameters():
        if weight.requires_grad:
            weight.data += size * torch.randn_like(weight)
    (tuned if family is None else tuned.to(dtype)).save_pretrained(folder / "tuned")
    byte_tokenizer().save_pretrained(folder / "tuned")


def change_of(folder):
    return load_change(Saved(str(folder / "tuned")), Saved(str(folder / "base")), folder / "scratch", "cpu", None)


def plainly_loaded(folder, base):
    if (folder / "adapter_config.json").exists():
        return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)
    return AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


def logits(module):
    """In training mode, where no 4-bit layer takes its rougher kernel. These models have dropout only in GPT-2."""
    with torch.no_grad():
        return module.train(module.config.model_type != "gpt2")(TOKENS).logits
