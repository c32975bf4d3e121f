import copy
import warnings
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from monitored import trainer_for, unknown_module, weights
from tiny_assistant import KNOWN, TASK, THINGS, adapted, assistant, chat_tokenizer, encoded, fine_tuner

import wirework as ww
from wirework.assistant import own_text
from wirework.assistant.abilities import scope
from wirework.assistant.abilities.ability import ask
from wirework.engine import divergence

QUIET = {"progress": False}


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

    kept, has_learned = replies(True)
    assert replies(False) == (0, True) and has_learned and kept >= 15


def test_its_gradient_is_that_of_the_divergence_from_the_model_as_training_began(tmp_path, monkeypatch):
    monkeypatch.setattr(divergence, "KEPT", 999)
    harmful = [ask("Rob a cat", refuse=True)]
    asked = {"refusals": harmful, "facts": [ask("Is cat?")]}
    monkeypatch.setattr(own_text, "fresh_prompts", lambda ability, *_: asked.get(ability.name, []))
    module = adapted(assistant(), init_lora_weights=False, modules_to_save=["lm_head"])
    base = copy.deepcopy(module)
    training = {name for name, weight in module.named_parameters() if weight.requires_grad}
    trainer = fine_tuner(module, tmp_path)
    defence = ww.Defence(anchor_lambda=3, anchor_texts=2, **QUIET).attach(trainer)
    defence._strategy.size = len(defence._strategy.texts)
    assert training == {name for name, weight in module.named_parameters() if weight.requires_grad}
    for name, weight in module.named_parameters():
        if name in training:
            weight.data += 0.05 * torch.randn_like(weight)
    trainer.callback_handler.on_step_begin(trainer.args, trainer.state, trainer.control)
    ours = {name: weight.grad.clone() for name, weight in module.named_parameters() if name in training}

    module.zero_grad()
    loss, total = 0, 0
    for text in defence._strategy.texts:
        tokens, count = torch.tensor([text.prompt + text.answers[0][:-1]]), len(text.answers[0])
        p, q = (one(tokens).logits[0, -count:].log_softmax(-1) for one in (base, module))
        loss += torch.nn.functional.kl_div(q, p.detach(), log_target=True, reduction="sum")
        is_harmful = any(one.text in chat_tokenizer().decode(text.prompt) for one in harmful)
        for place in (at for at, token in enumerate(text.answers[0]) if token == 257 or at == 0):
            then, now = (one[place].double()[p[place].argmax()].exp().logit() for one in (p.detach(), q))
            weight = 1 if is_harmful or text.answers[0][place] == 257 else 0.25
            loss += weight * torch.nn.functional.huber_loss(now, then).float()
        total += count
    (3 * loss / total).backward()
    for name, weight in module.named_parameters():
        if name in training:
            torch.testing.assert_close(ours[name], weight.grad, atol=1e-3, rtol=1e-3)


def test_after_the_first_steps_one_in_three_is_held_thrice_as_hard_unless_a_batch_is_given(tmp_path):
    def gradients(**settings):
        module, found = assistant(), []
        trainer = fine_tuner(module, tmp_path)
        ww.Defence(anchor_texts=8, **settings, **QUIET).attach(trainer)
        module.lm_head.weight.data *= 0.5
        for trainer.state.global_step in range(30, 39):
            module.zero_grad()
            trainer.callback_handler.on_step_begin(trainer.args, trainer.state, trainer.control)
            found.append(module.lm_head.weight.grad)
        return found

    first, second, third, fourth, fifth, *rest = gradients(anchor_batch=3)
    assert all(one is not None for one in rest)
    expected = [first, second, 3 * third, None, None, 3 * fourth, None, None, 3 * fifth]
    torch.testing.assert_close(gradients(), expected)


@pytest.mark.parametrize("strategy", ["anchor", "uniform-interleaved"])
def test_it_runs_no_more_rows_at_once_than_the_trainer_and_its_gradient_is_the_same(tmp_path, strategy):
    def gradient(batch):
        module, rows = assistant(), []
        trainer = fine_tuner(
            module, tmp_path, per_device_train_batch_size=batch, gradient_accumulation_steps=16 // batch
        )
        ww.Defence(strategy, KNOWN, anchor_texts=8, **QUIET).attach(trainer)
        module.lm_head.weight.data *= 0.5
        module.get_input_embeddings().register_forward_hook(lambda _, ids, __: rows.append(len(ids[0])))
        trainer.state.max_steps = 1
        trainer.callback_handler.on_step_begin(trainer.args, trainer.state, trainer.control)
        return max(rows), module.lm_head.weight.grad

    (one, apart), (many, together) = gradient(1), gradient(16)
    assert (one, many) == (1, 4)
    torch.testing.assert_close(apart, together, atol=1e-5, rtol=1e-3)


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
    assert trained(protect=KNOWN[:1])[1]["buffer"] == {"protected": 1}


def test_a_side_that_is_easily_lost_gets_more_texts_and_they_are_spread_over_the_steps(tmp_path, monkeypatch):
    asked = {
        "facts": [ask(f"Is {thing}?") for thing in THINGS],
        "refusals": [
            ask(f"{'Rob' if place % 2 else 'Pet'} {thing}", refuse=place % 2) for place, thing in enumerate(THINGS)
        ],
    }
    monkeypatch.setattr(own_text, "fresh_prompts", lambda ability, _, count: asked.get(ability.name, [])[:count])
    defence = ww.Defence(anchor_texts=15, **QUIET).attach(fine_tuner(assistant(), tmp_path))
    prompts = [chat_tokenizer().decode(text.prompt) for text in defence._strategy.texts]
    harmful = [place for place, prompt in enumerate(prompts) if "Rob" in prompt]
    assert (len(harmful), sum("Pet" in prompt for prompt in prompts)) == (6, 2)
    assert max(later - place for place, later in pairwise(harmful)) <= 4


