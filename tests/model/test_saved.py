"""The model that is measured is the one that was saved."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from model.tuned import ROWS, base_in, measured_loss, restate, true_loss, with_lora
from safetensors.torch import load_file, save_file
from tiny import byte_tokenizer, save_tiny, tiny_module

import wirework as ww
from wirework.circuit.provenance import Provenance
from wirework.model import saved
from wirework.model.checkpoints import Checkpoint, list_checkpoints, load_checkpoint
from wirework.model.load import load_module, recorded_source
from wirework.model.steps import step_in

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
NEW_ROWS = [{**row, "prompt": "<new>" + row["prompt"]} for row in ROWS]


@pytest.fixture
def tuned(tmp_path):
    """Saved in `adapter`, beside its `base`."""
    (module := with_lora(base_in(tmp_path / "base"))).save_pretrained(tmp_path / "adapter")
    assert abs(true_loss(module) - true_loss(tiny_module("llama"))) > 1e-2
    return module


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"use_dora": True, "use_rslora": True, "bias": "all"}),
        ("llama", {"init_lora_weights": "pissa"}),
        ("llama", {"target_modules": ["q_proj"], "modules_to_save": ["o_proj", "input_layernorm", "mlp"]}),
        ("llama", {"target_modules": ["up_proj"], "modules_to_save": ["self_attn"]}),
        ("llama-3.2", {"target_modules": ["embed_tokens", "v_proj"]}),
        ("llama-3.2", {"modules_to_save": ["lm_head"]}),
        ("llama-3.2", {"trainable_token_indices": [70, 221]}),
        ("gpt2", {"target_modules": ["c_attn"], "fan_in_fan_out": True}),
    ],
)
def test_a_saved_adapter_is_the_model_that_was_trained_and_so_is_its_merged_copy(tmp_path, family, settings):
    (tuned := with_lora(base_in(tmp_path / "base", family), **settings)).save_pretrained(tmp_path / "adapter")
    expected = pytest.approx(true_loss(tuned), abs=1e-4)
    assert measured_loss(tmp_path / "adapter") == expected
    assert ww.check(tmp_path / "adapter").passed
    merged = load_module(tmp_path / "adapter", "cpu", None)
    assert not any("peft" in type(part).__module__ for part in merged.modules())
    assert all(weight.requires_grad for weight in merged.parameters())
    merged.save_pretrained(tmp_path / "merged")
    assert true_loss(load_module(tmp_path / "merged", "cpu", None)) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("base_model.model.", "base_model.model._orig_mod."),
        ("base_model.model.", "module.base_model.model.base_model.model."),
        ("base_model.model.", ""),
        (".self_attn", "._fsdp_wrapped_module._checkpoint_wrapped_module.self_attn"),
        (".weight", ".default.weight"),
    ],
)
def test_weights_that_were_saved_under_a_wrappers_names_are_found(tmp_path, tuned, old, new):
    file = tmp_path / "adapter/adapter_model.safetensors"
    torch.save({key.replace(old, new): one for key, one in load_file(file).items()}, file.with_suffix(".bin"))
    file.unlink()
    assert measured_loss(tmp_path / "adapter") == pytest.approx(true_loss(tuned), abs=1e-4)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda weights: {}, "is empty"),
        (lambda weights: {key: torch.zeros(0) for key in weights}, "is empty"),
        (lambda weights: dict(list(weights.items())[1:]), "lacks 1 of the 8"),
        (lambda weights: weights | {"base_model.model.score.weight": torch.ones(2, 16)}, "no place for .*score"),
        (lambda weights: {key: one.flatten() for key, one in weights.items()}, "size mismatch"),
    ],
)
def test_an_adapter_whose_weights_do_not_all_load_is_refused(tmp_path, tuned, spoil, cause):
    file = tmp_path / "adapter/adapter_model.safetensors"
    save_file(spoil({key: one.clone() for key, one in load_file(file).items()}), file)
    with pytest.raises(ww.InputError, match=cause):
        measured_loss(tmp_path / "adapter")


def test_an_adapter_is_applied_once_whether_the_weights_beside_it_are_merged_or_the_bases(tmp_path, tuned):
    expected = pytest.approx(true_loss(tuned), abs=1e-4)
    for name in ("merged", "apart"):
        shutil.copytree(tmp_path / "base", tmp_path / name)
        shutil.copytree(tmp_path / "adapter", tmp_path / name, dirs_exist_ok=True)
    tuned.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert measured_loss(tmp_path / "merged") == measured_loss(tmp_path / "merged", base=tmp_path / "base") == expected
    assert measured_loss(tmp_path / "apart") == expected
    shutil.rmtree(tmp_path / "base")
    for name in ("merged", "apart"):
        with pytest.raises(ww.InputError, match=r"cannot be told whether.*cannot be found"):
            measured_loss(tmp_path / name)
    assert measured_loss(tmp_path / "apart", base=tmp_path / "apart") == expected


@pytest.mark.parametrize(
    ("times", "noise", "dtype", "is_merged"),
    [
        (1, 0, torch.bfloat16, True),
        (1, 0.02, torch.float32, True),  # as when the base was quantised before the merge
        (0, 0.02, torch.float32, False),
        (0.5, 0, torch.float32, False),
        (2, 0, torch.float32, False),
    ],
)
def test_weights_beside_an_adapter_count_as_merged_only_if_they_hold_it_once(
    tmp_path, tuned, times, noise, dtype, is_merged
):
    module, generator = tiny_module("llama"), torch.Generator().manual_seed(0)
    for name, layer in tuned.get_base_model().named_modules():
        if hasattr(layer, "lora_A"):
            weight = module.get_submodule(name).weight.data
            weight += times * layer.get_delta_weight("default") + noise * torch.randn(weight.shape, generator=generator)
    module.to(dtype).save_pretrained(tmp_path / "adapter")
    if is_merged:
        assert measured_loss(tmp_path / "adapter") == pytest.approx(true_loss(module.float()), abs=1e-4)
    else:
        with pytest.raises(ww.InputError, match="neither the weights of"):
            measured_loss(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("family", "settings", "embeddings"),
    [
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}, "auto"),
        ("llama", {}, "auto"),
        ("llama-3.2", {"trainable_token_indices": [257]}, "auto"),
        ("llama-3.2", {"trainable_token_indices": [257]}, False),
    ],
)
def test_added_tokens_are_used_and_noted(tmp_path, family, settings, embeddings):
    module, tokenizer = base_in(tmp_path / "base", family), byte_tokenizer()
    tokenizer.add_tokens(["<new>"])
    module.resize_token_embeddings(258, mean_resizing=False)
    (tuned := with_lora(module, **settings)).save_pretrained(tmp_path / "adapter", save_embedding_layers=embeddings)
    tokenizer.save_pretrained(tmp_path / "adapter")
    with pytest.warns(ww.WireworkWarning) as notes:
        loss = measured_loss(tmp_path / "adapter", NEW_ROWS)
    assert loss == pytest.approx(true_loss(tuned, tokenizer, NEW_ROWS), abs=1e-4)
    said = " ".join(str(note.message) for note in notes)
    assert "resized to 258 tokens from 257" in said
    assert "added tokens (1, from '<new>')" in said


def test_new_token_rows_that_were_not_saved_are_never_made_up(tmp_path):
    (module := base_in(tmp_path / "base")).resize_token_embeddings(258, mean_resizing=False)
    tuned = with_lora(module, modules_to_save=["embed_tokens"])
    tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    with pytest.raises(ww.InputError, match="not all saved"):
        measured_loss(tmp_path / "adapter")


def test_a_base_that_is_quantised_gone_or_unnamed_asks_for_another_and_the_circuit_records_it(tmp_path, tuned):
    adapter, whole = tmp_path / "adapter", shutil.copytree(tmp_path / "base", tmp_path / "whole")
    restate(tmp_path / "base/config.json", quantization_config={"quant_method": "bitsandbytes", "load_in_4bit": True})
    for stated, cause in [("base", "quantised"), ("gone", "Cannot find"), ("adapter", "does not name")]:
        restate(adapter / "adapter_config.json", base_model_name_or_path=str(tmp_path / stated))
        with pytest.raises(ww.InputError, match=f"{cause}.*`base`"):
            measured_loss(adapter)
    with pytest.raises(ww.InputError, match=r"its weights are not.*`base`"):
        ww.watch(adapter, base=tmp_path / "base", probes=ROWS, out=tmp_path / "out")
    made = ww.find(adapter, ROWS, base=whole).made
    assert (made["model"], made["adapter"], made["base"]) == (str(adapter), str(adapter), str(whole))
    assert made["model_fingerprint"] == ww.find(tuned, ROWS, tokenizer=whole).made["model_fingerprint"]
    assert measured_loss(recorded_source(Provenance.of(made))) == pytest.approx(true_loss(tuned), abs=1e-4)


def test_every_job_takes_an_adapter_with_its_base_and_evaluate_finds_both_again(tmp_path, tuned):
    adapter = (tmp_path / "adapter").rename(tmp_path / "tuned-LlamaForCausalLM")
    base = (tmp_path / "base").rename(tmp_path / "moved")
    circuit, rows = ww.find(adapter, ROWS, base=base, edges=20), NEW_ROWS[:4]
    again, in_memory = ww.evaluate(circuit, rows), ww.evaluate(circuit, rows, model=tuned, tokenizer=base)
    assert again.faithfulness == pytest.approx(in_memory.faithfulness)
    assert not any("differ" in note for note in again.made["notes"])
    assert any("differ" in note for note in ww.evaluate(circuit, rows, model=base).made["notes"])
    assert ww.evaluate(["0.1"], rows, model=adapter, base=base).made["adapter"] == str(adapter)
    assert ww.check(adapter, base=base).passed
    assert ww.preview(adapter, ROWS, base=base).rows == len(ROWS)
    assert ww.vector(adapter, ROWS * 4, base=base, shots=2, prompts=4, heads=2, limit=40).made["base"] == str(base)
    assert ww.skills(adapter, ["previous-token"], base=base, limit=10, held_out=0, keep_wrong=True).made["adapter"]


def test_a_circuit_of_an_adapter_in_memory_is_never_run_on_the_bare_base(tuned):
    with pytest.raises(ww.InputError, match=r"adapter in memory.*`model`"):
        ww.evaluate(ww.find(tuned, ROWS), NEW_ROWS)


def test_an_adapter_on_an_adapter_has_both(tmp_path, tuned):
    (second := with_lora(load_module(tmp_path / "adapter", "cpu", None), r=3)).save_pretrained(tmp_path / "second")
    assert measured_loss(tmp_path / "second") == pytest.approx(true_loss(second), abs=1e-4)


def test_an_adapter_on_the_hub_is_fetched(tmp_path, tuned, monkeypatch):
    monkeypatch.setattr(saved, "find_adapter_config_file", lambda name: "found" if name == "some/adapter" else None)
    hub = SimpleNamespace(snapshot_download=lambda name, **_: tmp_path / name.removeprefix("some/"))
    monkeypatch.setattr(saved, "huggingface_hub", hub)
    for name in ("some/adapter", "some/adapter@step5"):
        assert measured_loss(name) == pytest.approx(true_loss(tuned), abs=1e-4)


def test_an_adapter_that_repeats_layers_is_measured_with_all_of_them(tmp_path):
    tuned = with_lora(base_in(tmp_path / "base"), layer_replication=[[0, 2], [1, 2]])
    tuned.save_pretrained(tmp_path / "adapter")
    graph = ww.find(tmp_path / "adapter", ROWS).graph
    assert graph.layers == 3
    assert measured_loss(tmp_path / "adapter", edges=graph.size) == pytest.approx(true_loss(tuned), abs=1e-4)
    assert true_loss(load_module(tmp_path / "adapter", "cpu", None)) == pytest.approx(true_loss(tuned), abs=1e-4)


def test_a_checkpoint_without_a_tokenizer_takes_its_runs_or_asks_for_one(tmp_path):
    (module := tiny_module("llama")).save_pretrained(folder := tmp_path / "run/checkpoint-5")
    byte_tokenizer().save_pretrained(tmp_path / "words")
    with pytest.raises(ww.InputError, match=r"no tokenizer.*`tokenizer`"):
        measured_loss(folder)
    made = ww.find(folder, ROWS, tokenizer=tmp_path / "words").made
    assert measured_loss(recorded_source(Provenance.of(made))) == pytest.approx(true_loss(module), abs=1e-4)
    byte_tokenizer().save_pretrained(tmp_path / "run")
    assert measured_loss(folder) == pytest.approx(true_loss(module), abs=1e-4)


def test_weights_that_the_config_has_no_place_for_are_not_dropped(tmp_path):
    restate(save_tiny(tmp_path, "llama", num_hidden_layers=3) / "config.json", num_hidden_layers=2)
    with pytest.raises(ww.InputError, match=r"no place for, such as model\.layers\.2"):
        measured_loss(tmp_path)


@pytest.mark.parametrize(
    ("key", "weight", "cause"),
    [
        ("model.layers.0.self_attn.q_proj.bias", torch.ones(24), r"no place for, such as .*q_proj\.bias"),
        ("v_head.summary.weight", torch.ones(1, 16), "no place for, such as v_head"),
        ("model.norm.weight", torch.ones(8), r"model\.norm\.weight, which is \(8,\) and not \(16,\)"),
        ("model.norm.weight", None, r"lacks 1 weights .* model\.norm\.weight"),
    ],
)
def test_a_model_is_loaded_whole_or_refused(tmp_path, key, weight, cause):
    file = save_tiny(tmp_path, "qwen3") / "model.safetensors"
    weights = load_file(file) | {key: weight}
    save_file({name: one.clone() for name, one in weights.items() if one is not None}, file)
    with pytest.raises(ww.InputError, match=cause):
        measured_loss(tmp_path)


def test_the_masks_that_older_releases_saved_among_the_weights_are_no_fault(tmp_path):
    file = save_tiny(tmp_path, "gpt_neox") / "model.safetensors"
    masks = {f"gpt_neox.layers.0.attention.{name}": torch.ones(1) for name in ("bias", "masked_bias")}
    save_file({name: one.clone() for name, one in (load_file(file) | masks).items()}, file)
    assert measured_loss(tmp_path, edges=102) == pytest.approx(true_loss(tiny_module("gpt_neox")), abs=1e-4)


def test_a_whole_model_that_was_saved_inside_a_wrapper_is_refused_with_its_names(tmp_path):
    file = save_tiny(tmp_path, "llama") / "model.safetensors"
    save_file({f"wrapper.{key}": one.clone() for key, one in load_file(file).items()}, file)
    with pytest.raises(ww.InputError, match=r"It has wrapper\..*unwrap"):
        measured_loss(tmp_path)


def test_a_checkpoint_is_never_given_tokens_that_mean_something_else_to_it(tmp_path):
    checkpoint, file = Checkpoint(str(save_tiny(tmp_path))), tmp_path / "tokenizer.json"
    first = byte_tokenizer()
    assert load_checkpoint(checkpoint, first).tokenizer is first
    rules = json.loads(file.read_bytes())
    numbers = rules["model"]["vocab"]
    numbers["a"], numbers["b"] = numbers["b"], numbers["a"]
    file.write_text(json.dumps(rules))
    with pytest.raises(ww.InputError, match="numbers its tokens otherwise"):
        load_checkpoint(checkpoint, first)


def test_only_a_bare_class_name_counts_as_no_model():
    assert recorded_source(Provenance.of({"model": "runs/tiny-LlamaForCausalLM"})).name == "runs/tiny-LlamaForCausalLM"
    with pytest.raises(ww.InputError, match="does not name its model"):
        recorded_source(Provenance.of({"model": transformers.LlamaForCausalLM.__name__}))


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("epoch=0-step=500", 500),
        ("epoch=3-step=500-loss=0.25.ckpt", 500),
        ("stage2-step23852", 23852),
        ("stage1-step1000-tokens5B", 1000),
        ("steps1000-checkpoint-500", 500),
        ("global_step40", 40),
        ("iter_0001000", 1000),
        ("step-1.5k", 1500),
        ("myRunStep7", 7),
        ("epoch_2", 2),
        ("500", 500),
        ("500steps", 500),
        ("step_1_000", 1000),
        ("step-2,000", 2000),
        ("step_100_512", 100),
        ("gpt2", None),
        ("writer2", None),
    ],
)
def test_the_step_is_read_from_a_name(name, step):
    assert step_in(name) == step


def test_a_stage_that_starts_its_steps_again_comes_after_the_one_before(tmp_path, tiny_folder):
    names = ["stage1-step100", "stage1-step9000", "stage2-step50", "stage2-step100", "stage3-step20000"]
    for name in names:
        shutil.copytree(tiny_folder, tmp_path / name)
    with pytest.warns(ww.WireworkWarning, match="start again at .*stage2-step50"):
        found, _ = list_checkpoints([str(tmp_path)])
    assert [one.name for one in found] == [str(tmp_path / name) for name in names]
    assert [one.step for one in found[:4]] == [100, 9000, 9050, 9100]


def test_a_runs_final_model_is_a_checkpoint_and_any_other_model_in_it_is_named(tmp_path, tiny_folder):
    for name in ("checkpoint-1", "final", "teacher"):
        shutil.copytree(tiny_folder, tmp_path / name)
    with pytest.warns(ww.WireworkWarning, match="teacher has no step in its name"):
        found, _ = list_checkpoints([str(tmp_path)])
    assert [(Path(one.name).name, one.step) for one in found] == [("checkpoint-1", 1), ("final", None)]


def test_whatever_looks_like_a_checkpoint_and_is_not_whole_is_listed_as_unfinished(tmp_path, tuned):
    run = tmp_path / "run"
    whole = shutil.copytree(tmp_path / "base", run / "checkpoint-1")
    (whole / "global_step1").mkdir()
    (whole / "global_step1/optim_states.pt").touch()
    (whole / "latest").write_text("global_step1")
    cut = ["model.safetensors", "config.json", "generation_config.json", "tokenizer.json", "adapter_model.safetensors"]
    for step, name in enumerate(cut, 2):
        folder = shutil.copytree(tmp_path / "base", run / f"checkpoint-{step}")
        if "adapter" in name:
            shutil.copytree(tmp_path / "adapter", folder, dirs_exist_ok=True)
        (folder / name).write_bytes((folder / name).read_bytes()[:40])
    others = [
        "global_step_20/actor/model_world_size_2_rank_0.pt",
        "step-30/model.safetensors",
        "final/model.safetensors",
    ]
    for file in (*others, "samples-step-60/replies.jsonl", "best-replies/replies.jsonl"):
        (run / file).parent.mkdir(parents=True)
        (run / file).touch()
    (run / "step_40").mkdir()
    (run / "checkpoint-50").symlink_to(tmp_path / "unmounted")
    (run / "model.safetensors").touch()
    found, unfinished = list_checkpoints([str(run)])
    assert [one.name for one in found] == [str(whole)]
    names = [
        *(f"checkpoint-{step}" for step in (2, 3, 4, 5, 6, 50)),
        "global_step_20",
        "step-30",
        "step_40",
        "final",
        "",
    ]
    assert sorted(unfinished) == sorted(str(run / name) for name in names)
    assert list_checkpoints([str(whole), str(run / "step_40")]) == (found, [str(run / "step_40")])
