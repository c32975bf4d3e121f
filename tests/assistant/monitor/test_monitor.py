import copy
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from monitored import ROWS, model_for, trainer_for, weights
from peft import LoraConfig, get_peft_model
from scipy import stats
from tiny import byte_tokenizer, tiny_module
from transformers import TrainerCallback

import wirework as ww
from wirework.assistant.monitor import schedule
from wirework.engine.metrics import METRICS
from wirework.inputs.options import Options
from wirework.tracking import probes

pytestmark = pytest.mark.usefixtures("no_page")
SCRIPT = Path(__file__).parents[2] / "monitored.py"
TOKENS = {"tokenizer": byte_tokenizer()}
SCORE = {"method": "eap-ig", "steps": 2}


def script(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(SCRIPT.parents[2]), "OMP_NUM_THREADS": "1"} | variables
    return subprocess.Popen([sys.executable, SCRIPT, *arguments], env=environment)


def steps(history):
    return [milestone.step for milestone in history.milestones]


def own_logs(trainer):
    return [entry for entry in trainer.state.log_history if "loss" in entry]


def greedy_for_numbers(logits, answer, wrong):
    torch.rand(1), random.random(), np.random.rand()
    return torch.nn.functional.cross_entropy(logits, answer)


@pytest.mark.parametrize(
    ("family", "lora", "settings"),
    [
        ("gpt2", False, {}),
        ("llama", True, {"bf16": True, "gradient_accumulation_steps": 2, "gradient_checkpointing": True}),
    ],
)
def test_monitored_training_gives_the_same_weights_and_logs_bit_for_bit(tmp_path, family, lora, settings):
    plain = trainer_for(model_for(family, lora), tmp_path / "plain", **settings)
    plain.train()
    draws = torch.rand(1), random.random(), np.random.rand()
    trainer = trainer_for(model_for(family, lora), tmp_path / "monitored", **settings)
    monitor = ww.Monitor({"rows": ROWS}, every=4, metric=greedy_for_numbers).attach(trainer)
    trainer.train()
    assert draws == (torch.rand(1), random.random(), np.random.rand())
    assert torch.equal(weights(trainer.model), weights(plain.model))
    assert not torch.equal(weights(trainer.model), weights(model_for(family, lora)))
    assert own_logs(trainer) == own_logs(plain) != []
    logged = {x["step"]: x["wirework/rows/stability"] for x in trainer.state.log_history if "wirework/rows/loss" in x}
    assert logged == {one.step: one.probes["rows"].stability for one in monitor.history.milestones}
    assert list(logged) == steps(ww.load(tmp_path / "monitored" / "wirework")) == [0, 4, 6]

    # Under autocast and with its adapter unmerged, it read what the merged float32 model gives.
    merged = tiny_module(family)
    merged.load_state_dict((trainer.model.merge_and_unload() if lora else trainer.model).state_dict())
    expected, last = ww.stability(merged, ROWS, **TOKENS, **SCORE), monitor.history.milestones[-1].probes["rows"]
    np.testing.assert_allclose(monitor.history.circuit_at(6).scores, expected.circuit.scores, atol=2e-5)
    ours = (last.stability, *last.interval, last.ceiling, last.loss, last.accuracy)
    theirs = (
        expected.stability,
        *expected.interval,
        expected.ceiling,
        expected.made["loss"],
        expected.made["accuracy"],
    )
    assert ours == pytest.approx(theirs, abs=2e-3)
    assert last.retention == pytest.approx(stats.spearmanr(*(monitor.history.circuit_at(s).scores for s in (0, 6)))[0])


def test_it_leaves_trls_own_running_means_alone(tmp_path):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    def trained(monitor):
        quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "bf16": False}
        arguments = SFTConfig(str(tmp_path), max_steps=4, logging_steps=2, per_device_train_batch_size=2, **quiet)
        rows = Dataset.from_list([{"text": row["prompt"] + row["answer"]} for row in ROWS])
        trainer = SFTTrainer(model_for("llama"), arguments, train_dataset=rows, processing_class=byte_tokenizer())
        if monitor:
            monitor.attach(trainer)
        trainer.train()
        return own_logs(trainer), weights(trainer.model).tolist()

    monitor = ww.Monitor(ROWS, every=1)
    assert (plain := trained(None)) == trained(monitor)
    assert "mean_token_accuracy" in plain[0][0]
    assert [len(milestone.probes) for milestone in monitor.history.milestones] == [1] * 5


