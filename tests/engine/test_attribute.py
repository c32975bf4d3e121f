from dataclasses import replace

import pytest
import torch
from oracle import Oracle, in_graph_order
from peft import LoraConfig, get_peft_model
from tiny import CONFIGS, awkward_pairs, byte_tokenizer, even_pairs, tiny_model, tiny_module

from wirework.data.tokens import Pair
from wirework.engine import edge_sums
from wirework.engine.attribute import attribute
from wirework.engine.metrics import METRICS, choose_metric
from wirework.engine.score import Score
from wirework.errors import InputError
from wirework.model.load import load_model
from wirework.runtime.resume import Resume
from wirework.runtime.runtime import Runtime

NLL = METRICS["nll"]


def by_row(pair):
    return pair.row


def oracle_scores(model, pairs, metric, steps=0):
    oracle = Oracle(model.module)
    return torch.stack([in_graph_order(model.graph, oracle.scores(pair, metric, steps)) for pair in pairs])


def assert_same(ours, expected, tolerance=1e-9):
    assert expected.abs().max() > 1e-6
    torch.testing.assert_close(ours, expected, rtol=0, atol=tolerance * expected.abs().max().item())


@pytest.mark.parametrize("family", CONFIGS)
def test_eap_equals_the_oracle_on_every_row(family, float64):
    model, pairs = tiny_model(family), awkward_pairs()
    assert_same(attribute(model, pairs, NLL, group=by_row).sums, oracle_scores(model, pairs, "nll"))


@pytest.mark.parametrize("family", CONFIGS)
def test_eap_ig_equals_the_oracle(family, float64):
    model, pairs = tiny_model(family), [*even_pairs(1), replace(awkward_pairs()[6], row=1)]
    ours = attribute(model, pairs, METRICS["logit-diff"], steps=2, group=by_row).sums
    assert_same(ours, oracle_scores(model, pairs, "logit-diff", 2))


@pytest.mark.parametrize(("metric", "steps"), [("logit-diff", 0), ("prob-diff", 0), ("kl", 2)])
def test_each_metric_equals_the_oracle_on_sets_of_long_answers(metric, steps, float64):
    model, pairs = tiny_model("llama"), awkward_pairs(1)
    ours = attribute(model, pairs, METRICS[metric], steps=steps, group=by_row).sums
    assert_same(ours, oracle_scores(model, pairs, metric, steps))


def test_one_token_answers_take_the_short_way_through_a_soft_cap(float64):
    model, pairs = tiny_model("gemma2"), even_pairs(2)
    ours = attribute(model, pairs, METRICS["logit-diff"], group=by_row).sums
    assert_same(ours, oracle_scores(model, pairs, "logit-diff"))


def test_a_function_can_be_the_metric():
    model, pairs = tiny_model(), even_pairs()
    own = choose_metric(lambda logits, answer, wrong: logits[0, wrong[0]] - logits[0, answer[0]])
    assert_same(attribute(model, pairs, own).sums, attribute(model, pairs, METRICS["logit-diff"]).sums)


def test_a_function_that_ignores_the_logits_is_refused():
    with pytest.raises(InputError, match="computed from the logits"):
        attribute(tiny_model(), even_pairs(), choose_metric(lambda logits, answer, wrong: torch.ones(())))


@pytest.mark.parametrize("budget", [1, 20, 45])
def test_scores_do_not_depend_on_the_batch_or_the_tile(budget, float64, monkeypatch):
    model = tiny_model("mistral")
    pairs = [replace(p, row=8 * s + p.row, chunk=8 * s + p.chunk) for s in range(4) for p in awkward_pairs(s)]
    whole = attribute(model, pairs, NLL, group=by_row, runtime=Runtime(batch_tokens=10_000)).sums
    assert_same(attribute(model, pairs, NLL, group=by_row, runtime=Runtime(batch_tokens=budget)).sums, whole)
    monkeypatch.setattr(edge_sums, "CPU_TILE_BYTES", 1)
    assert_same(attribute(model, pairs, NLL, group=by_row, runtime=Runtime(batch_tokens=10_000)).sums, whole)


