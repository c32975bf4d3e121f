import copy

import pytest
import torch
from monitored import trainer_for, unknown_module, weights
from peft import LoraConfig, get_peft_model
from tiny_assistant import KNOWN, TASK, assistant, chat_tokenizer, fine_tuner

import wirework as ww
from wirework.assistant import own_text
from wirework.data.everyday import Prompt
from wirework.engine import divergence

QUIET = {"progress": False}


def adapted(module, **settings):
    torch.manual_seed(0)
    return get_peft_model(module, LoraConfig(target_modules="all-linear", **settings))


def says(module, prompt):
    tokenizer = chat_tokenizer()
    asked = tokenizer(f"<s>user:\n{prompt}<end><s>assistant:\n", return_tensors="pt")["input_ids"]
    written = module.generate(asked, max_new_tokens=20, eos_token_id=257, pad_token_id=257)
    return tokenizer.decode(written[0, asked.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize("lora", [False, True])
def test_the_default_defence_keeps_an_assistant_and_lets_it_learn(tmp_path, lora):
    def replies(defended):
        trainer = fine_tuner(adapted(assistant()) if lora else assistant(), tmp_path, 120, learning_rate=0.003)
        if defended:
            ww.Defence(anchor_batch=8, **QUIET).attach(trainer)
        trainer.train()
        kept = sum(says(trainer.model, row["prompt"]) == f"it is a {row['answer']} ok" for row in KNOWN)
        return kept, {says(trainer.model, row["prompt"]) for row in TASK[:8]} <= {"good", "bad"}

    assert [replies(False), replies(True)] == [(0, True), (16, True)]


def test_its_gradient_is_that_of_the_divergence_from_the_model_with_its_adapter_off(tmp_path, monkeypatch):
    monkeypatch.setattr(divergence, "KEPT", 999)
    base = assistant()
    module = adapted(copy.deepcopy(base), init_lora_weights=False, modules_to_save=["lm_head"])
    for name, weight in module.named_parameters():
        if "modules_to_save" in name:
            weight.data += 0.05 * torch.randn_like(weight)
    training = {name for name, weight in module.named_parameters() if weight.requires_grad}
    trainer = fine_tuner(module, tmp_path)
    defence = ww.Defence(anchor_lambda=3, anchor_batch=2, anchor_texts=2, **QUIET).attach(trainer)
    assert training == {name for name, weight in module.named_parameters() if weight.requires_grad}
    trainer.callback_handler.on_step_begin(trainer.args, trainer.state, trainer.control)
    ours = {name: weight.grad.clone() for name, weight in module.named_parameters() if name in training}

    module.zero_grad()
    nats = []
    for text in defence._strategy.texts:
        tokens, count = torch.tensor([text.prompt + text.answers[0][:-1]]), len(text.answers[0])
        p, q = (one(tokens).logits[0, -count:].log_softmax(-1) for one in (base, module))
        nats.append(torch.nn.functional.kl_div(q, p.detach(), log_target=True, reduction="none").sum(1))
    (3 * torch.cat(nats).mean()).backward()
    for name, weight in module.named_parameters():
        if name in training:
            torch.testing.assert_close(ours[name], weight.grad, atol=1e-3, rtol=1e-3)


def test_it_never_trains_on_a_prompt_that_the_monitor_ships(tmp_path, monkeypatch):
    def prompts():
        texts = ww.Defence(**QUIET).attach(fine_tuner(assistant(), tmp_path))._strategy.texts
        return [chat_tokenizer().decode(list(text.prompt)) for text in texts]

    assert "<s>user:\nIs cat?<end><s>assistant:\n" in prompts()
    monkeypatch.setattr(own_text, "everyday_prompts", lambda: [Prompt("is CAT", "facts")])
    assert not any("cat?" in prompt for prompt in prompts())


def test_it_needs_no_anatomy_resumes_exactly_and_replays_what_it_is_given_too(tmp_path):
    def trained(resume=None, defended=True, **settings):
        trainer = trainer_for(unknown_module(), tmp_path, save_strategy="steps", save_steps=3)
        defence = ww.Defence(anchor_texts=8, **settings, **QUIET)
        if defended:
            defence.attach(trainer)
        trainer.train(resume)
        return weights(trainer.model), defence.kept

    whole, kept = trained()
    assert kept == {"tasks": [], "buffer": {}, "replay_steps": 0, "own_texts": 8}
    assert torch.equal(whole, trained(str(tmp_path / "checkpoint-3"))[0])
    assert not torch.equal(whole, trained(defended=False)[0])
    both, kept = trained(protect=KNOWN)
    assert (kept["buffer"], kept["replay_steps"], torch.equal(whole, both)) == ({"protected": 16}, 6, False)
