"""An option is declared once, and is named as the user would type it."""

from pathlib import Path

import pytest
import typer

import wirework as ww
from wirework.cli.flags import as_flag
from wirework.cli.main import app
from wirework.discovery.settings import MethodSettings
from wirework.inputs.declared import CommonOptions


def refusal_of(call):
    with pytest.raises(ww.InputError) as refusal:
        call()
    return str(refusal.value)


def assert_differs_only_in_spelling(result, message, keyword, flag):
    assert keyword in message
    assert (result.code, result.err.splitlines()[-1]) == (2, f"error: {message.replace(keyword, flag)}")


def test_a_list_of_heads_with_no_model_asks_for_a_keyword_in_python_and_a_flag_in_a_command(command):
    Path("heads.txt").write_text("0.1 1.0")
    result = command("export", "heads.txt", "--to", "csv", "--out", "a.csv")
    message = refusal_of(lambda: ww.export("heads.txt", "csv", "a.csv"))
    assert_differs_only_in_spelling(result, message, "`model`", "--model")


def test_a_row_that_is_too_long_names_a_keyword_in_python_and_a_flag_in_a_command(command, tiny_folder):
    result = command("preview", tiny_folder, "ioi", "--limit", 4, "--max-tokens", 8)
    message = refusal_of(lambda: ww.preview(tiny_folder, "ioi", limit=4, max_tokens=8))
    assert_differs_only_in_spelling(result, message, "`max_tokens`", "--max-tokens")


def test_advice_on_columns_is_a_dict_in_python_and_pairs_in_a_command(command, tiny_folder):
    Path("rows.jsonl").write_text('{"q": "a", "r": "b"}')
    result = command("preview", tiny_folder, "rows.jsonl")
    message = refusal_of(lambda: ww.preview(tiny_folder, "rows.jsonl"))
    keyword = 'columns={"prompt": "NAME", "answer": "NAME"}'
    assert_differs_only_in_spelling(result, message, keyword, "--columns prompt=NAME,answer=NAME")


def test_a_switch_is_spelt_without_a_value():
    assert (as_flag("keep_wrong", True), as_flag("bos", False)) == ("--keep-wrong", "--no-bos")


def test_the_flags_of_find_follow_from_the_declared_settings():
    parameters = typer.main.get_command(app).commands["find"].params
    flags = {flag for parameter in parameters for flag in parameter.opts + parameter.secondary_opts}
    declared = {*MethodSettings.__annotations__, *CommonOptions.__annotations__} - {"progress", "distributed"}
    own = {"model", "data", "--out", "--method", "--metric", "--held-out", "--trim", "--json", "--no-bos", "--no-chat"}
    assert flags == own | {f"--{name.replace('_', '-')}" for name in declared}


def test_a_switch_given_as_text_is_refused_rather_than_taken_as_true(tiny_folder):
    with pytest.raises(ww.InputError, match="bos must be True or False"):
        ww.find(tiny_folder, "ioi", bos="false")


def test_a_warning_points_at_the_callers_own_line(tiny_folder):
    with pytest.warns(ww.WireworkWarning, match="`distributed` is ignored by attribute") as caught:
        ww.attribute(tiny_folder, "ioi", limit=4, distributed=True)
    assert {warning.filename for warning in caught if warning.category is ww.WireworkWarning} == {__file__}
