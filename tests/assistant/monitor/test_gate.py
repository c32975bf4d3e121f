"""The gate passes only what was loaded whole and really measured, and a refusal spoils no folder."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from monitored import ROWS, model_for, trainer_for
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.assistant.monitor import following
from wirework.assistant.saved_run import SavedRun
from wirework.model import checkpoints

pytestmark = pytest.mark.usefixtures("no_page")
QUICK = {"probes": ROWS, "circuits": False, "progress": False}


def save(folder, scale=1.001):
    """A scale near 1 is harmless, and one of 10 makes the model sure of its mistakes."""
    module = tiny_module()
    module.transformer.ln_f.weight.data *= scale
    for saved in (module, byte_tokenizer()):
        saved.save_pretrained(folder)
    return folder


def gate(tmp_path, run="run", **more):
    return ww.watch(tmp_path / run, base=tmp_path / "base", out=tmp_path / "out", fail_on="worse", **QUICK | more)


@pytest.fixture(autouse=True)
def base(tmp_path):
    save(tmp_path / "base", 1)
    save(tmp_path / "run/checkpoint-1")


@pytest.mark.parametrize("last", ["checkpoint-2", "final", "."])
@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
def test_a_damaged_last_checkpoint_is_never_passed_over_for_an_earlier_one(tmp_path, last, file):
    path = save(tmp_path / "run" / last) / file
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ww.InputError, match="half-written or damaged, so it cannot be judged"):
        gate(tmp_path)
    path.write_bytes(whole)
    assert gate(tmp_path).passed


def test_following_that_is_stopped_before_the_newest_checkpoint_does_not_pass(tmp_path, monkeypatch):
    def stopped(seconds):
        save(tmp_path / "run/checkpoint-2", 10)
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(following, "time", SimpleNamespace(sleep=stopped))
    with pytest.raises(ww.InputError, match=r"stopped before .*checkpoint-2 was measured"):
        gate(tmp_path, follow=True)


def test_a_final_model_that_repeats_a_harmed_checkpoint_is_judged_as_that_one(tmp_path):
    save(tmp_path / "run/checkpoint-1", 10)
    save(tmp_path / "run/checkpoint-2")
    assert gate(tmp_path).passed
    save(tmp_path / "run", 10)
    with pytest.raises(ww.HarmError, match="checkpoint-1, though later steps"):
        gate(tmp_path)
    assert not ww.load(tmp_path / "out").passed


def test_nothing_passes_against_a_reference_that_could_not_be_measured(tmp_path):
    save(tmp_path / "base", float("nan"))
    save(tmp_path / "run/checkpoint-2")
    with pytest.raises(ww.InputError, match=r"cannot be judged. The reference, .*base, could not be measured"):
        gate(tmp_path)


@pytest.mark.parametrize(
    ("file", "change"),
    [("config.json", {"layer_norm_epsilon": 50.0}), ("generation_config.json", {"repetition_penalty": 2.0})],
)
def test_a_change_of_settings_alone_is_measured_again(tmp_path, monkeypatch, file, change):
    gate(tmp_path)
    path = tmp_path / "run/checkpoint-1" / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    load, loaded = SavedRun.load, []
    monkeypatch.setattr(SavedRun, "load", lambda run, one: loaded.append(one.step) or load(run, one))
    again, fresh = (
        ww.watch(tmp_path / "run", base=tmp_path / "base", out=tmp_path / out, **QUICK) for out in ("out", "new")
    )
    assert loaded == [1, 0, 1]
    assert again.to_json()["milestones"] == fresh.to_json()["milestones"]


def test_a_refused_watch_leaves_its_folder_to_the_corrected_one(tmp_path):
    wider = tiny_module(vocab_size=300)
    weights = (tmp_path / "run/checkpoint-1/model.safetensors").read_bytes()
    wider.save_pretrained(tmp_path / "other")
    shutil.copy(tmp_path / "other/model.safetensors", tmp_path / "run/checkpoint-1")
    with pytest.raises(ww.InputError):
        gate(tmp_path)
    (tmp_path / "run/checkpoint-1/model.safetensors").write_bytes(weights)
    assert gate(tmp_path, seed=1).passed


def test_a_write_that_fails_is_an_error(tmp_path, monkeypatch):
    def full(history, path):
        raise ww.InputError(f"Cannot write {path}: No space left on device.")

    monkeypatch.setattr("wirework.api.runs._draw_page", full)
    with pytest.raises(ww.InputError, match=r"Cannot write .*report.html"):
        gate(tmp_path)


def test_a_killed_locate_leaves_no_copy_of_the_weights_once_the_run_has_finished(tmp_path):
    (left := tmp_path / "out/.work/base.safetensors").parent.mkdir(parents=True)
    left.write_bytes(b"weights")
    assert gate(tmp_path, locate=True).location
    assert not left.parent.exists()


def test_a_checkpoint_that_was_saved_after_the_last_milestone_is_not_called_fine(tmp_path):
    trainer = trainer_for(model_for(), tmp_path / "trained", save_strategy="steps", save_steps=1, learning_rate=1e-6)
    monitor = ww.Monitor(ROWS, every=2, circuits=False).attach(trainer)
    step = trainer.training_step

    def interrupted(*arguments):
        if trainer.state.global_step == 3:
            raise KeyboardInterrupt
        return step(*arguments)

    trainer.training_step = interrupted
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert not monitor.history.passed
    assert monitor.history.finding.startswith("Saved later, and not measured, so perhaps harmed: checkpoint-3.")
    shutil.rmtree(tmp_path / "trained/checkpoint-3")
    assert monitor.history.passed


def test_another_runs_checkpoint_in_the_same_folder_is_not_named_to_keep(tmp_path):
    save(tmp_path / "trained/checkpoint-6", 10)
    for saving, kept in [({}, None), ({"save_strategy": "steps", "save_steps": 6}, 6)]:
        trainer = trainer_for(model_for(), tmp_path / "trained", learning_rate=1e-6, **saving)
        monitor = ww.Monitor(ROWS, every=6, circuits=False).attach(trainer)
        trainer.train()
        keep = monitor.history.to_json()["keep"]
        assert (keep and keep["step"]) == kept


def test_a_trainer_that_goes_back_to_its_best_checkpoint_is_judged_by_that_one(tmp_path):
    best = {"load_best_model_at_end": True, "metric_for_best_model": "earliness", "greater_is_better": True}
    every_step = {"eval_steps": 1, "save_strategy": "steps", "save_steps": 1, "learning_rate": 1e-6}
    trainer = trainer_for(model_for(), tmp_path / "trained", max_steps=3, **every_step)
    vars(trainer.args).update(best, eval_strategy="steps")
    trainer.eval_dataset = trainer.train_dataset[:2]
    trainer.compute_metrics = lambda _: {"earliness": -trainer.state.global_step}
    step = trainer.training_step

    def harmed_at_first(*arguments):
        trainer.model.transformer.ln_f.weight.data *= {0: 10, 1: 0.1}.get(trainer.state.global_step, 1)
        return step(*arguments)

    trainer.training_step = harmed_at_first
    monitor = ww.Monitor(ROWS, every=100, circuits=False).attach(trainer)
    trainer.train()
    assert torch.allclose(trainer.model.transformer.ln_f.weight, 10 * model_for().transformer.ln_f.weight, atol=1e-3)
    assert not monitor.history.passed and not ww.load(tmp_path / "trained/wirework").passed