def test_scores_by_position_sum_to_the_whole_and_are_zero_on_the_shared_prefix():
    model, pairs = tiny_model(), even_pairs()
    sums = attribute(model, pairs, NLL, group=None).sums.flip(0)
    assert sums.shape[0] == 7
    assert not sums[:3].any()
    assert sums[3:].any(1).all()
    assert_same(sums.sum(0, keepdim=True), attribute(model, pairs, NLL).sums)


def test_shared_prefixes_and_borrowed_counterfactuals_are_run_once():
    model, tokens = tiny_model(), []
    rows = [pair.prompt for pair in even_pairs(4, length=20)]
    pairs = [
        replace(even_pairs(1)[0], prompt=row, other=rows[(i + 1) % 4], other_answer=(9,), answers=((9,),))
        for i, row in enumerate(rows)
    ]
    model.decoder.wte.register_forward_hook(lambda _, args, __: tokens.append(args[0].numel()))
    attribute(model, pairs, NLL)
    assert sum(tokens) <= 4 * 21


def lending_to_one_another(prompts, answer_tokens=1):
    answers = [tuple(range(10 * row + 1, 10 * row + 1 + answer_tokens)) for row in range(len(prompts))]
    return [
        Pair(prompt, (answers[row],), ((200 + row,),), prompts[row - 1], answers[row - 1], row)
        for row, prompt in enumerate(prompts)
    ]


EQUALLY_LONG = [(0, 5, 6, 7, 8), (0, 5, 6, 9, 8), (0, 5, 3, 2, 1), (0, 4, 4, 4, 4)]
UNEQUALLY_LONG = [(0, 5, 6, 7, 8, 3, 2), (0, 5, 9), (0, 5, 3, 2, 1), (0, 4, 4, 4, 4)]


@pytest.mark.parametrize(
    ("family", "metric", "steps", "answer_tokens"),
    [("gpt2", "nll", 2, 1), ("llama", "nll", 1, 3), ("gemma2", "kl", 2, 2), ("gpt_neox", "logit-diff", 3, 1)],
)
@pytest.mark.parametrize("prompts", [EQUALLY_LONG, UNEQUALLY_LONG])
def test_eap_ig_equals_the_oracle_on_borrowed_counterfactuals(prompts, family, metric, steps, answer_tokens, float64):
    model, pairs = tiny_model(family), lending_to_one_another(prompts, answer_tokens)
    ours = attribute(model, pairs, METRICS[metric], steps=steps, group=by_row).sums
    assert_same(ours, oracle_scores(model, pairs, metric, steps))


def tokens_of_each_pass(pairs, steps):
    model, tokens = tiny_model(), []
    model.decoder.wte.register_forward_hook(lambda _, args, __: tokens.append(args[0].numel()))
    attribute(model, pairs, NLL, steps=steps)
    return tokens


def test_a_step_at_a_borrowed_counterfactual_of_equal_length_takes_no_forward_pass_of_its_own():
    pairs = lending_to_one_another(EQUALLY_LONG)
    assert len(tokens_of_each_pass(pairs, 2)) == len(tokens_of_each_pass(pairs, 0)) + 1


def test_tokens_without_a_partner_are_run_once_however_many_steps_there_are():
    pair = Pair(tuple(range(1, 21)), ((9,),), (), (30, 31, 32))
    assert tokens_of_each_pass([pair], 2) == [17 + 3, 3, 3, 3]


def test_eap_with_kl_is_refused_with_the_reason():
    with pytest.raises(InputError, match="zero gradient"):
        Score.for_metric(METRICS["kl"], "eap")


def test_half_precision_is_summed_in_float32():
    pairs = even_pairs()
    half = attribute(tiny_model("llama", torch.bfloat16), pairs, NLL).sums
    assert half.dtype == torch.float32
    assert_same(half, attribute(tiny_model("llama", torch.float32), pairs, NLL).sums, 0.1)


