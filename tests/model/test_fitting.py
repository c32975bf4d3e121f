"""A model loads in the precision that fits."""

import warnings
from types import SimpleNamespace

import psutil
import pytest
import torch
import transformers
from model.tuned import ROWS, base_in, with_lora
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.model.load import load_module, precision_for
from wirework.runtime import devices

GB = 10**9
EIGHT_BILLION = {"vocab_size": 128256, "intermediate_size": 14336, "num_key_value_heads": 8}
ONE_BILLION = {**EIGHT_BILLION, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}


@pytest.fixture
def memory(monkeypatch, tmp_path):
    def set_to(total, available=GB):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=total, available=available))

    monkeypatch.setattr(devices, "CONTAINER_LIMIT", tmp_path / "limit")
    return set_to


@pytest.mark.parametrize(
    ("shape", "total", "expected"),
    [
        (ONE_BILLION, 24 * GB, "float32"),
        (ONE_BILLION, 8 * GB, "bfloat16"),
        (EIGHT_BILLION, 24 * GB, "bfloat16"),
        (EIGHT_BILLION, 1000 * GB, "bfloat16"),
    ],
)
def test_the_precision_follows_from_the_total_memory_and_half_is_announced(tmp_path, memory, shape, total, expected):
    transformers.LlamaConfig(**shape).save_pretrained(tmp_path)
    for available in (1, total):
        memory(total, available)
        with warnings.catch_warnings(record=True, action="always") as notes:
            assert precision_for(tmp_path, "cpu", None) == expected
        assert any("loads in bfloat16" in str(note.message) for note in notes) == (expected == "bfloat16")
    assert precision_for(tmp_path, "cpu", "float16") == "float16"


def test_a_containers_limit_counts_as_the_total(tmp_path, memory):
    transformers.LlamaConfig(**ONE_BILLION).save_pretrained(tmp_path)
    memory(1000 * GB)
    devices.CONTAINER_LIMIT.write_text(f"{8 * GB}\n")
    assert precision_for(tmp_path, "cpu", None) == "bfloat16"


def test_a_base_and_its_fine_tunes_get_one_precision_even_at_the_limit(tmp_path, memory):
    base = base_in(tmp_path / "base", "llama-3.2")
    limit = 3 * sum(weight.nbytes for name, weight in base.named_parameters() if "embed" not in name)
    with_lora(base).save_pretrained(tmp_path / "adapter")
    resized = tiny_module("llama-3.2", torch.float16, vocab_size=300, tie_word_embeddings=False)
    resized.save_pretrained(tmp_path / "full")
    for total, expected in [(limit + 3, torch.float32), (limit - 3, torch.bfloat16)]:
        memory(total)
        assert {load_module(tmp_path / name, "cpu", None).dtype for name in ("base", "adapter", "full")} == {expected}


def test_preview_counts_the_precision_that_a_run_then_records(tiny_folder, memory):
    weights = sum(weight.numel() for weight in tiny_module().parameters())
    for total, dtype, size in [(GB, "float32", 4), (1000, "bfloat16", 2)]:
        memory(total)
        assert ww.preview(tiny_folder, ROWS, device="cpu").cost["weight_bytes"] == size * weights
        assert ww.find(tiny_folder, ROWS, device="cpu", progress=False).made["dtype"] == dtype
    assert ww.find(tiny_module(), ROWS, tokenizer=byte_tokenizer(), progress=False).made["dtype"] == "float32"
