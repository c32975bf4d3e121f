import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from planted import EDGES, planted_module, planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.data.load import load_task
from wirework.discovery import sizing

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}


def distinct_rows(count, seed=0):
    return list({row["prompt"]: row for row in planted_rows(2 * count, seed)}.values())[:count]


def unseen(circuit, rows):
    marks = (example.mark for example in load_task(rows).examples)
    return [row for row, mark in zip(rows, marks, strict=True) if mark not in circuit.extras["seen"]]


@pytest.fixture(scope="module")
def ranked():
    rows = distinct_rows(160)
    return ww.find(planted_module(), rows, **COMMON), rows


@pytest.mark.parametrize(
    ("count", "options", "used"),
    [
        (39, {}, 39),
        (40, {}, 30),
        (40, {"held_out": 0}, 40),
        (12, {"held_out": 5}, 7),
        (40, {"limit": 8}, 8),
        (40, {"limit": 38}, 30),
        (40, {"limit": 1000}, 30),
        (40, {"method": "edge-pruning", "steps": 1}, 30),
    ],
)
def test_find_holds_out_a_quarter_of_forty_rows_or_more_unless_told_otherwise(count, options, used):
    rows = distinct_rows(count)
    circuit = ww.find(tiny_module(), iter(rows), **options, **COMMON)
    assert (circuit.made["rows"], circuit.made["rows_held_out"]) == (used, count - used)
    assert len(unseen(circuit, rows)) == count - used


def test_a_prompt_that_is_repeated_is_held_out_with_all_its_copies():
    rows = distinct_rows(12) * 4
    circuit = ww.find(tiny_module(), rows, **COMMON)
    assert (circuit.made["rows"], len(unseen(circuit, rows))) == (36, 12)


@pytest.mark.parametrize(("held_out", "cause"), [(8, "leaves nothing"), (-1, "whole number"), (0.25, "whole number")])
def test_a_bad_number_of_rows_to_hold_out_is_refused(held_out, cause):
    with pytest.raises(ww.InputError, match=cause):
        ww.find(tiny_module(), distinct_rows(8), held_out=held_out, **COMMON)


def test_under_a_limit_more_rows_than_may_be_held_are_never_held(monkeypatch):
    monkeypatch.setattr("wirework.data.load.MAX_ROWS", 100)
    monkeypatch.setattr("wirework.discovery.held_out.POOL", 60)
    rows = distinct_rows(200)
    circuit = ww.find(planted_module(), rows, limit=8, **COMMON)
    result = ww.evaluate(circuit, rows, model=planted_module(), limit=8, **COMMON)
    assert (circuit.made["rows"], result.rows, result.held_out) == (8, 8, True)


