"""Circuits combined, edited and named, and the errors of their scores."""

import numpy as np
import pytest
from planted import planted_rows
from scipy import stats

import wirework as ww


@pytest.fixture(scope="module")
def found(tiny_folder):
    return ww.find(tiny_folder, planted_rows(24), progress=False)


def names(circuit):
    return {edge.name for edge in circuit.edges()}


def test_set_operations_are_those_of_the_edges_names_and_show_in_the_provenance(found, tiny_folder, tmp_path):
    first, second = found.top(20), ww.find(tiny_folder, planted_rows(8, 1), edges=20, progress=False)
    assert names(first) & names(second) and names(first) - names(second)
    assert names(first | second) == names(first) | names(second)
    assert names(first & second) == names(first) & names(second)
    assert names(first - second) == names(first) - names(second)
    (first | second).remove("L0H1").save(tmp_path / "c.circuit")
    edited = ww.load(tmp_path / "c.circuit")
    assert [edit.split(" of ")[0] for edit in edited.made["edits"]] == ["union with 20 edges", "removed a0.h1"]
    assert "removed a0.h1" in repr(edited) and "edits" not in first.made
    assert set(edited.extras["seen"]) == {*first.extras["seen"], *second.extras["seen"]}
    assert np.array_equal(edited.scores, first.scores)


def test_an_edit_shows_in_a_comparison_and_a_union_keeps_the_scores_whichever_comes_first(found, tiny_folder):
    circuit, heads = found.top(20), ww.load(["0.1"], model=tiny_folder)
    strongest = circuit.edges(1)[0]
    difference = ww.compare(circuit, circuit.remove(strongest.name)).differences(1)[0]
    assert difference == {"edge": strongest.name, "first": strongest.score, "second": 0}
    assert (heads | circuit).edges() == (circuit | heads).edges()


def test_nodes_and_edges_are_added_and_removed_by_name(found, tiny_folder):
    assert names(found.remove("1.2", "m0 → logits")) == {
        name for name in names(found) if "a1.h2" not in name and name != "m0->logits"
    }
    small = ww.load(["input->m0", "m0->logits"], model=tiny_folder)
    assert names(small.add("0.1->1.0<k>")) == names(small) | {"a0.h1->a1.h0<k>"}
    joined = {f"{sender}->a1.h0<{port}>" for sender in ("input", "m0") for port in "qkv"} | {"a1.h0->logits"}
    assert names(small.add("a1.h0")) == names(small) | joined
    assert names(ww.load(["m1"], model=tiny_folder)) == {"input->m1", "m1->logits", "input->logits"}


def test_a_list_of_heads_stays_one_only_while_its_edits_are_of_heads(found, tiny_folder):
    heads = ww.load(["0.1"], model=tiny_folder)
    assert names(heads.add("1.0")) == names(ww.load(["0.1", "1.0"], model=tiny_folder))
    assert [one.made["method"] for one in (heads.add("1.0"), heads.remove("m0->m1"))] == [
        "listed heads",
        "listed edges",
    ]
    assert names(found - heads) == names(found.remove("0.1"))


@pytest.mark.parametrize(
    ("name", "cause"), [("7.7", "no head a7.h7"), ("mlp", "not a head"), ("m1->m0", "not an edge")]
)
def test_a_name_that_the_graph_lacks_is_refused(found, name, cause):
    with pytest.raises(ww.InputError, match=cause):
        found.remove(name)


def test_errors_are_scipys_over_equal_chunks(found, tiny_folder):
    by_row = ww.attribute(tiny_folder, planted_rows(24), per="chunk", progress=False)
    assert len(set(map(len, by_row.groups))) == 1 and len(by_row.groups) > 1
    np.testing.assert_allclose(found.errors, stats.sem(by_row.scores), rtol=1e-3, atol=1e-7)
    strongest = found.to_json()["strongest"][0]
    assert strongest["error"] == found.errors[found.graph.edge_index(strongest["edge"])]
    assert "standard error" in repr(found) and "edges" in ww.figures(found)
    assert ww.find(tiny_folder, planted_rows(4), progress=False).errors is None


def test_scores_by_position_are_drawn_where_they_lie(tiny_folder):
    scored = ww.attribute(tiny_folder, planted_rows(4), per="position", progress=False)
    (axes, _) = ww.figures(scored, edges=3)["positions"].axes
    edge = scored.graph.edge_index(axes.get_yticklabels()[0].get_text())
    assert edge == np.abs(scored.scores).sum(0).argmax()
    np.testing.assert_array_equal(axes.collections[0].get_array()[0], scored.scores[:, edge])
    with pytest.raises(ww.InputError, match="by position"):
        ww.figures(ww.attribute(tiny_folder, planted_rows(4), progress=False))
