"""Which rows make a vector, choose its layer and judge it, against plain passes of the model."""

import string
from contextlib import contextmanager
from random import Random

import numpy as np
import pytest
import torch
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.data.load import load_task
from wirework.data.tokens import Encoder, Pair
from wirework.engine.record import last_token
from wirework.model.load import load_model
from wirework.papers.function_vectors import measure
from wirework.papers.function_vectors.extract import rank_heads, rank_shortlist
from wirework.papers.function_vectors.measure import VectorRows
from wirework.papers.function_vectors.screening import can_do
from wirework.runtime.resume import Resume

SHOTS, PROMPTS = 3, 12
TOKENIZER = byte_tokenizer()


@pytest.fixture(scope="module")
def module():
    return tiny_module("llama", num_hidden_layers=4)


@torch.no_grad()
def logits_after(module, tokens):
    return module(torch.tensor([tokens])).logits[0, -1]


def is_right(module, pair):
    logits = logits_after(module, pair.prompt)
    return bool(logits[pair.answers[0]] > logits[pair.wrong[0]])


def rows_for(module, share):
    """Choices between two letters, where about this share of the answers are those that the model leans to."""
    random, encoder, rows = Random(0), Encoder(TOKENIZER), []
    logits = logits_after(module, encoder.start + encoder.ids("w1\na\n\nw2\nb\n\nw3\nc\n\nw4\n"))
    for number in range(100):
        wrong, answer = sorted(random.sample(string.ascii_letters, 2), key=lambda letter: logits[encoder.ids(letter)])
        if random.random() > share:
            wrong, answer = answer, wrong
        rows.append({"prompt": f"w{number}\n", "answer": answer, "wrong": wrong})
    return rows


def extract(module, rows, **changes):
    settings = {"shots": SHOTS, "prompts": PROMPTS, "heads": 8, "progress": False} | changes
    return ww.vector(module, rows, tokenizer=TOKENIZER, **settings)


def split_of(rows):
    return VectorRows.of(load_task(rows), Encoder(TOKENIZER), SHOTS, PROMPTS, 0)


def gains_on(module, prompts):
    model = load_model(module, TOKENIZER)
    return rank_heads(model, prompts.shuffled, last_token(model, prompts.solved).heads.mean(0), 1).gains


@pytest.fixture(scope="module")
def able(module):
    """A vector for a task that the model mostly gets right, its split, and the prompts that should have made it."""
    rows = rows_for(module, 0.85)
    split = split_of(rows)
    right = [place for place, pair in enumerate(split.candidates.solved) if is_right(module, pair)][:PROMPTS]
    assert right != list(range(PROMPTS))
    return extract(module, rows), split, split.candidates.take(right)


def test_heads_are_ranked_on_the_prompts_that_the_model_gets_right(module, able):
    found, split, right = able
    np.testing.assert_allclose(found.gains, gains_on(module, right), atol=1e-7)
    assert not np.allclose(found.gains, gains_on(module, split.prompts), atol=1e-5)
    assert found.able and found.made["prompts_used"] == PROMPTS and not found.made["notes"]


def test_accuracy_is_given_on_all_held_out_rows_and_on_those_solved_in_context(module, able, tmp_path):
    found, split, _ = able
    solves = np.array([is_right(module, pair) for group in split.held_out_in_context for pair in group])
    without = np.array([is_right(module, pair) for pair in split.held_out])
    with found.inject(module):
        steered = np.array([is_right(module, pair) for pair in split.held_out])
    assert found.accuracy["in_context"] == pytest.approx(solves.mean()) and found.on_solved["vector"] != steered.mean()
    for name, right in {"vector": steered, "without": without}.items():
        assert found.on_solved[name] == pytest.approx(right[solves].mean())
        assert found.accuracy[name] == pytest.approx(right.mean())
    found.save(tmp_path / "v")
    assert ww.load(tmp_path / "v").to_json() == found.to_json()
    assert "chosen on other rows" in ww.report(found, out=tmp_path / "page.html").read_text()


def test_the_layer_is_the_best_on_queries_that_are_not_held_out(module, able):
    found, split, right = able
    queries, scores = {pair.prompt: pair for pair in right.queries}, []
    assert queries.keys().isdisjoint(pair.prompt for pair in split.held_out)
    for layer in range(4):
        with found.inject(module, layer):
            chances = [logits_after(module, x.prompt).softmax(-1)[x.answers[0]] for x in queries.values()]
            scores.append((sum(is_right(module, pair) for pair in queries.values()), sum(chances)))
    assert found.layer == scores.index(max(scores)) and found.made["layer_rows"] == len(queries)


