import csv
import gzip
import json

import numpy as np
import pytest
import torch

import wirework as ww
from wirework.circuit.graph import Graph
from wirework.errors import WireworkWarning


@pytest.fixture(scope="module")
def circuit():
    graph = Graph(12, 12, 768)
    scores = np.random.default_rng(0).normal(size=graph.size).astype(np.float32)
    made = {"model": "openai-community/gpt2", "data": "ioi"}
    return ww.Circuit(graph, scores, np.ones(graph.size, bool), made).top(20)


def test_eap_json_has_the_librarys_shape_and_reads_back(circuit, tmp_path):
    content = json.loads(ww.export(circuit, "eap-json", tmp_path / "g.json").read_text())
    assert content["cfg"] == {"n_layers": 12, "n_heads": 12, "parallel_attn_mlp": False, "d_model": 768}
    assert (len(content["nodes"]), len(content["edges"])) == (158, 32_491)
    strongest = circuit.edges(1)[0]
    assert content["edges"][strongest.name] == {"score": strongest.score, "in_graph": True}
    back = ww.load(tmp_path / "g.json")
    assert np.array_equal(back.scores, circuit.scores)
    assert back.edges() == circuit.edges()


def test_eap_pt_is_senders_by_receivers_in_the_librarys_order(circuit, tmp_path):
    content = torch.load(ww.export(circuit, "eap-pt", tmp_path / "g.pt"))
    assert content["edges_scores"].shape == content["edges_in_graph"].shape == (157, 445)
    # Sender a4.h11 is 1 + 4 * 13 + 11; receiver a5.h5<k> is 5 * 37 + 12 + 5.
    assert content["edges_scores"][64, 202] == circuit.scores[circuit.graph.edge_index("a4.h11->a5.h5<k>")]
    assert content["edges_in_graph"].sum() == 20
    with pytest.raises(ww.InputError, match="pickle"):
        ww.load(tmp_path / "g.pt")


def test_a_mib_submission_is_a_folder_per_task_and_model(circuit, tmp_path):
    assert ww.export(circuit, "mib", tmp_path) == tmp_path / "ioi_gpt2" / "importances.json"
    with pytest.raises(ww.InputError, match='name="ioi_gpt2"'):
        ww.export(tmp_path / "ioi_gpt2" / "importances.json", "mib", tmp_path)
    larger = Graph(24, 16, 1024)
    with pytest.raises(ww.InputError, match='name="ioi_gpt2"'):
        ww.export(ww.Circuit(larger, np.ones(larger.size), np.ones(larger.size, bool), circuit.made), "mib", tmp_path)


def test_csv_and_dot_list_the_kept_edges(circuit, tmp_path):
    rows = list(csv.DictReader(ww.export(circuit, "csv", tmp_path / "e.csv").read_text().splitlines()))
    assert [row["edge"] for row in rows] == [edge.name for edge in circuit.edges()]
    assert [float(row["score"]) for row in rows] == pytest.approx([edge.score for edge in circuit.edges()])
    assert ww.export(circuit, "dot", tmp_path / "e.dot").read_text().count('" -> "') == 20


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("h.txt", b"0.1 0.10\n9.6  # a name mover\n"),
        ("h.txt", "a0.h1,\r\nL0H10;\r\n9.6".encode("utf-16")),
        ("h.json", b"\xef\xbb\xbf[0.1, 0.10, 9.6]"),
    ],
)
def test_a_list_of_heads_is_read_as_people_write_it(circuit, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    heads = {node for node in ww.compare(tmp_path / name, circuit).first.nodes() if node.startswith("a")}
    assert heads == {"a0.h1", "a0.h10", "a9.h6"}


def test_precision_and_recall_take_the_second_circuit_as_the_truth(circuit):
    compared = ww.compare(circuit.top(5), circuit)
    assert (compared.precision, compared.recall, compared.spearman) == pytest.approx((1, 0.25, 1))
    with pytest.raises(ww.InputError, match=r"no head a12\.h0"):
        ww.compare(circuit, ["12.0"])


@pytest.mark.parametrize(
    ("data", "task"),
    [
        ("mib-bench/copycolors_mcqa:4_answer_choices:train", "mcqa"),
        ("mib-bench/arc_easy:validation", "arc-easy"),
        ("ioi/arc_challenge/train.parquet", "arc-challenge"),
        ("mib_arithmetic_subtraction.jsonl", "arithmetic-subtraction"),
    ],
)
def test_a_mib_folder_is_named_for_the_task_wherever_the_data_names_it(circuit, tmp_path, data, task):
    made = {**circuit.made, "data": data}
    with pytest.warns(WireworkWarning, match=f"MIB scores {task} only on"):
        path = ww.export(ww.Circuit(circuit.graph, circuit.scores, circuit.kept, made), "mib", tmp_path)
    assert path.parent.name == f"{task}_gpt2"


def test_an_eap_json_file_may_be_over_a_hundred_megabytes(circuit, tmp_path):
    path = ww.export(circuit, "eap-json", tmp_path / "g.json")
    path.write_bytes(gzip.compress(path.read_bytes() + b" " * 2**27, compresslevel=1))
    assert ww.load(path).edges() == circuit.edges()