def test_a_score_that_is_not_finite_names_its_row():
    model, pairs = tiny_model("llama", torch.float16), awkward_pairs()
    model.decoder.embed_tokens.weight.data[pairs[3].prompt[0]] = torch.inf
    with pytest.raises(InputError, match=r"row 3: .*not finite.*float32"):
        attribute(model, pairs, NLL)


def limited_to(model, tokens):
    def guard(_, args):
        if args[0].numel() > tokens:
            raise torch.OutOfMemoryError("out of memory")

    model.decoder.wte.register_forward_pre_hook(guard)
    return model


def test_running_out_of_memory_halves_the_batch():
    pairs = awkward_pairs()
    assert_same(attribute(limited_to(tiny_model(), 20), pairs, NLL).sums, attribute(tiny_model(), pairs, NLL).sums)
    with pytest.raises(InputError, match=r"row 0: .*does not fit in memory"):
        attribute(limited_to(tiny_model(), 2), pairs, NLL)


def test_interrupted_scoring_resumes_without_redoing_rows(tmp_path):
    model, pairs, resume = tiny_model(), even_pairs(8), Resume.of(tmp_path / "state", {})

    def stop(label, done, total):
        if done >= 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        attribute(model, pairs, NLL, Runtime(batch_tokens=1, progress=stop, resume=resume))
    seen = []
    resumed = attribute(model, pairs, NLL, Runtime(progress=lambda _, done, __: seen.append(done), resume=resume))
    assert seen[0] == 3
    assert_same(resumed.sums, attribute(model, pairs, NLL).sums)


def assert_gradient_matches_finite_differences(model, metric, steps):
    pairs, generator = awkward_pairs(), torch.Generator().manual_seed(0)
    probe = torch.randn(model.graph.size, generator=generator, dtype=torch.float64)
    weights = [weight for weight in model.module.parameters() if weight.requires_grad]
    moves = [torch.randn(w.shape, generator=generator, dtype=torch.float64) for w in weights]
    scores = attribute(model, pairs, metric, steps=steps, runtime=Runtime(batch_tokens=30), differentiable=True).sums[0]
    gradients = torch.autograd.grad(scores @ probe, weights)

    def after(size):
        for weight, move in zip(weights, moves, strict=True):
            weight.data += size * move
        return attribute(model, pairs, metric, steps=steps).sums[0] @ probe

    slope = sum((gradient * move).sum() for gradient, move in zip(gradients, moves, strict=True))
    assert slope.item() == pytest.approx((after(1e-6) - after(-2e-6)).item() / 2e-6, rel=1e-5)


@pytest.mark.parametrize(("metric", "steps"), [("nll", 0), ("nll", 2), ("kl", 2)])
@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_differentiable_scores_have_the_gradient_that_finite_differences_give(family, metric, steps, float64):
    assert_gradient_matches_finite_differences(tiny_model(family), METRICS[metric], steps)


@pytest.mark.parametrize("steps", [0, 2])
def test_the_gradient_is_right_when_only_an_adapter_is_trained(steps, float64):
    config = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = get_peft_model(tiny_module("llama", torch.float64), config).double()
    assert_gradient_matches_finite_differences(load_model(module, byte_tokenizer()), NLL, steps)


@pytest.mark.parametrize("steps", [0, 1, 2])
def test_losses_and_successes_are_those_of_the_real_prompt_at_any_number_of_steps(steps, float64):
    model, pairs, losses = tiny_model("llama"), even_pairs(8), []
    for row, pair in enumerate(pairs):
        log_probs = model.module(torch.tensor([pair.prompt])).logits[0, -1].log_softmax(-1)
        answer = log_probs.argsort(descending=True)[row % 2].item()  # every other row is answered rightly
        lender = pairs[(row + 1) % len(pairs)]
        pairs[row] = replace(pair, answers=((answer,),), wrong=(), other=lender.prompt, chunk=0)
        losses.append(-log_probs[answer].detach())
    pairs = [replace(p, other_answer=pairs[(row + 1) % len(pairs)].answers[0]) for row, p in enumerate(pairs)]
    scored = attribute(model, pairs, NLL, steps=steps)
    assert_same(scored.losses, torch.stack(losses))
    assert scored.correct.tolist() == [True, False] * 4