def test_a_layer_that_is_given_is_used(module, able):
    layer = (able[0].layer + 1) % 4
    found = extract(module, rows_for(module, 0.85), layer=layer)
    assert (found.layer, found.made["layer_rows"]) == (layer, 0)
    assert found.accuracy["vector"] == able[0].by_layer[layer]


def test_a_model_that_only_guesses_in_context_is_told_so_and_still_gets_a_vector(module):
    rows = rows_for(module, 0.4)
    with pytest.warns(ww.WireworkWarning, match="guessing gives 50%"):
        found = extract(module, rows)
    assert found.finding.startswith("The model cannot do this task in context.") and not found.to_json()["able"]
    assert found.accuracy["in_context"] > 0.25 and found.on_solved is None
    np.testing.assert_allclose(found.gains, gains_on(module, split_of(rows).prompts), atol=1e-7)


def test_giving_the_commonest_answer_is_not_doing_the_task():
    lopsided = [Pair((0,), ((1 if row < 70 else 2,),)) for row in range(100)]
    varied = [Pair((0,), ((row,),)) for row in range(100)]
    assert [can_do(accuracy, lopsided) for accuracy in (0.7, 0.9)] == [False, True]
    assert [can_do(accuracy, varied) for accuracy in (0.2, 0.3)] == [False, True]


def test_a_shortlist_has_exact_gains_and_holds_the_best_heads(module, able):
    model, prompts = load_model(module, TOKENIZER), able[2]
    arguments = (model, prompts.shuffled, last_token(model, prompts.solved).heads.mean(0), 1)
    exact, screened = rank_heads(*arguments), rank_shortlist(*arguments)
    assert torch.equal(screened.senders(model.graph), exact.senders(model.graph))
    assert torch.isclose(screened.gains, exact.gains, atol=1e-9, rtol=1e-3).sum() >= 5
    assert not torch.allclose(screened.gains, exact.gains, atol=1e-9, rtol=1e-3)


@pytest.mark.parametrize(
    ("stage", "stop"),
    [
        ("Asking in context", 2),
        ("Taking means", 2),
        ("Screening heads", 3),
        ("Ranking heads", 3),
        ("Choosing the layer", 3),
    ],
)
def test_a_stopped_run_resumes_and_leaves_no_state_behind(module, able, stage, stop, tmp_path, monkeypatch):
    rows, reports = rows_for(module, 0.85), []

    def report(label, done, total):
        if label == stage:
            reports.append(done / total)
            if len(reports) == stop:
                raise KeyboardInterrupt

    @contextmanager
    def bars(show):
        yield report

    monkeypatch.setattr(measure, "MANY_HEADS", 0)
    monkeypatch.setattr("wirework.inputs.options.bars", bars)
    with pytest.raises(KeyboardInterrupt):
        extract(module, rows, out=tmp_path / "v", batch_tokens=1)
    found = extract(module, rows, out=tmp_path / "v", batch_tokens=1)
    assert reports[stop] >= reports[stop - 1] > reports[0]
    np.testing.assert_allclose(found.values, able[0].values, atol=1e-5)
    assert (found.layer, found.accuracy) == (able[0].layer, able[0].accuracy)
    assert [file.name for file in tmp_path.iterdir()] == ["v"]


def test_a_ranking_begun_on_unscreened_prompts_is_finished_on_them(module, able, tmp_path):
    rows, made = rows_for(module, 0.85), able[0].made
    names = "model model_fingerprint dtype data data_fingerprint rows shots prompts seed bos chat max_tokens notes"
    done = np.zeros((17, 5), np.float32)  # no change and then each of 16 heads, on the first five prompts
    done[3] = 1
    with Resume.beside(tmp_path / "v", {name: made[name] for name in names.split()}).saving() as keep:
        keep({"measures": done})
    with pytest.warns(ww.WireworkWarning, match="right or wrong"):
        found = extract(module, rows, out=tmp_path / "v")
    assert found.heads[0] == "a0.h2" and found.gains[0, 2] == pytest.approx(5 / PROMPTS, abs=0.01)
