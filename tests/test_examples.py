import ast
import json
import runpy
import sys
from pathlib import Path

import pytest
from tiny_assistant import assistant, chat_tokenizer

FOLDER = Path(__file__).parents[1] / "examples"
EXAMPLES = sorted(FOLDER.glob("*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_an_example_runs_on_a_tiny_model_and_leaves_a_result(script, tiny_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script), str(tiny_folder), str(tmp_path / "out")])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.strip()
    assert list((tmp_path / "out").rglob("*.html"))


def run_notebook(name, **settings):
    """Run every cell, with these settings in place of the first one's. Return what a notebook would show."""
    cells = json.loads((FOLDER / f"{name}.ipynb").read_text())["cells"]
    first, *others = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names, shown = {}, []
    exec(first, names)
    assert settings.keys() <= names.keys()
    names |= settings
    for source in others:
        *statements, last = ast.parse(source).body
        exec(ast.unparse(statements if isinstance(last, ast.Expr) else [*statements, last]), names)
        if isinstance(last, ast.Expr):
            shown.append(eval(ast.unparse(last), names))
    return shown


def test_the_notebook_finds_and_explains_a_circuit(tiny_folder, tmp_path):
    shown = run_notebook("explain_a_circuit", MODEL=str(tiny_folder), OUT=tmp_path, ROWS=16, STEPS=2, EDGES=30)
    assert "30 of 110 edges" in shown[0]._repr_html_() and "30 edges fail on" in shown[3]._repr_html_()


def test_the_notebook_repairs_a_fine_tune(tmp_path, monkeypatch, no_page):
    monkeypatch.setattr("wirework.assistant.repair.distilling.STEPS", 1)
    monkeypatch.setattr("wirework.assistant.suite.LOOKS", (4,))
    tokenizer = chat_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    for saved in (assistant(), tokenizer):
        saved.save_pretrained(tmp_path / "base")
    *_, watched, mended = run_notebook("repair_a_fine_tune", MODEL=str(tmp_path / "base"), OUT=tmp_path, RATE=0.02)
    assert not watched.passed and mended.trials
