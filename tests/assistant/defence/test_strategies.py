from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from tiny import tiny_model
from transformers import TrainingArguments

from wirework.assistant.defence.strategy import Settings
from wirework.assistant.defence.train_task import NLL
from wirework.engine.attribute import attribute
from wirework.engine.score import Score
from wirework.model.load import load_model
from wirework.papers.config import Lora
from wirework.papers.forgetting.strategies import STRATEGIES, sgr
from wirework.papers.forgetting.strategies.ewc import fisher
from wirework.papers.forgetting.strategies.fixed_circuit import soft_agreement
from wirework.papers.trainer import with_lora


def strategy(name, **settings):
    return STRATEGIES[name](Settings(**settings))


def nudge(model, seed, size=0.05):
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.trainable().values():
            weight += size * torch.randn(weight.shape, generator=random, dtype=weight.dtype)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def pushed(model, defence, step=0, steps=1):
    model.module.zero_grad()
    defence.add_gradient(model, step, steps)
    return flat(torch.zeros_like(w) if w.grad is None else w.grad for w in model.trainable().values())


def plain_log_prob(model, row):
    logits = model.module(torch.tensor([row.prompt + row.answers[0]])).logits[0, len(row.prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(logits)), row.answers[0]].sum()


def plain_fisher(model, rows):
    weights = list(model.trainable().values())
    return sum(flat(torch.autograd.grad(plain_log_prob(model, row), weights)) ** 2 for row in rows) / len(rows)


@pytest.mark.parametrize("family", ["gpt2", "llama-3.2"])
def test_the_fisher_equals_a_loop_over_examples_with_dropout_off(family, task_of, float64):
    model = tiny_model(family)
    rows = task_of(model).pairs
    expected = plain_fisher(model, rows)
    model.module.train()
    torch.testing.assert_close(flat(fisher(model, rows).values()), expected)


def test_ewcs_two_copies_give_the_gradient_of_every_tasks_own_penalty(task_of, float64):
    model, ewc, terms = tiny_model(), strategy("ewc"), []
    for number in range(3):
        task = task_of(model, start=50 * number)
        ewc.remember(model, task)
        terms.append((plain_fisher(model, [*map(task.taught, task.pairs)]), flat(model.module.parameters())))
        nudge(model, number)
    now = flat(model.module.parameters())
    torch.testing.assert_close(pushed(model, ewc), sum(400 * own * (now - then) for own, then in terms))
    assert len(flat(ewc.state.values())) == 2 * len(now)


def own_scores(model, pairs, steps):
    return np.stack([attribute(model, [pair], NLL, steps=steps).sums[0].numpy() for pair in pairs])


@pytest.mark.parametrize(("held", "method", "steps"), [(1024, "eap", 0), (1024, "eap-ig", 2), (6, "eap-ig", 2)])
def test_a_rows_stability_is_its_rank_correlation_with_the_other_rows(
    held, method, steps, task_of, float64, monkeypatch
):
    monkeypatch.setattr(sgr, "REFERENCE_ROWS", held)
    model = tiny_model("llama")
    scores = own_scores(model, pairs := (task := task_of(model)).pairs, steps)
    others = [sum(other for m, other in enumerate(scores[:held]) if m != n) for n in range(len(pairs))]
    expected = [stats.spearmanr(*both).statistic for both in zip(scores, others, strict=True)]
    np.testing.assert_allclose(sgr.sample_stability(model, task, Score.of(method)), expected, atol=1e-9)


def test_sgr_keeps_the_rows_over_its_threshold_or_a_top_share_and_says_when_none_are(task_of):
    model = tiny_model()
    stability = sgr.sample_stability(model, task := task_of(model), Score())
    best = np.argsort(-stability).tolist()
    for settings, count in [({"threshold": stability[best[4]]}, 5), ({"share": 0.5}, 7), ({"threshold": 1}, 0)]:
        (defence := strategy("sgr-interleaved", by_answer=False, **settings)).remember(model, task)
        assert defence.buffer()[:, 1].tolist() == best[:count]
        assert bool(pushed(model, defence).any()) == bool(count)
        assert ["0 of 14 rows" in note for note in defence.notes] == [True] * (not count)


@pytest.mark.parametrize(
    ("answers", "kept"),
    [("aaaaaaaabbbbcc", [0, 1, 2, 3, 8, 9, 12]), ("abcdefghijklmn", [0, 1, 2, 3, 4, 5, 6])],
    ids=["labels", "free answers"],
)
def test_sgr_keeps_the_most_stable_rows_of_each_answer_in_proportion(answers, kept, task_of, monkeypatch):
    model = tiny_model()
    task = task_of(model)
    pairs = [replace(pair, answers=((ord(answer),),)) for pair, answer in zip(task.pairs, answers, strict=True)]
    monkeypatch.setattr(sgr, "sample_stability", lambda *_: np.linspace(1, 0, 14))
    (defence := strategy("sgr", share=0.55)).remember(model, replace(task, probe=replace(task.probe, pairs=pairs)))
    assert sorted(defence.buffer()[:7, 1].tolist()) == kept


