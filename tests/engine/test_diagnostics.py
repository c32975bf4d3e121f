import warnings

import pytest
import torch
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.errors import WireworkWarning

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}
ROWS = [
    {"prompt": f"{own}{n}=", "answer": own, "wrong": other, "counterfactual": f"{other}{n}=", "part": n % 2}
    for own, other in ("xy", "yx")
    for n in range(8)
]


def trained_to(probability):
    """A model that gives the right answer a little more than this on a typical row."""
    module, tokenizer = tiny_module(), COMMON["tokenizer"]
    tokens = torch.tensor([[0, *tokenizer.encode(f"{row['prompt']} {row['answer']}")] for row in ROWS])
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(1000):
        logits = module(tokens[:, :-1]).logits[:, -2:]  # an answer is a space and a letter
        losses = torch.nn.functional.cross_entropy(logits.mT, tokens[:, -2:], reduction="none").sum(1)
        if losses.neg().exp().median() > probability:
            return module
        optimiser.zero_grad()
        losses.mean().backward()
        optimiser.step()
    pytest.fail("the model did not learn")


@pytest.fixture(scope="module")
def sure():
    return trained_to(0.999)


def warned(job, *args, **options):
    with warnings.catch_warnings(record=True, action="always", category=WireworkWarning) as caught:
        result = job(*args, **options)
    return result, " ".join(str(one.message) for one in caught)


@pytest.mark.parametrize("metric", ["nll", "prob-diff"])
@pytest.mark.parametrize(("job", "options"), [(ww.find, {}), (ww.attribute, {}), (ww.stability, {"by": "part"})])
def test_plain_eap_on_a_sure_model_names_the_method_to_use(sure, job, options, metric):
    result, said = warned(job, sure, ROWS, method="eap", metric=metric, **options, **COMMON)
    assert said.count("too sure") == 1
    assert 'method="eap-ig"' in said
    assert "do not seem to make the metric worse" not in said  # they do: it is the gradient that fails to show it
    if job is not ww.attribute:
        assert any("too sure" in note for note in result.made["notes"])


@pytest.mark.parametrize("options", [{}, {"method": "eap", "metric": "logit-diff"}])
def test_a_score_that_does_not_saturate_draws_no_note(sure, options):
    assert not warned(ww.find, sure, ROWS, **options, **COMMON)[1]


def test_a_model_that_is_right_but_not_sure_draws_no_note():
    circuit, said = warned(ww.find, trained_to(0.8), ROWS, method="eap", **COMMON)
    assert circuit.made["accuracy"] > 0.9
    assert "too sure" not in said


def test_the_flag_that_is_named_recovers_the_effect_that_plain_eap_misses(sure):
    edges = ww.find(sure, ROWS, **COMMON).graph.size
    full, empty = (ww.patch(sure, ROWS, torch.full((edges,), kept), **COMMON).mean().item() for kept in (1.0, 0.0))

    def seen(method):
        found = ww.attribute(sure, ROWS, method=method, **COMMON)
        return found.scores[0, found.graph.into_logits].sum() / (empty - full)

    assert seen("eap") < 0.05
    assert seen("eap-ig") > 0.5


def test_skills_and_watch_never_speak_of_it(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("wirework.engine.diagnostics.TOO_SURE", 0)
    assert "too sure" in warned(ww.find, tiny_folder, ROWS, method="eap")[1]
    few = {"limit": 10, "held_out": 10, "keep_wrong": True, "null": False}
    skills, said = warned(ww.skills, tiny_folder, "previous-token", method="eap", **few)
    assert "too sure" not in f"{said} {skills.notes}"
    history, said = warned(ww.watch, [tiny_folder], probes={"rows": ROWS}, method="eap", out=tmp_path / "run")
    assert history.milestones[0].probes
    assert "too sure" not in f"{said} {history.to_json()}"
