import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from monitored import ROWS, model_for, trainer_for
from tiny import byte_tokenizer, save_tiny, tiny_module

import wirework as ww
from wirework.assistant.monitor import following
from wirework.assistant.prompt_encoder import PromptEncoder
from wirework.cli.main import main
from wirework.model import checkpoints, load, saved
from wirework.model.checkpoints import list_checkpoints

pytestmark = pytest.mark.usefixtures("no_page")


def save(folder, step, last=100):
    tiny_module(seed=step).save_pretrained(path := folder / f"checkpoint-{step}")
    byte_tokenizer().save_pretrained(path)
    (path / "trainer_state.json").write_text(json.dumps({"global_step": step, "max_steps": last}))
    return path


def cut(path):
    whole = (path / "model.safetensors").read_bytes()
    (path / "model.safetensors").write_bytes(whole[:-100])
    return lambda: (path / "model.safetensors").write_bytes(whole)


def steps(history):
    return [milestone.step for milestone in history.milestones]


def test_watching_saved_adapters_gives_what_the_monitor_saw(tmp_path, capsys):
    base, rows = save_tiny(tmp_path / "base", "llama"), tmp_path / "mine.jsonl"
    rows.write_text("\n".join(map(json.dumps, ROWS)))
    trainer = trainer_for(model_for("llama", lora=True), tmp_path / "run", save_strategy="steps", save_steps=3)
    monitored = ww.Monitor(rows, every=3).attach(trainer)
    trainer.train()
    trainer.save_model()  # the same weights as the last checkpoint
    command = ["watch", str(tmp_path / "run"), "--probe", str(rows), "--out", str(tmp_path / "out"), "--json"]
    for more, code in [([], 2), (["--base", str(base)], 0)]:
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main(command + more)
        printed = capsys.readouterr()
        assert (end.value.code, "Give it with --base" in printed.err) == (code, not more)
    watched = json.loads(printed.out)["milestones"]
    assert [one["probes"] for one in watched] == [one["probes"] for one in monitored.history.to_json()["milestones"]]
    assert [one["checkpoint"] for one in watched] == [
        str(base),
        *(str(tmp_path / f"run/checkpoint-{n}") for n in (3, 6)),
    ]
    with pytest.raises(ww.InputError, match="does not fit"):
        ww.watch(tmp_path / "run", base=save_tiny(tmp_path / "other"), probes=ROWS, out=tmp_path / "misfit")


