"""What a newcomer types, and every command or flag that those commands then print."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from planted import planted_module, planted_rows
from tiny import byte_tokenizer

import wirework as ww
from wirework.engine import attribute


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    planted_module().save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def write(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


@pytest.mark.parametrize("out", ["c", "my circuit"])
def test_find_prints_the_command_that_tests_its_smallest_faithful_circuit(command, model, out):
    found = command("find", model, write("my rows.jsonl", planted_rows(40)), "--out", out)
    assert "by eap-ig" in found.out and "found on 30 rows, with 10 held out" in found.out
    _, *arguments = shlex.split(re.search("To test it: (.*)", found.err)[1])
    for result in (command(*arguments), command("explain", *arguments[1:])):
        assert result.out.startswith("On 10 held-out rows") and "4 edges (3.6%) give 1.00" in result.out
    assert command("explain", *arguments[1:], "--node", "a1.h3", "--json").json["nodes"][0]["name"] == "a1.h3"


def test_the_printed_command_keeps_the_limit_and_the_encoding(command, model):
    lines = [json.dumps({**row, "note": "é"}, ensure_ascii=False) for row in planted_rows(80)]
    Path("rows.jsonl").write_text("\n".join(lines), encoding="cp1252")
    found = command("find", model, "rows.jsonl", "--limit", 4, "--encoding", "cp1252", "--out", "c")
    assert command(*shlex.split(re.search("To test it: wirework (.*)", found.err)[1]), "--json").json["rows"] == 16


def test_the_flag_that_is_advised_for_a_circuit_found_on_every_row_holds_some_out(command, model):
    find = ["find", model, write("rows.jsonl", planted_rows(12)), "--out", "c"]
    command(*find)
    flattered = command("evaluate", "c", "rows.jsonl")
    assert "4 edges" in flattered.out and "These rows were used to find it" in flattered.out
    command(*find, *re.search(r"again with (--held-out \d+)", flattered.err)[1].split())
    assert command("evaluate", "c", "rows.jsonl").out.startswith("On 3 held-out rows")


def test_on_the_paper_graph_the_default_is_the_method_that_its_note_advises(command, tiny_folder):
    find = ["find", tiny_folder, "addition", "--limit", 4, "--graph", "paper", "--steps", 2, "--out", "c", "--json"]
    usual = command(*find)
    assert usual.json["made"]["method"] == "refine" and "poorly" not in usual.err
    for flag in re.search(r"poorly\. Use (.*), or (.*)\.", command(*find, "--method", "eap-ig").err).groups():
        advised = command(*find, *flag.split())
        assert advised.code == 0 and "poorly" not in advised.err


@pytest.mark.usefixtures("no_page")
@pytest.mark.parametrize("job", ["evaluate", "explain"])
def test_a_run_that_is_refused_after_the_model_has_loaded_leaves_its_folder_usable(command, model, job):
    command("find", model, write("found.jsonl", planted_rows(4)), "--out", "c")
    rows = planted_rows(4, 1)
    pointless = [{**row, "answer": "q", "wrong": "r"} for row in rows]
    refused = command(job, "c", write("rows.jsonl", pointless), "--out", "run")
    assert refused.code == 2 and "faithfulness has no meaning" in refused.err
    assert command(job, "c", write("rows.jsonl", rows), "--out", "run").code == 0


def test_scores_are_by_eap_ig_unless_told_otherwise_but_for_skills(command, tiny_folder):
    options = {"limit": 12, "progress": False}
    integrated = ww.attribute(tiny_folder, "addition", method="eap-ig", steps=5, **options).scores
    np.testing.assert_array_equal(ww.attribute(tiny_folder, "addition", **options).scores, integrated)
    command("stability", tiny_folder, "addition", "--by", "split-half", "--limit", 12, "--out", "run")
    assert ww.load("run").made["method"] == "eap-ig"
    assert ww.stability(tiny_folder, "addition", by="split-half", **options).made["steps"] == 5
    few = {"limit": 10, "held_out": 0, "keep_wrong": True, "null": False, "progress": False}
    assert ww.skills(tiny_folder, "previous-token", **few).made["method"] == "eap"


def test_a_stopped_run_of_plain_eap_is_never_finished_by_eap_ig(command, tiny_folder, monkeypatch):
    whole = attribute.scored_batches

    def stopping(*arguments):
        yield next(whole(*arguments))
        raise KeyboardInterrupt

    rows = [tiny_folder, "addition", "--limit", 16, "--batch-tokens", 64]
    find, stability = ["find", *rows, "--out", "c"], ["stability", *rows, "--by", "split-half", "--out", "run"]
    with monkeypatch.context() as patched:
        patched.setattr(attribute, "scored_batches", stopping)
        assert command(*find, "--method", "eap").code and command(*stability, "--method", "eap").code
    assert Path(".c.partial").exists() and Path("run/.partial").exists()
    command(*find)
    expected = ww.find(tiny_folder, "addition", limit=16, progress=False)
    np.testing.assert_allclose(ww.load("c").scores, expected.scores, atol=1e-5)
    assert "method was 'eap', now 'eap-ig'" in command(*stability).err
    assert command(*stability, "--method", "eap").code == 0
