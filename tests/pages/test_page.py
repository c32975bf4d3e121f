import html
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from wirework.circuit.graph import Graph
from wirework.errors import InputError
from wirework.pages.kinds.circuit import finding
from wirework.pages.page import render
from wirework.pages.view import View
from wirework.similarity.comparison import compare


def words(page):
    body = re.sub(r"<(script|style|head)\b.*?</\1>", "", page, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def views(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["views"]


def test_a_whole_circuits_finding_says_how_few_edges_hold_half(planted):
    assert finding(planted()) == (
        "Half of the total score magnitude lies on 2 of the model's 1,630 edges; "
        "among heads, a2.h1, a0.h1 and a1.h10 send the most."
    )


def test_a_pruned_circuits_finding_gives_its_share_of_all_scores(planted):
    circuit = planted()
    share = 8 / np.abs(circuit.scores).sum()
    assert f"with {share:.0%} of the total score magnitude; among heads, a2.h1 sends" in finding(circuit.top(1))


def test_a_circuit_with_nothing_in_it_says_so(planted):
    assert "keeps none of" in finding(planted().top(0))
    assert "score of zero" in finding(replace(planted(), scores=0 * planted().scores))


def test_the_page_opens_with_the_finding_and_then_the_notes(measured):
    result = measured(model="tiny", data="quiz", notes=["3 rows were shortened."])
    assert words(render(result)).startswith(f"Stability of tiny on quiz {result.finding} 3 rows were shortened.")


def test_split_half_is_its_own_ceiling_and_shows_no_p_value(measured):
    assert re.search("Ceiling 0.77 .* p-value 0.005", words(render(measured())))
    halves = words(render(measured(["1", "2"], halves=True)))
    assert "Ceiling 0.40 Random halves are their own ceiling." in halves
    assert "p-value" not in halves


def test_everything_recorded_about_the_making_is_shown(planted):
    page = render(planted(seed=0, bos=False, versions={"torch": "2.13"}, ig_steps=5))
    assert "Seed 0 BOS token no Versions torch 2.13 Ig steps 5" in words(page)


def test_a_comparison_warns_of_different_metrics(planted):
    assert "different units" in words(render(compare(planted(metric="nll"), planted(metric="kl"))))
    assert "different units" not in words(render(compare(planted(metric="nll"), planted(metric="nll"))))


def test_only_the_strongest_edges_are_embedded_but_totals_count_all(planted):
    circuit = planted({}, Graph(12, 12, 8))
    (view,) = views(render(circuit))
    assert view["kept"] == 32_491
    assert view["scores"] == pytest.approx([edge.score for edge in circuit.edges(3000)], rel=1e-3)
    assert view["totals"] == pytest.approx([*map(circuit.nodes().get, circuit.graph.senders[1:])], rel=1e-3)


def test_tied_edges_come_in_the_circuits_own_order(planted):
    circuit = replace(planted(), scores=planted().scores.round(3)).top(900)
    names = [circuit.graph.edge_name(edge) for edge in View("", circuit).strongest(300)]
    assert names == [edge.name for edge in circuit.edges(300)]


def test_control_characters_in_names_are_spelt_out(measured):
    page = render(measured(["a\u202eb", "c\ud800"], model="m\x00"))
    assert not re.search("[\u202e\ud800\x00]", page)
    assert "a\\u202eb" in words(page)


def test_the_same_result_gives_the_same_page(planted):
    result = compare(planted(), planted({}))
    assert render(result) == render(result)


@pytest.mark.parametrize(("results", "cause"), [((), "at least one"), (("x.circuit",), "Cannot show a str")])
def test_what_is_not_a_result_is_refused(results, cause):
    with pytest.raises(InputError, match=cause):
        render(*results)
