from dataclasses import replace

import numpy as np
import pytest
import torch
from oracle import Oracle
from planted import EDGES, planted_module, planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.engine.metrics import METRICS
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}


def test_a_planted_circuit_is_faithful_on_unseen_rows_and_its_controls_are_not(tmp_path):
    module, rows = planted_module(), planted_rows(48)
    circuit = ww.find(module, rows, method="eap-ig", edges=len(EDGES), limit=16, **COMMON)
    result = ww.evaluate(circuit, rows, model=module, out=tmp_path, **COMMON)
    assert (result.rows, result.held_out) == (32, True)
    assert result.interval[0] < result.faithfulness == pytest.approx(1, abs=0.05)
    assert result.runs["circuit"]["accuracy"] == 1
    for control in ("random", "complement", "empty"):
        assert result.runs[control]["faithfulness"] == pytest.approx(0, abs=0.05)
        assert result.runs[control]["accuracy"] == 0
    assert result.cpr > 0.9 > 0.5 > result.random_cpr
    assert ww.load(tmp_path).to_json() == result.to_json()
    assert "Faithfulness by size" in (tmp_path / "report.html").read_text()
    assert ww.figures(result)["faithfulness"].axes[0].get_xscale() == "log"


def test_evaluating_on_the_rows_it_was_found_on_warns():
    module, rows = planted_module(), planted_rows(4)
    with pytest.warns(ww.WireworkWarning, match="flatters"):
        assert ww.evaluate(ww.find(module, rows, **COMMON), rows, model=module, **COMMON).held_out is False


def test_exact_scores_are_the_oracles_rise_in_loss(float64):
    module, rows = tiny_module("gpt_neox", torch.float64), planted_rows(2)
    circuit = ww.find(module, rows, **COMMON)
    oracle, pairs = Oracle(module), prepare(module, rows, METRICS["nll"], Options(**COMMON)).pairs

    def loss(cut):
        weights = {edge.name: float(edge.name != cut) for edge in circuit.edges()}
        return sum(oracle.patched(pair, "nll", weights).item() for pair in pairs) / 2

    found = ww.evaluate(circuit, rows, model=module, exact=2, **COMMON).exact
    assert [row["edge"] for row in found] == [edge.name for edge in circuit.edges(2)]
    assert [row["exact"] for row in found] == pytest.approx([loss(row["edge"]) - loss(None) for row in found])


def test_a_list_of_heads_can_be_evaluated_and_compared():
    module, rows = planted_module(), planted_rows(8)
    right, wrong = (ww.evaluate(heads, rows, model=module, **COMMON) for heads in (["0.1", "1.2"], ["0.1", "1.3"]))
    assert right.faithfulness > 0.95 > 0.05 > wrong.faithfulness
    compared = ww.compare(ww.find(module, rows, method="eap-ig", edges=4, **COMMON), ["a0.h1", "a1.h0", "a1.h3"])
    assert (compared.head_precision, compared.head_recall) == pytest.approx((1 / 2, 1 / 3))


def test_a_circuit_of_another_model_is_refused():
    circuit = ww.find(tiny_module(), planted_rows(4), **COMMON)
    with pytest.raises(ww.InputError, match="3 layers"):
        ww.evaluate(circuit, planted_rows(4, 1), model=tiny_module(num_hidden_layers=3), **COMMON)


def test_patch_runs_a_circuit_or_its_complement_and_is_differentiable():
    module, rows = planted_module(), planted_rows(8)
    circuit = ww.find(module, rows, method="eap-ig", edges=4, **COMMON)
    alone, rest = (ww.patch(module, rows, circuit, metric="logit-diff", complement=c, **COMMON) for c in (False, True))
    assert (alone < 0).all()
    assert (rest > 0).all()
    ones = torch.ones(circuit.graph.size, requires_grad=True)
    ww.patch(module, rows, ones, **COMMON)[5].backward()
    scores = ww.attribute(module, rows, method="eap", per="example", **COMMON).scores[5]
    torch.testing.assert_close(-ones.grad, torch.from_numpy(scores), rtol=1e-3, atol=1e-6)


def test_exact_scores_use_the_circuits_metric_and_leave_the_headline_alone():
    module, rows = tiny_module(), planted_rows(12)
    circuit = ww.find(module, rows, limit=4, edges=30, **COMMON)
    plain, exact = (ww.evaluate(circuit, rows, model=module, exact=count, **COMMON) for count in (0, "m1->logits"))
    assert plain.faithfulness == exact.faithfulness
    assert (exact.made["metric"], exact.made["exact_metric"]) == ("logit-diff", "nll")


