"""A config may name an adapter as its model. Training then starts from the adapted weights."""

import pytest
from model.tuned import base_in, with_lora

import wirework as ww

pytestmark = [pytest.mark.usefixtures("no_page"), pytest.mark.filterwarnings("ignore::UserWarning:peft")]
TRAINING = {"steps": 2, "batch_size": 8, "learning_rate": 0.01, "lora": {"rank": 2}}


@pytest.fixture
def names(tmp_path):
    """An adapter, and the same model as peft merges it."""
    (tuned := with_lora(base_in(tmp_path / "base"))).save_pretrained(tmp_path / "adapter")
    tuned.merge_and_unload().save_pretrained(tmp_path / "merged")
    return [str(tmp_path / name) for name in ("adapter", "merged")]


def test_grok_trains_an_adapter_as_it_would_the_merged_model(tmp_path, names):
    config = {"data": {"train": "modular", "modulus": 11}, "training": TRAINING, "monitor": {"every": 2, "rows": 12}}
    runs = [
        ww.grok({**config, "model": {"name": name}}, tokenizer=tmp_path / "base", out=f"{name}-run") for name in names
    ]
    adapted, merged = (run.to_json()["milestones"][-1]["probes"]["train"]["loss"] for run in runs)
    assert adapted == merged


def test_forget_trains_an_adapter_as_it_would_the_merged_model(tmp_path, names):
    tasks = [{"data": f"toy:{name}", "name": name, "rows": 24, "test_rows": 12} for name in ("first", "last")]
    config = {"tasks": tasks, "training": TRAINING, "measure": {"probe_rows": 12}, "defence": {"heads": 1}}
    runs = [
        ww.forget(
            {**config, "model": {"name": name}}, strategies="none", tokenizer=tmp_path / "base", out=f"{name}-run"
        )
        for name in names
    ]
    adapted, merged = (sorted(run.folder.glob("seed-0/none/model/*.safetensors")) for run in runs)
    assert adapted[0].read_bytes() == merged[0].read_bytes()
