"""A model that only runs under autocast is measured as the same weights in one precision are."""

import numpy as np
import pytest
import torch
from model.tuned import ROWS, with_lora
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.model.load import load_language_model
from wirework.model.mixed import strays
from wirework.model.modes import eval_mode

OPTIONS = {"tokenizer": byte_tokenizer(), "progress": False}


def half(family):
    return tiny_module(family, torch.bfloat16, hidden_size=32, intermediate_size=256)


@pytest.mark.parametrize(
    ("family", "widened"),
    [
        ("llama", ("norm",)),
        ("llama", ("lm_head",)),
        ("llama-3.2", ("norm", "embed_tokens")),
        ("qwen3", ("layers.1.self_attn",)),
        ("gpt2", ("ln_1", "ln_f", "wpe")),
    ],
)
def test_some_layers_in_float32_give_the_scores_of_the_model_without_them_and_stay_as_they_were(family, widened):
    module = half(family)
    expected = ww.find(module, ROWS[:4], **OPTIONS)
    for name, layer in module.named_modules():
        if name.endswith(widened):
            layer.float()
    before = [(id(weight), weight.dtype) for weight in module.parameters()]
    np.testing.assert_array_equal(ww.find(module, ROWS[:4], **OPTIONS).scores, expected.scores)
    losses = [ww.patch(one, ROWS[:4], expected.top(30), **OPTIONS).tolist() for one in (module, half(family))]
    assert losses[0] == losses[1]
    assert [(id(weight), weight.dtype) for weight in module.parameters()] == before


def test_gradients_reach_the_float32_weights_themselves():
    module, tokens = half("llama"), torch.arange(8)[None]
    module(tokens, labels=tokens).loss.backward()
    expected = module.model.norm.weight.grad.float()
    module.zero_grad()
    norm = module.model.norm.float()
    with torch.no_grad(), eval_mode(load_language_model(module, byte_tokenizer()), True), torch.enable_grad():
        module(tokens, labels=tokens).loss.backward()
    torch.testing.assert_close(norm.weight.grad, expected)


def test_a_float32_adapter_keeps_its_precision():
    module = with_lora(half("llama")).get_base_model()
    assert {weight.dtype for weight in module.parameters()} == {torch.bfloat16, torch.float32}
    assert strays(module) == (torch.bfloat16, [])
