import itertools

import numpy as np
import pytest
import torch
from planted import planted_module, planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.discovery import learning
from wirework.discovery.refine import soft_top

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}
ROWS = planted_rows(16)


@pytest.mark.parametrize("count", [1, 7.5, 29])
def test_the_soft_mask_sums_to_its_size_and_has_the_gradient_of_finite_differences(count):
    logits = 3 * torch.randn(30, generator=torch.Generator().manual_seed(0), dtype=torch.float64).requires_grad_()
    assert soft_top(logits, count).sum().item() == pytest.approx(count, abs=1e-3)
    assert torch.autograd.gradcheck(lambda own: soft_top(own, count), logits, eps=1e-2, atol=2e-3)


@pytest.mark.parametrize("graph", ["heads", "gated", "paper"])
def test_refining_lowers_the_divergence_on_other_rows(graph):
    module, sizes = tiny_module("llama"), (5, 10, 20)
    found = [
        ww.find(module, ROWS, method=method, metric="kl", graph=graph, **settings, **COMMON)
        for method, settings in (("eap-ig", {}), ("refine", {"steps": 40}))
    ]
    before, after = (
        sum(ww.patch(module, planted_rows(16, 1), one.top(size), metric="kl", **COMMON).mean() for size in sizes)
        for one in found
    )
    assert after < before
    assert sorted(np.round(1 / found[1].scores)) == list(range(1, found[1].graph.size + 1))


def test_a_circuit_that_maximises_the_task_is_said_to_overshoot_and_one_that_matches_is_not():
    module, rows, fresh = planted_module(), ROWS, planted_rows(8, 1)
    attention = module.model.layers[1].self_attn  # a second head, which undoes half of the first one's work
    for projection in (attention.q_proj, attention.k_proj, attention.v_proj):
        projection.weight.data[24:] = projection.weight.data[16:24]
    attention.o_proj.weight.data[:, 24:] = -0.5 * attention.o_proj.weight.data[:, 16:24]
    for metric, overshoots in (("logit-diff", True), ("kl", False)):
        circuit = ww.find(module, rows, method="refine", metric=metric, steps=24, **COMMON)
        assert ("overshoots the model" in ww.evaluate(circuit, fresh, model=module, **COMMON).finding) == overshoots


def test_a_stopped_search_resumes_to_the_same_order(tiny_folder, tmp_path, monkeypatch):
    settings = {"method": "refine", "steps": 8, "edges": 12, "progress": False}
    whole, calls, state = ww.find(tiny_folder, ROWS, **settings), itertools.count(1), learning._state

    def stopping(optimiser, done):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return state(optimiser, done)

    monkeypatch.setattr(learning, "_state", stopping)
    with pytest.raises(KeyboardInterrupt):
        ww.find(tiny_folder, ROWS, out=tmp_path / "c.circuit", **settings)
    resumed = ww.find(tiny_folder, ROWS, out=tmp_path / "c.circuit", **settings)
    assert next(calls) == 10
    assert np.array_equal(resumed.scores, whole.scores) and len(resumed) == 12