def test_an_empty_model_that_beats_the_whole_one_is_warned_of():
    rows = [{**row, "answer": row["wrong"], "wrong": row["answer"]} for row in planted_rows(4)]
    with pytest.warns(ww.WireworkWarning, match="better on logit-diff with every edge cut"):
        result = ww.evaluate(["0.1"], rows, model=planted_module(), **COMMON)
    assert "right on 0%" in result.made["notes"][-1]


def test_a_list_of_heads_gets_no_figure_that_needs_a_ranking(tmp_path):
    result = ww.evaluate(["0.1", "1.2"], planted_rows(4), model=planted_module(), out=tmp_path, **COMMON)
    assert (result.cpr, result.cmd, result.curves) == (None, None, {})
    assert "CPR" not in repr(result) + (tmp_path / "report.html").read_text()
    drawn = {text.get_text() for text in ww.figures(result, edges=5)["circuit"].axes[0].texts}
    assert {"a0.h1", "a1.h2", "logits"} < drawn
    assert "correlation" not in repr(ww.compare(result.circuit, ["0.1"]))


def test_patch_runs_a_circuit_the_way_it_was_found():
    module, rows = tiny_module(), planted_rows(4)
    circuit = ww.find(module, rows, method="discogp", steps=1, edges=50, bos=False, **COMMON)
    bare = ww.Circuit(circuit.graph, circuit.scores, circuit.kept)
    expected = ww.patch(module, rows, bare, ablation="zero", bos=False, **COMMON)
    assert torch.equal(ww.patch(module, rows, circuit, **COMMON), expected)


def test_the_complement_of_a_list_of_heads_is_the_model_without_those_heads(tmp_path):
    module, silenced, rows = tiny_module(), tiny_module(), planted_rows(4)
    silenced.transformer.h[0].attn.c_proj.weight.data[4:8] = 0
    (heads := tmp_path / "heads.txt").write_text("0.1")
    options = {"metric": "nll", "ablation": "zero", **COMMON}
    losses = ww.patch(module, rows, heads, complement=True, **options)
    expected = ww.patch(silenced, rows, torch.ones(ww.load(heads, model=module).graph.size), **options)
    torch.testing.assert_close(losses, expected)
    runs = ww.evaluate(heads, rows, model=module, **options).runs
    assert runs["complement"]["loss"] == pytest.approx(expected.mean().item(), rel=1e-5)
    assert runs["random complement"]["edges"] == runs["complement"]["edges"]


@pytest.mark.parametrize("ablation", ["interchange", "mean", "zero"])
def test_masks_on_weights_act_as_zeros_in_the_weights_on_a_shared_prefix_too(ablation):
    module, zeroed, draw = tiny_module("llama"), tiny_module("llama"), np.random.default_rng(0)
    rows = [{**row, **{key: f"and {row[key]}" for key in ("prompt", "counterfactual")}} for row in planted_rows(4)]
    bare, extras = ww.find(module, rows, edges=60, **COMMON), {}
    for name, weight in zeroed.model.layers.named_parameters("layers"):
        if weight.ndim == 2:
            mask = draw.random(weight.shape) < 0.5
            weight.data *= torch.from_numpy(mask)
            extras[f"weights/{name}"] = np.packbits(mask)
    circuit, options = replace(bare, extras=extras), {"metric": "nll", "ablation": ablation, **COMMON}
    expected = ww.patch(zeroed, rows, bare, **options)
    torch.testing.assert_close(ww.patch(module, rows, circuit, **options), expected)
    whole = replace(circuit, kept=np.ones_like(circuit.kept), scores=np.ones_like(circuit.scores))
    runs = ww.evaluate(whole, rows, model=module, **options).runs
    assert runs["circuit"]["kl"] > 1e-4 > runs["full"]["kl"]


def test_greedy_accuracy_is_not_set_beside_the_chance_of_a_choice():
    rows = [{**row, "answer": "right", "wrong": "wrong"} for row in planted_rows(4)]
    (note,) = (note for note in ww.find(tiny_module(), rows, **COMMON).made["notes"] if "right on" in note)
    assert "guessing" not in note