def test_the_rows_held_out_of_scrubbing_can_be_resampled():
    rows = [{**row, "twin": number // 2} for number, row in enumerate(distinct_rows(40))]
    circuit = ww.find(planted_module(), rows, method="scrubbing", agree_on="twin", edges=4, **COMMON)
    result = ww.evaluate(circuit, rows, model=planted_module(), **COMMON)
    assert (result.rows, result.held_out) == (10, True)


def test_with_no_size_evaluate_and_explain_take_the_planted_circuit_and_say_so(ranked):
    circuit, rows = ranked
    assert len(circuit) == circuit.graph.size and len(circuit.top(77)) == 77
    evaluated = ww.evaluate(circuit, rows, model=planted_module(), **COMMON)
    explained = ww.explain(circuit, rows, model=planted_module(), limit=4, **COMMON)
    for result, count in ((evaluated, 20), (explained, 4)):
        assert {edge.name for edge in result.circuit.edges()} == EDGES
        assert result.finding.startswith(f"On {count} held-out rows")
        assert "4 edges (3.6%) give 1.00" in result.finding and "on 20 other rows" in result.finding
    assert evaluated.runs["random"]["faithfulness"] == pytest.approx(0, abs=0.05)
    assert len(unseen(evaluated.circuit, rows)) == 20


@pytest.mark.parametrize("ablation", ["interchange", "zero"])
def test_the_size_is_faithful_on_its_own_rows_and_one_edge_fewer_is_not(ablation):
    module, rows = tiny_module("llama"), distinct_rows(48, 1)
    circuit = ww.find(module, distinct_rows(8), **COMMON)
    result = ww.evaluate(circuit, rows, model=module, ablation=ablation, **COMMON)
    reported = unseen(result.circuit, rows)
    chosen_on = [row for row in rows if row not in reported]

    def faithfulness(size, own):
        options = {"metric": "logit-diff", "ablation": ablation, **COMMON}
        empty, kept, full = (ww.patch(module, own, circuit.top(n), **options).mean() for n in (0, size, len(circuit)))
        return float((kept - empty) / (full - empty))

    size = len(result.circuit)
    assert abs(1 - faithfulness(size, chosen_on)) <= 0.15 < abs(1 - faithfulness(size - 1, chosen_on))
    assert result.faithfulness == pytest.approx(faithfulness(size, reported), abs=1e-3)


def test_a_built_in_task_makes_rows_for_the_size_whatever_the_limit():
    module = tiny_module()
    circuit = ww.find(module, "addition", limit=4, **COMMON)
    evaluated = ww.evaluate(circuit, "addition", model=module, limit=3, **COMMON)
    explained = ww.explain(circuit, "addition", model=module, limit=5, nodes=1, **COMMON)
    assert (evaluated.rows, evaluated.held_out, explained.rows) == (3, True, 5)
    assert evaluated.made["size_chosen"] == {"target": 0.85, "rows": 32, "other_rows": True}
    assert explained.circuit.edges() == evaluated.circuit.edges()
    again = ww.evaluate(evaluated.circuit, "addition", model=module, limit=3, **COMMON)
    assert again.faithfulness == evaluated.faithfulness


@pytest.mark.parametrize(("data", "limit"), [(distinct_rows(32, 1), None), ("addition", 3)], ids=["rows", "built-in"])
def test_choosing_a_size_leaves_the_curves_and_their_areas_as_they_were(data, limit):
    circuit = ww.find(tiny_module(), "addition", limit=4, **COMMON)
    chosen, whole = (
        ww.evaluate(circuit, data, model=tiny_module(), edges=edges, limit=limit, **COMMON) for edges in (None, 110)
    )
    assert chosen.made["size_chosen"]["other_rows"]
    assert (chosen.cpr, chosen.cmd, chosen.random_cpr) == pytest.approx((whole.cpr, whole.cmd, whole.random_cpr))


def test_too_few_rows_to_halve_serve_for_both_and_the_finding_says_so(ranked):
    result = ww.evaluate(ranked[0], unseen(*ranked)[:6], model=planted_module(), **COMMON)
    assert (result.rows, len(result.circuit)) == (6, 4)
    assert "on these same rows" in result.finding


def test_a_size_that_was_given_is_kept_and_the_curve_says_what_is_needed(ranked):
    circuit, rows = ranked
    for size in (2, len(circuit)):
        result = ww.evaluate(circuit, rows, model=planted_module(), edges=size, limit=4, **COMMON)
        assert len(result.circuit) == size
        assert "The first faithful size on the curve is 5 edges (4.5%), which give 1.00." in result.finding
    assert "circuit-model distance (CMD)" in result.finding


def test_a_ranking_that_is_never_faithful_keeps_every_edge_and_says_so(ranked):
    circuit, rows = ranked
    backwards = replace(circuit, scores=1 / (1 + np.abs(circuit.scores)))
    result = ww.evaluate(backwards, rows, model=planted_module(), limit=4, **COMMON)
    assert len(result.circuit) == circuit.graph.size
    assert "No smaller circuit was found to give 0.85" in result.finding


def test_a_size_is_chosen_under_resampling_too(ranked):
    result = ww.evaluate(*ranked, model=planted_module(), ablation="resample", **COMMON)
    assert {edge.name for edge in result.circuit.edges()} == EDGES


def test_a_circuit_that_overshoots_the_model_is_not_called_faithful(ranked):
    def faithfulness(masks):
        return [0.0 if mask.sum() < 3 else 2.0 if mask.sum() < 30 else 1.0 for mask in masks]

    assert sizing._size(faithfulness, ranked[0]) == 30


def test_scores_from_elsewhere_get_a_size_and_are_not_called_held_out(ranked, tmp_path):
    path = Path(ww.export(ranked[0], "eap-json", tmp_path / "scores.json"))
    result = ww.evaluate(path, ranked[1], model=planted_module(), limit=4, **COMMON)
    assert (len(result.circuit), result.held_out, "seen" in result.circuit.extras) == (4, None, False)
    assert json.loads(json.dumps(result.to_json()))["made"]["size_chosen"]["other_rows"]


def test_a_faithfulness_that_is_noise_is_not_given_as_a_result(ranked):
    circuit, rows = ranked
    result = ww.evaluate(circuit, rows, model=planted_module(), **COMMON)
    assert "noise" not in result.finding
    assert "cannot be told from noise" in replace(result, interval=(-20, 22)).finding
