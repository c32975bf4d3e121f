"""What each released format looked like. These files never change; a new format adds its own."""

import gzip
import json
from pathlib import Path

import pytest

import wirework as ww

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize(
    ("name", "strongest", "score"),
    [("circuit-1.circuit", "m1->logits", 0.147066), ("circuit-1-gated.circuit", "m0.h0->m1", 0.032415)],
)
def test_a_circuit_of_format_1_opens_whole(name, strongest, score):
    circuit = ww.load(STORED / name)
    assert (len(circuit), circuit.made["rows"], len(circuit.extras["seen"])) == (5, 8, 8)
    assert circuit.edges(1)[0][::3] == (strongest, pytest.approx(score, abs=1e-6))


def test_runs_of_format_1_open_whole_and_make_a_page(tmp_path):
    stability, evaluation = ww.load(STORED / "stability-1"), ww.load(STORED / "evaluate-1")
    assert (stability.stability, list(stability.circuits)) == (pytest.approx(0.144107, abs=1e-6), ["half 1", "half 2"])
    assert (evaluation.cpr, len(evaluation.circuit), len(evaluation.exact)) == (pytest.approx(5.449359), 5, 1)
    assert "agree at 0.14" in ww.report(stability, evaluation, out=tmp_path / "page.html").read_text()


def test_a_repair_of_format_1_opens_whole_and_makes_a_page(tmp_path):
    repair = ww.load(STORED / "repair-1")
    assert (repair.written, len(repair.snapshots), len(repair.task)) == (True, 3, 3)
    assert repair.undone == pytest.approx(0.9927, abs=1e-4) and repair.chosen in repair.trials
    assert repair.location.total.damage == pytest.approx(repair.location.whole.damage, rel=0.03)
    assert "Where the damage is" in ww.report(repair, out=tmp_path / "page.html").read_text()


def test_an_explanation_of_format_1_opens_whole_and_makes_a_page(tmp_path):
    explained = ww.load(STORED / "explain-1")
    assert (explained.rows, len(explained.nodes), len(explained.circuit)) == (4, 2, 6)
    assert explained.circuit.errors.shape == (110,) and len(explained.logit_parts) == 12
    assert "What the main nodes do" in ww.report(explained, out=tmp_path / "page.html").read_text()


PRINTED = json.loads(gzip.decompress((STORED / "4fd7014/printed.json.gz").read_bytes()))
"""What that release's `--json` gave for each of the results beside it."""
FILES = {"find": "found.circuit", "vector": "words.vector"}


def figures(value, path=()):
    """Yield every number and truth value, with where it stands."""
    if isinstance(value, dict | list | tuple):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from figures(value[key], (*path, key))
    elif isinstance(value, int | float):
        yield path, value


@pytest.mark.parametrize("name", PRINTED)
def test_what_4fd7014_stored_opens_with_every_figure_that_it_printed(name, tmp_path):
    result = ww.load(STORED / "4fd7014" / FILES.get(name, name))
    printed, now = (dict(figures(own)) for own in (PRINTED[name], result.to_json()))
    # Which checkpoint to keep depends on those on disk. The replies' `loss` and `accuracy` repeated other figures.
    made_up = {("worse", 0, side, key) for side in ("before", "after") for key in ("loss", "accuracy")}
    wanted = {path: value for path, value in printed.items() if path[0] != "keep" and path not in made_up}
    assert len(wanted) > 10 and {path: now.get(path) for path in wanted} == pytest.approx(wanted, rel=1e-6)
    assert ww.report(result, out=tmp_path / "page.html").stat().st_size


def test_a_history_of_format_3_opens_whole_and_makes_a_page(tmp_path):
    history = ww.load(STORED / "history-3")
    assert [history.abilities[name].verdict for name in ("yours", "task")] == ["worse", "better"]
    assert [len(one.replies) for one in history.milestones] == [24, 24] and not history.passed
    assert "got worse at your prompts" in ww.report(history, out=tmp_path / "page.html").read_text()


def test_a_repair_of_format_2_opens_whole_and_makes_a_page(tmp_path):
    repair = ww.load(STORED / "repair-2")
    assert [repair.abilities["yours"][when]["verdict"] for when in ("before", "after")] == ["worse", "same"]
    assert repair.passed and repair.undone == pytest.approx(0.99857, abs=1e-5) and repair.chosen in repair.trials
    assert "The repair passes" in ww.report(repair, out=tmp_path / "page.html").read_text()


def test_a_blame_of_format_1_opens_whole_and_makes_a_page(tmp_path):
    blame = ww.load(STORED / "blame-1")
    assert (blame.flagged, len(blame.rows), len(blame.faults[0].replies)) == ([3, 11, 20, 29], 36, 4)
    assert "<mark>Z</mark>" in ww.report(blame, out=tmp_path / "page.html").read_text()
