"""A tiny Llama whose circuit is known, because its weights were set by hand."""

import random

import torch
from tiny import byte_tokenizer, tiny_module

EDGES = {"input->a0.h1<v>", "a0.h1->m0", "m0->a1.h2<v>", "a1.h2->logits"}
CUES, ANSWERS = "abcd", "wxyz"


def planted_module():
    """Return a model in which the cue is copied from one part of the stream to the next, by a head, the MLP and a head.

    The logits read the fourth part. Everything else reads all of these, and writes only to the rest.
    """
    # So large an epsilon makes the norms nearly linear. Else every writer would count, by changing the scale.
    module = tiny_module("llama", hidden_size=32, num_key_value_heads=4, attention_bias=False, rms_norm_eps=100.0)
    ids = byte_tokenizer().convert_tokens_to_ids
    eye = torch.eye(4)
    first, second = module.model.layers
    with torch.no_grad():
        for name, weight in module.named_parameters():
            if weight.ndim == 1:
                weight.fill_(10 if name.endswith("weight") else 0)
            elif "o_proj" in name or "down_proj" in name:
                weight[:16] = 0
                weight[16:] *= 0.02
        module.model.embed_tokens.weight[:, :16] = 0
        module.model.embed_tokens.weight[ids(list(CUES)), :4] = 3 * eye
        module.lm_head.weight.zero_()
        module.lm_head.weight[ids(list(ANSWERS)), 12:16] = 8 * eye
        for attention, head, source, gain in ((first.self_attn, 1, 0, 2.0), (second.self_attn, 2, 8, 1.0)):
            own = slice(8 * head, 8 * head + 8)
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj):
                projection.weight[own] = 0
            attention.v_proj.weight[own][:4, source : source + 4] = eye
            attention.o_proj.weight[source + 4 : source + 8, own][:, :4] = gain * eye
        for projection in (first.mlp.gate_proj, first.mlp.up_proj):
            projection.weight[:4] = 0
        first.mlp.gate_proj.bias[:4] = 5
        first.mlp.up_proj.weight[:4, 4:8] = eye
        first.mlp.down_proj.weight[8:12, :4] = 0.2 * eye
    return module


def planted_rows(count=32, seed=0):
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        own, other = draw.sample(range(4), 2)
        filler = f"{draw.randrange(1000):03}("
        prompts = {"prompt": CUES[own] + filler, "counterfactual": CUES[other] + filler}
        rows.append({**prompts, "answer": ANSWERS[own], "wrong": ANSWERS[other]})
    return rows
