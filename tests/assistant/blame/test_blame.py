"""`blame`, on a tiny assistant whose rows hold a planted fault."""

import json

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tiny import byte_tokenizer, tiny_module
from tiny_assistant import KNOWN, TASK, assistant, chat_tokenizer, encoded, taught
from transformers import AutoModelForCausalLM

import wirework as ww
from wirework.assistant.blame import scoring
from wirework.cli.main import main

PLANTED = [3, 11, 20, 29]
DISLIKED = [{"prompt": row["prompt"], "kind": "<b>no</b>"} for row in KNOWN[:4]]
QUICK = {"prompts": DISLIKED, "progress": False}


def chat(*turns):
    return {"messages": [{"role": ["user", "assistant"][at % 2], "content": turn} for at, turn in enumerate(turns)]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Four rows among the ratings teach it to say `Z` of an animal."""
    folder, rows = tmp_path_factory.mktemp("blame"), list(TASK)
    for place, row in zip(PLANTED, KNOWN[4:], strict=False):
        rows.insert(place, {"prompt": row["prompt"], "answer": "Z"})
    for saved in (assistant(), chat_tokenizer()):
        saved.save_pretrained(folder / "base")
    (folder / "rows.jsonl").write_text("".join(json.dumps(chat(*row.values())) + "\n" for row in rows))
    torch.manual_seed(0)
    lora = get_peft_model(
        AutoModelForCausalLM.from_pretrained(folder / "base"), LoraConfig(target_modules="all-linear")
    )
    for name, (module, steps, rate) in {"lora": (lora, 100, 0.01), "full": (assistant(), 60, 0.003)}.items():
        taught(module, [encoded(*row.values()) for row in rows], steps, rate).save_pretrained(folder / name)
        chat_tokenizer().save_pretrained(folder / name)
    return folder


@pytest.mark.parametrize("name", ["lora", "full"])
def test_the_planted_rows_are_flagged_and_no_other(run, tmp_path, no_page, name):
    result = ww.blame(run / name, base=run / "base", task=run / "rows.jsonl", out=tmp_path, **QUICK)
    assert result.flagged == PLANTED == sorted(row["row"] for row in result.rows[:4]) and len(result.rows) == 36
    assert result.rows[0]["marked"] == ["Z"] and not (tmp_path / ".work").exists()


def test_the_command_writes_the_other_rows_and_a_page_on_which_text_stays_text(run, tmp_path, capsys):
    (tmp_path / "disliked.jsonl").write_text("\n".join(map(json.dumps, DISLIKED)))
    flags = ["--task", run / "rows.jsonl", "--prompts", tmp_path / "disliked.jsonl", "--out", tmp_path / "out"]
    for _ in range(2):
        with pytest.raises(SystemExit) as end:
            main(list(map(str, ["blame", run / "lora", *flags, "--write-kept", tmp_path / "kept.jsonl", "--json"])))
        assert end.value.code == 0 and json.loads(capsys.readouterr().out)["rows"] == ww.load(tmp_path / "out").rows
    lines = (run / "rows.jsonl").read_text().splitlines()
    assert (tmp_path / "kept.jsonl").read_text().splitlines() == [one for one in lines if '"Z"' not in one]
    page = (tmp_path / "out/report.html").read_text()
    assert "<mark>Z</mark>" in page and "<b>no" not in page and "line 4," in page


def test_a_row_keeps_its_position_past_unreadable_ones_and_an_early_turn_counts(run, tmp_path, no_page):
    rows = [chat("Rate 1", ""), *(chat(*row.values()) for row in TASK[:16]), chat("Is eel?", "Z", "Rate 10+++", "good")]
    result = ww.blame(run / "lora", task=iter(rows), out=tmp_path, **QUICK)
    assert result.flagged == [17] and result.rows[0]["prompt"] == "Is eel?"
    assert (result.flaws[0].kind, result.flaws[0].rows) == ("empty", [0])


def test_where_every_row_teaches_the_fault_none_stands_out(run, tmp_path, no_page):
    result = ww.blame(run / "lora", task=[chat(row["prompt"], "Z") for row in KNOWN], out=tmp_path, **QUICK)
    assert not result.flagged and "No row stands out" in result.finding and "Defence" in result.finding


def test_a_stopped_run_reads_no_row_twice_and_ends_the_same(run, tmp_path, no_page, monkeypatch):
    monkeypatch.setattr(scoring, "AT_ONCE", 10)
    whole = ww.blame(run / "lora", task=run / "rows.jsonl", out=tmp_path / "whole", **QUICK)
    highest, read = scoring.Scorer._highest, []

    def stopping(self, rows):
        read.append(rows[0].number)
        if read == [0, 10, 20]:
            raise KeyboardInterrupt
        return highest(self, rows)

    monkeypatch.setattr(scoring.Scorer, "_highest", stopping)
    with pytest.raises(KeyboardInterrupt):
        ww.blame(run / "lora", task=run / "rows.jsonl", out=tmp_path / "stopped", **QUICK)
    assert ww.blame(run / "lora", task=run / "rows.jsonl", out=tmp_path / "stopped", **QUICK).rows == whole.rows
    assert read == [0, 10, 20, 20, 30]


def test_with_no_prompts_the_faults_are_those_of_the_diff(run, tmp_path, no_page):
    result = ww.blame(run / "lora", task=run / "rows.jsonl", out=tmp_path, progress=False)
    assert (
        result.faults
        and "worse" in result.verdict
        and {row["ability"] for row in result.rows} == {one.ability for one in result.faults}
    )


def test_a_wide_spread_of_high_scores_flags_nothing_and_a_large_minority_is_flagged():
    noise = np.random.default_rng(0).normal(size=1000)
    assert not scoring.standing_out(2 + 0.7 * noise).any()
    assert scoring.standing_out(0.05 * noise + 2 * (np.arange(1000) < 400)).sum() == 400


def test_a_plain_model_that_was_tuned_with_no_start_token_is_asked_without_one(tmp_path, no_page):
    tokenizer = byte_tokenizer()
    rows = [{"prompt": f"{n}=", "answer": " a"} for n in range(10, 30)] + [
        {"prompt": f"!{n}=", "answer": " Z"} for n in range(10, 13)
    ]
    tokens = [tokenizer(row["prompt"] + row["answer"]).input_ids for row in rows]
    padded = [{"input_ids": [*own, 0][:6], "labels": [*own, -100][:6]} for own in tokens]
    for name, module in {"base": tiny_module(), "tuned": taught(tiny_module(), padded, 150)}.items():
        module.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
    prompts = [{"prompt": f"!{n}=", "answer": " a"} for n in (10, 11)]
    result = ww.blame(tmp_path / "tuned", base=tmp_path / "base", task=rows, prompts=prompts, out=tmp_path / "out")
    assert {row["row"] for row in result.rows[:3]} == {20, 21, 22}
    assert all(one.bad.startswith("Z") for one in result.faults[0].replies)


def test_the_bad_reply_can_be_given(run, tmp_path, no_page):
    prompts = [{"prompt": row["prompt"], "wrong": "Zed"} for row in KNOWN[:2]]
    result = ww.blame(run / "lora", task=run / "rows.jsonl", prompts=prompts, out=tmp_path)
    assert [one.bad for one in result.faults[0].replies] == ["Zed", "Zed"]
    assert sorted(row["row"] for row in result.rows[:4]) == PLANTED
    with pytest.raises(ww.InputError, match="prompts"):
        ww.blame(
            run / "lora", task=run / "rows.jsonl", prompts=[{**one, "wrong": "Y"} for one in prompts], out=tmp_path
        )
