import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import planted_module, planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.discovery import discogp
from wirework.engine.metrics import METRICS
from wirework.engine.predict import predict
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}
STORED = Path(__file__).parents[1] / "stored" / "searches-1"


def test_it_is_judged_by_the_accuracy_of_the_circuit_and_of_its_complement(tmp_path):
    module, rows = planted_module(), planted_rows(192)
    circuit = ww.find(module, rows, method="discogp", steps=120, limit=128, **COMMON)
    assert (circuit.made["metric"], circuit.made["notes"]) == ("logit-diff", [])
    result = ww.evaluate(circuit, rows, model=module, out=tmp_path, **COMMON)
    assert (result.held_out, result.chance, result.runs["circuit"]["accuracy"]) == (True, 0.5, 1)
    assert result.runs["complement"]["accuracy"] < 0.7
    assert "have an accuracy of 1.00, and its complement" in repr(ww.load(tmp_path))
    assert "Guessing gives 0.50" in (tmp_path / "report.html").read_text()
    assert "faithfulness of" in ww.evaluate(circuit, rows[:8], model=module, ablation="mean", **COMMON).finding


def test_the_loss_is_the_cross_entropy_between_the_right_and_the_wrong_answer():
    def cross_entropy(logits, answer, wrong):
        return -logits[0, [answer[0], wrong[0]]].log_softmax(0)[0]

    ours, expected, other = (
        ww.find(tiny_module(dtype=torch.float64), planted_rows(8), method="discogp", steps=5, metric=loss, **COMMON)
        for loss in (None, cross_entropy, "nll")
    )
    np.testing.assert_allclose(ours.scores, expected.scores, atol=1e-4)
    assert np.abs(ours.scores - other.scores).max() > 0.01


def test_the_weight_of_sparsity_rises_and_then_falls(monkeypatch):
    weights, step = [], torch.optim.Adam.step

    def watched(optimiser):
        (logits,) = optimiser.param_groups[0]["params"]
        slope = logits[0].sigmoid() * (-logits[0]).sigmoid() / len(logits)
        weights.append((logits.grad[0] / slope).item())
        step(optimiser)

    monkeypatch.setattr(torch.optim.Adam, "step", watched)
    settings = {"steps": 10, "sparsity": 50, "completeness": 0, "metric": lambda logits, *_: 0 * logits.sum()}
    ww.find(tiny_module(), planted_rows(4), method="discogp", **settings, **COMMON)
    peak = int(np.argmax(weights))
    assert weights[peak] == pytest.approx(50, rel=1e-3)
    assert (np.diff(weights[: peak + 1]) > 0).all()
    assert (np.diff(weights[peak:]) < 1e-3).all()
    assert max(weights[0], weights[-1]) < 5


def test_rows_without_wrong_answers_use_nll_and_few_rows_get_a_note():
    rows = [{"prompt": row["prompt"], "answer": row["answer"]} for row in planted_rows(6)]
    with pytest.warns(ww.WireworkWarning, match="fitted to 6 rows"):
        circuit = ww.find(tiny_module(), iter(rows), method="discogp", steps=2, **COMMON)
    assert circuit.made["metric"] == "nll"
    assert "guessing" not in ww.evaluate(circuit, rows, model=tiny_module(), **COMMON).finding


def test_a_built_in_task_gives_it_hundreds_of_rows():
    assert ww.find(tiny_module(), "addition", method="discogp", steps=1, **COMMON).made["rows"] == 512


def test_a_rows_distance_from_chance_does_not_depend_on_the_rows_beside_it():
    module, options, rows = tiny_module(), Options(**COMMON), planted_rows(4)
    rows[1:3] = [{**row, "wrong": None} for row in rows[1:3]]
    model, pairs = options.model(module), prepare(module, rows, METRICS["nll"], options).pairs
    for pair, ours in zip(pairs, predict(model, pairs, discogp.from_chance), strict=True):
        logits = module(torch.tensor([pair.prompt])).logits[0, -1]
        among = logits[[pair.answers[0][0], pair.wrong[0][0]]] if pair.wrong else logits
        guess = torch.full_like(among, 1 / len(among))
        expected = torch.nn.functional.kl_div(among.log_softmax(0), guess, reduction="sum")
        assert ours.item() == pytest.approx(expected.item(), abs=1e-5)


def rounded_module():
    """The model of the stored searches. Rounding keeps its fingerprint the same on every processor."""
    module = tiny_module()
    for weight in module.parameters():
        weight.data = (weight.data * 16).round() / 16
    return module


def test_a_search_that_was_begun_under_another_recipe_starts_over(tmp_path):
    shutil.copy(STORED / "discogp.partial", tmp_path / ".c.circuit.partial")
    settings = {"method": "discogp", "metric": "nll", "steps": 12, "sparsity": 20.0, **COMMON}
    again = ww.find(rounded_module(), planted_rows(12), out=tmp_path / "c.circuit", **settings)
    np.testing.assert_array_equal(again.scores, ww.find(rounded_module(), planted_rows(12), **settings).scores)
