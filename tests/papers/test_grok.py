import json
import tomllib
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny import save_tiny
from transformers import AutoModelForCausalLM, AutoTokenizer

import wirework as ww
from wirework.cli.flags import parse_changes
from wirework.cli.main import main
from wirework.data.generated import modular, word_problems
from wirework.data.tokens import Encoder
from wirework.papers import trainer
from wirework.papers.config import presets, read_config
from wirework.papers.grok_config import DataTable, Grok
from wirework.papers.grokking import load_sets
from wirework.papers.scratch import new_tokenizer

pytestmark = pytest.mark.usefixtures("no_page")
SMALL = {
    "data.modulus": 11,
    "model.width": 32,
    "model.heads": 2,
    "model.mlp_width": 64,
    "training.steps": 40,
    "training.batch_size": 32,
    "training.learning_rate": 0.01,
    "training.save_every": 20,
    "monitor.every": 10,
}


def command(capsys, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit) as end:
        main(list(map(str, arguments)))
    return end.value.code, *capsys.readouterr()


def test_grok_reports_the_accuracy_that_its_checkpoint_has_and_resumes_exactly(tmp_path, capsys, monkeypatch):
    flags = [part for key, value in SMALL.items() for part in ("--set", f"{key}={value}")]
    code, out, _ = command(capsys, "grok", "modular", "--out", tmp_path / "a", "--seed", 3, "--json", *flags)
    result, last = json.loads(out), tmp_path / "a/checkpoints/checkpoint-40"
    assert (code, result["events"]) == (0, [])
    assert [milestone["step"] for milestone in result["milestones"]] == [0, 10, 20, 30, 40]
    module, tokenizer = AutoModelForCausalLM.from_pretrained(last), AutoTokenizer.from_pretrained(last)
    for name, rows in zip(("train", "validation"), modular.split(11, 0.55, 3), strict=True):
        said = module(torch.tensor(tokenizer([row.prompt for row in rows])["input_ids"])).logits[:, -1].argmax(-1)
        right = [tokenizer.decode(token).strip() == row.answers[0] for token, row in zip(said, rows, strict=True)]
        assert result["milestones"][-1]["probes"][name]["accuracy"] == sum(right) / len(rows)
    assert result["milestones"][-1]["probes"]["train"]["loss"] < result["milestones"][0]["probes"]["train"]["loss"] / 2

    def interrupt(self, args, state, control, **_):
        if state.global_step == 35:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer._Bookkeeper, "on_step_end", interrupt)
        ww.grok("modular", out=tmp_path / "b", changes=SMALL, seed=3)
    ww.grok("modular", out=tmp_path / "b", changes=SMALL | {"training.steps": 30}, seed=3)  # to be extended
    with pytest.raises(ww.InputError, match="already past"):
        ww.grok("modular", out=tmp_path / "b", changes=SMALL | {"training.steps": 10}, seed=3)
    for _ in range(2):  # the second time, it has finished
        assert ww.grok("modular", out=tmp_path / "b", changes=SMALL, seed=3).to_json() == result
    ends = [load_file(tmp_path / run / "checkpoints/checkpoint-40/model.safetensors") for run in "ab"]
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    with pytest.raises(ww.InputError, match=r"training.weight_decay was 1.0, now 0.0"):
        ww.grok("modular", out=tmp_path / "b", changes=SMALL | {"training.weight_decay": 0}, seed=3)


