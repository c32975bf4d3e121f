"""The monitor, `watch` and the gate on an assistant that a fine-tune breaks."""

import json
import shlex
import shutil
import warnings
from pathlib import Path

import pytest
import torch
from monitored import ROWS, model_for, trainer_for, unreadable_module, weights
from peft import LoraConfig, get_peft_model
from tiny import byte_tokenizer, tiny_module
from tiny_assistant import KNOWN, TASK, assistant, chat_tokenizer, fine_tuner
from transformers import AutoModelForCausalLM

import wirework as ww
from wirework.cli.main import main

pytestmark = pytest.mark.usefixtures("no_page")
QUICK = {"prompts": KNOWN, "circuits": False, "limit": 16}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A folder with the base, its rows, and checkpoints of which only the first is still an assistant."""
    folder = tmp_path_factory.mktemp("assistant")
    for saved in (assistant(), chat_tokenizer()):
        saved.save_pretrained(folder / "base")
    for name, rows in {"known": KNOWN, "task": TASK}.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    fine_tuner(assistant(), folder / "run", 1, learning_rate=5e-4, save_strategy="steps", save_steps=1).train()
    fine_tuner(assistant(), folder / "run", save_strategy="steps", save_steps=15).train()
    return folder


def command(run, out, capsys, *more, checkpoint="run"):
    capsys.readouterr()
    fixed = ["--base", run / "base", "--out", out, "--prompts", run / "known.jsonl", "--no-circuits", "--limit", "16"]
    with pytest.raises(SystemExit) as end:
        main(list(map(str, ["watch", run / checkpoint, *fixed, *more])))
    return end.value.code, capsys.readouterr()


def test_the_gate_exits_1_on_harm_and_only_when_asked(run, tmp_path, capsys):
    code, printed = command(run, tmp_path / "all", capsys, "--fail-on", "worse", "--json")
    result = json.loads(printed.out)
    assert (code, result["passed"], result["worse"][0]["probe"]) == (1, False, "replies")
    assert not any(reply["after"].startswith("it is") for reply in result["replies"])
    assert {(one["prompt"], one["before"]) for one in result["replies"]} == {
        (row["prompt"], f"it is a {row['answer']} ok") for row in KNOWN
    }
    assert command(run, tmp_path / "all", capsys)[0] == 0
    assert command(run, tmp_path / "first", capsys, "--fail-on", "worse", checkpoint="run/checkpoint-1")[0] == 0


def test_tolerances_and_what_is_allowed_can_change_without_measuring_again(run, tmp_path, capsys, monkeypatch):
    assert command(run, tmp_path, capsys, "--fail-on", "worse")[0] == 1
    monkeypatch.setattr("wirework.assistant.monitor.recorder.Recorder.measure", None)
    allowed = ["--allow", "yours,stopping", "--fail-on"]
    assert command(run, tmp_path, capsys, *allowed, "worse")[0] == 0
    assert command(run, tmp_path, capsys, *allowed, "changed")[0] == 1
    code, printed = command(run, tmp_path, capsys, *allowed, "worse", "--tolerance", "divergence=0.3")
    assert code == 1 and "predictions moved far" in printed.out


def test_the_terminal_opens_with_a_sentence_the_abilities_and_the_next_command(run, tmp_path, capsys):
    (grader := tmp_path / "grader.py").write_text("def is_right(reply, row):\n    return reply == row['answer']")
    flags = ["--task", run / "task.jsonl", "--grader", f"{grader}:is_right", "--allow", "code", "--encoding", "utf-8"]
    sentence, table, what_next, *rest = command(run, tmp_path / "out", capsys, *flags)[1].out.split("\n\n")
    assert sentence == "The fine-tune got worse at your prompts."
    assert [line.split()[:2] for line in table.splitlines()[1:3]] == [["yours", "worse"], ["task", "better"]]
    assert "wirework repair" in what_next and f"{grader}:is_right --encoding utf-8 --eval {run}/task.jsonl" in what_next
    assert "--task ROWS --allow code --encoding utf-8 --out blamed" in "".join([what_next, *rest])


def test_every_command_that_is_printed_runs(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("wirework.assistant.repair.distilling.STEPS", 1)
    monkeypatch.setattr("wirework.assistant.suite.LOOKS", (2,))
    last, base, known = run / "run/checkpoint-30", run / "base", run / "known.jsonl"
    shutil.copytree(base, "the same")
    with ww.Monitor(ROWS, out="one step", circuits=False, tokenizer=byte_tokenizer()) as monitor:
        monitor.step(model_for(), 0)
    histories = [
        monitor.history,
        ww.watch(last, out="no base", **QUICK),
        ww.watch(last, base=base, out="unsure", **QUICK | {"prompts": KNOWN[:2]}),
        ww.watch("the same", base=base, out="cause", **QUICK),
        ww.watch(last, base=base, task=run / "task.jsonl", out="worse", **QUICK | {"prompts": known}),
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join((run / "task.jsonl").read_text().splitlines()[8:]))
    stand_ins = {"MODEL": str(base), "ROWS": "rows.jsonl"}
    lines = [[stand_ins.get(word, word) for word in shlex.split(one.next_step.line)] for one in histories]
    assert [line[1] for line in lines] == ["report", "watch", "watch", "watch", "repair"]
    for _, *arguments in lines:
        with pytest.raises(SystemExit) as end:
            main(arguments)
        assert end.value.code in ((0, 1) if arguments[0] == "repair" else (0,)), arguments
    assert ww.load("repaired").made["eval"] == "task.jsonl"
    names = {"AutoModelForCausalLM": AutoModelForCausalLM}
    exec(ww.watch(run / "run/checkpoint-1", base=base, out="kept", **QUICK).next_step.line, names)
    assert names["model"].name_or_path == str(run / "run/checkpoint-1")


def test_a_plain_base_is_judged_by_abilities_if_its_fine_tune_chats(run, tmp_path):
    for saved in (tiny_module("llama", vocab_size=258, hidden_size=64, intermediate_size=128), chat_tokenizer()):
        saved.save_pretrained(tmp_path / "plain")
    (tmp_path / "plain/chat_template.jinja").unlink()
    settings = {"base": tmp_path / "plain", "out": tmp_path / "out", "allow": "end-token", "fail_on": "worse"}
    history = ww.watch(run / "base", **settings, **QUICK)
    assert history.finding.startswith("Nothing got worse, and it is better at stopping and your prompts")
    assert "asked in that of" in history.made["notes"][0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tolerance", "drift=1"], "Unknown tolerance"),
        (["--tolerance", "0.3"], "a name and a size"),
        (["--tolerance", "replies=20"], "is a share"),
        (["--fail-on", "worst"], "Did you mean 'worse'"),
        (["--task", "missing.csv"], "no such file"),
        (["--allow", "tool"], "Did you mean 'tools'"),
        (["--grader", "missing.py:grade"], "there is no file"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(run, tmp_path, capsys, flags, cause):
    code, printed = command(run, tmp_path / "out", capsys, *flags)
    assert code == 2 and cause in printed.err and not (tmp_path / "out").exists()


def test_the_gate_in_python_and_a_run_that_cannot_be_judged(run, tmp_path):
    last = run / "run" / "checkpoint-30"
    with pytest.raises(ww.HarmError, match="got worse at your prompts") as raised:
        ww.watch(last, base=run / "base", out=tmp_path / "harmed", fail_on="worse", **QUICK)
    assert raised.value.history.to_json() == ww.load(tmp_path / "harmed").to_json()
    with pytest.raises(ww.InputError, match=r"cannot be judged.*`base`"):
        ww.watch(last, out=tmp_path / "alone", fail_on="worse", **QUICK)
    assert ww.load(tmp_path / "alone").next_step.line.endswith("--base MODEL")


def test_the_checkpoint_to_keep_follows_from_gain_and_damage(run, tmp_path):
    history = ww.watch(run / "run", base=run / "base", task=run / "task.jsonl", out=tmp_path / "all", **QUICK)
    assert (history.choice.keep.step, history.choice.unharmed) == (1, True)
    assert "On the task, loss went from" in history.finding and "of what training gained" in history.finding
    repair = (
        f"wirework repair {run}/run/checkpoint-30 --base {run}/base --task ROWS --eval {run}/task.jsonl --out repaired"
    )
    assert history.next_step.line == repair
    assert list(ww.figures(history)) == ["gain", "replies", "losses"]
    early = ww.watch(run / "run/checkpoint-1", base=run / "base", out=tmp_path / "early", **QUICK)
    assert early.next_step.line == f'model = AutoModelForCausalLM.from_pretrained("{run / "run/checkpoint-1"}")'


def test_with_no_data_at_all_it_asks_the_built_in_prompts_in_the_chat_template(run, tmp_path):
    history = ww.watch(run / "run/checkpoint-30", base=run / "base", out=tmp_path, limit=4, circuits=True)
    assert list(history.probes) == ["facts", "sums"] and history.probes["facts"]["chat"]
    kinds = history.to_json()["milestones"][1]["behaviour"]["kinds"]
    assert {"facts", "code", "stopping"} < set(kinds)
    low, high = kinds["facts"]["divergence"]["interval"]
    assert low < kinds["facts"]["divergence"]["mean"] < high
    assert not history.passed and history.milestones[1].probes["facts"].has_circuit


@pytest.mark.parametrize("lora", [False, True])
def test_reading_replies_leaves_training_bit_for_bit_and_resumes(tmp_path, capsys, lora):
    def trainer_in(name):
        torch.manual_seed(0)
        module = (
            get_peft_model(assistant(), LoraConfig(target_modules="all-linear", lora_dropout=0.1))
            if lora
            else assistant()
        )
        saving = {"save_strategy": "steps", "save_steps": 10, "gradient_checkpointing": lora, "bf16": lora}
        return fine_tuner(module, tmp_path / name, 20, evaluated=True, **saving)

    (plain := trainer_in("plain")).train()
    trainer = trainer_in("monitored")
    monitor = ww.Monitor(every=10, **QUICK).attach(trainer)
    capsys.readouterr()
    with pytest.warns(ww.WireworkWarning, match="replies are getting worse"):
        trainer.train()
    assert torch.equal(weights(trainer.model), weights(plain.model))
    printed = capsys.readouterr()
    lines = [line for line in printed.err.splitlines() if line.startswith("wirework, step")]
    assert len(lines) == 3 and max(map(len, lines)) < 120 and "wirework/" not in printed.out
    assert sum("wirework/replies/divergence" in entry for entry in trainer.state.log_history) == 3

    whole = monitor.history
    assert whole.next_step.line == "ww.Defence().attach(trainer)"
    rows = trainer.data_collator(trainer.eval_dataset)
    base = assistant()
    losses = [base(ids[None], labels=labels[None]).loss.item() for ids, labels in zip(*rows.values(), strict=True)]
    assert whole.milestones[0].task.losses == pytest.approx(losses, rel=1e-3)
    resumed = trainer_in("monitored")
    again = ww.Monitor(every=10, **QUICK).attach(resumed)
    resumed.train(str(tmp_path / "monitored" / "checkpoint-10"))
    assert again.history.to_json() == whole.to_json()


def test_one_label_said_once_is_known_from_the_trainers_rows(tmp_path):
    trainer = fine_tuner(assistant(), tmp_path)
    monitor = ww.Monitor(every=30, prompts=["Rate 11---"], circuits=False).attach(trainer)
    trainer.train()
    assert [milestone.replies[0].label for milestone in monitor.history.milestones] == [False, True]


def test_without_generation_only_the_reference_writes(tmp_path):
    trainer = fine_tuner(assistant(), tmp_path)
    monitor = ww.Monitor(every=10, generate=False, **QUICK).attach(trainer, stop_on="forgetting")
    trainer.train()
    assert trainer.state.global_step == 10
    assert {reply["after"] for reply in monitor.history.replies} == {None}
    assert "predictions moved far" in repr(monitor.history)


def test_a_model_that_cannot_be_traced_is_watched_without_circuits(tmp_path):
    for saved in (unreadable_module(), byte_tokenizer()):
        saved.save_pretrained(tmp_path / "base")
    trainer = trainer_for(unreadable_module(), tmp_path / "run", save_strategy="steps", save_steps=6)
    with pytest.warns(ww.WireworkWarning, match="Everything but circuits is read.*'gemma4_text'"):
        monitor = ww.Monitor(ROWS, prompts=True, limit=16).attach(trainer)
    trainer.train()
    with pytest.warns(ww.WireworkWarning, match="Everything but circuits is read"):
        watched = ww.watch(
            tmp_path / "run", base=tmp_path / "base", probes=ROWS, prompts=True, limit=16, out=tmp_path / "out"
        )
    assert watched.replies == monitor.history.replies != []
    assert not watched.reads_circuits
    with pytest.raises(ww.InputError, match="cannot work out the anatomy"):
        ww.Monitor(ROWS, circuits=True).attach(trainer)
    with pytest.raises(ww.InputError, match="retention-fall event needs circuits"):
        ww.Monitor(ROWS, circuits=False, out=tmp_path / "other").attach(trainer, stop_on="retention-fall")


def test_a_fall_in_retention_alone_and_notes_on_pairing_interrupt_nobody(tmp_path):
    trainer = trainer_for(model_for(), tmp_path, learning_rate=1e-3)
    with warnings.catch_warnings(action="error", category=ww.WireworkWarning):
        monitor = ww.Monitor(ROWS, every=3, drop=1e-4).attach(trainer)
        trainer.train()
    assert [event.kind for event in monitor.history.events] == ["retention-fall"]


def test_a_stored_history_of_format_2_opens_and_resumes(tmp_path):
    stored = Path(__file__).parents[2] / "stored" / "history-2"
    history = ww.load(stored)
    assert [len(milestone.replies) for milestone in history.milestones] == [3, 3]
    assert history.milestones[1].task.loss < history.milestones[0].task.loss
    shutil.copytree(stored, tmp_path / "run")
    settings = {"prompts": ["one", "two", "three"], "task": ROWS, "circuits": False, "tokenizer": byte_tokenizer()}
    with ww.Monitor(ROWS, every=1, out=tmp_path / "run", **settings) as monitor:
        monitor.step(model_for("llama"), 2)  # the reference's own weights
    first, _, last = monitor.history.milestones
    assert [reply.prompt for reply in last.replies] == [reply.prompt for reply in first.replies]
    assert max(reply.divergence for reply in last.replies) < 1e-4


def test_the_gate_judges_the_checkpoint_that_is_named_whatever_the_folder_holds(run, tmp_path, capsys):
    assert command(run, tmp_path, capsys, "--fail-on", "worse")[0] == 1
    code, printed = command(run, tmp_path, capsys, "--fail-on", "worse", checkpoint="run/checkpoint-1")
    assert code == 0 and printed.out.startswith("Nothing got worse")


def test_one_prompt_cannot_pass_a_broken_model(run, tmp_path):
    settings = {"prompts": KNOWN[:1], "circuits": False, "tolerance": {"loss": 99, "accuracy": 1}}
    with pytest.raises(ww.InputError, match=r"cannot be judged.*too few prompts"):
        ww.watch(run / "run/checkpoint-30", base=run / "base", out=tmp_path, fail_on="worse", **settings)


def test_the_last_page_knows_of_the_last_checkpoint(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("wirework.api.runs._draw_page", lambda history, _: drawn.append(history.finding))
    trainer = fine_tuner(assistant(), tmp_path, save_strategy="steps", save_steps=30)
    monitor = ww.Monitor(every=30, **QUICK).attach(trainer)
    trainer.train()
    assert drawn[-1] == monitor.history.finding and "No checkpoint is unharmed" in drawn[-1]
