import numpy as np
import pytest
import torch
from component_oracle import ComponentOracle
from tiny import awkward_pairs, byte_tokenizer, even_pairs, tiny_module

import wirework as ww
from wirework.circuit.graph import Graph
from wirework.engine.attribute import attribute
from wirework.engine.check import _sum_error, check
from wirework.engine.metrics import METRICS, nll
from wirework.engine.patch import patch
from wirework.model.load import load_model

every_kind = pytest.mark.parametrize(
    ("family", "split"), [(f, s) for f in ("gpt2", "llama") for s in ("paper", "gated")]
)


def both(family, split):
    module = tiny_module(family, torch.float64, num_hidden_layers=3)
    return load_model(module, byte_tokenizer(), graph=split), ComponentOracle(module, split)


def named(model, weights):
    return {model.graph.edge_name(edge): weight for edge, weight in enumerate(weights)}


def test_gpt2_has_the_papers_number_of_edges():
    graph = Graph(12, 12, 768, kind="paper")
    assert graph.size == 41_250
    assert (graph.node_layers[graph.edge_senders] < graph.node_layers[graph.edge_targets]).all()
    assert [graph.edge_index(graph.edge_name(edge)) for edge in range(0, graph.size, 97)] == [*range(0, graph.size, 97)]
    for name in ("input->a1.h0", "a0.h0->logits", "a3.h0->m3"):
        with pytest.raises(ww.InputError, match="not an edge"):
            graph.edge_index(name)


@every_kind
def test_cutting_component_edges_equals_the_oracle(family, split, float64):
    (model, oracle), pairs = both(family, split), even_pairs(2)
    random = torch.rand(model.graph.size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    late = torch.ones_like(random)
    late[[model.graph.edge_index(name) for name in ("m0.h1->a2.h3", "m1->m2.h0")]] = 0
    for weights, ours in zip((random, late), patch(model, pairs, [random, late], nll), strict=True):
        expected = torch.stack([oracle.loss(pair, named(model, weights)) for pair in pairs])
        torch.testing.assert_close(ours, expected, rtol=0, atol=1e-8)
    assert (ours - patch(model, pairs, [torch.ones_like(random)], nll)[0]).abs().min() > 1e-6


@every_kind
@pytest.mark.parametrize("ablation", ["mean", "zero"])
def test_mean_and_zero_ablation_and_their_gradients_equal_the_oracle(family, split, ablation, float64):
    (model, oracle), (pair,) = both(family, split), even_pairs(1)
    fixed = {name: output.mean(0) * (ablation == "mean") for name, output in oracle.run(pair.prompt)[1].items()}
    weights = torch.rand(model.graph.size, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    weights.requires_grad_()
    ours = patch(model, [pair], [weights], nll, ablation=ablation).sum()
    expected = oracle.loss(pair, named(model, weights), fixed)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights)[0] for loss in (ours, expected)))


@every_kind
def test_eap_ig_equals_the_oracle(family, split, float64):
    (model, oracle), (pair,) = both(family, split), even_pairs(1)
    ones = torch.ones(model.graph.size, dtype=torch.float64, requires_grad=True)
    loss = sum(oracle.loss(pair, named(model, ones), share=share) for share in (1, 0.5)) / 2
    ours = attribute(model, [pair], METRICS["nll"], steps=2).sums[0]
    torch.testing.assert_close(ours, -torch.autograd.grad(loss, ones)[0])


@every_kind
def test_eap_is_minus_the_gradient_of_patch_on_awkward_pairs(family, split, float64):
    model, pairs = both(family, split)[0], awkward_pairs()
    ones = torch.ones(model.graph.size, dtype=torch.float64, requires_grad=True)
    patch(model, pairs, [ones], nll).sum().backward()
    assert ones.grad.abs().max() > 1e-3
    torch.testing.assert_close(attribute(model, pairs, METRICS["nll"]).sums[0], -ones.grad)


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "qwen2", "qwen3"])
@pytest.mark.parametrize("split", ["paper", "gated"])
def test_the_self_check_passes(family, split):
    assert check(load_model(tiny_module(family), byte_tokenizer(), graph=split)).passed


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_real_models_components_sum_to_each_layer_and_give_the_logits(name):
    loaded = load_model(name, device="cpu")
    for split in ("paper", "gated"):
        model = load_model(loaded.module, loaded.tokenizer, graph=split)
        pairs = even_pairs(1)
        plain = model.module(torch.tensor([pairs[0].prompt])).logits[0, -1].log_softmax(-1).detach()
        weights = torch.full((model.graph.size,), 1 - 1e-7)  # so that every component takes its private input
        torch.testing.assert_close(
            patch(model, pairs, [weights], lambda out: out.log_probs)[0, 0], plain, atol=1e-3, rtol=0
        )
        assert _sum_error(model, pairs) < 1e-3


@pytest.mark.parametrize("family", ["gpt_neox", "gemma2", "olmo2", "phi3"])
def test_a_family_that_cannot_be_split_is_refused(family):
    with pytest.raises(ww.InputError, match="Use the head graph"):
        load_model(tiny_module(family), byte_tokenizer(), graph="gated")


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("eap", {"edges": 9, "greedy": True}),
        ("eap-ig", {"faithfulness": 0.8}),
        ("acdc", {"threshold": 0.01}),
        ("edge-pruning", {"edges": 9, "steps": 3}),
        ("discogp", {"edges": 9, "steps": 3}),
        ("scrubbing", {"edges": 9}),
    ],
)
def test_every_method_evaluate_and_the_page_work_on_it(method, settings, tiny_folder, tmp_path):
    rows = [{"prompt": f"{n} is {n % 7}?", "answer": "ab"[n % 2]} for n in range(24)]
    ww.find(tiny_folder, rows, method=method, graph="gated", limit=8, out=tmp_path / "c.circuit", **settings)
    circuit = ww.load(tmp_path / "c.circuit")
    assert circuit.graph.kind == "gated"
    assert 0 < len(circuit) < circuit.graph.size
    result = ww.evaluate(circuit, rows, limit=4, out=tmp_path / "run" if method == "eap" else None)
    assert result.runs["full"]["kl"] == pytest.approx(0, abs=1e-6)
    assert np.isfinite(result.faithfulness)
    assert method != "eap" or "m1.h0" in (tmp_path / "run" / "report.html").read_text()
