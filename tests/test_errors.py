import pytest

import wirework as ww
from wirework.data.load import load_task

RED = "\x1b[31m"


def test_a_refusal_spells_out_an_escape_code_in_a_file_s_name_or_its_header(tmp_path):
    (file := tmp_path / f"rows{RED}.csv").write_text(f"left{RED},right\n1,2\n")
    with pytest.raises(ww.InputError) as refusal:
        load_task(file)
    assert RED not in str(refusal.value) and str(refusal.value).count(r"\x1b[31m") == 2


def test_a_warning_spells_out_an_escape_code_and_the_stored_note_keeps_it():
    with pytest.warns(ww.WireworkWarning) as shown:
        task = load_task([{"prompt": "a", "answer": "b", f"list{RED}": [1]}])
    assert r"list\x1b[31m" in str(shown[0].message) and RED not in str(shown[0].message)
    assert RED in task.notes[0]
