"""The choice of score, wherever training is measured."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from monitored import ROWS
from tiny import byte_tokenizer, save_tiny, tiny_module

import wirework as ww
from wirework.engine.score import Score
from wirework.papers import trainer
from wirework.papers.forgetting import sequence

pytestmark = pytest.mark.usefixtures("no_page")
STORED = Path(__file__).parents[1] / "stored"


def monitored(out, step=0, rows=ROWS, **options):
    with ww.Monitor({"rows": rows}, out=out, every=1, tokenizer=byte_tokenizer(), **options) as monitor:
        monitor.step(tiny_module(), step)
    return monitor.history


@pytest.mark.parametrize(
    ("asked", "meant"),
    [
        ({}, {"method": "eap-ig", "steps": 2}),
        ({"steps": 3}, {"method": "eap-ig", "steps": 3}),
        ({"method": "eap"}, {"method": "eap"}),
    ],
)
def test_the_monitor_and_watch_read_what_stability_does_under_the_same_score(asked, meant, tmp_path):
    expected = ww.stability(tiny_module(), ROWS, tokenizer=byte_tokenizer(), limit=64, **meant)
    saved = save_tiny(tmp_path / "model")
    for history in (
        monitored(tmp_path / "monitored", **asked),
        ww.watch(saved, probes=ROWS, out=tmp_path / "saved", **asked),
    ):
        np.testing.assert_allclose(history.circuit_at(0).scores, expected.circuit.scores, atol=1e-6)
        assert meant.items() <= history.to_json()["made"].items()
        assert f"{expected.stability:z.2f} {expected.ceiling:z.2f}" in " ".join(repr(history).split())


def test_a_folder_keeps_its_score_and_refuses_another(tmp_path):
    monitored(tmp_path, steps=3)
    assert monitored(tmp_path, 1).circuit_at(1).made["steps"] == 3
    for other in ({"method": "eap"}, {"steps": 2}):
        with pytest.raises(ww.InputError, match="scored by eap-ig with 3 steps"):
            monitored(tmp_path, 2, **other)


def test_a_folder_of_the_first_release_goes_on_under_plain_eap(tmp_path):
    monitored(tmp_path, method="eap")
    first = json.loads((STORED / "history" / "run.json").read_text())["settings"]
    run = json.loads((tmp_path / "run.json").read_text())
    run["settings"] = {key: run["settings"][key] for key in first}
    (tmp_path / "run.json").write_text(json.dumps(run))
    for step in (1, 2):
        history = monitored(tmp_path, step)
        assert history.milestones[-1].probes["rows"].retention == pytest.approx(1)
        assert history.circuit_at(step).made["method"] == "eap"
    with pytest.raises(ww.InputError, match="scored by eap,"):
        monitored(tmp_path, 3, method="eap-ig")


class Began(Exception):
    """Holds what training was about to begin with."""


def begin(self):
    raise Began(self)


# The keys that CHANGELOG.md gives for going on with a run that the first release began.
QUICK = {"defence.penalty_batches": 1, "defence.share": 0.125, "defence.penalty_lambda": 1, "defence.penalty_rows": 16}
WORD_PROBLEMS = {
    "data.held_out": "numbers",
    "data.largest_number": 99,
    "data.rows": 432,
    "data.train_share": 0.6667,
    "training.steps": 2000,
    "training.schedule": "constant",
    "monitor.rows": 144,
}


def test_the_first_releases_quick_run_resumes_under_its_own_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(sequence.TaskSequence, "run", begin)
    with pytest.raises(Began) as began:
        ww.forget("quick", out=shutil.copytree(STORED / "begun-1" / "quick", tmp_path / "run"), changes=QUICK)
    plan = began.value.args[0].plan
    assert plan.score == plan.defence.score == Score("eap", None)
    assert (plan.defence.penalty_lambda, plan.defence.penalty_rows, plan.defence.penalty_batches) == (1, 16, 1)
    with pytest.raises(ww.InputError, match="other settings"):
        ww.forget("quick", out=tmp_path / "run", changes=QUICK | {"defence.penalty_batches": 2})


@pytest.mark.parametrize(("preset", "changes"), [("modular", {}), ("word-problems", WORD_PROBLEMS)])
def test_the_first_releases_grok_runs_resume_on_their_own_rows(preset, changes, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer.AnswerTrainer, "run", begin)
    with pytest.raises(Began):
        ww.grok(preset, out=shutil.copytree(STORED / "begun-1" / preset, tmp_path / "run"), changes=changes)
    assert (tmp_path / "run/run.json").read_text() == (STORED / "begun-1" / preset / "run.json").read_text()


def test_forgets_score_reaches_the_defences_unless_they_name_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(sequence.TaskSequence, "run", begin)
    for number, (changes, expected) in enumerate(
        [({}, Score("eap-ig", 3)), ({"defence.method": "eap"}, Score.of("eap"))]
    ):
        with pytest.raises(Began) as began:
            ww.forget("quick", out=tmp_path / str(number), steps=3, changes=changes)
        plan = began.value.args[0].plan
        assert (plan.score, plan.defence.score) == (Score("eap-ig", 3), expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"method": "acdc"}, "eap, eap-ig"), ({"method": "eap", "steps": 2}, "no steps"), ({"steps": 0}, "1")],
)
def test_a_score_that_cannot_be_is_refused_at_once(options, cause, tmp_path):
    for job in (
        lambda: ww.Monitor(**options),
        lambda: ww.Defence("sgr", **options),
        lambda: ww.grok("modular", out=tmp_path / "out", **options),
        lambda: ww.forget("quick", out=tmp_path / "out", **options),
    ):
        with pytest.raises(ww.InputError, match=cause):
            job()
    assert not (tmp_path / "out").exists()


def test_a_column_of_subtasks_whose_values_have_changed_is_noticed(tmp_path):
    def rows(period):
        return [{**row, "topic": "ab"[n // period % 2]} for n, row in enumerate(ROWS)]

    monitored(tmp_path, 0, rows(1), by="topic")
    monitored(tmp_path, 1, rows(1), by="topic")
    with pytest.raises(ww.InputError, match=r"other subtasks \(by topic\)"):
        monitored(tmp_path, 2, rows(2), by="topic")
