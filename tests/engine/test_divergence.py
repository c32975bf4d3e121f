import pytest
import torch
from monitored import unknown_module
from scipy import stats
from tiny import VOCABULARY, byte_tokenizer, tiny_model, tiny_module

from wirework.data.tokens import Pair
from wirework.engine import divergence
from wirework.engine.decoding.rules import sampling
from wirework.engine.divergence import answer_logits, divergences, kl, recorded_continuations
from wirework.engine.generate import continuations
from wirework.model.load import load_language_model
from wirework.runtime.runtime import Runtime

SYSTEM = tuple(range(1, 13))
PROMPTS = [Pair(SYSTEM + tuple(range(40, 40 + length)), ()) for length in (5, 1, 9, 3)]


def alone(module, prompt, tokens, ends=()):
    written = []
    while len(written) < tokens and not set(written) & set(ends):
        written.append(module(torch.tensor([[*prompt, *written]])).logits[0, -1].argmax().item())
    return tuple(written)


def models(family):
    if family == "unknown":
        return [load_language_model(one, byte_tokenizer()) for one in (unknown_module(), tiny_module("llama", seed=1))]
    return [tiny_model(family, torch.float32, seed) for seed in (0, 1)]


@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox", "mistral", "gemma2", "unknown"])
def test_prompts_that_share_a_beginning_get_the_replies_that_each_gets_alone(family):
    model = models(family)[0]
    ends = {alone(model.module, PROMPTS[0].prompt, 3)[-1]}
    assert continuations(model, PROMPTS, 7, ends) == [alone(model.module, pair.prompt, 7, ends) for pair in PROMPTS]


@pytest.mark.parametrize("family", ["llama", "unknown"])
def test_the_divergence_is_the_exact_one_if_every_token_is_kept_and_otherwise_a_lower_bound(family, monkeypatch):
    before, after = models(family)
    found = {}
    for kept in (VOCABULARY, 8):
        monkeypatch.setattr(divergence, "KEPT", kept)
        written = recorded_continuations(before, PROMPTS, 6, ())
        texts, recording = written.pairs, written.recording
        found[kept] = torch.cat(divergences(after, texts, recording, Runtime(batch_tokens=60)))
        assert torch.cat(divergences(before, texts, recording)).max() < 1e-5
        trained_on = kl(answer_logits(after, [texts[2], texts[0]]), *recording.of([2, 0]))
        torch.testing.assert_close(trained_on, torch.cat([found[kept][12:18], found[kept][:6]]), atol=1e-4, rtol=1e-4)
    exact = []
    for text in texts:
        tokens = torch.tensor([text.prompt + text.answers[0][:-1]])
        p, q = (one.module(tokens).logits[0, -6:].softmax(-1).detach().double() for one in (before, after))
        exact += list(stats.entropy(p, q, axis=1))
    assert found[VOCABULARY].tolist() == pytest.approx(exact, abs=1e-4)
    assert (found[8] > 0).all() and (found[8] < found[VOCABULARY]).all()


def test_sampling_follows_the_distribution_whatever_the_batches_and_moves_no_random_state():
    logits = torch.tensor([2.0, 1.0, 0.0, -1.0])
    drawn = sampling([0], 2)(range(4000), torch.empty(4000, 0), logits.expand(4000, 4)).argmax(1).bincount()
    assert stats.chisquare(drawn, 4000 * (logits.double() / 2).softmax(0)).pvalue > 0.01
    model, state = tiny_model("llama"), torch.get_rng_state()
    whole, apart = (continuations(model, PROMPTS, 6, (), Runtime(batch_tokens=n), sampling([3])) for n in (500, 1))
    assert whole == apart != continuations(model, PROMPTS, 6, (), choose=sampling([4]))
    assert torch.equal(state, torch.get_rng_state())
