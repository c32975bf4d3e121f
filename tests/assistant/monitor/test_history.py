import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wirework as ww

STORED = Path(__file__).parents[2] / "stored" / "history"


def test_a_stored_history_of_format_1_opens():
    history = ww.load(STORED)
    assert [milestone.step for milestone in history.milestones] == [0, 1]
    assert [(event.kind, event.step) for event in history.events] == [("retention-fall", 1)]
    first, last = (milestone.probes["rows"] for milestone in history.milestones)
    assert (first.retention, len(last.losses), len(last.right)) == (pytest.approx(1), 12, 12)
    assert last.retention == pytest.approx(ww.compare(history.circuit_at(0), history.circuit_at(1)).spearman)
    assert json.loads(json.dumps(history.to_json(), allow_nan=False))["milestones"][1]["step"] == 1
    assert history.finding in repr(history)
    with pytest.raises(ww.InputError, match="The nearest is 1"):
        history.circuit_at(7)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


WHOLE = json.loads((STORED / "history.json").read_text())


@settings(max_examples=300)
@given(st.sampled_from(list(places(WHOLE))[1:]), st.sampled_from([None, "x", "", 7, [], {}, [1], float("nan")]))
def test_a_damaged_history_gives_a_result_or_a_clear_error(tmp_path_factory, path, value):
    folder = tmp_path_factory.getbasetemp() / "damaged-history"
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    inner = stored = json.loads(json.dumps(WHOLE))
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    (folder / "history.json").write_text(json.dumps(stored))
    try:
        history = ww.load(folder)
    except ww.InputError as error:
        assert "history.json" in str(error)
    else:
        assert history.to_json()["finding"] in repr(history)
