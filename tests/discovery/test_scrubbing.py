from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import planted_module, planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.data.load import load_task
from wirework.discovery.resampling import classes_of, resample, with_partners
from wirework.discovery.search import Search
from wirework.engine.metrics import METRICS
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}


def rows_answering(answers):
    return [{"prompt": f"{number:03}(", "answer": answer} for number, answer in enumerate(answers)]


def test_a_scrubbed_circuit_is_judged_by_the_loss_that_it_recovers_on_other_rows(tmp_path):
    module, rows = planted_module(), planted_rows(64)
    circuit = ww.find(module, rows, method="scrubbing", limit=24, **COMMON)
    result = ww.evaluate(circuit, rows, model=module, out=tmp_path, **COMMON)
    assert result.held_out
    assert (result.made["ablation"], result.made["metric"]) == ("resample", "nll")
    assert result.faithfulness > 0.8 > 0.1 > result.runs["random"]["faithfulness"]
    assert result.runs["full"]["faithfulness"] == pytest.approx(1, abs=1e-5)
    assert f"recover {result.faithfulness:.2f} of the loss" in repr(ww.load(tmp_path))
    assert "Loss recovered" in (tmp_path / "report.html").read_text()
    assert ww.evaluate(circuit, rows, model=module, ablation="interchange", **COMMON).made["metric"] == "logit-diff"


def test_under_a_column_that_does_not_decide_the_answer_even_the_whole_graph_recovers_little():
    module, rows = planted_module(), [{**row, "parity": str(n % 2)} for n, row in enumerate(planted_rows(96))]
    circuit = ww.find(module, rows, method="scrubbing", edges=10, agree_on="parity", limit=16, **COMMON)
    result = ww.evaluate(circuit, rows, model=module, **COMMON)
    assert abs(result.runs["full"]["faithfulness"]) < 0.4
    assert result.interval[0] < 0 < result.interval[1]


def test_resampled_rows_borrow_each_agreeing_prompt_once_and_the_loss_to_recover_is_the_plain_models():
    module, options, rows = tiny_module(), Options(**COMMON), rows_answering("aaabbbbccd")
    probe = prepare(module, rows, METRICS["nll"], options)
    search, own = Search(options.model(module), probe, METRICS["nll"]), {pair.row: pair for pair in probe.pairs}
    found = resample(search, probe.pairs, classes_of(probe.task, "answer", 0))
    lenders = [next(row for row in own if own[row].prompt == pair.prompt) for pair in found.pairs]
    assert sorted(lenders) == sorted(pair.row for pair in found.pairs) == list(range(9))
    for pair, lender, loss in zip(found.pairs, lenders, found.original, strict=True):
        assert lender != pair.row
        assert own[lender].answers == pair.answers
        assert pair.other != own[pair.row].prompt
        (answer,) = pair.answers
        logits = module(torch.tensor([pair.prompt + answer])).logits[0, len(pair.prompt) - 1 : -1]
        assert loss == pytest.approx(torch.nn.functional.cross_entropy(logits, torch.tensor(answer)).item(), rel=1e-4)


def test_the_size_is_chosen_with_room_for_the_spread_over_rows():
    module, rows = planted_module(), planted_rows(32)
    noise = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        weight.data += 0.05 * torch.randn(weight.shape, generator=noise)
    chosen = ww.find(module, rows, method="scrubbing", faithfulness=0.9, **COMMON)
    as_if_unseen = replace(chosen, extras={})
    result = ww.evaluate(as_if_unseen, rows, model=module, **COMMON)
    assert chosen.made["loss_recovered"] == pytest.approx(result.faithfulness, abs=1e-4)
    fewer = ww.evaluate(as_if_unseen.top(len(chosen) - 1), rows, model=module, **COMMON)
    assert fewer.interval[0] < 0.9 <= result.interval[0]


@pytest.mark.parametrize("limit", [4, 7, 16])
def test_a_small_limit_takes_rows_that_agree(limit):
    task, _ = with_partners(load_task("ioi"), "answer", limit, 0)
    counts = np.unique([row.answers[0] for row in task.examples], return_counts=True)[1]
    assert counts.min() >= 2
    assert limit - 1 <= counts.sum() <= limit


def test_rows_that_agree_with_no_other_are_left_out_with_a_note():
    with pytest.warns(ww.WireworkWarning, match="6 rows are used, of 8"):
        result = ww.evaluate(["0.1"], rows_answering("aaabbbcd"), model=tiny_module(), ablation="resample", **COMMON)
    assert result.rows == 6
    assert any("6 rows are used" in note for note in result.made["notes"])


@pytest.mark.parametrize(
    ("answers", "cause"),
    [("aabcdefghi", "2 of the 10 agree with another"), ("aab", "it takes 4"), ("aaaaaa", "All 6 rows agree")],
)
def test_too_few_rows_to_resample_are_refused(answers, cause):
    with pytest.raises(ww.InputError, match=cause):
        ww.find(tiny_module(), rows_answering(answers), method="scrubbing", **COMMON)
    with pytest.raises(ww.InputError, match=f'{cause}.*ablation="interchange"'):
        ww.evaluate(["0.1"], rows_answering(answers), model=tiny_module(), ablation="resample", **COMMON)


def test_edges_are_ranked_as_in_the_first_release_so_its_unfinished_sums_are_still_good():
    stored = ww.load(Path(__file__).parents[1] / "stored" / "searches-1" / "scrubbing.circuit")
    module = tiny_module()
    for weight in module.parameters():
        weight.data = (weight.data * 16).round() / 16
    found = ww.find(module, planted_rows(12), method="scrubbing", edges=4, **COMMON)
    np.testing.assert_allclose(found.scores, stored.scores, atol=1e-5)
    assert ww.evaluate(stored, planted_rows(16, 1), model=module, **COMMON).made["ablation"] == "resample"
