import contextlib
from typing import get_args

import numpy as np
import pytest
import torch
from planted import EDGES, planted_module, planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.circuit.graph import Graph
from wirework.discovery.eap import from_the_logits
from wirework.discovery.methods import METHODS
from wirework.discovery.search import Search
from wirework.discovery.settings import MethodName, MethodSettings
from wirework.engine.metrics import METRICS
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.runtime.resume import Resume
from wirework.runtime.runtime import Runtime

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}


def names(circuit):
    return {edge.name for edge in circuit.edges()}


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("eap", {"edges": 4, "metric": "logit-diff"}),
        ("eap", {"edges": 4, "metric": "logit-diff", "greedy": True}),
        ("eap-ig", {"faithfulness": 0.9}),
        ("acdc", {"threshold": 0.05}),
        ("acdc", {"threshold": 0.05, "one_at_a_time": True}),
        ("edge-pruning", {"edges": 4, "steps": 150}),
        ("discogp", {"steps": 150}),
        ("scrubbing", {"faithfulness": 0.9}),
    ],
)
def test_every_method_recovers_a_planted_circuit(method, settings):
    circuit = ww.find(planted_module(), planted_rows(), method=method, **settings, **COMMON)
    assert names(circuit) == EDGES
    assert circuit.made["method"] == method


def test_the_declared_settings_are_exactly_those_that_some_method_takes():
    assert {name for method in METHODS.values() for name in method.defaults} == set(MethodSettings.__annotations__)


def test_the_type_of_a_methods_name_lists_every_method():
    listed, _any_string = get_args(MethodName)
    assert set(get_args(listed)) == set(METHODS)


def test_a_ranking_without_a_size_is_ignored_with_a_warning(recwarn):
    ww.find(planted_module(), planted_rows(4), rank="signed", edges=4, **COMMON)
    assert not [warning for warning in recwarn if "ignored" in str(warning.message)]
    with pytest.warns(ww.WireworkWarning, match="`rank` is ignored"):
        circuit = ww.find(planted_module(), planted_rows(4), rank="signed", **COMMON)
    assert circuit.kept.all()


def test_greedy_is_ignored_with_a_warning_on_the_component_graph():
    module, rows, settings = tiny_module(), planted_rows(4), {"graph": "gated", "edges": 10, **COMMON}
    with pytest.warns(ww.WireworkWarning, match="`greedy` is ignored"):
        circuit = ww.find(module, rows, greedy=True, **settings)
    assert names(circuit) == names(ww.find(module, rows, **settings))


def test_greedy_takes_the_strongest_edge_into_a_node_that_leads_to_the_logits():
    graph = Graph(2, 4, 16)
    strengths = {"input->a0.h0<q>": 9, "input->m0": -5, "a1.h1->logits": 3, "m0->logits": 2, "input->a1.h1<v>": 1}
    scores = np.zeros(graph.size)
    scores[[graph.edge_index(name) for name in strengths]] = list(strengths.values())
    order = from_the_logits(ww.Circuit(graph, scores, scores != 0), "magnitude")
    assert [graph.edge_name(e) for e in order[:4]] == ["a1.h1->logits", "m0->logits", "input->m0", "input->a1.h1<v>"]
    assert sorted(order) == list(range(graph.size))


def test_one_edge_fewer_falls_short_of_the_faithfulness_asked_for():
    module, rows = tiny_module("llama"), planted_rows()
    circuit = ww.find(module, rows, method="eap-ig", faithfulness=0.8, metric="kl", **COMMON)
    empty, found, fewer = (
        ww.patch(module, rows, circuit.top(size), metric="kl", **COMMON).mean().item()
        for size in (0, len(circuit), len(circuit) - 1)
    )
    assert 1 - fewer / empty < 0.8 <= 1 - found / empty


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox"])
def test_acdcs_last_loss_equals_a_fresh_run_of_its_circuit(family):
    module, rows = tiny_module(family, torch.float64, num_hidden_layers=3), planted_rows(8)
    circuit = ww.find(module, rows, method="acdc", threshold=3e-4, batch_tokens=20, **COMMON)
    assert 5 < len(circuit) < circuit.graph.size / 2
    fresh = ww.patch(module, rows, circuit, metric="kl", **COMMON).mean().item()
    assert circuit.made["final_loss"] == pytest.approx(fresh, rel=1e-6)


def test_edge_prunings_expected_size_reaches_its_target():
    circuit = ww.find(tiny_module(), planted_rows(16), method="edge-pruning", edges=20, **COMMON)
    assert circuit.made["expected_edges"] == pytest.approx(20, rel=0.15)


