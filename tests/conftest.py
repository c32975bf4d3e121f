import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if not os.environ.get("WIREWORK_DEVICE"):  # a job would take the card, and the tests' own tensors are on the host
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def quick_collections():
    """Every Trainer collects garbage several times, and walking the libraries' objects takes half a second each."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_cache_of_replies(tmp_path_factory, monkeypatch):
    """No test reads the replies that another, or the user, left in the cache of a base's."""
    folder = str(tmp_path_factory.mktemp("assets"))
    monkeypatch.setenv("HF_ASSETS_CACHE", folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference scores beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs {folder}")
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture
def float64():
    """Models stay in float64 throughout."""
    from tiny import StayInFloat64

    with StayInFloat64():
        yield


@pytest.fixture(scope="session")
def gpt2():
    from wirework.model.load import load_model

    return load_model("openai-community/gpt2", device="cpu")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A tiny random GPT-2 and its tokenizer, saved."""
    from tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def no_page(monkeypatch):
    """Drawing takes longer than training a tiny model."""
    monkeypatch.setattr("wirework.api.reports.report", lambda *_, **__: None)
