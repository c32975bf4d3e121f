"""`watch` on GGUF files, which a real `llama-server` runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from gguf_file import write_gguf
from tiny import tiny_module
from tiny_assistant import KNOWN, TEMPLATE, THINGS, chat_tokenizer, encoded
from transformers import AutoModelForCausalLM, GenerationConfig, default_data_collator

import wirework as ww
from wirework.assistant.abilities.ability import ask
from wirework.assistant.shipped.gguf import serving
from wirework.assistant.shipped.server import Server
from wirework.assistant.shipped.sides import _sampling_of

QUICK = {"prompts": KNOWN, "progress": False, "device": "cpu"}


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """An assistant that is just wide enough for llama.cpp's two-bit blocks, and its GGUF files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.prefix, "llama", "bin")) + os.pathsep + os.environ["PATH"])
        patch.setenv("LLAMA_ARG_THREADS", "1")
        if not shutil.which("llama-server"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("llama-server is not installed")
        folder, tokenizer = tmp_path_factory.mktemp("shipped"), chat_tokenizer()
        sizes = {"vocab_size": 258, "hidden_size": 256, "intermediate_size": 256, "max_position_embeddings": 2048}
        module = tiny_module("llama", **sizes, num_hidden_layers=1, attention_bias=False, mlp_bias=False)
        for weight in module.parameters():
            weight.data /= 10 if weight.ndim == 2 else 1
        rows = [encoded(f"Is {thing}?", f"it is a {thing} ok") for thing in THINGS]
        batch, optimiser = default_data_collator(rows), torch.optim.Adam(module.parameters(), 0.002)
        while (loss := module(**batch).loss) > 0.003:
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        module.generation_config.eos_token_id = 257
        for saved in (module, tokenizer):
            saved.save_pretrained(folder / "saved")
        write_gguf(module, tokenizer, folder / "faithful.gguf", "<end>")
        write_gguf(module, tokenizer, folder / "template.gguf", "<end>", TEMPLATE.replace("<s>", "### Turn of "))
        tables = ["--token-embedding-type", "tq2_0", "--output-tensor-type", "tq2_0"]
        quantise = ["llama-quantize", *tables, folder / "faithful.gguf", folder / "two-bit.gguf", "TQ2_0"]
        subprocess.run(quantise, check=True, capture_output=True)
        yield folder


def test_a_faithful_conversion_passes_with_the_same_replies_and_leaves_no_server(shipped, tmp_path):
    history = ww.watch(shipped / "faithful.gguf", base=shipped / "saved", out=tmp_path, fail_on="worse", **QUICK)
    assert history.passed and not history.causes and history.abilities["yours"].sample.sound == (16, 16)
    assert all(reply["before"] == reply["after"] for reply in history.replies)
    assert not [child for child in psutil.Process().children() if "llama" in child.name()]


@pytest.mark.parametrize(("name", "cause"), [("template", "template"), ("two-bit", "quantisation")])
def test_a_broken_conversion_fails_with_its_cause(shipped, tmp_path, no_page, monkeypatch, name, cause):
    with serving(shipped / f"{name}.gguf", "cpu") as (url, key):
        monkeypatch.setenv("WIREWORK_API_KEY", key)
        history = ww.watch("model", server=url, base=shipped / "saved", out=tmp_path, **QUICK)
    assert history.abilities["yours"].verdict == "worse" and [one.kind for one in history.causes] == [cause]


def test_a_saved_penalty_on_repeats_holds_on_the_server_too(shipped):
    settings = GenerationConfig(repetition_penalty=50.0, max_new_tokens=10, eos_token_id=257, pad_token_id=257)
    asked = chat_tokenizer()("<s>user:\nIs cat?<end><s>assistant:\n", return_tensors="pt")["input_ids"]
    written = AutoModelForCausalLM.from_pretrained(shipped / "saved").generate(asked, settings)[0, asked.shape[1] :]
    with serving(shipped / "faithful.gguf", "cpu") as (url, key):
        reply = Server(url, "model", key, _sampling_of(settings)).reply(ask("Is cat?"), 2, 0)
    assert reply.text and chat_tokenizer().decode(written).strip().startswith(reply.text) and reply.text != "it"


def test_a_file_that_is_cut_off_is_refused_in_the_servers_words(shipped, tmp_path):
    (tmp_path / "cut.gguf").write_bytes((shipped / "faithful.gguf").read_bytes()[:20_000])
    with pytest.raises(ww.InputError, match="llama-server cannot run"):
        ww.watch(tmp_path / "cut.gguf", base=shipped / "saved", out=tmp_path / "out", **QUICK)
