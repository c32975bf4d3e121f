import copy
import warnings
from typing import get_args

import datasets
import peft
import pytest
import torch
import transformers
import trl
from monitored import unknown_module, unreadable_module
from tiny import byte_tokenizer, tiny_model, tiny_module

import wirework as ww
from wirework.assistant.defence import train_task
from wirework.assistant.defence.strategy import DefenceSettings, Settings
from wirework.assistant.defence.train_task import NLL, default_tasks
from wirework.inputs.options import Options
from wirework.papers.forgetting.strategies import STRATEGIES, StrategyName
from wirework.tracking import probes as probes_module
from wirework.tracking.probes import default_probes

OLD = [{"prompt": f"{n} is", "answer": "ok"} for n in range(16)]
SMALL = {"shots": 2, "prompts": 2, "heads": 2, "share": 0.5, "progress": False}


def trainer_of(module, folder, steps=3, text="{n} is no", **arguments):
    """A Trainer as a user would write it, on rows that contradict the old ones."""
    rows = [byte_tokenizer()(f"<s>{text.format(n=n)}")["input_ids"] for n in range(20, 28)]
    arguments = {"per_device_train_batch_size": 4, "learning_rate": 0.02, "save_strategy": "no", **arguments}
    return transformers.Trainer(
        module,
        transformers.TrainingArguments(str(folder), max_steps=steps, use_cpu=True, report_to="none", **arguments),
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        processing_class=byte_tokenizer(),
        data_collator=transformers.default_data_collator,
    )