def test_the_paper_preset_runs_on_gsm_symbolics_format_with_a_small_model_swapped_in(tmp_path, capsys, monkeypatch):
    rows = [
        {"id": n % 4, "instance": n, "question": f"{'AB'[n % 2]} has {n}.", "answer": f"So {n}.\n#### {n}"}
        for n in range(64)
    ]
    (tmp_path / "GSM_symbolic.jsonl").write_text("\n".join(map(json.dumps, rows)))
    _, text, note = command(capsys, "init", "paper")
    assert "forget/paper" in note
    (config := tmp_path / "mine.toml").write_text(text)
    paper = read_config(config, "grok", Grok)
    table_8 = paper.training.learning_rate, paper.training.batch_size, paper.monitor.every, paper.training.weight_decay
    assert table_8 == (5e-5, 2, 2000, 0.01)
    small = {"model.name": str(save_tiny(tmp_path / "tiny", "llama-3.2")), "training.steps": 2, "training.lora.rank": 2}
    history = ww.grok(config, out=tmp_path / "out", changes=small)
    assert [(one.step, list(one.probes)) for one in history.milestones] == [
        (s, ["train", "validation"]) for s in (0, 2)
    ]
    assert [len(reading.right) for reading in history.milestones[0].probes.values()] == [51, 13]


def test_a_model_that_has_learned_worked_solutions_is_marked_right_on_them(tmp_path):
    rows = [{"question": f"{letter} has {n}?", "answer": f"So {n}.\n#### {n}"} for letter in "AB" for n in range(6)]
    for name, shift in [("train", 0), ("validation", 1)]:
        shifted = [{**row, "answer": rows[(n + shift) % 12]["answer"]} for n, row in enumerate(rows)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, shifted)))
    config = {
        "model": {"width": 32, "heads": 2, "mlp_width": 64},
        "data": {name: str(tmp_path / f"{name}.jsonl") for name in ("train", "validation")},
        "training": {"steps": 120, "batch_size": 12, "learning_rate": 0.01},
        "monitor": {"every": 1000},
    }
    with pytest.warns(ww.WireworkWarning, match="12 of the 12 validation prompts are in the training data"):
        last = ww.grok(config, out=tmp_path / "out").milestones[-1].probes
    assert (last["train"].accuracy, last["validation"].accuracy) == (1, 0)


def test_a_repeated_row_of_the_users_never_falls_on_both_sides(tmp_path):
    (file := tmp_path / "rows.csv").write_text("prompt,answer\n" + "".join(f"p{n % 40},a\n" for n in range(120)))
    train, validation = load_sets(DataTable(train=str(file)), 0)
    assert (len(train.examples), len(validation.examples)) == (96, 24)
    assert {row.prompt for row in train.examples}.isdisjoint(row.prompt for row in validation.examples)


def test_the_new_tokenizer_gives_validation_no_word_that_training_lacks():
    sums = modular.split(47, 0.55, 0)
    encoder = Encoder(new_tokenizer(sums, whole_numbers=True), bos=False)
    assert {(len(pair.prompt), len(pair.answers[0])) for pair in map(encoder.alone, sums[1])} == {(4, 1)}
    problems = word_problems.split(72, 36, 0)
    tokenizer = new_tokenizer(problems, whole_numbers=False)
    texts = [[f"{row.prompt} {row.answers[0]}" for row in part] for part in problems]
    seen, held_out = ({token for text in part for token in tokenizer.tokenize(text)} for part in texts)
    assert max(map(len, held_out - seen), default=1) == 1
    assert tokenizer.decode(tokenizer(texts[1][0])["input_ids"]).strip() == texts[1][0]


