from dataclasses import replace

import pytest
import torch
from oracle import Oracle
from tiny import CONFIGS, awkward_pairs, even_pairs, tiny_model

from wirework.engine.attribute import attribute
from wirework.engine.metrics import METRICS, nll
from wirework.engine.patch import patch, preparer
from wirework.runtime.runtime import Runtime


def random_weights(model, seed=0):
    return torch.rand(model.graph.size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def by_oracle(model, pairs, weights, metric="nll", fixed=None):
    named = {model.graph.edge_name(edge): weight for edge, weight in enumerate(weights)}
    oracle = Oracle(model.module)
    return torch.stack([oracle.patched(pair, metric, named, fixed) for pair in pairs])


def plain_logits(model, prompts):
    return torch.stack([model.module(torch.tensor([prompt])).logits[0, -1] for prompt in prompts]).detach()


@pytest.mark.parametrize("family", CONFIGS)
def test_random_weights_equal_the_oracle(family, float64):
    model, pairs = tiny_model(family), awkward_pairs()
    weights = random_weights(model)
    torch.testing.assert_close(patch(model, pairs, [weights], nll)[0], by_oracle(model, pairs, weights))


@pytest.mark.parametrize("family", CONFIGS)
def test_all_kept_is_the_plain_model_and_none_kept_the_counterfactual(family):
    model, pairs = tiny_model(family, torch.float32), even_pairs()
    ones = torch.ones(model.graph.size)
    sets = [ones, ones.clone().requires_grad_(), 0 * ones]  # with gradients, no layer is skipped
    full, tracked, empty = patch(model, pairs, sets, lambda out: out.logits[out.answers.read[::2]])
    for ours, prompts in [(full, "prompt"), (tracked, "prompt"), (empty, "other")]:
        expected = plain_logits(model, [getattr(pair, prompts) for pair in pairs])
        torch.testing.assert_close(ours, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("family", CONFIGS)
def test_the_gradient_at_all_ones_is_minus_eap(family, float64):
    model, pairs = tiny_model(family), awkward_pairs()
    ones = torch.ones(model.graph.size, dtype=torch.float64, requires_grad=True)
    patch(model, pairs, [ones], nll).sum().backward()
    torch.testing.assert_close(-ones.grad, attribute(model, pairs, METRICS["nll"]).sums[0])
    assert all(weight.grad is None for weight in model.module.parameters())


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "olmo2"])
def test_the_gradient_elsewhere_is_the_oracles(family, float64):
    model, pairs = tiny_model(family), awkward_pairs()[:3]
    weights = random_weights(model).requires_grad_()
    (ours,) = torch.autograd.grad(patch(model, pairs, [weights], nll).sum(), weights)
    torch.testing.assert_close(ours, torch.autograd.grad(by_oracle(model, pairs, weights).sum(), weights)[0])


@pytest.mark.parametrize("family", CONFIGS)
@pytest.mark.parametrize("ablation", ["mean", "zero"])
def test_mean_and_zero_ablation_equal_the_oracle(ablation, family, float64):
    model, pairs = tiny_model(family), awkward_pairs()[:2]
    runs = [Oracle(model.module).run(pair.prompt)[1] for pair in pairs]
    fixed = {name: torch.cat([run[name] for run in runs]).mean(0) * (ablation == "mean") for name in runs[0]}
    weights = random_weights(model)
    ours = patch(model, pairs, [weights], nll, ablation=ablation)[0]
    torch.testing.assert_close(ours, by_oracle(model, pairs, weights, fixed=fixed))


@pytest.mark.parametrize("edge", ["a0.h1->logits", "a1.h2->m1", "m0->a1.h3<k>", "input->m0"])
def test_a_late_cut_skips_the_layers_before_it_and_nothing_goes_stale(edge, float64):
    model, pairs, calls = tiny_model("llama"), awkward_pairs(), []
    weights = torch.ones(model.graph.size, dtype=torch.float64)
    weights[model.graph.edge_index(edge)] = 0
    prepared = preparer(model, pairs, "interchange")(pairs)
    prepared(random_weights(model))
    with model.layers[0].mlp.module.register_forward_hook(lambda *_: calls.append(1)):
        ours = METRICS["kl"].loss(prepared(weights))
    assert bool(calls) == (edge == "input->m0")
    torch.testing.assert_close(ours, by_oracle(model, pairs, weights, "kl"), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("tracked", "given", "rows"), [(True, None, 3), (False, None, 6), (False, 3, 3)], ids=["gradient", "none", "given"]
)
def test_a_batch_is_larger_without_gradients_unless_its_size_is_given(tracked, given, rows, monkeypatch):
    monkeypatch.setattr("wirework.engine.budget.tokens_of", lambda *_: 1)
    monkeypatch.setattr("wirework.engine.budget._enough_for_cpu", lambda _: 3)
    model, sizes = tiny_model(), []
    pairs = [replace(awkward_pairs()[0], chunk=place) for place in range(12)]

    def measure(out):
        sizes.append(len(losses := nll(out)))
        return losses

    patch(model, pairs, [random_weights(model).requires_grad_(tracked)], measure, Runtime(batch_tokens=given))
    assert sizes == [rows] * (12 // rows)


def test_losses_do_not_depend_on_the_batch():
    model, pairs = tiny_model(), [replace(pair, chunk=0) for pair in awkward_pairs()]
    weights = [random_weights(model)]
    torch.testing.assert_close(
        patch(model, pairs, weights, nll, runtime=Runtime(batch_tokens=1)), patch(model, pairs, weights, nll)
    )