def test_discogp_masks_weights_without_changing_them_and_the_masks_are_stored(tmp_path):
    module, rows = planted_module(), planted_rows(8)
    before = {name: weight.clone() for name, weight in module.state_dict().items()}
    ww.find(module, rows, method="discogp", mask_weights=True, steps=120, out=tmp_path / "c.circuit", **COMMON)
    assert all(torch.equal(weight, before[name]) for name, weight in module.state_dict().items())
    assert all(weight.grad is None and weight.requires_grad for weight in module.parameters())
    circuit = ww.load(tmp_path / "c.circuit")
    assert circuit.made["weights_kept"] < 0.1
    masked, bare = (
        ww.patch(module, rows, each, ablation="zero", **COMMON).mean()
        for each in (circuit, ww.Circuit(circuit.graph, circuit.scores, circuit.kept))
    )
    assert masked < 0.5
    assert masked != bare


def test_scrubbing_on_a_column_that_does_not_decide_the_answer_recovers_nothing():
    rows = [{**row, "parity": str(number % 2)} for number, row in enumerate(planted_rows(64))]
    right, wrong = (
        ww.find(planted_module(), rows, method="scrubbing", edges=10, agree_on=column, **COMMON).made["loss_recovered"]
        for column in ("answer", "parity")
    )
    assert right > 0.95
    assert abs(wrong) < 0.4


@pytest.mark.parametrize(
    ("method", "settings"), [("acdc", {"threshold": 3e-4}), ("edge-pruning", {"steps": 12}), ("discogp", {"steps": 12})]
)
def test_a_search_stopped_halfway_resumes_there_and_ends_the_same(method, settings, tmp_path):
    module, options, metric = tiny_module(), Options(**COMMON), METRICS[METHODS[method].metric]
    model, probe = options.model(module), prepare(module, planted_rows(20), metric, options)

    def search(progress, resume=Resume.of(tmp_path / "state", {})):  # noqa: B008
        return METHODS[method](
            Search(model, probe, metric, runtime=Runtime(progress=progress, resume=resume)), settings
        )

    def stop(label, done, total):
        if label != "Scoring edges" and done >= total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(stop)
    shares = []
    resumed, whole = search(lambda _, done, total: shares.append(done / total)), search(lambda *_: None, Resume())
    assert shares[0] >= 0.5
    assert np.array_equal(resumed.kept, whole.kept)
    np.testing.assert_allclose(resumed.scores, whole.scores, atol=1e-6)


def test_a_loss_that_is_not_finite_stops_learning_with_the_step():
    with pytest.raises(ww.InputError, match="not finite at step 0"):
        ww.find(
            tiny_module(), planted_rows(4), method="edge-pruning", metric=lambda x, *_: (0 * x.sum()).sqrt(), **COMMON
        )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "acdc", "edges": 5}, "acdc does not take edges"),
        ({"method": "adcd"}, "Did you mean 'acdc'"),
        ({"edges": 0}, "above zero"),
        ({"edges": 5, "faithfulness": 0.5}, "either `edges`"),
        ({"greedy": True}, "`greedy` needs"),
        ({"method": "eap", "metric": "kl"}, "zero gradient"),
        ({"limt": 3}, "Did you mean 'limit'"),
    ],
)
def test_settings_that_make_no_sense_are_refused_before_anything_loads(settings, cause):
    with pytest.raises(ww.InputError, match=cause):
        ww.find("no such model", "no such data", **settings)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda row: {**row, "answer": row["wrong"], "wrong": row["answer"]}, "right on 0% of rows"),
        (lambda row: {**row, "counterfactual": row["prompt"][:3] + "?("}, "counterfactuals"),
    ],
)
@pytest.mark.parametrize("method", ["eap-ig", "acdc"])
def test_a_circuit_that_means_little_comes_with_a_warning(change, note, method):
    assert not ww.find(planted_module(), planted_rows(), method=method, **COMMON).made["notes"]
    with pytest.warns(ww.WireworkWarning, match=note), contextlib.suppress(ww.InputError):  # acdc may then stop
        ww.find(planted_module(), list(map(change, planted_rows())), method=method, **COMMON)


def test_work_under_a_metric_function_is_not_resumed_under_another_of_its_name(tmp_path):
    calls, settings = [], {"batch_tokens": 8, "out": tmp_path / "c.circuit", **COMMON}

    def find(sign, stop=None):
        def loss(logits, answer, wrong):
            calls.append(1)
            if len(calls) == stop:
                raise KeyboardInterrupt
            return sign * logits[0, answer[0]]

        return ww.find(tiny_module(), planted_rows(16), metric=loss, **settings).scores

    with pytest.raises(KeyboardInterrupt):
        find(1, stop=10)
    np.testing.assert_array_equal(find(-1), find(-1))
