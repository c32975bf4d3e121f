"""The user's model is read exactly, or refused, and is left as it was found."""

import json
from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
import transformers
from accelerate import dispatch_model
from huggingface_hub.errors import GatedRepoError
from planted import planted_rows
from tiny import CONFIGS, byte_tokenizer, save_tiny, tiny_model, tiny_module

import wirework as ww
from wirework.engine.check import check
from wirework.model.configs import window_of
from wirework.model.families import FAMILIES
from wirework.model.linears import effective

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}
ROWS = [{**row, "prompt": "x" * number + row["prompt"]} for number, row in enumerate(planted_rows(5))]


def scores(module, **options):
    return ww.attribute(module, ROWS, per="example", **{**COMMON, **options}).scores


def state_of(module):
    parts = [
        (part.training, sorted(vars(part)), len(part._forward_hooks), len(part._forward_pre_hooks))
        for part in module.modules()
    ]
    weights = [(id(w), w.requires_grad, w.grad is None, w.detach().sum().item()) for w in module.parameters()]
    groups = [vars(part).get("num_key_value_groups") for part in module.modules()]
    return parts, weights, groups, module.config._attn_implementation, torch.get_rng_state().tolist()


def fail(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize("family", ["gpt2", "llama", "olmo2"])
@pytest.mark.parametrize("method", ["eap-ig", "discogp"])
@pytest.mark.parametrize("metric", ["nll", fail])
def test_the_model_is_left_as_it_was_found_after_an_exception_too(family, method, metric):
    module = tiny_module(family).train()
    module.get_input_embeddings().weight.requires_grad_(False)
    before, raised = state_of(module), False
    try:
        ww.find(module, ROWS, method=method, metric=metric, steps=2, **COMMON)
    except ZeroDivisionError:
        raised = True
    assert raised == (metric is fail)
    assert state_of(module) == before


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pad", [None, "<s>"])
def test_a_row_scores_the_same_alone_and_in_a_batch_whatever_the_padding(side, pad):
    tokenizer, module = byte_tokenizer(), tiny_module("gpt2", torch.float64)
    tokenizer.padding_side, tokenizer.pad_token = side, pad
    alone = [ww.attribute(module, [row], **COMMON).scores[0] for row in ROWS]
    np.testing.assert_allclose(scores(module, tokenizer=tokenizer), alone, atol=1e-12)


@pytest.mark.parametrize(("family", "graph", "dora"), [("gpt2", "heads", False), ("llama", "gated", True)])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_an_unmerged_adapter_scores_as_a_merged_one(family, graph, dora):
    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False, use_dora=dora)
    adapted = peft.get_peft_model(tiny_module(family), config)
    unmerged = scores(adapted, graph=graph)
    assert np.abs(unmerged - scores(tiny_module(family), graph=graph)).max() > 1e-2
    np.testing.assert_allclose(unmerged, scores(adapted.merge_and_unload(), graph=graph), atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_an_adapter_on_half_precision_weights_is_not_rounded_away_by_a_large_bias(dtype):
    module = tiny_module("qwen2", dtype)
    module.model.layers[0].self_attn.k_proj.bias.data += 200
    peft.get_peft_model(module, peft.LoraConfig(r=2, target_modules=["k_proj"], init_lora_weights=False))
    layer = module.model.layers[0].self_attn.k_proj
    weight, bias = effective(layer)
    expected = layer.weight.float() + layer.get_delta_weight("default")
    torch.testing.assert_close(weight.T.float(), expected, rtol=0.01, atol=1e-4)
    assert torch.equal(bias, layer.bias)
    assert layer.weight.dtype == weight.dtype == dtype


def test_gemma_2_keeps_its_attention_soft_cap_whatever_kernel_it_was_loaded_with(tmp_path):
    eager, fused = tiny_module("gemma2"), tiny_module("gemma2")
    eager.config._attn_implementation_internal, fused.config._attn_implementation_internal = "eager", "sdpa"
    expected = scores(eager)
    assert np.abs(scores(tiny_module("gemma2", attn_logit_softcapping=None)) - expected).max() > 1e-3
    np.testing.assert_allclose(scores(fused), expected, atol=1e-6)
    np.testing.assert_allclose(scores(save_tiny(tmp_path, "gemma2")), expected, atol=1e-6)
    assert fused.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("window", [20, 100])
@pytest.mark.parametrize("family", ["mistral", "qwen2", "gemma2", "gemma3", "phi3"])
def test_the_self_check_finds_a_wrong_window_of_any_length(family, window):
    model = tiny_model(family, torch.float32, sliding_window=window)
    assert check(model, slopes=False).passed
    assert (model.config.sliding_window, model.layers[0].heads.window) == (window, window)
    right = model.layers[0]
    for wrong in (None, window + 1):
        model.layers[0] = replace(right, heads=replace(right.heads, window=wrong))
        failed = [finding.name for finding in check(model, slopes=False).checks if not finding.passed]
        assert failed == ["logits agree beyond the sliding window"]


def test_windows_follow_layer_types_and_a_setting_that_the_model_ignores_is_ignored():
    kinds = {"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 20}
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.Cohere2Config(**sizes, **kinds)
    assert [window_of(config, layer) for layer in range(2)] == [None, 20]
    stray = tiny_model("llama", torch.float32, sliding_window=20)
    assert [layer.heads.window for layer in stray.layers] == [None, None]
    assert check(stray, slopes=False).passed


def test_a_model_under_accelerates_device_hooks_scores_and_patches_the_same():
    plain, names = tiny_module("llama"), ["model.embed_tokens", "model.layers.0", "model.layers.1", "model.norm"]
    places = dict.fromkeys([*names, "model.rotary_emb", "lm_head"], "cpu")
    spread = dispatch_model(tiny_module("llama"), places, force_hooks=True)
    np.testing.assert_array_equal(scores(spread), scores(plain))
    assert ww.check(spread, **COMMON).passed


@pytest.mark.parametrize("family", CONFIGS)
def test_the_self_check_passes_for_every_family(family):
    assert ww.check(tiny_module(family), **COMMON).passed


def test_the_self_check_warns_of_an_option_that_it_ignores(tiny_folder):
    with pytest.warns(ww.WireworkWarning) as notes:
        assert ww.check(tiny_folder, limit=3, seed=1).passed
    assert [str(note.message) for note in notes] == ["`limit` is ignored by check."]


def granite(multiplier):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.GraniteConfig(**sizes, vocab_size=257, initializer_range=0.3, residual_multiplier=multiplier)
    torch.manual_seed(0)
    return transformers.GraniteForCausalLM(config)


def test_an_unknown_family_is_traced_and_the_check_judges_a_users_description():
    assert ww.check(granite(0.5), **COMMON).passed
    assert ww.check(granite(1.0), family=ww.Family(), **COMMON).passed
    assert not ww.check(granite(0.5), family=ww.Family(), **COMMON).passed
    with pytest.raises(ww.InputError, match="does not describe"):
        scores(granite(0.5), family="llama")


def test_a_circuit_remembers_its_family(tmp_path):
    ww.find(granite(1.0), ROWS, family={"mlp_up": None}, edges=20, out=tmp_path / "c.circuit", **COMMON)
    assert ww.evaluate(tmp_path / "c.circuit", planted_rows(4, 1), model=granite(1.0), **COMMON).rows == 4


@pytest.mark.parametrize(
    "fields", [{"qkv": ["q_proj"], "interleaved": True}, {"qkv": "q_proj"}, {"blocks": "norm"}, {"ot": ""}]
)
def test_a_description_that_cannot_run_gets_a_message(fields):
    with pytest.raises(ww.InputError, match="family"):
        ww.check(granite(1.0), family=fields, **COMMON)


def test_half_precision_still_shows_a_wrong_gain_and_is_never_called_exact():
    module = tiny_module("llama", torch.bfloat16)
    assert "as well as half precision can show" in repr(ww.check(module, **COMMON))
    assert not ww.check(module, family={"gain_offset": 1.0}, **COMMON).passed


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("gpt_neox", replace(FAMILIES["gpt_neox"], interleaved=False)),
        ("gpt_neox", replace(FAMILIES["gpt_neox"], parallel_flag=None)),
        ("gemma2", replace(FAMILIES["gemma2"], attention_post_norm=None)),
        ("gemma2", replace(FAMILIES["gemma2"], gain_offset=0.0)),
        ("llama", replace(FAMILIES["llama"], mlp_norm="input_layernorm")),
    ],
)
def test_the_self_check_fails_for_a_wrong_description(name, family):
    assert not ww.check(tiny_module(name), family=family, **COMMON).passed


