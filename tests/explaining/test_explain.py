import json

import numpy as np
import pytest
import torch
from model_types import tiny_of_type
from oracle import Oracle
from planted import planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.explaining.result import looks_at

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}
ROWS = planted_rows(6)
MODULES = {
    "gpt2": tiny_module,
    "mistral": lambda: tiny_module("mistral"),
    "gemma3": lambda: tiny_module("gemma3"),
    "granite": lambda: tiny_of_type("granite"),
    "phi": lambda: tiny_of_type("phi"),
}


def tokens_of(example):
    return torch.tensor([byte_tokenizer().encode("".join(example["tokens"]))])


def answer_of(result):
    return [byte_tokenizer().encode(example["answer"])[0] for example in result.examples]


@pytest.mark.parametrize("family", MODULES)
def test_attention_is_the_plain_models_and_the_parts_sum_to_its_logit(family):
    module = MODULES[family]()
    result = ww.explain(["0.1", "1.2"], ROWS[:3], model=module, nodes=["1.2", "m0"], **COMMON)
    module.set_attn_implementation("eager")
    plain = [module(tokens_of(one), output_attentions=True) for one in result.examples]
    for own, out in zip(result.nodes[0]["rows"], plain, strict=True):
        np.testing.assert_allclose(own["attention"], out.attentions[1][0, 2, own["token"]].detach(), atol=1e-6)
    logits = [
        (out.logits[0, -1] - out.logits[0, -1].mean())[a].item()
        for out, a in zip(plain, answer_of(result), strict=True)
    ]
    assert sum(result.logit_parts.values()) == pytest.approx(np.mean(logits), abs=1e-4)
    assert result.nodes[1]["rows"][0]["attention"] is None


def test_a_heads_part_and_what_it_promotes_follow_from_the_oracles_output():
    module = tiny_module("llama", attention_bias=False)
    result = ww.explain(["1.2"], ROWS[:2], model=module, nodes="a1.h2", **COMMON)
    parts = []
    for example, own, answer in zip(result.examples, result.nodes[0]["rows"], answer_of(result), strict=True):
        outputs = Oracle(module).run(tokens_of(example)[0].tolist())[1]
        scale = (sum(outputs.values())[-1].square().mean() + module.config.rms_norm_eps).rsqrt()
        logits = module.lm_head(outputs["a1.h2"][-1] * scale * module.model.norm.weight).detach()
        assert own["promotes"] == [byte_tokenizer().decode([token]) for token in logits.topk(5).indices]
        parts.append((logits - logits.mean())[answer])
    assert result.nodes[0]["logit"] == pytest.approx(np.mean(parts), abs=1e-5)
    assert abs(result.logit_parts["biases"]) < 1e-5
    assert result.labels == {}


def test_failures_are_the_rows_that_the_model_gets_right_and_the_circuit_does_not(tiny_folder, tmp_path):
    rows = planted_rows(24, 1)
    circuit = ww.find(tiny_folder, planted_rows(8), method="eap", edges=6, progress=False)
    result = ww.explain(circuit, rows, out=tmp_path / "run", progress=False)
    whole, alone = (ww.patch(tiny_folder, rows, one, metric="logit-diff", progress=False) for one in (None, circuit))
    expected = {row["prompt"] for row, own, cut in zip(rows, whole, alone, strict=True) if own < 0 <= cut}
    assert {failure["prompt"] for failure in result.failures} == expected != set()
    assert json.loads(json.dumps(ww.load(tmp_path / "run").to_json())) == json.loads(json.dumps(result.to_json()))
    assert "Where the circuit fails" in (tmp_path / "run/report.html").read_text()


def test_the_rows_that_are_drawn_have_different_answers_though_most_rows_share_one():
    rows = [{**row, "answer": "ab"[number] if number < 2 else "c"} for number, row in enumerate(planted_rows(20))]
    result = ww.explain(["0.1"], rows, model=tiny_module(), nodes=1, **COMMON)
    assert sorted(example["answer"].strip() for example in result.examples) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("attention", "said"),
    [
        ([0.2, 0.1, 0.7], "'b' (70%)"),
        ([0.6, 0.3, 0.1], "first token (60%), then 'a' (30%)"),
        ([0.9, 0.04, 0.06], "first token (90%)"),
        ([1.0], "first token (100%)"),
    ],
)
def test_looks_at_begins_with_the_token_that_gets_most_attention_even_if_it_is_the_first(attention, said):
    assert looks_at(["<s>", "a", "b"][: len(attention)], attention) == said


def test_a_model_with_no_heads_is_explained_by_its_layers():
    module = tiny_of_type("mamba")
    result = ww.explain(ww.find(module, ROWS, **COMMON), planted_rows(2, 1), model=module, **COMMON)
    assert {node["name"] for node in result.nodes} == {"a0", "a1"} and "None of these nodes" in repr(result)


@pytest.mark.parametrize(("nodes", "cause"), [(0, "at least 1"), (["m0->m1"], "heads and MLPs"), (["4.4"], "no head")])
def test_nodes_that_cannot_be_explained_are_refused(tiny_folder, nodes, cause):
    with pytest.raises(ww.InputError, match=cause):
        ww.explain(["0.1"], ROWS, model=tiny_folder, nodes=nodes)


def test_gpt2s_known_heads_get_their_labels_with_no_hints(gpt2):
    circuit = ww.find(gpt2.module, "ioi", metric="logit-diff", limit=8, edges=200, progress=False)
    labels = ww.explain(circuit, "ioi", model=gpt2.module, limit=24, nodes=12, progress=False).labels
    assert "a4.h11" in labels["previous token"] and {"a5.h5", "a6.h9"} <= set(labels["induction"])
    assert "a3.h0" in labels["duplicate token"] and "a10.h7" in labels["copy suppression"]
    assert {"a9.h6", "a9.h9"} <= set(labels["copying"]) and len(labels["copying"]) < 7


def test_a_space_that_every_answer_begins_with_is_not_what_is_explained():
    module = tiny_module()
    rows = [{"prompt": f"{a}{b}=", "answer": f" {a}", "wrong": f" {b}"} for a, b in ("xy", "yz", "zx")]
    result = ww.explain(["0.1"], rows, model=module, **COMMON)
    assert {(one["tokens"][-1], one["answer"]) for one in result.examples} == {(" ", letter) for letter in "xyz"}
    logits = [module(tokens_of(one)).logits[0, -1] for one in result.examples]
    expected = np.mean(
        [(own[answer] - own.mean()).item() for own, answer in zip(logits, answer_of(result), strict=True)]
    )
    assert sum(result.logit_parts.values()) == pytest.approx(expected, abs=1e-4)
