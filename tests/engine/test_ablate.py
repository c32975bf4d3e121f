import copy

import pytest
import torch
from model_types import tiny_of_type
from oracle import Oracle
from peft import LoraConfig, get_peft_model
from planted import planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww

TOKENS = torch.tensor([[0, 5, 17, 3, 99]])
COMMON = {"tokenizer": byte_tokenizer(), "progress": False}


@pytest.mark.parametrize("make", [lambda: tiny_module("llama", attention_bias=False), lambda: tiny_of_type("mixtral")])
def test_a_cut_head_is_one_whose_output_weights_are_zero_in_a_pass_and_in_generation(make):
    module = make()
    before, edited = module(TOKENS).logits, copy.deepcopy(module)
    edited.model.layers[0].self_attn.o_proj.weight.data.unflatten(1, (4, -1))[:, 1] = 0
    settings = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    with ww.ablate(module, "0.1"):
        logits, written = module(TOKENS).logits, module.generate(TOKENS.repeat(2, 1), **settings)
    torch.testing.assert_close(logits, edited(TOKENS).logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        written.logits, edited.generate(TOKENS.repeat(2, 1), **settings).logits, atol=1e-4, rtol=0
    )
    assert not torch.allclose(logits, before, atol=1e-2)
    assert torch.equal(module(TOKENS).logits, before)


@pytest.mark.parametrize("how", ["cut", "keep"])
def test_a_circuits_edges_are_cut_or_kept_as_the_oracle_does_with_means(how, float64):
    module, rows = tiny_module("gpt2", torch.float64), planted_rows(3)
    circuit, oracle = ww.find(module, rows, edges=30, **COMMON), Oracle(module)
    runs = [oracle.run([0, *byte_tokenizer().encode(row["prompt"])])[1] for row in rows]
    means = {name: torch.cat([run[name] for run in runs]).mean(0) for name in runs[0]}
    inside = {edge.name for edge in circuit.edges()}

    def change(receiver, senders):
        return sum((means[s] - own) * ((f"{s}->{receiver}" in inside) == (how == "cut")) for s, own in senders.items())

    with ww.ablate(module, **{how: circuit}, mean_of=rows, **COMMON):
        logits = module(TOKENS).logits[0]
    torch.testing.assert_close(logits, oracle.run(TOKENS[0].tolist(), change)[0])


def test_cutting_one_head_in_patch_is_the_complement_of_its_list():
    module, rows = tiny_module(), planted_rows(3)
    cut = ww.patch(module, rows, cut="a1.h0", **COMMON)
    assert torch.equal(cut, ww.patch(module, rows, ["1.0"], complement=True, **COMMON))
    assert not torch.allclose(cut, ww.patch(module, rows, **COMMON))


@pytest.mark.parametrize(
    ("arguments", "cause"), [({}, "either"), ({"cut": "0.1", "keep": ["0.1"]}, "either"), ({"cut": "5.0"}, "no head")]
)
def test_what_cannot_be_cut_is_refused(arguments, cause):
    with pytest.raises(ww.InputError, match=cause), ww.ablate(tiny_module(), **arguments):
        pass


def test_what_would_be_wrong_within_the_block_is_refused():
    adapted = get_peft_model(tiny_module("llama"), LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    with ww.ablate(adapted, "0.1"):
        with pytest.raises(ww.InputError, match="being ablated"), ww.ablate(adapted, "1.1"):
            pass
        with pytest.raises(ww.InputError, match="adapters changed"), adapted.disable_adapter():
            adapted(TOKENS)
    assert ww.check(adapted, **COMMON).passed
