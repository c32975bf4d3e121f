import csv
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from tiny import save_tiny

from wirework.cli.main import COMMANDS

GOOD = "prompt,answer\n" + "".join(f"{'ab'[n % 2]} row {n},{n}\n" for n in range(16))


def test_the_main_job_from_rows_to_a_page(command, tiny_folder):
    Path("rows.csv").write_text(GOOD)
    found = command("find", tiny_folder, "rows.csv", "--out", "a.circuit", "--edges", 7, "--limit", 12, "--json").json
    assert (found["rows"], found["edges"]) == (12, 7)
    measured = command("stability", tiny_folder, "rows.csv", "--out", "run", "--json").json
    assert measured["interval"][0] <= measured["stability"] <= measured["interval"][1]
    assert measured["subtasks"] == {"a": 8, "b": 8}
    assert {"ceiling", "p_value"} < measured.keys()
    assert f"agree at {measured['stability']:.2f}" in Path("run/report.html").read_text()
    assert command("compare", "a.circuit", "a.circuit", "--json").json["spearman"] == pytest.approx(1)
    assert command("compare", "a.circuit", "run", "--json").json["spearman"] < 1
    assert {"cpr", "cmd"} < command("evaluate", "a.circuit", "rows.csv", "--exact", 2, "--json").json.keys()
    assert command("export", "a.circuit", "--to", "csv", "--out", "a.csv").code == 0
    assert len(Path("a.csv").read_text().splitlines()) == 8
    assert command("report", "a.circuit", "run", "--json").json == {"out": "report.html"}
    assert command("check", tiny_folder, "--json").json["passed"]
    assert sorted(file.name for file in Path().iterdir()) == ["a.circuit", "a.csv", "report.html", "rows.csv", "run"]


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: pytest.fail("loaded"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("rows.csv", "", "empty"),
        ("rows.csv", "prompt,topic\na,b\n", "answer"),
        ("rows.jsonl", '{"prompt": "a", "answer": "b"}\n{"prompt": \n', "line 2"),
        ("rows.csv", GOOD + "a last row,\n", "18"),
        ("rows.csv", GOOD.replace("b row", "a row"), "one subtask"),
    ],
)
def test_bad_rows_exit_2_with_the_cause_before_the_model_loads(command, tiny_folder, no_weights, name, content, cause):
    Path(name).write_text(content)
    result = command("stability", tiny_folder, name, "--out", "run", "--json")
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert cause in result.err
    assert not Path("run").exists()


def test_a_misspelt_model_exits_2(command, tiny_folder):
    result = command("find", f"{tiny_folder}x", "ioi", "--out", "a.circuit")
    assert result.code == 2
    assert f"{tiny_folder}x" in result.err


def test_a_cut_off_circuit_exits_2(command):
    Path("a.circuit").write_bytes((Path(__file__).parents[1] / "stored" / "circuit-1.circuit").read_bytes()[:-9])
    result = command("export", "a.circuit", "--to", "csv", "--out", "a.csv")
    assert result.code == 2
    assert "a.circuit is cut off" in result.err


def test_preview_shows_tokens_groups_and_cost_without_loading_weights(command, tiny_folder, no_weights):
    Path("rows.csv").write_text("prompt,counterfactual,answer\n" + "abc(,axc(,d\nbbc(,bc(,ef\n" * 6)
    shown = command("preview", tiny_folder, "rows.csv", "--json").json
    first = shown["examples"][0]
    assert (first["shared"], first["prompt"], first["counterfactual"]) == (["<s>", "a"], [*"bc("], [*"xc("])
    assert shown["examples"][1]["answers"] == [["e", "f"]]
    assert (shown["rows"], shown["subtasks"], shown["cost"]["edges"]) == (12, {"a": 6, "b": 6}, 110)
    assert "|b|c|(|" in command("preview", tiny_folder, "rows.csv").out
    Path("rows.csv").write_text(GOOD.replace("b row", "a row"))
    assert "stability would stop" in command("preview", tiny_folder, "rows.csv").err


def test_users_text_stays_text_in_the_terminal_the_page_and_exports(command, tiny_folder):
    labels = ["\x1b[31m[bold]red", "=1+1<script>{{ 7 * 7 }}"]
    with Path("\x1b[2J.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["prompt", "answer", "topic"], *([f"\x1b[{n}m", "a", labels[n % 2]] for n in range(16))]
        )
    for name, more in (("preview", []), ("stability", ["--out", "run"])):
        result = command(name, tiny_folder, "\x1b[2J.csv", "--by", "topic", *more)
        assert "\x1b" not in result.out + result.err
        assert r"\x1b[31m[bold]red" in result.out
    page = Path("run/report.html").read_text()
    assert "=1+1&lt;script&gt;{{ 7 * 7 }}" in page
    assert "1<script>" not in page
    command("export", "run/subtasks/1.circuit", "--to", "csv", "--out", "a.csv")
    assert "=1+1" not in Path("a.csv").read_text()


def test_a_family_can_be_described_in_a_file(command, tmp_path):
    save_tiny(tmp_path / "model", "llama")
    for offset, code in ((0, 0), (1, 1)):
        Path("family.toml").write_text(f'qkv = ["q_proj", "k_proj", "v_proj"]\ngain_offset = {offset}')
        assert command("check", "model", "--family", "family.toml").code == code


def test_help_lists_every_command_and_no_help_imports_torch():
    script = """
import contextlib, sys
from wirework.cli.main import COMMANDS, main

for arguments in [[], *([name] for name in COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main([*arguments, "--help"])
assert not {"torch", "transformers", "matplotlib"} & sys.modules.keys()
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(f"  {name} " in shown and f"Usage: wirework {name} " in shown for name in COMMANDS)


def test_an_output_never_replaces_an_input_or_another_kind_of_file(command, tiny_folder):
    Path("rows.csv").write_text(GOOD)
    for _ in range(2):  # a file may replace one of its own kind
        assert command("find", tiny_folder, "rows.csv", "--out", "a.circuit").code == 0
        assert command("report", "a.circuit").code == 0
        for to in ("eap-json", "eap-pt", "csv", "dot"):
            assert command("export", "a.circuit", "--to", to, "--edges", 3, "--out", to).code == 0
    before = {file: file.read_bytes() for file in Path().iterdir()}
    for arguments in (
        ["find", tiny_folder, "rows.csv", "--out", "rows.csv"],
        ["find", tiny_folder, "rows.csv", "--out", "b.json"],
        ["vector", tiny_folder, "rows.csv", "--out", "a.circuit"],
        ["export", "a.circuit", "--to", "csv", "--out", "a.circuit"],
        ["report", "a.circuit", "--out", "./a.circuit"],
        ["export", "a.circuit", "--to", "csv", "--out", "rows.csv"],
        ["report", "a.circuit", "--out", "rows.csv"],
    ):
        result = command(*arguments)
        assert result.code == 2
        assert Path(arguments[-1]).name in result.err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
