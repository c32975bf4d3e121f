"""No change to a model is answered with an old result, and what release 0.1.0 stored still matches."""

import hashlib
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from model.tuned import ROWS, restate, with_lora
from safetensors.torch import save_file
from tiny import byte_tokenizer, save_tiny, tiny_module

import wirework as ww
from wirework.model import fingerprint, saved
from wirework.model.checkpoints import Checkpoint
from wirework.runtime.resume import Resume
from wirework.store.arrays import write_arrays
from wirework.store.earlier import is_current, same_weights

EARLIER_STAMP = "135a2cde24c4ddc7-c2997f8fee59fd5c"
"""What the last release with two-part stamps gave the folder in the test of them."""


def test_any_one_weight_changes_the_fingerprint_and_the_stamp(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "BLOCK", 100)
    monkeypatch.setattr(fingerprint, "TRANSFER", 1050)
    module, seen = tiny_module(), []
    flat = module.get_input_embeddings().weight.data.view(-1)
    for place in (1, 99, 101, 1049, 1051, len(flat) - 1):
        flat[place] = torch.nextafter(flat[place], torch.tensor(9.0))
        module.save_pretrained(tmp_path)
        seen += [fingerprint.of_module(module), fingerprint.of_folder(tmp_path)]
    assert len({whole.split("-")[1] for whole in seen}) == len(seen)
    assert len({whole.split("-")[0] for whole in seen[::2]}) == 1  # the sample misses them all


def test_the_same_values_in_another_precision_are_the_same_weights():
    module = tiny_module(dtype=torch.bfloat16)
    assert fingerprint.of_module(module) == fingerprint.of_module(module.double())


def test_an_adapters_state_and_a_configs_settings_count(tmp_path):
    tuned = with_lora(tiny_module("llama"))
    tuned.save_pretrained(tmp_path)
    module = tuned.get_base_model()
    seen = [fingerprint.of_module(module), fingerprint.of_folder(tmp_path)]
    with tuned.disable_adapter():
        seen.append(fingerprint.of_module(module))
    assert fingerprint.of_module(module) == seen[0]
    module.model.layers[1].self_attn.q_proj.scale_layer(0.5)
    seen.append(fingerprint.of_module(module))
    module.config.rms_norm_eps = 0.1
    seen.append(fingerprint.of_module(module))
    restate(tmp_path / "adapter_config.json", base_model_name_or_path="moved", target_modules=["v_proj", "q_proj"])
    assert fingerprint.of_folder(tmp_path) == seen[1]
    restate(tmp_path / "adapter_config.json", lora_alpha=1)
    assert len({*seen, fingerprint.of_folder(tmp_path)}) == 6