def test_it_opens_with_what_got_worse_and_which_checkpoint_to_keep(tmp_path):
    module, tokenizer = tiny_module(), byte_tokenizer()
    rows = [{"prompt": row["prompt"], "answer": "x"} for row in ROWS]
    texts = torch.tensor([[0, *tokenizer(f"{row['prompt']:>6} x")["input_ids"]] for row in rows])
    optimiser = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(40):
        for batch in (texts[10:], torch.cat([texts[:10, :1], texts[:10, 2:]], 1)):
            module(batch, labels=batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    for name in ("base", "run/checkpoint-9"):
        module.save_pretrained(tmp_path / name)
    tokenizer.save_pretrained(tmp_path / "base")
    save(tmp_path / "run", 10)  # random weights, which know nothing
    history = ww.watch(tmp_path / "run", base=tmp_path / "base", probes={"x": rows}, out=tmp_path / "out")
    assert history.finding.startswith("It got worse at x (accuracy 100% to 0%")
    assert f"{tmp_path / 'run' / 'checkpoint-9'} lost least" in history.finding
    assert [(event.kind, event.step) for event in history.events] == [("retention-fall", 10), ("forgetting", 10)]


def test_a_half_written_checkpoint_is_left_out_and_later_takes_its_place(tmp_path, monkeypatch):
    run = tmp_path / "run"
    mend, _, _ = cut(save(run, 2)), save(run, 10), save(run, 9)
    with pytest.warns(ww.WireworkWarning, match="checkpoint-2 is half-written"):
        assert steps(ww.watch(run, probes=ROWS, out=tmp_path / "out")) == [9, 10]
    mend()
    whole, loaded = ww.watch(run, probes=ROWS, out=tmp_path / "whole"), []
    original = load.load_module
    monkeypatch.setattr(
        load, "load_module", lambda one, *rest, **more: loaded.append(one.name) or original(one, *rest, **more)
    )
    assert ww.watch(run, probes=ROWS, out=tmp_path / "out").to_json() == whole.to_json()
    assert loaded == [str(run / "checkpoint-2")]
    assert f"since {run / 'checkpoint-2'}, and leaves out earlier training. Give `base`" in whole.finding

    tiny_module(seed=77).save_pretrained(run / "checkpoint-9")
    with pytest.raises(ww.InputError, match="checkpoint-9 has changed"):
        ww.watch(run, probes=ROWS, out=tmp_path / "out")
    with pytest.raises(ww.InputError, match="other settings"):
        ww.watch(save(tmp_path / "another", 11), probes=ROWS, out=tmp_path / "out")
    with pytest.raises(ww.InputError, match="both step 10"):
        ww.watch([run, save(tmp_path / "another", 10)], probes=ROWS, out=tmp_path / "two")


@pytest.mark.parametrize("interrupted", [False, True])
def test_follow_picks_up_each_checkpoint_once_it_is_whole(tmp_path, monkeypatch, interrupted):
    run, seen = tmp_path / "run", []

    def training():
        save(run, 1)
        yield
        mend = cut(save(run, 2))
        yield
        seen.extend(steps(ww.load(tmp_path / "out")))
        mend()
        shutil.rmtree(run / "checkpoint-1")
        yield
        if interrupted:
            raise KeyboardInterrupt
        save(run, 3, last=3)
        yield

    progress = training()
    monkeypatch.setattr(checkpoints, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(following, "time", SimpleNamespace(sleep=lambda seconds: next(progress)))
    assert steps(ww.watch(run, probes=ROWS, out=tmp_path / "out", follow=True)) == [1, 2, 3][: 3 - interrupted]
    assert seen == [1]


def test_follow_waits_for_a_file_that_changed_a_moment_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SETTLE_SECONDS", 600)
    path = save(tmp_path, 1)
    assert list_checkpoints([str(tmp_path)], settled=True) == ([], [str(path)])


def test_hub_revisions_are_matched_and_read_in_step_order(tmp_path, monkeypatch):
    folders = {f"step{step}": save(tmp_path, step) for step in (1000, 0, 512)}
    branches = [SimpleNamespace(name=name) for name in ("main", *folders)]
    hub = SimpleNamespace(
        list_repo_refs=lambda name: SimpleNamespace(branches=branches, tags=[]),
        snapshot_download=lambda name, revision, **_: folders[revision],
    )
    monkeypatch.setattr(checkpoints, "huggingface_hub", hub)
    monkeypatch.setattr(saved, "huggingface_hub", hub)
    history = ww.watch("some/model@step*", probes=ROWS, out=tmp_path / "out")
    assert [one.checkpoint for one in history.milestones] == [f"some/model@step{step}" for step in (0, 512, 1000)]
    np.testing.assert_allclose(
        history.circuit_at(512).scores, ww.stability(folders["step512"], ROWS, method="eap-ig", steps=2).circuit.scores
    )
    with pytest.raises(ww.InputError, match="no revision like epoch"):
        ww.watch("some/model@epoch*", out=tmp_path / "none")


def test_a_model_that_can_do_no_built_in_task_gets_the_general_ones_and_a_warning(tmp_path, tiny_folder):
    with pytest.warns(ww.WireworkWarning, match="can do none of the built-in tasks"):
        history = ww.watch(tiny_folder, out=tmp_path, limit=12)
    assert list(history.probes) == ["facts", "grammar", "copying"]
    assert "nothing to compare yet: that takes two measured steps. Give `base`" in history.finding


def test_bad_input_is_refused_with_its_cause(tmp_path, tiny_folder):
    (empty := tmp_path / "empty").mkdir()
    for given, options, cause in [
        (empty, {}, "no whole checkpoint"),
        (empty / "absent", {}, "is not a folder"),
        (tiny_folder, {"probes": ["a=ioi", "a=facts"]}, "Two probes are called 'a'"),
        (tiny_folder, {"probes": ["fact"]}, "Did you mean 'facts'"),
        (tiny_folder, {"base": save_tiny(tmp_path / "llama", "llama")}, "is a gpt2 of 2 layers"),
        (tiny_folder, {"metric": "kl"}, "cannot be watched with kl"),
    ]:
        with pytest.raises(ww.InputError, match=cause):
            ww.watch(given, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("bos", [True, False])
def test_a_plain_models_replies_follow_a_start_token_unless_told_otherwise(tmp_path, monkeypatch, bos):
    firsts, encode = set(), PromptEncoder.encode
    monkeypatch.setattr(
        PromptEncoder, "encode", lambda *given: firsts.add((found := encode(*given))[0].prompt[0] == 0) or found
    )
    base, tuned = (save(tmp_path, step) for step in (0, 1))
    ww.watch(tuned, base=base, probes=ROWS, prompts=["a b", "c d"], out=tmp_path / "out", circuits=False, bos=bos)
    assert firsts == {bos}
