"""Half precision and four bits."""

import copy
import warnings
import weakref

import numpy as np
import pytest
import torch
from bitsandbytes.functional import dequantize_4bit
from planted import planted_rows
from tiny import byte_tokenizer, save_tiny, tiny_module
from tiny_assistant import KNOWN, chat_tokenizer, over_four_bits
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import wirework as ww
from wirework.engine import precision
from wirework.engine.attribute import attribute
from wirework.engine.metrics import METRICS
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.model import linears
from wirework.model.load import load_model

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}


def precision_notes(module):
    return [note for note in ww.find(module, planted_rows(4), **COMMON).made["notes"] if "Half precision" in note]


def test_half_precision_brings_a_note_only_if_float32_disagrees_or_cannot_be_tried(monkeypatch):
    module = tiny_module("gpt2", torch.float16)
    before = copy.deepcopy(module.state_dict())
    assert precision_notes(module) == []
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    module = tiny_module("gpt2", torch.bfloat16)
    module.transformer.wpe.weight.data += 60  # the norms take it off again, and it rounds all else away
    assert "reorders this model's edges" in precision_notes(module)[0]
    monkeypatch.setattr("wirework.engine.precision.free_bytes", lambda device: 0)
    assert "no room" in precision_notes(tiny_module("gpt2", torch.float16))[0]


def test_a_known_family_is_tried_in_float32_with_no_copy_of_its_layers():
    half = load_model(tiny_module("llama", torch.bfloat16), byte_tokenizer())
    exact = load_model(copy.deepcopy(half.module).float(), byte_tokenizer())
    pairs = prepare(half.module, planted_rows(4), METRICS["nll"], Options(tokenizer=half.tokenizer)).pairs
    rounded, expected = (attribute(model, pairs, METRICS["nll"], steps=2).sums for model in (half, exact))
    with precision._in_float32(half):
        assert half.module.model.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
        found = attribute(half, pairs, METRICS["nll"], steps=2).sums
    assert (found - expected).norm() < (rounded - expected).norm() / 100


def test_a_huge_value_that_a_later_layer_takes_off_does_not_fail_the_self_check_in_half_precision():
    module = tiny_module("llama", torch.bfloat16)
    for layer, size in ((0, 20_000), (-1, -20_000)):
        module.model.layers[layer].mlp.down_proj.bias.data[0] = size
    checks = {one.name: one.passed for one in ww.check(module, tokenizer=byte_tokenizer()).checks}
    assert checks["senders sum to the stream"]


def test_an_adapter_on_four_bits_has_the_circuit_of_the_unpacked_and_merged_model(tmp_path, monkeypatch):
    adapted = over_four_bits(tmp_path / "base", init_lora_weights=False, lora_alpha=1)
    plain = AutoModelForCausalLM.from_pretrained(tmp_path / "whole")
    for name, layer in adapted.get_base_model().named_modules():
        if hasattr(layer, "lora_A"):
            packed = layer.base_layer.weight
            whole = dequantize_4bit(packed.data, packed.quant_state) + layer.get_delta_weight("default")
            plain.get_submodule(name).weight.data = whole.detach()
    rows = [{"prompt": row["prompt"], "answer": "ab"[place % 2]} for place, row in enumerate(KNOWN[:4])]
    options = {"tokenizer": chat_tokenizer(), "progress": False}
    kept, effective = [], linears.effective

    def watched(module):
        weight, bias = effective(module)
        kept.append(weakref.ref(weight.untyped_storage()))
        assert sum(one() is not None for one in kept) <= 7  # q, k and v for their biases and for use, and the output
        return weight, bias

    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(linears, "effective", watched)
        found = ww.find(adapted, rows, **options)
    expected = ww.find(plain, rows, **options)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3 * np.abs(expected.scores).max())
    losses = [ww.patch(module, rows, expected.top(40), **options) for module in (adapted, plain)]
    assert losses[0].tolist() == pytest.approx(losses[1].tolist(), abs=1e-3)
    adapted.save_pretrained(tmp_path / "adapter")
    np.testing.assert_allclose(ww.find(tmp_path / "adapter", rows, progress=False).scores, found.scores, atol=1e-5)


def test_four_bits_load_in_the_precision_asked_for_and_are_refused_once_repacked(tmp_path):
    save_tiny(tmp_path / "whole", "llama", hidden_size=64, intermediate_size=64)
    four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
    module = AutoModelForCausalLM.from_pretrained(tmp_path / "whole", quantization_config=four_bits, dtype="bfloat16")
    for saved in (module, byte_tokenizer()):
        saved.save_pretrained(tmp_path / "four")
    assert "exactly" in repr(ww.check(tmp_path / "four"))
    module.model.layers[0].mlp.up_proj.weight.quant_state.packing_format_for_cpu = True  # as only some CPUs would
    with pytest.raises(ww.InputError, match="repacked"):
        ww.check(module, tokenizer=byte_tokenizer())