def weights(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def trained(folder, defence=None, resume=None, **arguments):
    trainer = trainer_of(tiny_module("llama"), folder, **arguments)
    if defence:
        ww.Defence(defence, OLD, **SMALL).attach(trainer)
    trainer.train(resume)
    return weights(trainer.model)


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_but_none_changes_training_and_resumes_exactly(name, tmp_path):
    arguments = {"gradient_accumulation_steps": 2, "gradient_checkpointing": True}
    defended = trained(tmp_path, name, save_strategy="steps", save_steps=2, **arguments)
    assert torch.equal(defended, trained(tmp_path, **arguments)) == (name == "none")
    assert torch.equal(defended, trained(tmp_path, name, str(tmp_path / "checkpoint-2"), **arguments))


@pytest.mark.parametrize("name", ["uniform", "uniform-interleaved"])
def test_replay_keeps_an_answer_that_plain_training_overwrites(name, tmp_path):
    def says_ok(defended):
        module = tiny_module("llama")
        trainer_of(module, tmp_path, 25, "{n} is ok").train()
        trainer = trainer_of(module, tmp_path, 25)
        if defended:
            ww.Defence(name, OLD, replay_steps=25, progress=False).attach(trainer)
        trainer.train()
        ids = byte_tokenizer()("<s>7 is o", return_tensors="pt")["input_ids"]
        return module(ids[:, :-1]).logits[0, -1].softmax(-1)[ids[0, -1]]

    assert says_ok(True) > 0.5 > says_ok(False)


def test_it_defends_trls_trainer_with_lora_and_bfloat16(tmp_path):
    def adapter(strategy):
        transformers.set_seed(0)
        trainer = trl.SFTTrainer(
            tiny_module("llama"),
            trl.SFTConfig(str(tmp_path), max_steps=2, use_cpu=True, bf16=True, save_strategy="no", report_to="none"),
            train_dataset=datasets.Dataset.from_dict({"text": ["one two", "three"]}),
            processing_class=byte_tokenizer(),
            peft_config=peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"),
        )
        ww.Defence(strategy, OLD, **SMALL).attach(trainer)
        trainer.train()
        return weights(trainer.model)

    plain = adapter("none")
    for defended in map(adapter, ["sgr-interleaved", "fixed-circuit"]):
        assert defended.isfinite().all() and not torch.equal(defended, plain)


def test_fixed_fv_holds_its_heads_through_training_and_leaves_no_hook(tmp_path):
    module, seen = tiny_module("llama"), []
    trainer = trainer_of(module, tmp_path)
    defence = ww.Defence("fixed-fv", OLD, **SMALL).attach(trainer)
    layer, head = map(int, defence.kept["held"][0][1:].split(".h"))
    out = module.model.layers[layer].self_attn.o_proj
    out.register_forward_hook(lambda _, args, __: seen.append(args[0].detach().reshape(-1, 4, 4)[:, head]))
    trainer.train()
    with defence.holding(module):
        module(torch.tensor([[1, 2, 3]]))
    assert len(seen) == 4 and len(torch.cat(seen).unique(dim=0)) == 1
    module(torch.tensor([[1, 2, 3]]))
    assert len(seen[-1].unique(dim=0)) == 3


def test_the_default_rows_have_the_models_own_answers_and_none_is_in_the_monitors_probes():
    model = tiny_model("llama")
    probes, tasks = default_probes(model, NLL, Options()), default_tasks(model, Options())[0]
    assert [task.name for task, _ in tasks] == list(probes)
    for task, held_out in tasks:
        watched = {row.prompt for row in probes[task.name].task.examples}
        assert watched >= {row.prompt for row in held_out.examples}
        assert watched.isdisjoint(row.prompt for row in task.probe.task.examples)
        for row in task.probe.task.examples[:3]:
            ids = model.tokenizer(f"<s>{row.prompt}", return_tensors="pt")["input_ids"]
            said = model.tokenizer.decode(model.module.generate(ids, max_new_tokens=12)[0, ids.shape[1] :])
            assert said.startswith(row.answers[0].rstrip("\ufffd"))


def test_rows_that_the_model_leaves_blank_are_never_given_the_true_answer(monkeypatch):
    blank = iter([lambda n: n % 2, lambda n: n > 3, lambda n: False])

    def says(model, pairs, *_):
        is_blank = next(blank)
        return ["\n" if is_blank(n) else " own" for n in range(len(pairs))]

    monkeypatch.setattr(train_task, "generate", says)
    monkeypatch.setattr(
        probes_module, "BUILT_IN", {name: probes_module.BUILT_IN[name] for name in probes_module.GENERAL}
    )
    tasks, notes = default_tasks(tiny_model(), Options())
    assert {task.name: len(task.pairs) for task, _ in tasks} == {"facts": 48, "copying": 96}
    assert {row.answers for task, _ in tasks for row in task.probe.task.examples} == {(" own",)}
    assert "80 of 160 rows of facts" in notes[0] and "grammar. It is not defended" in notes[1]


def test_what_could_not_be_defended_is_refused_before_training(tmp_path):
    trainer = trainer_of(tiny_module("llama"), tmp_path)
    before_adapter = ww.Defence("ewc", tokenizer=byte_tokenizer(), **SMALL).remember(trainer.model, OLD, "old")
    adapted = trainer_of(peft.get_peft_model(trainer.model, peft.LoraConfig()), tmp_path)
    remade = transformers.Trainer(args=trainer.args, model_init=lambda: tiny_module("llama"))
    for cause, call in {
        "not Llama": lambda: ww.Defence().attach(trainer.model),
        "model_init": lambda: ww.Defence().attach(remade),
        "needs 12 rows": lambda: ww.Defence("fixed-circuit", OLD[:3]).attach(trainer),
        "adapter first": lambda: before_adapter.attach(adapted),
        "another name": lambda: before_adapter.remember(trainer.model, OLD, "old"),
    }.items():
        with pytest.raises(ww.InputError, match=cause):
            call()


def test_with_no_data_it_defends_the_default_probes_and_more_tasks_can_be_added(tmp_path):
    trainer = trainer_of(tiny_module("llama"), tmp_path, 2)
    defence = ww.Defence("uniform-interleaved", progress=False).attach(trainer)
    trainer.train()
    defence.remember(trainer.model, OLD, "mine")
    assert defence.kept["replay_steps"] == 2
    assert list(defence.kept["buffer"])[-2:] == ["copying", "mine"] and defence.kept["buffer"]["mine"] == 16
    with pytest.raises(ww.InputError, match="already"):
        defence.attach(trainer)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"strategy": "ecw"}, "'ewc'"),
        ({"treshold": 1}, "'threshold'"),
        ({"share": 2}, "share"),
        ({"protect": {}}, "no"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(arguments, cause):
    with pytest.raises(ww.InputError, match=cause):
        ww.Defence(**arguments)


def test_replay_and_ewc_defend_a_model_whose_anatomy_is_unknown(tmp_path):
    old = [{"prompt": f"{n} is", "answer": "ok"} for n in range(20, 28)]
    ids = byte_tokenizer()("<s>23 is o", return_tensors="pt")["input_ids"]
    learned = unknown_module()
    trainer_of(learned, tmp_path, 25, "{n} is ok").train()

    def says_ok(strategy, **settings):
        trainer = trainer_of(copy.deepcopy(learned), tmp_path, 25, "{n} as no", learning_rate=0.01)
        ww.Defence(strategy, protect=old, progress=False, **settings).attach(trainer)
        trainer.train()
        return trainer.model(ids[:, :-1]).logits[0, -1].softmax(-1)[ids[0, -1]]

    undefended = says_ok("none")
    assert says_ok("uniform-interleaved") > 0.5 > undefended
    assert says_ok("ewc", ewc_lambda=1e5) > 2 * undefended


def test_a_strategy_that_reads_circuits_refuses_a_model_that_cannot_be_traced_and_names_those_that_would_do(tmp_path):
    trainer = trainer_of(unreadable_module(), tmp_path)
    callbacks = list(trainer.callback_handler.callbacks)
    with pytest.raises(
        ww.InputError, match=r"^sgr reads .* 'gemma4_text' family.*`family`.*Use anchor, uniform-interleaved or ewc"
    ):
        ww.Defence("sgr", OLD).attach(trainer)
    assert trainer.callback_handler.callbacks == callbacks


@pytest.mark.parametrize(
    ("strategy", "read", "ignored"),
    [
        ("uniform", {"buffer": 8}, {"threshold": 0.2}),
        ("sgr-interleaved", {"buffer": 8, "threshold": 0.2, "method": "eap"}, {"ewc_lambda": 1}),
        ("ewc", {"ewc_lambda": 1, "seed": 1}, {"family": "llama"}),
        ("fixed-fv", {"heads": 2, "family": "llama"}, {"steps": 3}),
        ("fixed-circuit", {"penalty_batches": 2}, {"replay_steps": 3}),
        ("fixed-retention", {"penalty_rows": 12}, {"penalty_batches": 2}),
    ],
)
def test_only_a_setting_that_the_strategy_ignores_gives_a_warning(strategy, read, ignored):
    with warnings.catch_warnings(record=True, action="always", category=ww.WireworkWarning) as caught:
        ww.Defence(strategy, OLD, **read, **ignored)
    assert [str(one.message) for one in caught] == [f"`{name}` is ignored by {strategy}." for name in ignored]


def test_what_an_editor_completes_is_what_the_strategies_take():
    assert set(DefenceSettings.__annotations__) == set(Settings.model_fields)
    assert set(get_args(get_args(StrategyName)[0])) == set(STRATEGIES)
    assert {name for build in STRATEGIES.values() for name in build(Settings()).reads} == set(Settings.model_fields)
