"""The monitor with no circuit among its readings, on a model that is read without its anatomy."""

from dataclasses import replace

import pytest
import torch
from monitored import ROWS, unknown_module
from tiny import byte_tokenizer

import wirework as ww
from wirework.assistant.monitor.recorder import Recorder
from wirework.engine.metrics import METRICS
from wirework.inputs.options import Options
from wirework.model.load import load_language_model
from wirework.runtime.run_folder import RunFolder
from wirework.tracking.probes import make_probe
from wirework.tracking.readings import LossReading
from wirework.tracking.tracker import Tracker


@pytest.fixture
def model():
    return load_language_model(unknown_module(), byte_tokenizer())


@pytest.fixture
def probe(model):
    options = Options(tokenizer=model.tokenizer, needs_anatomy=False)
    return make_probe(model.module, ROWS, METRICS["nll"], options)


def recorder_of(probe, folder):
    return Recorder(Tracker({"rows": probe}, [LossReading()], folder), RunFolder(folder, "monitor"))


def plain_losses(module, pairs):
    losses = []
    for pair in pairs:
        labels = torch.tensor([[-100] * len(pair.prompt) + list(pair.answers[0])])
        losses.append(module(torch.tensor([pair.prompt + pair.answers[0]]), labels=labels).loss.item())
    return losses


def test_loss_alone_is_recorded_printed_and_reloaded_and_shows_a_probe_getting_worse(model, probe, tmp_path):
    with recorder_of(probe, tmp_path) as recorder:
        expected = [plain_losses(model.module, probe.pairs)]
        recorder.measure(model, 0)
        model.module.model.decoder.final_layer_norm.weight.data *= 10
        expected.append(plain_losses(model.module, probe.pairs))
        with pytest.warns(ww.WireworkWarning, match="The model is forgetting rows: loss"):
            recorder.measure(model, 5)
    history = ww.load(tmp_path)
    assert history.to_json() == recorder.history.to_json()
    for milestone, losses in zip(history.milestones, expected, strict=True):
        assert milestone.probes["rows"].losses == pytest.approx(losses, rel=1e-4)
    assert history.finding.startswith("It got worse at rows (loss")
    assert [event.kind for event in history.events] == ["forgetting"]
    assert "It got worse at rows" in ww.report(history, out=tmp_path / "page.html").read_text()
    assert list(ww.figures(history)) == ["losses"]
    for shown in (repr(history), history._repr_html_()):
        assert "0 to 5" in shown
        assert not any(word in shown for word in ("Edges are scored", "stability", "retention"))
    with pytest.raises(ww.InputError, match="measured no circuits"):
        history.circuit_at(5)


def test_a_run_with_no_circuits_resumes_on_the_same_tokens_and_is_set_aside_if_it_starts_over(model, probe, tmp_path):
    for step in (0, 1):
        with recorder_of(probe, tmp_path) as recorder:
            recorder.measure(model, step)
    retokenised = replace(probe, settings={**probe.settings, "token_fingerprint": "another"})
    with pytest.raises(ww.InputError, match="come to other tokens"), recorder_of(retokenised, tmp_path):
        pass
    with recorder_of(probe, tmp_path) as recorder:
        recorder.rewind(0)
    assert [milestone.step for milestone in ww.load(tmp_path / "earlier" / "1").milestones] == [0, 1]
    assert not ww.load(tmp_path).milestones


def test_a_loss_that_is_not_finite_is_recorded_as_missing(model, probe, tmp_path):
    with recorder_of(probe, tmp_path) as recorder:
        recorder.measure(model, 0)
        model.module.model.decoder.final_layer_norm.weight.data.fill_(float("nan"))
        recorder.measure(model, 1)
    assert ww.load(tmp_path).finding.startswith("From step 1 on, the model could not be measured")
