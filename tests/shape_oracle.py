"""The oracle for models that no family describes. Their parts are named here, where the engine has to trace them.

Each head gets a run of the whole attention module, with q, k and v made from that head's three streams.
"""

from contextlib import ExitStack
from typing import NamedTuple

import torch
from oracle import Oracle


class Names(NamedTuple):
    blocks: str = "model.layers"
    final_norm: str = "model.norm"
    norm: str = "input_layernorm"
    attention: str = "self_attn"
    out: str = "o_proj"
    attention_post_norm: str | None = None
    mixer: str | None = None
    """The module that is one node, in the layers that have it."""
    mlp_norm: str | None = "post_attention_layernorm"
    """None where the MLP shares attention's norm."""
    mlp: str | None = "mlp"
    scale: float = 1.0


PARALLEL = {"mlp_norm": None}
GPT = {"blocks": "transformer.h", "final_norm": "transformer.ln_f", "norm": "ln_1", "out": "out_proj"}
INNER = {"blocks": "model.language_model.layers", "final_norm": "model.language_model.norm"}
SHAPES = {
    "mixtral": Names(),
    "qwen3_moe": Names(),
    "gpt_oss": Names(),
    "qwen3_5_text": Names(mixer="linear_attn"),
    "lfm2": Names(
        final_norm="model.embedding_norm",
        norm="operator_norm",
        out="out_proj",
        mixer="conv",
        mlp_norm="ffn_norm",
        mlp="feed_forward",
    ),
    "mamba": Names("backbone.layers", "backbone.norm_f", "norm", mixer="mixer", mlp=None),
    "granite": Names(scale=0.3),
    "phi": Names(final_norm="model.final_layernorm", out="dense", **PARALLEL),
    "gptj": Names(**GPT, attention="attn", **PARALLEL),
    "gpt_neo": Names(**GPT, attention="attn.attention", mlp_norm="ln_2"),
    "opt": Names(
        "model.decoder.layers",
        "model.decoder.final_layer_norm",
        "self_attn_layer_norm",
        out="out_proj",
        mlp_norm="final_layer_norm",
        mlp="fc2",
    ),
    "deepseek_v3": Names(mixer="self_attn"),
    "mistral3": Names(**INNER),
    "gemma3": Names(
        **INNER,
        attention_post_norm="post_attention_layernorm",
        mlp_norm="pre_feedforward_layernorm",
        mlp="post_feedforward_layernorm",
    ),
}
HEADS = 4


def first(output):
    return output if isinstance(output, torch.Tensor) else output[0]


class ShapeOracle(Oracle):
    def __init__(self, module, names):
        self.module, self.names = module.requires_grad_(False), names

    def ends(self):
        return self.module.get_submodule(self.names.blocks), self.module.get_submodule(self.names.final_norm)

    def hook(self, layer, block, outputs, change):
        names, seen = self.names, {}
        norm = block.get_submodule(names.norm)
        yield block.register_forward_pre_hook(lambda _, a: seen.update(stream=a[0], before=dict(outputs)))

        def normed(receiver):
            return norm.forward(seen["stream"] + change(receiver, seen["before"]))

        def keeping(name):
            return lambda _, __, output: outputs.update({name: names.scale * first(output).flatten(0, -2)})

        if names.mixer and hasattr(block, names.mixer):
            yield norm.register_forward_hook(lambda *_: normed(f"a{layer}"))
            yield getattr(block, names.mixer).register_forward_hook(keeping(f"a{layer}"))
        else:
            yield from self.hook_heads(layer, block, outputs, normed)
        if names.mlp is None:
            return
        mlp = block.get_submodule(names.mlp)
        if names.mlp_norm:
            mlp_norm = block.get_submodule(names.mlp_norm)
            yield mlp_norm.register_forward_pre_hook(lambda _, a: a[0] + change(f"m{layer}", outputs))
        else:
            yield mlp.register_forward_pre_hook(lambda *_: normed(f"m{layer}"))
        yield mlp.register_forward_hook(keeping(f"m{layer}"))

    def hook_heads(self, layer, block, outputs, normed):
        attention = block.get_submodule(self.names.attention)
        out = getattr(attention, self.names.out)

        def attended(head, args, keywords):
            found = []
            with ExitStack() as stack:
                for role in "qkv":
                    own, projection = normed(f"a{layer}.h{head}<{role}>"), getattr(attention, f"{role}_proj")
                    stack.enter_context(projection.register_forward_pre_hook(lambda *_, own=own: own))
                stack.enter_context(out.register_forward_pre_hook(lambda _, a: found.append(a[0])))
                attention.forward(*args, **keywords)
            width = found[0].shape[-1]
            return found[0] * (torch.arange(width) // (width // HEADS) == head)

        def by_heads(_, args, keywords, output):
            heads = [attended(head, args, keywords) for head in range(HEADS)]
            total = out.forward(sum(heads))
            for head, z in enumerate(heads):
                alone = self.names.scale * (out.forward(z) - out.forward(0 * z))
                if self.names.attention_post_norm:  # the norm multiplies each feature by one number
                    alone = alone * getattr(block, self.names.attention_post_norm).forward(total) / total
                outputs[f"a{layer}.h{head}"] = alone[0]
            return total, *output[1:]

        yield attention.register_forward_hook(by_heads, with_kwargs=True)
