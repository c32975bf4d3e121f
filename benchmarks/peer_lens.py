"""EAP on SmolLM2 through TransformerLens's hooks, in the way that the EAP-IG library uses them.

`speed.py` runs it in the peer's environment, as: peer_lens.py PAIRS OUT BATCH...
"""

import ctypes
import json
import re
import sys
import time
from functools import partial
from itertools import groupby
from pathlib import Path

import torch
import transformers
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.pretrained.weight_conversions import convert_llama_weights


def load():
    """TransformerLens does not list SmolLM2, so it is described as a Llama."""
    plain = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M", dtype=torch.float32)
    own = plain.config
    sizes = {"n_layers": own.num_hidden_layers, "d_model": own.hidden_size, "d_mlp": own.intermediate_size}
    sizes |= {"n_heads": own.num_attention_heads, "n_key_value_heads": own.num_key_value_heads, "d_head": own.head_dim}
    sizes |= {"d_vocab": own.vocab_size, "n_ctx": 512, "rotary_dim": own.head_dim, "rotary_base": own.rope_theta}
    like_llama = {"act_fn": "silu", "normalization_type": "RMS", "positional_embedding_type": "rotary"}
    like_llama |= {"final_rms": True, "gated_mlp": True, "eps": own.rms_norm_eps}
    config = HookedTransformerConfig(**sizes, **like_llama, device="cpu")
    model = HookedTransformer(config)
    model.load_state_dict(convert_llama_weights(plain, config), strict=False)
    config.use_attn_result = config.use_split_qkv_input = config.use_hook_mlp_in = True
    config.ungroup_grouped_query_attention = True
    return model.eval().requires_grad_(False)


def graph_of(config):
    """Return each hook with its senders' names, and each with its receivers' names and how many senders they read."""
    senders, receivers, count = {"hook_embed": ["input"]}, {}, 1
    for layer in range(config.n_layers):
        heads = [f"a{layer}.h{head}" for head in range(config.n_heads)]
        for port in "qkv":
            receivers[f"blocks.{layer}.hook_{port}_input"] = [f"{head}<{port}>" for head in heads], count
        receivers[f"blocks.{layer}.hook_mlp_in"] = [f"m{layer}"], count + len(heads)
        senders |= {f"blocks.{layer}.attn.hook_result": heads, f"blocks.{layer}.hook_mlp_out": [f"m{layer}"]}
        count += len(heads) + 1
    receivers[f"blocks.{config.n_layers - 1}.hook_resid_post"] = ["logits"], count
    return senders, receivers


def add_scores(model, rows, totals):
    senders, receivers = graph_of(model.cfg)
    clean, other, answer, wrong = (torch.tensor([row["ids"][place] for row in rows]) for place in range(4))
    differences, start, places = torch.zeros(*clean.shape, sum(map(len, senders.values())), model.cfg.d_model), 0, {}
    for name, own in senders.items():
        places[name] = slice(start, start := start + len(own))

    def note(sign, value, hook):
        differences[:, :, places[hook.name]].add_(value.detach().view(*clean.shape, -1, value.shape[-1]), alpha=sign)
        return value.requires_grad_() if torch.is_grad_enabled() and hook.name == "hook_embed" else None

    def score(gradient, hook):
        gradient = gradient.reshape(*clean.shape, -1, gradient.shape[-1])
        found = torch.einsum("bpsd,bprd->rs", differences[:, :, : receivers[hook.name][1]], gradient)
        totals[hook.name] = totals.get(hook.name, 0) + found

    with torch.no_grad(), model.hooks([(name, partial(note, 1)) for name in senders]):
        model(other, stop_at_layer=model.cfg.n_layers)
    with model.hooks([(name, partial(note, -1)) for name in senders], [(name, score) for name in receivers]):
        last = model.ln_final(model(clean, stop_at_layer=model.cfg.n_layers)[:, -1])
        (last * (model.W_U[:, wrong] - model.W_U[:, answer]).T).sum().backward()


def measure(model, rows, size):
    groups = [list(own) for _, own in groupby(sorted(rows, key=lambda row: row["length"]), lambda row: row["length"])]
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # loading is left out of the peak, as it is for wirework
    totals, start = {}, time.perf_counter()
    for own in groups:
        for first in range(0, len(own), size):
            add_scores(model, own[first : first + size], totals)
    seconds = time.perf_counter() - start
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    senders, receivers = graph_of(model.cfg)
    names = [name for own in senders.values() for name in own]
    scores = {
        f"{sender}->{receiver}": value / len(rows)
        for hook, table in totals.items()
        for receiver, line in zip(receivers[hook][0], table.tolist(), strict=True)
        for sender, value in zip(names, line, strict=False)
    }
    return {"size": size, "seconds": seconds, "peak": peak, "scores": scores}


def main(pairs, out, *sizes):
    rows, model = json.loads(Path(pairs).read_text()), load()
    measure(model, rows[:1], 1)  # to warm up
    Path(out).write_text(json.dumps([measure(model, rows, int(size)) for size in sizes]))


if __name__ == "__main__":
    main(*sys.argv[1:])
