"""A repair's gradient, against plain autograd through peft on one text at a time."""

import peft
import pytest
import torch
from tiny import VOCABULARY, byte_tokenizer, tiny_module

from wirework.assistant.repair.gradients import Loss, add_gradient
from wirework.assistant.repair.rows import surer
from wirework.data.tokens import Pair
from wirework.engine import divergence
from wirework.model.load import load_model
from wirework.runtime.runtime import Runtime

SYSTEM = tuple(range(1, 9))
PAIRS = [
    Pair(SYSTEM + tuple(range(40, 40 + asked)), (tuple(range(90, 90 + answered)),))
    for asked, answered in ((5, 1), (1, 7), (9, 3), (5, 4), (2, 2))
]


def log_probs(module, pair):
    logits = module(torch.tensor([pair.prompt + pair.answers[0][:-1]])).logits
    return logits[0, len(pair.prompt) - 1 :].float().log_softmax(1)


def taken(model):
    found = torch.cat([weight.grad.flatten() for weight in model.trainable().values()])
    model.module.zero_grad()
    return found


@pytest.mark.parametrize("batch_tokens", [20, 1000])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_losses_that_share_their_batches_give_the_sum_of_their_gradients(monkeypatch, batch_tokens, dtype, error):
    monkeypatch.setattr(divergence, "KEPT", VOCABULARY)
    teacher = load_model(tiny_module("llama", seed=1).float(), byte_tokenizer())
    torch.manual_seed(0)
    lora = peft.LoraConfig(target_modules="all-linear", lora_alpha=4, init_lora_weights=False)
    model = load_model(peft.get_peft_model(tiny_module("llama").to(dtype), lora).eval(), byte_tokenizer())
    texts = divergence.recorded(teacher, PAIRS)
    losses = [Loss(texts.at([0, 1, 2]), 0.5, 0.3, of_worst=0.5), Loss(texts.at([3, 4]), 2, of_first=0.25, of_odds=0.5)]

    for texts, weight, of_answers, of_first, of_odds, of_worst in losses:
        for pair in texts.pairs:
            then, now = log_probs(teacher.module, pair).detach(), log_probs(model.module, pair)
            own = -now[range(len(now)), pair.answers[0]]
            kl = (then.exp() * (then - now)).sum(1)
            nats = of_answers * own + (1 - of_answers) * kl
            gap = (now[0, then[0].argmax()].exp().logit() - then[0].max().exp().logit()).abs()
            huber = gap - 0.5 if gap > 1 else gap**2 / 2
            loss = nats.mean() + of_first * nats[0] + of_worst * kl.max() + of_odds * huber
            (weight * loss / len(texts)).backward()
    expected, kernel = taken(model), model.config._attn_implementation

    add_gradient(model, losses, Runtime(batch_tokens=batch_tokens))
    assert (taken(model) - expected).norm() < error * expected.norm()
    assert model.config._attn_implementation == kernel
    assert not any("forward" in vars(layer) for layer in model.module.modules() if hasattr(layer, "lora_A"))


def test_a_teacher_is_made_surer_only_where_it_is_right():
    chances = torch.tensor([[0.5, 0.3, 0.2]] * 2)
    recording = divergence.Recording((2,), torch.tensor([[7, 8], [7, 8]]), chances.log())
    found = surer(divergence.Texts([Pair((1,), ((7, 8),))], recording), 0.5)
    torch.testing.assert_close(found.recording.log_probs.exp(), torch.tensor([[0.75, 0.15, 0.1], [0.5, 0.3, 0.2]]))