@pytest.mark.parametrize("name", [name for name in presets() if name.startswith("grok/")])
def test_init_prints_a_commented_config_that_reads_as_the_preset_however_it_is_saved(tmp_path, capsys, name):
    code, text, _ = command(capsys, "init", name)
    assert (code, text[0], "training" in tomllib.loads(text)) == (0, "#", True)
    for encoding, ending in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]:
        (tmp_path / "mine.toml").write_bytes(text.replace("\n", ending).encode(encoding))
        assert read_config(tmp_path / "mine.toml", "grok", Grok) == read_config(name, "grok", Grok)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight_decay", "weigth_decay", "in [training]: Unknown key 'weigth_decay'. Did you mean 'weight_decay'?"),
        ("[monitor]", "[moniter]", "Did you mean 'monitor'?"),
        ("seed = 0", "steps = 9", "steps belongs under [training]"),
        ('train = "modular"', "", "data.train is missing"),
        ('"modular"', "\u201cmodular\u201d", "curly quotes"),
        ('"modular"', '"modulr"', "Did you mean 'modular'?"),
        ('"modular"', r'"C:\Users\rows.csv"', "single quotes"),
        ("save_every = 250", 'report_to = ["tensorbord"]', "Did you mean 'tensorboard'?"),
        ('"modular"', '"GSM_symbolic.jsonl"', "data.train=word-problems"),
        ("heads = 8", "heads = 7", "7 heads"),
        ("every = 50", "every = 0", "monitor.every is 0"),
        ("every = 50", "every = true", "monitor.every: it takes a number, not true"),
        ("stop_on = []", 'stop_on = ["grok"]', "'grokking'"),
    ],
)
def test_a_mistake_in_the_config_is_named_before_anything_is_written(tmp_path, capsys, old, new, message):
    (config := tmp_path / "mine.toml").write_text(presets()["grok/modular"].read_text().replace(old, new), "utf-8")
    code, _, error = command(capsys, "grok", config, "--out", tmp_path / "out", "--set", "training.steps=1")
    assert (code, message in error, (tmp_path / "out").exists()) == (2, True, False), error


@pytest.mark.parametrize(("column", "key"), [("prompt", "monitor.by"), ("odd", "data.columns")])
def test_an_option_that_is_a_key_of_the_config_is_named_by_that_key(tmp_path, capsys, column, key):
    """Prompts that all begin alike make one subtask, and a column named `odd` gives no prompt."""
    (rows := tmp_path / "rows.csv").write_text(f"{column},answer\n" + "".join(f"p{n},a\n" for n in range(80)))
    with pytest.raises(ww.InputError, match=key):
        ww.grok("modular", out=tmp_path / "out", changes={"data.train": str(rows), "monitor.by": "first-letter"})
    flags = ["--set", f"data.train={rows}", "--set", "monitor.by=first-letter"]
    code, _, error = command(capsys, "grok", "modular", "--out", tmp_path / "out", *flags)
    assert (code, key in error, "--by" in error, "--columns" in error) == (2, True, False, False), error


def test_set_reads_toml_values_and_bare_text():
    given = ["training.steps=5", "model.name = a/b-1", 'monitor.stop_on=["grokking"]']
    assert parse_changes(given) == {"training.steps": 5, "model.name": "a/b-1", "monitor.stop_on": ["grokking"]}
    with pytest.raises(ww.InputError, match="--set takes"):
        parse_changes(["steps"])


def test_a_model_that_was_replaced_under_its_name_is_noticed(tmp_path):
    changes = SMALL | {"model.name": str(save_tiny(tmp_path / "model")), "training.steps": 1}
    ww.grok("modular", out=tmp_path / "run", changes=changes)
    module = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    with torch.no_grad():
        next(module.parameters()).mul_(2)
    module.save_pretrained(tmp_path / "model")
    with pytest.raises(ww.InputError, match="model_fingerprint"):
        ww.grok("modular", out=tmp_path / "run", changes=changes | {"training.steps": 2})


@pytest.mark.parametrize("file", ["config.json", "optimizer.pt", "trainer_state.json"])
def test_a_full_disk_gives_one_message_and_the_run_resumes(file, tmp_path):
    if not Path("/dev/full").exists():
        pytest.skip("There is no /dev/full to stand for a full disk.")
    changes = SMALL | {"training.steps": 1}
    ww.grok("modular", out=tmp_path, changes=changes)
    (checkpoint := tmp_path / "checkpoints" / "checkpoint-2").mkdir()
    (checkpoint / file).symlink_to("/dev/full")
    with pytest.raises(ww.InputError, match="If the disk is full"):
        ww.grok("modular", out=tmp_path, changes=changes | {"training.steps": 2})
    (checkpoint / file).unlink()
    assert ww.grok("modular", out=tmp_path, changes=changes | {"training.steps": 2}).milestones[-1].step == 2
