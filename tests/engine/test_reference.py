"""GPT-2 against the EAP-IG library's scores and MIB's evaluator."""

import csv
import gzip
import json

import numpy as np
import pytest
from scipy.stats import spearmanr

import wirework as ww


def reference(shared, graph, name):
    scores = np.full(graph.size, np.nan, np.float32)
    with gzip.open(shared / "reference" / name, "rt") as file:
        for row in csv.DictReader(file):
            scores[graph.edge_index(row["edge"])] = float(row["score"])
    return scores


@pytest.mark.parametrize(("method", "name"), [("eap", "gpt2_eap.csv.gz"), ("eap-ig", "gpt2_eap_ig.csv.gz")])
def test_every_score_matches_the_reference(gpt2, shared, method, name):
    ours = ww.find(gpt2.module, shared / "reference" / "ioi_pairs.jsonl", method=method, metric="logit-diff").scores
    expected = reference(shared, gpt2.graph, name)
    assert np.abs(ours - expected).max() <= 1e-3 * np.abs(expected).max()
    assert spearmanr(ours, expected).statistic >= 0.999


def test_the_faithfulness_curves_match_the_reference(gpt2, shared):
    scores = reference(shared, gpt2.graph, "gpt2_eap_ig.csv.gz")
    rows = [json.loads(line) for line in (shared / "reference" / "ioi_pairs.jsonl").read_text().splitlines()[:8]]
    expected = json.loads((shared / "reference" / "gpt2_faithfulness.json").read_text())
    circuit = ww.Circuit(gpt2.graph, scores, np.ones(len(scores), bool))
    ours = ww.evaluate(circuit, rows, model=gpt2.module, edges=len(scores))
    for rank in ("signed", "magnitude"):
        assert ours.curves[rank]["edges"] == expected[rank]["edges"]
        assert ours.curves[rank]["faithfulness"] == pytest.approx(expected[rank]["faithfulness"], abs=0.01)
    assert (ours.cpr, ours.cmd) == pytest.approx((expected["cpr"], expected["cmd"]), abs=0.001)
