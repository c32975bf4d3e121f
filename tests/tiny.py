"""Tiny random models of every family, a tokenizer for them, and random pairs."""

import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.overrides import TorchFunctionMode

from wirework.data.tokens import Pair
from wirework.model.load import load_model

VOCABULARY = 257
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 24}
WINDOWED = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
CAPPED = {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.5, "attn_implementation": "eager"}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
CONFIGS = {
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "llama": ("llama", {**GROUPED, "attention_bias": True, "mlp_bias": True}),
    "llama-3.2": (
        "llama",
        {**GROUPED, "rope_parameters": LLAMA_3_ROPE, "tie_word_embeddings": True, "head_dim": 6},
    ),
    "gpt_neox": ("gpt_neox", {"intermediate_size": 24, "rotary_pct": 0.5}),
    "gpt_neox-serial": (
        "gpt_neox",
        {"intermediate_size": 24, "rotary_pct": 0.5, "use_parallel_residual": False},
    ),
    "mistral": ("mistral", {**GROUPED, "sliding_window": 3}),
    "qwen2": ("qwen2", {**GROUPED, **WINDOWED, "use_sliding_window": True}),
    "qwen3": ("qwen3", {**GROUPED, "head_dim": 6}),
    "gemma2": (
        "gemma2",
        {**GROUPED, **WINDOWED, **CAPPED, "head_dim": 6},
    ),
    "gemma3": ("gemma3_text", {**GROUPED, **WINDOWED, "head_dim": 6}),
    "olmo2": ("olmo2", GROUPED),
    "phi3": ("phi3", {**GROUPED, "sliding_window": 3}),
}


def byte_tokenizer():
    """One token per byte. As in GPT-2, the start token is the end token, and there is no padding token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({"<s>": 0} | {c: i for i, c in enumerate(alphabet, 1)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="<s>")


def tiny_module(name="gpt2", dtype=torch.float32, seed=0, **changes):
    """Two layers of four heads. Norm weights and biases are random too, or mistakes in them would hide."""
    kind, own = CONFIGS[name]
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
    }
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **(sizes | tokens | own | changes))
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        module = transformers.AutoModelForCausalLM.from_config(config)
        for label, weight in module.named_parameters():
            is_gain = weight.ndim == 1 and label.endswith("weight") and "gemma" not in kind
            weight.data = 0.3 * torch.randn_like(weight) + is_gain
    return module.to(dtype).eval()


def tiny_model(name="gpt2", dtype=torch.float64, seed=0, **changes):
    return load_model(tiny_module(name, dtype, seed, **changes), byte_tokenizer())


def save_tiny(folder, name="gpt2", **changes):
    tiny_module(name, **changes).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


class StayInFloat64(TorchFunctionMode):
    """Most families drop to float32 inside norms and softmax, which would hide small mistakes."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.float:
            return args[0].double()
        wide = [torch.float64 if value is torch.float32 else value for value in args]
        named = {k: torch.float64 if value is torch.float32 else value for k, value in (kwargs or {}).items()}
        return function(*wide, **named)


def awkward_pairs(seed=0):
    """Pairs with every shape of prefix, length and answer, their own counterfactuals and borrowed ones."""
    draw = random.Random(seed)

    def text(length):
        return tuple(draw.randrange(1, VOCABULARY) for _ in range(length))

    stem, branch = (0, *text(3)), text(1)
    own = [
        Pair(stem + text(3), (text(1),), (text(1),), stem + text(3)),
        Pair(stem + text(5), (text(3),), (text(2),), stem + text(2)),
        Pair(stem + text(1), (branch + text(1), branch + text(2)), (text(1), text(2)), stem + text(4)),
        Pair(text(4), (text(1),), (text(1),), text(6)),
        Pair(stem + text(1), (text(2),), (text(1),), stem),
    ]
    rows = [(stem + text(2), text(1)), (stem + text(6), text(3)), ((0, *text(2)), text(2))]
    borrowed = [Pair(prompt, (answer,), (text(2),), *rows[(i + 1) % 3]) for i, (prompt, answer) in enumerate(rows)]
    return [
        Pair(p.prompt, p.answers, p.wrong, p.other, p.other_answer, row, "all", min(row, 5), f"row {row}")
        for row, p in enumerate(own + borrowed)
    ]


def even_pairs(count=6, length=6, seed=0):
    """Pairs of equal length with one-token answers."""
    draw = random.Random(seed)
    rows = [[draw.randrange(1, VOCABULARY) for _ in range(2 * length + 2)] for _ in range(count)]
    return [
        Pair((0, *r[:length]), ((r[-1],),), ((r[-2],),), (0, *r[:2], *r[length + 2 : -2]), row=i, chunk=i)
        for i, r in enumerate(rows)
    ]