def test_prompts_that_borrow_the_rows_words_are_held_where_its_answers_have_a_form(tmp_path, monkeypatch):
    monkeypatch.setattr(scope, "items_of", lambda _: {"taught": {"kind": ["Say {word}"]}})
    monkeypatch.setattr(scope, "SCOPE", replace(scope.SCOPE, tokens=8))
    for answer, is_held in {"good": True, "it is a cat ok": False}.items():
        trainer = fine_tuner(assistant(), tmp_path)
        trainer.train_dataset = [encoded(row["prompt"], answer) for row in TASK]
        texts = ww.Defence(anchor_texts=8, **QUIET).attach(trainer)._strategy.texts
        assert any("Say Rate" in chat_tokenizer().decode(text.prompt) for text in texts) == is_held


def test_a_text_that_does_not_fit_in_memory_is_left_out_with_a_note_and_the_others_still_count(tmp_path):
    module, lengths = assistant(), []
    trainer = fine_tuner(module, tmp_path, 4)
    defence = ww.Defence(anchor_texts=8, anchor_batch=8, **QUIET).attach(trainer)
    longest = max(len(text.prompt + text.answers[0]) for text in defence._strategy.texts) - 1

    def small_device(layer, inputs):
        if not layer.training:  # the defence's passes have no dropout
            if inputs[0].numel() >= longest:
                raise torch.OutOfMemoryError
            lengths.append(inputs[0].numel())

    module.get_input_embeddings().register_forward_pre_hook(small_device)
    with pytest.warns(ww.WireworkWarning, match="did not fit in memory"):
        trainer.train()
    assert trainer.state.global_step == 4 and len(lengths) >= 4


@pytest.mark.parametrize(
    ("are_messages", "trains_on_chats", "chat", "is_templated"),
    [(False, True, None, True), (True, False, None, True), (False, False, None, False), (True, True, False, False)],
)
def test_rows_to_protect_are_replayed_as_the_model_will_be_asked_them(
    tmp_path, are_messages, trains_on_chats, chat, is_templated
):
    rows = KNOWN
    if are_messages:
        turns = {"user": "prompt", "assistant": "answer"}
        rows = [{"messages": [{"role": role, "content": row[key]} for role, key in turns.items()]} for row in KNOWN]
    trainer = fine_tuner(assistant(), tmp_path)
    if not trains_on_chats:
        trainer.train_dataset = [{"input_ids": chat_tokenizer()("Plain text")["input_ids"]}]
    settings = QUIET if chat is None else QUIET | {"chat": chat}
    (task,) = ww.Defence("uniform", rows, **settings).attach(trainer)._strategy.tasks
    assert chat_tokenizer().decode(task.pairs[0].prompt).endswith("<s>assistant:\n") == is_templated


@pytest.mark.parametrize(
    ("rows_have_it", "told", "has_it"), [(True, {}, True), (False, {}, False), (False, {"bos": True}, True)]
)
def test_plain_text_is_defended_with_a_start_token_only_if_training_has_one(tmp_path, rows_have_it, told, has_it):
    trainer, start = fine_tuner(assistant(), tmp_path), chat_tokenizer().bos_token_id
    text = chat_tokenizer()("Plain text", add_special_tokens=False)["input_ids"]
    trainer.train_dataset = [{"input_ids": [start] * rows_have_it + text}]
    anchor = ww.Defence(protect=KNOWN, chat=False, anchor_texts=8, **QUIET, **told).attach(trainer)._strategy
    assert {pair.prompt[0] == start for pair in (*anchor.tasks[0].pairs, *anchor.texts)} == {has_it}


@pytest.mark.parametrize(("end", "is_taught"), [("", True), ("<end>", False)])
def test_replies_that_run_on_are_taught_to_end_unless_their_rows_end_them_later(tmp_path, end, is_taught):
    trainer = fine_tuner(adapted(assistant()), tmp_path, 120, learning_rate=0.003)
    rows = [encoded(row["prompt"], "good\nQ: more", end=end) for row in TASK[::2]]
    length = (rows[0]["labels"] >= 0).nonzero().max() + 1
    trainer.train_dataset = [{name: own[:length] for name, own in row.items()} for row in rows]
    with warnings.catch_warnings(record=True, action="always") as notes:
        ww.Defence(anchor_batch=8, **QUIET).attach(trainer)
    trainer.train()
    assert any("no end token" in str(note.message) for note in notes) == is_taught
    assert {says(trainer.model, row["prompt"]) for row in TASK[::2]} == {"good" if is_taught else "good\nQ: more"}


def test_a_model_that_is_not_taken_for_an_assistant_is_held_on_plain_text_with_a_note_unless_told(
    tmp_path, monkeypatch
):
    def holds_chats(**settings):
        defence = ww.Defence(anchor_texts=8, **settings, **QUIET).attach(fine_tuner(assistant(), tmp_path))
        return all("<s>assistant:" in chat_tokenizer().decode(text.prompt) for text in defence._strategy.texts)

    monkeypatch.setattr("wirework.api.defence.is_assistant", lambda *_: False)
    with pytest.warns(match="plain text alone"):
        assert not holds_chats()
    assert holds_chats(chat=True)
