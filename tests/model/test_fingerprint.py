"""No change to a model is answered with an old result, and what release 0.1.0 stored still matches."""

import hashlib
import json

import numpy as np
import pytest
import torch
from model.tuned import ROWS, restate, with_lora
from tiny import byte_tokenizer, save_tiny, tiny_module

import wirework as ww
from wirework.model import fingerprint
from wirework.runtime.resume import Resume
from wirework.store.arrays import write_arrays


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