def test_quantised_and_sharded_weights_are_refused():
    quantised, sharded = tiny_module("llama"), tiny_module("llama")
    quantised.model.layers[1].self_attn.q_proj.__class__ = type("Linear8bitLt", (torch.nn.Linear,), {})
    sharded.lm_head.weight.ds_id = 0
    for module, cause in ((quantised, "Linear8bitLt"), (sharded, "sharded")):
        with pytest.raises(ww.InputError, match=cause):
            scores(module)


def test_a_model_saved_in_half_precision_loads_in_float32_unless_told(tmp_path):
    folder = save_tiny(tmp_path, "llama", dtype=torch.bfloat16)
    assert json.loads((folder / "config.json").read_text())["dtype"] == "bfloat16"
    assert ww.find(folder, ROWS).made["dtype"] == "float32"
    assert ww.find(folder, ROWS, dtype="bfloat16").scores.dtype == np.float32


def test_the_circuit_says_how_to_make_it_again(tiny_folder):
    made = (circuit := ww.find(tiny_folder, "addition", method="eap-ig", steps=2, limit=9, seed=4, bos=False)).made
    names = ("method", "metric", "steps", "limit", "seed", "bos", "chat", "max_tokens", "dtype", "graph")
    again = ww.find(made["model"], made["data"], **{name: made[name] for name in names})
    assert np.array_equal(again.scores, circuit.scores)
    assert again.made == made


def test_a_row_too_long_for_memory_is_refused_before_it_runs(monkeypatch):
    monkeypatch.setattr("wirework.engine.budget.free_bytes", lambda device: 1000)
    with pytest.raises(ww.InputError, match=r"row \d.*needs about.*`max_tokens`"):
        scores(tiny_module())


@pytest.mark.parametrize(
    ("cause", "advice"),
    [(GatedRepoError.__new__(GatedRepoError), "hf auth login"), (ConnectionError(), "your connection")],
)
def test_a_gated_model_or_no_network_says_what_to_do(cause, advice, monkeypatch):
    def refuse(*_, **__):
        raise OSError("refused") from cause

    monkeypatch.setattr(transformers.PretrainedConfig, "get_config_dict", refuse)
    with pytest.raises(ww.InputError, match=advice):
        ww.check("someone/model")