def test_tasks_share_the_buffer_and_a_pass_over_it_replays_each_row_once(task_of):
    model, defence = tiny_model(), strategy("uniform", buffer=20, replay_batch=4)
    defence.quota = {"small": 2}
    for start, name in enumerate(["first", "small", "third"]):
        defence.remember(model, task_of(model, name, start=100 * start))
    assert defence.summary()["buffer"] == {"first": 9, "small": 2, "third": 9}
    passes = [[row for n in range(first, first + 5) for row in defence.batch(defence.buffer(), n)] for first in (0, 5)]
    assert len(set(passes[0])) == 20 and Counter(passes[0]) == Counter(passes[1]) and passes[0] != passes[1]


@pytest.mark.parametrize(("batches", "expected"), [(None, 7), (3, 3), (16, 16)])
def test_interleaved_replay_adds_the_mean_losss_gradient_as_often_as_asked(batches, expected, task_of):
    model, defence = tiny_model(), strategy("uniform-interleaved", replay_steps=batches, replay_batch=3)
    defence.remember(model, task_of(model))
    total = sum(pushed(model, defence, step, 7) for step in range(7))
    drawn = [defence.batch(defence.buffer(), number) for number in range(expected)]
    loss = sum(-sum(plain_log_prob(model, x) for x in rows) / sum(len(x.answers[0]) for x in rows) for rows in drawn)
    torch.testing.assert_close(total, flat(torch.autograd.grad(loss, list(model.module.parameters()))))
    defence.end_task(7, 7)
    assert defence.summary()["replay_steps"] == expected


def test_soft_ranks_give_nearly_spearmans_correlation_on_heavy_tails_with_ties():
    random = np.random.default_rng(0)
    for noise in (0.1, 1, 10):
        base = random.normal(size=3000)
        first, second = np.sinh(4 * base), np.sinh(2 * (base + noise * random.normal(size=3000)) / (1 + noise))
        first[:300] = second[:300] = 0
        found = soft_agreement(torch.from_numpy(first), torch.from_numpy(second))
        assert found == pytest.approx(stats.spearmanr(first, second).statistic, abs=0.02)


@pytest.mark.parametrize(
    ("name", "family", "lora"),
    [("fixed-circuit", "gpt2", None), ("fixed-circuit", "llama", Lora()), ("fixed-retention", "llama-3.2", None)],
)
def test_the_penalty_has_a_true_gradient_and_a_step_on_it_lowers_it(name, family, lora, task_of, float64):
    model, defence = tiny_model(family), strategy(name)
    model = load_model(with_lora(model.module, lora, 0).double(), model.tokenizer)
    defence.remember(model, task_of(model))
    assert defence.penalty(model, 0) < 1e-12
    nudge(model, 0)
    before, gradient, weights = defence.penalty(model, 0).item(), pushed(model, defence), model.trainable().values()
    start = flat(weights)

    def penalty_at(move):
        torch.nn.utils.vector_to_parameters(start + move, weights)
        return defence.penalty(model, 0).item()

    for way in torch.randn(2, len(start), generator=torch.Generator().manual_seed(1), dtype=torch.float64):
        slope = (penalty_at(1e-8 * way) - penalty_at(-1e-8 * way)) / 2e-8
        assert slope == pytest.approx(float(gradient @ way), rel=1e-4)
    assert penalty_at(-1e-3 * gradient / gradient.norm()) < before


def test_stability_is_held_on_each_batch_in_turn_at_what_that_batch_had(task_of, float64):
    model, defence = tiny_model(), strategy("fixed-circuit", penalty_rows=12, penalty_batches=3)
    defence.remember(model, task := task_of(model, rows=60))

    def stabilities():
        batches = [task.pairs[start : start + 12] for start in (0, 12, 24)]
        halves = [attribute(model, rows, NLL, steps=2, group=lambda pair: pair.chunk % 2).sums for rows in batches]
        return torch.stack([soft_agreement(*own) for own in halves])

    then = stabilities()
    nudge(model, 0)
    expected = defence.settings.penalty_lambda * (stabilities() - then) ** 2
    torch.testing.assert_close(torch.stack([defence.penalty(model, 0, batch) for batch in range(3)]), expected)
    gradients = [pushed(model, defence, step) for step in range(4)]
    assert [torch.allclose(gradients[0], other) for other in gradients[1:]] == [False, False, True]


@pytest.mark.parametrize("name", ["uniform", "uniform-interleaved", "fixed-retention"])
def test_a_gradient_that_is_not_finite_never_reaches_the_weights(name, task_of, tmp_path):
    model, defence = tiny_model(), strategy(name, replay_steps=2)
    defence.remember(model, task_of(model))
    before = flat(model.module.parameters())
    next(iter(model.trainable().values())).register_hook(lambda gradient: gradient + torch.inf)
    assert not pushed(model, defence).any()
    defence.rehearse(model, TrainingArguments(str(tmp_path), use_cpu=True, weight_decay=0.1))
    assert torch.equal(flat(model.module.parameters()), before)
    assert ["not finite" in note for note in defence.notes] == [True]
