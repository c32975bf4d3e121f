import numpy as np
import pytest

from wirework.circuit.graph import Graph
from wirework.papers.skill_paths import controls, findings
from wirework.papers.skill_paths.claims import claims
from wirework.papers.skill_paths.series import Stage, changes

LOW = [f"a0.h{h}->a1.h{k}<k>" for h in range(4) for k in range(2)]
HIGH = [f"a3.h{h}->a5.h{k}<k>" for h in range(4) for k in range(2)]
COMMON = [f"a2.h{h}->a3.h{k}<v>" for h in range(4) for k in range(4)]


def flickering(steady, seed):
    """Each edge is in nine groups of ten, at random."""
    return lambda group: [
        name for name in steady if np.random.default_rng([seed, group, *name.encode()]).random() < 0.9
    ]


def test_a_deeper_skill_that_holds_the_simpler_ones_edges_supports_both_claims(skill_of):
    simple = skill_of(flickering(LOW, 0))
    complex_ = skill_of(flickering(LOW + HIGH + COMMON, 1), COMMON, builds_on=["simple"])
    found = claims({"simple": simple, "complex": complex_}, 0)
    assert found["stratification"]["verdict"] == found["inclusiveness"]["verdict"] == "supported"


def test_a_shallower_skill_whose_background_has_the_simpler_ones_edges_contradicts_both(skill_of):
    found = claims({"simple": skill_of(HIGH), "complex": skill_of(LOW + HIGH, HIGH, builds_on=["simple"])}, 0)
    assert found["stratification"]["verdict"] == found["inclusiveness"]["verdict"] == "contradicted"
    assert found["stratification"]["mean_layer"] == {"simple": 5, "complex": 1}
    (pair,) = found["inclusiveness"]["pairs"]
    assert pair["circuits"] == {"overlap": 0.5, "chance": 8 / Graph(6, 4, 16).size}
    assert (pair["minimal"]["overlap"], pair["minimal"]["chance_in_circuit"]) == (0, 0.5)


def test_two_noisy_copies_of_one_skill_are_seldom_called_stratified(skill_of):
    verdicts = []
    for seed in range(0, 20, 2):
        first, second = flickering(LOW + HIGH, seed), flickering(LOW + HIGH, seed + 1)
        found = claims({"a": skill_of(first, groups=6), "b": skill_of(second, groups=6, builds_on=["a"])}, 0)
        verdicts.append(found["stratification"]["verdict"])
    assert verdicts.count("inconclusive") >= 9


@pytest.mark.parametrize(("groups", "edges", "builds_on"), [(4, HIGH, ["a"]), (10, [], ["a"]), (10, HIGH, [])])
def test_few_groups_no_paths_or_unrelated_skills_are_inconclusive(skill_of, groups, edges, builds_on):
    second = skill_of(COMMON + edges, COMMON, groups=groups, builds_on=builds_on)
    found = claims({"a": skill_of(LOW, groups=groups), "b": second}, 0)
    assert found["stratification"]["verdict"] == found["inclusiveness"]["verdict"] == "inconclusive"


def test_key_receivers_have_more_than_ten_paths_and_name_the_simpler_skills_that_share_them(skill_of):
    into = [f"a{layer}.h{head}->{{}}" for layer in range(3) for head in range(4)]
    simple = skill_of([edge.format("m4") for edge in into[:11]] + [edge.format("m5") for edge in into[:10]])
    complex_ = skill_of([edge.format(node) for edge in into for node in ("m4", "m5")], builds_on=["simple"])
    found = findings.key_receivers({"simple": simple, "complex": complex_})
    assert [(row["node"], row["path_count"]) for row in found["simple"]] == [("m4", 11)]
    assert {row["node"]: row["also_in"] for row in found["complex"]} == {"m4": ["simple"], "m5": []}


def test_only_longer_paths_count_as_containing_a_simpler_skills_path(skill_of):
    complex_ = skill_of(["m0->m1", "m1->m2", "m2->m3", "m3->m4"], builds_on=["simple"])
    (found,) = findings.nested({"simple": skill_of(["m1->m2"]), "complex": complex_})
    assert (found["count"], found["of"]) == (5, 6)
    assert all("m1->m2" in path and len(path) > 1 for path in found["examples"])


def test_densities_bin_each_texts_effect_and_the_skills(skill_of):
    skill = skill_of(["m0->m1", "m1->m2"], lambda group: ["m0->m1"] * (group < 3), alone=["m1->m2"])
    found = findings.densities(skill)
    filled = {name: {n: x for n, x in enumerate(counts) if x} for name, counts in found["histograms"].items()}
    assert filled == {"original": {10: 2}, "background": {0: 1, 3: 1}, "self": {0: 1, 10: 1}, "skill": {0: 1, 7: 1}}
    assert (found["also_background"], found["also_self"]) == (0, 0.5)


def test_a_wrong_sample_is_told_which_of_the_simpler_skills_paths_it_lacks(skill_of):
    skills = {"simple": skill_of(["m0->m1", "m2->m3"]), "complex": skill_of(["m4->m5"], builds_on=["simple"])}
    edges = [skills["simple"].graph.edge_index(name) for name in ("m0->m1", "m4->m5")]
    (found,) = findings.diagnosis([{"skill": "complex", "edges": edges}], skills)
    assert found["paths"] == {
        "simple": {"present": 1, "of": 2, "missing": [["m2->m3"]]},
        "complex": {"present": 1, "of": 1, "missing": []},
    }


def test_a_path_that_barely_crosses_the_threshold_is_told_from_one_that_vanishes(skill_of):
    before = skill_of(lambda group: ["m0->m1", "a0.h0->m0"] + ["m2->m3"] * (group < 6))
    after = skill_of(lambda group: ["a0.h0->m0"] + ["m2->m3"] * (group < 7))
    first, second = (
        point["skills"]["s"] for point in changes([Stage("a", 0, {"s": before}), Stage("b", 1, {"s": after})])
    )
    assert first["gained"] == first["lost"] == []
    assert second["gained"] == [{"edges": ["m2->m3"], "effect": 0.7, "other_effect": 0.6, "p_value": 1}]
    assert second["lost"] == [{"edges": ["m0->m1"], "effect": 1, "other_effect": 0, "p_value": 2 / 2**10}]


def test_controls_are_other_edges_of_the_circuit_and_match_in_number_and_strength():
    random = np.random.default_rng(0)
    scores, circuit = random.normal(size=3000) ** 3, np.arange(0, 3000, 2)
    removed = circuit[np.argsort(-np.abs(scores[circuit]))[10:200:10]]
    many, strong = controls.as_many(circuit, removed, random), controls.as_strong(circuit, removed, scores, random)
    for chosen in (many, strong):
        assert len(set(chosen) & set(circuit) - set(removed)) == len(removed)
    wanted = np.abs(scores[removed]).sum()
    assert np.abs(scores[strong]).sum() == pytest.approx(wanted, rel=0.05)
    assert np.abs(scores[many]).sum() < wanted / 2
    assert len(controls.as_strong(circuit[:3], circuit[:2], scores, random)) == 1


def test_a_random_path_is_a_chain_within_the_circuit():
    graph, lengths = Graph(6, 4, 16), set()
    circuit = np.arange(0, graph.size, 3)
    for seed in range(40):
        edges = controls.random_paths(graph, circuit, 1, 3, np.random.default_rng(seed))
        assert set(edges) <= set(circuit)
        assert (graph.edge_targets[edges[:-1]] == graph.edge_senders[edges[1:]]).all()
        lengths.add(len(edges))
    assert lengths == {1, 2, 3}
