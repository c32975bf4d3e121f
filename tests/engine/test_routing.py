from contextlib import nullcontext

import pytest
from model_types import tiny_of_type
from tiny import byte_tokenizer

import wirework as ww
from wirework.engine import check

SLOPES = "scores match finite differences"


def failed(module):
    return [one.name for one in ww.check(module, tokenizer=byte_tokenizer()).checks if not one.passed]


@pytest.mark.parametrize(("kind", "seed"), [("gpt_oss", 8), ("phimoe", 3)])
def test_a_mixture_passes_the_check_though_a_step_would_change_its_experts(kind, seed, monkeypatch):
    module = tiny_of_type(kind, seed=seed, num_hidden_layers=4)
    assert failed(module) == []
    monkeypatch.setattr(check, "HeldRouting", nullcontext)
    assert failed(module) == [SLOPES]


def test_a_mixture_fails_the_check_if_its_scores_miss_what_flows_through_the_router():
    module = tiny_of_type("gpt_oss", seed=8, num_hidden_layers=4)
    for layer in module.model.layers:
        layer.mlp.router.register_forward_pre_hook(lambda _, inputs: (inputs[0].detach(),))
    assert failed(module) == [SLOPES]
