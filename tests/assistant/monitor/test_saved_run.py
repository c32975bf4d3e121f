"""`watch` measures each checkpoint as it was saved, and knows a run by its weights."""

import json

import pytest
from model.tuned import ROWS, base_in, restate, true_loss, with_lora
from monitored import unknown_module
from tiny import byte_tokenizer, save_tiny, tiny_module

import wirework as ww
from wirework.assistant import saved_run
from wirework.engine import reading

pytestmark = [pytest.mark.usefixtures("no_page"), pytest.mark.filterwarnings("ignore::UserWarning:peft")]


def watch(run, out, rows=ROWS, **options):
    return ww.watch(run, out=out, probes={"p": rows}, by="split-half", method="eap", **options)


def losses(history):
    return [one["probes"]["p"]["loss"] for one in history.to_json()["milestones"]]


@pytest.mark.parametrize("of_base", ["[{}]", None])
def test_each_model_is_read_with_its_own_template_and_tokens(tmp_path, of_base):
    module, own, older = base_in(tmp_path / "base"), byte_tokenizer(), byte_tokenizer()
    own.add_tokens(["<new>"])
    own.chat_template = "<new>{{ messages[0].content }}:"
    older.chat_template = of_base and of_base.format("{{ messages[0].content }}")
    older.save_pretrained(tmp_path / "base")
    expected = [true_loss(module, older, template=of_base or "<new>{}:")]
    module.resize_token_embeddings(258, mean_resizing=False)
    (tuned := with_lora(module)).save_pretrained(tmp_path / "run/checkpoint-5")
    own.save_pretrained(tmp_path / "run/checkpoint-5")
    expected.append(true_loss(tuned, own, template="<new>{}:"))
    with pytest.warns(ww.WireworkWarning, match="template"):
        history = watch(tmp_path / "run", tmp_path / "out", chat=True)
    assert losses(history) == pytest.approx(expected, abs=1e-3)
    assert any("added tokens" in note for note in history.made["notes"])


def test_merged_weights_beside_their_adapter_follow_the_base_that_it_names(tmp_path):
    tuned = with_lora(base_in(tmp_path / "base"))
    expected = [true_loss(tiny_module("llama")), true_loss(tuned)]
    tuned.save_pretrained(tmp_path / "run/epoch_0")
    tuned.merge_and_unload().save_pretrained(tmp_path / "run/epoch_0")
    assert losses(watch(tmp_path / "run", tmp_path / "out")) == pytest.approx(expected, abs=1e-3)


def test_an_adapter_that_repeats_layers_cannot_be_compared_with_its_base(tmp_path):
    with_lora(base_in(tmp_path / "base"), layer_replication=[[0, 2], [1, 2]]).save_pretrained(tmp_path / "step1")
    with pytest.raises(ww.InputError, match=r"3 layers.*2 layers"):
        watch(tmp_path / "step1", tmp_path / "out")


@pytest.mark.parametrize("first_release", [False, True])
def test_a_run_that_moved_with_its_checkpoints_resumes_and_another_run_does_not(tmp_path, monkeypatch, first_release):
    old, new = tmp_path / "old", tmp_path / "new"
    for seed, name in enumerate(["base", "run/checkpoint-1", "run"]):
        save_tiny(old / name, seed=seed)
    before = watch(old / "run", old / "out", base=old / "base")
    if first_release:  # which stamped a sample alone
        stored = json.loads((old / "out/history.json").read_text())["milestones"]
        restate(old / "out/history.json", milestones=[one | {"stamp": one["stamp"][:16]} for one in stored])
    old.rename(new)
    save_tiny(new / "other/checkpoint-1", seed=9)
    for run, base in [("other", "base"), ("run", "other/checkpoint-1")]:
        with pytest.raises(ww.InputError, match="other settings"):
            watch(new / run, new / "out", base=new / base)

    save_tiny(new / "run/checkpoint-7", seed=7)
    load, loaded = saved_run.SavedRun.load, []
    monkeypatch.setattr(saved_run.SavedRun, "load", lambda run, one: loaded.append(one.name) or load(run, one))
    assert losses(watch(new / "run", new / "out", base=new / "base"))[:3] == losses(before)
    names = ["base", "run/checkpoint-1", "run", "run/checkpoint-7"]
    stale = names if first_release else names[-1:]  # that stamp vouches for no template or tokenizer
    assert sorted(loaded) == sorted(str(new / name) for name in stale)
    assert [one.path for one in ww.load(new / "out").milestones] == [str(new / name) for name in names]


@pytest.mark.parametrize(("circuits", "times"), [(False, 1), (True, 2)])
def test_a_model_of_no_known_family_is_traced_once_and_for_circuits_once_a_checkpoint(
    tmp_path, monkeypatch, circuits, times
):
    module, expected = unknown_module(), []
    for step in (1, 2):
        module.lm_head.weight.data *= 0.9
        for saved in (module, byte_tokenizer()):
            saved.save_pretrained(tmp_path / f"run/checkpoint-{step}")
        expected.append(true_loss(module, byte_tokenizer()))
    traced, propose = [], reading.proposals
    monkeypatch.setattr(reading, "proposals", lambda model: traced.append(model.name) or propose(model))
    history = watch(tmp_path / "run", tmp_path / "out", circuits=circuits)
    assert len(traced) == times and losses(history) == pytest.approx(expected, abs=1e-3)
