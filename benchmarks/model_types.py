"""Print how finely wirework reads each causal model type of `transformers`, judged on a tiny random model of it.

python benchmarks/model_types.py [TYPE ...]

A type counts as read only if the whole self-check passes, finite differences included.
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import fields

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from workloads import markdown

from wirework.engine.check import check
from wirework.engine.reading import read_anatomy
from wirework.errors import InputError
from wirework.model.load import load_language_model
from wirework.model.pretrained import loader_of

MOST_WEIGHTS = 30e6
SIZES = {  # the value that each of these settings is given, where a config has it
    257: "vocab_size vocab_size_per_layer_input",
    256: "max_position_embeddings n_positions max_seq_len",
    64: "mamba_d_ssm",
    32: "hidden_size n_embd d_model embedding_size word_embed_proj_dim lru_width attention_hidden_size emb_dim",
    24: """intermediate_size ffn_dim ffn_hidden_size n_inner dff decoder_ffn_dim encoder_ffn_dim moe_intermediate_size
        shared_expert_intermediate_size shared_intermediate_size intermediate_size_mlp expert_ffn_hidden_size
        moe_shared_expert_intermediate_size dense_intermediate_size prefix_dense_intermediate_size""",
    16: "kv_lora_rank q_lora_rank mamba_d_head mamba_head_dim",
    8: """head_dim v_head_dim qk_nope_head_dim qk_rope_head_dim kv_channels linear_key_head_dim linear_value_head_dim
        linear_head_dim mamba_d_state state_size ssm_state_size mamba_chunk_size chunk_size swa_head_dim
        global_head_dim index_head_dim""",
    4: """num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads attention_heads
        num_experts num_local_experts n_routed_experts moe_num_experts rotary_dim linear_num_value_heads
        mamba_n_heads mamba_num_heads swa_num_attention_heads linear_num_heads""",
    2: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers num_key_value_heads
        num_experts_per_tok moe_k moe_topk linear_num_key_heads swa_num_key_value_heads""",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    0: "pad_token_id bos_token_id eos_token_id",
}
TINY = {name: size for size, names in SIZES.items() for name in names.split()}
HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
OWN = {  # what some types need besides, so that both kinds of their layers are there, or that they can be built
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 3},
    "granite": {"residual_multiplier": 0.3, "logits_scaling": 3.0, "embedding_multiplier": 2.0},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "gpt_oss": {"sliding_window": 3},
    "bamba": {"attn_layer_indices": [1]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "mamba2": {"head_dim": 16},
    "xmod": {"default_language": "en_XX"},
    "dots1": {"n_shared_experts": 1},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32, "hidden_size": 32},
    },
    **dict.fromkeys(["qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "granitemoehybrid", "olmo_hybrid"], HYBRID),
}
VISION = {"image_size": 16, "patch_size": 8, "num_key_value_heads": 4}


def tiny_settings(kind):
    """Return the settings of a config class that make its model tiny."""
    own = {field.name: field for field in fields(kind)}
    settings = {name: size for name, size in TINY.items() if name in own}
    if "kv_lora_rank" in own:  # latent attention has a key for every head
        settings |= {"num_key_value_heads": 4}
    if "is_decoder" in own:
        settings["is_decoder"] = True
    for name, part in kind.sub_configs.items():
        default = getattr(kind(), name, None) if name.endswith("_config") and name[:-7] in ("text", "vision") else None
        if default is not None:
            extra = VISION if name == "vision_config" else {}
            settings[name] = {**tiny_settings(type(default)), **extra, "model_type": default.model_type}
        del part
    return settings | OWN.get(kind.model_type, {})


def tiny_of_type(name, dtype=torch.float32, seed=0, **changes):
    """Two layers of four heads. Norm weights and biases are random too, or mistakes in them would hide."""
    kind = transformers.CONFIG_MAPPING[name]
    config = kind(**tiny_settings(kind) | changes)
    loader = loader_of(config.to_dict())
    with torch.device("meta"):
        if loader.from_config(config).num_parameters() > MOST_WEIGHTS:
            raise ValueError("it is not tiny")
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        module = loader.from_config(config, experts_implementation="eager")
        for weight in module.parameters():
            is_gain = weight.ndim == 1 and bool((weight == 1).all())
            weight.data = 0.2 * torch.randn_like(weight) + is_gain
    return module.to(dtype).eval()


def reading(name):
    """Return how finely the type is read, and why it is not."""
    try:
        module = tiny_of_type(name)
        module(torch.tensor([[1, 2, 3]]), use_cache=False)
    except Exception as error:
        return "Untested: no tiny model of it runs", repr(error)
    try:
        model = read_anatomy(load_language_model(module, tokenizer="none is needed"))
    except InputError as error:
        return "Refused", str(error)
    graph, found = model.graph, check(model)
    if not found.passed:
        return "Read, but the whole self-check fails", repr(found)
    if not graph.opaque:
        return f"By heads, {'packed' if model.takes_trees else 'padded'}", ""
    if len(graph.opaque) < graph.layers:
        return "By heads in the layers that have plain attention", ""
    return "A node for each layer" if graph.whole else "A node for each mixer and each MLP", ""


def main(*names):
    found = defaultdict(list)
    for name in names or MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        how, why = reading(name)
        found[how].append(f"`{name}`")
        print(name, how, " ".join(why.split())[:300], sep=": ", file=sys.stderr)
    print(markdown(["Read", "Types", "Which"], [[how, len(own), ", ".join(own)] for how, own in sorted(found.items())]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    main(*sys.argv[1:])