def test_a_folder_of_the_first_release_matches_its_model_and_a_new_one_notices_any_change(tmp_path, monkeypatch):
    monkeypatch.setattr("wirework.api.reports.report", lambda *_, **__: None)
    folder, module, sample = save_tiny(tmp_path / "model"), tiny_module(), hashlib.sha256()
    for weight in module.parameters():
        sample.update(weight.detach().flatten()[:: weight.numel() // 1021 + 1].numpy().tobytes())

    def run():
        return ww.stability(folder, ROWS, by="split-half", out=tmp_path / "out").stability

    first, settings = run(), json.loads((tmp_path / "out/run.json").read_text())["settings"]
    del settings["token_fingerprint"]
    restate(tmp_path / "out/run.json", settings=settings | {"model_fingerprint": sample.hexdigest()[:16]})
    assert run() == first

    (tokenizer := byte_tokenizer()).bos_token = "!"
    tokenizer.save_pretrained(folder)
    with pytest.raises(ww.InputError, match="token_fingerprint"):
        run()
    save_tiny(folder)
    module.get_input_embeddings().weight.data[0, 1] += 1
    module.save_pretrained(folder)
    with pytest.raises(ww.InputError, match="model_fingerprint"):
        run()


def test_unfinished_work_of_the_first_release_is_picked_up_and_that_of_another_model_is_not(tmp_path):
    sample, file = "0123456789abcdef", tmp_path / "state"
    key = hashlib.sha256(json.dumps({"model_fingerprint": sample, "seed": 0}).encode()).hexdigest()
    write_arrays(file, "resume", 1, {"key": key}, {"done": np.ones(1)})
    now = {"model_fingerprint": f"{sample}-{'1' * 16}", "token_fingerprint": "a", "seed": 0}
    assert Resume.of(file, now).load()
    with Resume.of(file, now).saving() as keep:
        keep({"done": np.ones(2)})
    assert Resume.of(file, now).load()
    assert not Resume.of(file, now | {"model_fingerprint": f"{sample}-{'2' * 16}"}).load()
    assert not Resume.of(file, now | {"token_fingerprint": "b"}).load()


def edit_tokenizer(folder, **changes):
    tokenizer = byte_tokenizer()
    for name, value in changes.items():
        setattr(tokenizer, name, value)
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize("is_adapter", [False, True])
def test_each_setting_changes_the_stamp(tmp_path, is_adapter):
    module = tiny_module("llama")
    (with_lora(module) if is_adapter else module).save_pretrained(tmp_path)
    (longer := byte_tokenizer()).add_tokens(["<new>"])
    edits = [
        lambda: None,
        lambda: (tmp_path / "chat_template.jinja").write_text("{{ messages }}"),
        lambda: edit_tokenizer(tmp_path, chat_template="one"),
        lambda: edit_tokenizer(tmp_path, chat_template="two"),
        lambda: edit_tokenizer(tmp_path, chat_template="two", eos_token="!"),
        lambda: longer.save_pretrained(tmp_path),
        lambda: transformers.GenerationConfig(eos_token_id=5).save_pretrained(tmp_path),
        lambda: restate(tmp_path / "generation_config.json", repetition_penalty=1.5),
        lambda: tiny_module("llama", max_position_embeddings=64).config.save_pretrained(tmp_path),
        lambda: restate(tmp_path / "config.json", partial_rotary_factor=0.5),
        lambda: restate(tmp_path / "config.json", quantization_config={"load_in_4bit": True}),
        lambda: restate(tmp_path / "config.json", quantization_config={"load_in_8bit": True}),
    ]
    stamps = []
    for edit in edits:
        edit()
        stamp = Checkpoint(str(tmp_path)).stamp()
        assert is_current(stamp)
        assert not any(same_weights(held, stamp) for held in stamps)
        stamps.append(stamp)


def test_a_move_a_second_save_or_an_incidental_field_leaves_the_stamp(tmp_path):
    first = save_tiny(tmp_path / "first", "llama")
    stamp = fingerprint.of_folder(first)
    moved = shutil.copytree(first, tmp_path / "moved")
    restate(moved / "config.json", transformers_version="5.0.0", use_cache=False, _name_or_path="elsewhere")
    restate(moved / "generation_config.json", transformers_version="5.0.0", use_cache=False)
    (moved / "trainer_state.json").write_text("{}")
    module = transformers.AutoModelForCausalLM.from_pretrained(moved)
    tokenizer = transformers.AutoTokenizer.from_pretrained(moved)
    tokenizer("a call leaves its limit in the file", truncation=True, max_length=4)
    for name, shard in [("again", "1GB"), ("sharded", "10KB")]:
        module.save_pretrained(tmp_path / name, max_shard_size=shard)
        tokenizer.save_pretrained(tmp_path / name)
    assert fingerprint.of_folder(moved) == fingerprint.of_folder(tmp_path / "again") == stamp
    assert same_weights(stamp, fingerprint.of_folder(tmp_path / "sharded"))


def test_stamps_of_earlier_releases_are_recognised_and_are_not_current(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama", "rms_norm_eps": 0.5}')
    save_file({"weight": torch.arange(4.0)}, tmp_path / "model.safetensors")
    stamp = fingerprint.of_folder(tmp_path)
    for held in (None, EARLIER_STAMP, EARLIER_STAMP[:16]):
        assert same_weights(held, stamp)
        assert not is_current(held)
    save_file({"weight": torch.ones(4)}, tmp_path / "model.safetensors")
    assert not same_weights(EARLIER_STAMP, fingerprint.of_folder(tmp_path))


def test_a_hub_name_is_stamped_by_its_commit(tmp_path, monkeypatch):
    commits = {None: "a" * 40, "v1": "a" * 40}
    hub = SimpleNamespace(snapshot_download=lambda _, revision, **__: tmp_path / commits[revision])
    monkeypatch.setattr(saved, "huggingface_hub", hub)
    before = Checkpoint("some/model").stamp()
    commits[None] = "b" * 40
    after = Checkpoint("some/model").stamp()
    assert not same_weights(before, after)
    assert same_weights(before, Checkpoint("some/model@v1").stamp())
    assert same_weights("some/model", after)
    assert not same_weights("other/model", after)
    assert is_current(after)
    assert not is_current("some/model")