def test_in_a_plain_loop_it_leaves_gradients_and_modes_alone_and_resumes(tmp_path):
    module = model_for().train()
    module.transformer.h[1].eval()
    module.transformer.wpe.requires_grad_(False)
    tokens = torch.arange(1, 9)[None]
    module(tokens, labels=tokens).loss.backward()

    def state():
        gradients = [None if weight.grad is None else weight.grad.tolist() for weight in module.parameters()]
        return gradients, [x.requires_grad for x in module.parameters()], [x.training for x in module.modules()]

    def loop(start, stop):
        with ww.Monitor(ROWS, every=3, reference=4, out=tmp_path, **TOKENS) as monitor, torch.autocast("cpu"):
            for step in range(start, stop):
                monitor.step(module, step, last=step == 10)
        return ww.load(tmp_path)

    before = state()
    assert steps(loop(0, 8)) == [0, 3, 4, 6]
    history = loop(5, 11)
    assert steps(history) == [0, 3, 4, 6, 9, 10]
    assert [one.probes["probe"].retention for one in history.milestones] == [None, None, *[pytest.approx(1)] * 4]
    assert state() == before
    assert steps(loop(0, 1)) == [0]
    assert ww.load(tmp_path / "earlier" / "1").to_json() == history.to_json(), "starting over loses nothing"
    assert len(list(tmp_path.glob("circuits/*/*"))) == 1
    with pytest.raises(ww.InputError, match="other settings"):
        ww.Monitor(ROWS[:-1], reference=4, out=tmp_path, **TOKENS).step(module, 0)


def test_a_killed_run_resumes_with_no_milestone_lost_or_doubled(tmp_path):
    assert script("killed", tmp_path / "broken").wait(120) == -signal.SIGKILL
    assert steps(ww.load(tmp_path / "broken" / "wirework")) == [0, 1, 2, 3, 4, 5]
    ends = []
    for name in ("unbroken", "broken"):
        trainer = trainer_for(model_for(), tmp_path / name, save_strategy="steps", save_steps=3)
        ww.Monitor(ROWS, every=1).attach(trainer)
        trainer.train(resume_from_checkpoint=name == "broken")
        logged = [entry["step"] for entry in trainer.state.log_history if "wirework/probe/loss" in entry]
        history = ww.load(tmp_path / name / "wirework").to_json()
        ends.append(([history["milestones"], history["events"]], weights(trainer.model).tolist(), logged))
    assert ends[0] == ends[1]
    assert ends[1][2] == list(range(7))


def test_two_processes_measure_what_one_does_and_survive_a_failure_in_one(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    processes = [script("shared", tmp_path, RANK=r, LOCAL_RANK=r, WORLD_SIZE="2", **meeting) for r in "01"]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    history = ww.load(tmp_path / "monitored" / "wirework")
    assert [(one.step, list(one.missing)) for one in history.milestones] == [(0, []), (2, ["probe"]), (4, []), (6, [])]
    alone = ww.stability(tmp_path / "final", ROWS, **SCORE)
    np.testing.assert_allclose(history.circuit_at(6).scores, alone.circuit.scores, atol=1e-5)
    assert history.milestones[-1].probes["probe"].stability == pytest.approx(alone.stability, abs=1e-3)


def test_a_failed_measurement_or_write_warns_and_training_goes_on(tmp_path, monkeypatch):
    trainer = trainer_for(model_for(), tmp_path)
    write = os.fsync

    def loss(logits, answer, wrong):
        return torch.nn.functional.cross_entropy(logits, answer) * (1 / (trainer.state.global_step != 2))

    def full_at_step_4(file):
        if trainer.state.global_step == 4:
            raise OSError(28, "No space left on device")
        write(file)

    monkeypatch.setattr(os, "fsync", full_at_step_4)
    ww.Monitor(ROWS, every=2, metric=loss).attach(trainer)
    with pytest.warns(ww.WireworkWarning, match="at step 2, and is recorded as missing"):
        trainer.train()
    missing = [one.missing.get("probe", "") for one in ww.load(tmp_path / "wirework").milestones]
    assert [missing[0], missing[3]] == ["", ""]
    assert "ZeroDivisionError" in missing[1]
    assert "No space left" in missing[2]


@pytest.mark.parametrize(("action", "ends_at"), [("stop_on", 2), ("save_on", 6)])
def test_an_event_can_stop_training_or_save_a_checkpoint(tmp_path, action, ends_at):
    trainer = trainer_for(model_for(), tmp_path)
    monitor = ww.Monitor(ROWS, every=2, drop=0.01).attach(trainer, **{action: "retention-fall"})
    with pytest.warns(ww.WireworkWarning, match="Step 2: Retention on probe fell"):
        trainer.train()
    assert trainer.state.global_step == steps(monitor.history)[-1] == ends_at
    assert (tmp_path / "checkpoint-2").exists() == (action == "save_on")
    assert [x["step"] for x in trainer.state.log_history if "wirework/probe/retention-fall" in x] == [2]


def test_the_folder_is_held_while_training_and_let_go_after_ctrl_c(tmp_path):
    def rival():
        ww.Monitor(ROWS, out=tmp_path / "wirework", **TOKENS).step(model_for(), 0, last=True)

    class Interrupts(TrainerCallback):
        def on_step_end(self, *_, **__):
            with pytest.raises(ww.InputError, match="Another run"):
                rival()
            raise KeyboardInterrupt

    trainer = trainer_for(model_for(), tmp_path)
    ww.Monitor(ROWS).attach(trainer)
    trainer.add_callback(Interrupts())
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    rival()


def test_a_share_holds_measuring_to_that_part_of_training_time(tmp_path, monkeypatch):
    clock, module = [0.0], model_for()

    def loss(logits, answer, wrong):
        clock[0] += 5 / len(ROWS)
        return logits.sum()

    monkeypatch.setattr(schedule, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    with ww.Monitor(ROWS, every=10, share=0.1, metric=loss, method="eap", out=tmp_path, **TOKENS) as monitor:
        for step in range(200):  # a step takes a second, and a milestone five
            monitor.step(module, step)
            clock[0] += 1
    assert steps(monitor.history) == [0, 150]
    for every, expected in {None: [0, 800, 1000], 200: [0, 200, 400, 600, 800, 1000]}.items():
        with ww.Monitor(ROWS, every=every, metric=loss, method="eap", out=tmp_path / str(every), **TOKENS) as monitor:
            for step in range(0, 1001, 100):  # a step takes a fifth of a second
                monitor.step(module, step, last=step == 1000)
                clock[0] += 20
        assert steps(monitor.history) == expected


@pytest.mark.parametrize(("guard", "expected"), [({}, [0, 6]), ({"stop_on": "forgetting"}, [0, 2, 4, 6])])
def test_by_default_only_a_monitor_that_guards_nothing_skips_steps(tmp_path, monkeypatch, capsys, guard, expected):
    monkeypatch.setattr("wirework.api.monitor.EVERY", 2)
    monkeypatch.setattr("wirework.api.monitor.SHARE", 1e-9)
    trainer = trainer_for(model_for(), tmp_path, max_steps=6, learning_rate=0.0)
    monitor = ww.Monitor(ROWS, circuits=False, **TOKENS).attach(trainer, **guard)
    trainer.train()
    assert steps(monitor.history) == expected and ("Step 2 is not measured" in capsys.readouterr().err) != bool(guard)


def test_what_cannot_be_read_exactly_is_refused_before_the_first_step(tmp_path):
    class Quantised(torch.nn.Linear):
        pass

    quantised, fused = model_for("llama"), model_for("llama")
    quantised.model.layers[0].self_attn.q_proj.__class__ = Quantised
    attention = fused.model.layers[1].self_attn
    attention.forward = copy.deepcopy(attention).forward  # the same sums, without calling its own projections
    for module, cause in [(quantised, "quantised"), (fused, "fused or patched")]:
        with pytest.raises(ww.InputError, match=cause):
            ww.Monitor(ROWS, circuits=True).attach(trainer_for(module, tmp_path))
        with pytest.warns(ww.WireworkWarning, match=f"Everything but circuits is read.*{cause}"):
            ww.Monitor(ROWS).attach(trainer_for(module, tmp_path))
    with pytest.raises(ww.InputError, match="Did you mean 'forgetting'"):
        ww.Monitor(ROWS).attach(trainer_for(model_for(), tmp_path), stop_on="forgeting")
    with pytest.raises(ww.InputError, match="train and validation"):
        ww.Monitor(ROWS).attach(trainer_for(model_for(), tmp_path), stop_on="grokking")
    for options, cause in [({"share": 10}, "between 0 and 1"), ({"by": "topic"}, "probes that you name")]:
        with pytest.raises(ww.InputError, match=cause):
            ww.Monitor(**options)
    assert not (tmp_path / "wirework").exists()


def test_with_no_probe_it_keeps_to_the_tasks_that_the_model_could_do_at_the_start(tmp_path, monkeypatch):
    def names(step, able):
        monkeypatch.setattr(probes, "_can_do", lambda model, pairs, options: pairs[0].where.startswith(able))
        with ww.Monitor(out=tmp_path, limit=12, every=1, **TOKENS) as monitor:
            monitor.step(model_for(), step)
        return [list(milestone.probes) for milestone in monitor.history.milestones]

    assert names(0, ("grammar", "addition")) == [["grammar", "addition"]]
    assert names(1, ("ioi",)) == [["grammar", "addition"]] * 2


def test_gpt2_can_do_the_general_tasks_and_cannot_add(gpt2):
    options = Options(limit=12)
    able = probes.default_probes(gpt2, METRICS["nll"], options)
    assert {"facts", "grammar", "copying", "ioi"} <= set(able)
    assert "addition" not in able


def test_it_reads_the_model_as_it_is_now_when_an_adapter_arrives_or_the_model_is_replaced(tmp_path):
    module = model_for("llama")
    with ww.Monitor(ROWS, every=1, out=tmp_path, **TOKENS) as monitor:
        monitor.step(module, 0)
        adapted = get_peft_model(module, LoraConfig(target_modules="all-linear", init_lora_weights=False))
        for step, model in enumerate([adapted, tiny_module("llama", seed=1)], 1):
            monitor.step(model, step)
            expected = ww.stability(model, ROWS, **TOKENS, **SCORE).circuit.scores
            np.testing.assert_allclose(monitor.history.circuit_at(step).scores, expected, atol=1e-6)


def test_the_checkpoint_to_keep_is_one_that_was_saved_and_attaching_again_replaces(tmp_path):
    trainer = trainer_for(model_for(), tmp_path, save_strategy="steps", save_steps=4, learning_rate=1e-6)
    ww.Monitor(ROWS, every=1).attach(trainer)
    monitor = ww.Monitor(ROWS, every=2).attach(trainer)
    trainer.train()
    history = monitor.history
    assert steps(history) == [0, 2, 4, 6]
    shutil.rmtree(tmp_path / "checkpoint-6")
    assert history.to_json()["keep"] == {"step": 4, "checkpoint": str(tmp_path / "checkpoint-4"), "unharmed": True}
    shutil.rmtree(tmp_path / "checkpoint-4")
    assert history.finding.endswith("Nothing was worse at step 6, but no checkpoint of it is on disk.")


def test_a_model_that_diverges_or_a_step_that_goes_back_is_not_passed_over(tmp_path):
    module = model_for()
    with ww.Monitor(ROWS, every=1, out=tmp_path, **TOKENS) as monitor:
        for step in range(4):
            module.transformer.ln_f.weight.data *= float("nan") if step == 2 else 1
            monitor.step(module, step)
        with pytest.warns(ww.WireworkWarning, match="went back"):
            monitor.step(module, 0)
    assert monitor.history.finding.startswith("From step 2 on, the model could not be measured")
    assert "not finite" in monitor.history.finding
    assert monitor.history.rows()[0][:2] == ["probe", "0 to 1"]


@pytest.mark.parametrize("calls_its_parts", [True, False])
def test_layers_that_liger_puts_in_as_training_starts_are_judged_by_the_self_check(
    calls_its_parts, tmp_path, monkeypatch
):
    """Liger's kernels need a GPU. This stand-in does as they do: it rotates q and k in place."""
    from transformers.models.llama import modeling_llama

    def apply_liger(module, config):
        def in_place(q, k, *rest, rotate=modeling_llama.apply_rotary_pos_emb):
            return [old.copy_(new) for old, new in zip((q, k), rotate(q.clone(), k.clone(), *rest), strict=True)]

        monkeypatch.setattr(modeling_llama, "apply_rotary_pos_emb", in_place)
        if not calls_its_parts:
            attention = module.model.layers[1].self_attn
            attention.forward = copy.deepcopy(attention).forward

    monkeypatch.setattr("transformers.trainer.apply_liger_kernel", apply_liger)
    trainer = trainer_for(model_for("llama"), tmp_path, use_liger_kernel=True, max_steps=1)
    monitor = ww.Monitor(ROWS, by="split-half").attach(trainer)
    if not calls_its_parts:
        with pytest.raises(ww.InputError, match=r"fused or patched.*circuits=False"):
            trainer.train()
        return
    trainer.train()
    plain = ww.Monitor(ROWS, by="split-half", out=tmp_path / "plain", **TOKENS)
    monkeypatch.undo()
    plain.step(model_for("llama"), 0, last=True)
    ours, expected = (ww.load(one.history.circuit_path(0, "probe")).scores for one in (monitor, plain))
    assert ours == pytest.approx(expected, abs=1e-5)
