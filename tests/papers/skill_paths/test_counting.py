import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from wirework.circuit.graph import Graph
from wirework.errors import InputError
from wirework.papers.skill_paths import counting
from wirework.papers.skill_paths.counting import Presence, skill_paths


def by_enumeration(graph, circuits, threshold, length):
    """Every chain in the graph, from the edges' names alone: {path: (count, minimal)}."""
    ends = [name.partition("<")[0].split("->") for name in map(graph.edge_name, range(graph.size))]
    chains = grown = [(edge,) for edge in range(graph.size)]
    for _ in range(length - 1):
        grown = [(*c, e) for c in grown for e in range(graph.size) if ends[e][0] == ends[c[-1]][1]]
        chains = chains + grown
    groups = [[set(kept.tolist()) for kept in three] for three in zip(*circuits, strict=True)]
    counts = {c: sum(o >= set(c) and not b >= set(c) and not s >= set(c) for o, b, s in groups) for c in chains}
    paths = {chain for chain in chains if counts[chain] / len(groups) > threshold}

    def parts(c):
        return {c[i:j] for i in range(len(c)) for j in range(i + 1, len(c) + 1)} - {c}

    return {path: (counts[path], not parts(path) & paths) for path in paths}


def as_dict(chains):
    found = dict(zip(chains.tuples(), zip(chains.counts.tolist(), chains.minimal.tolist(), strict=True), strict=True))
    assert len(found) == len(chains)
    return found


@given(
    graph=st.sampled_from([Graph(2, 1, 4), Graph(2, 1, 4, parallel=True), Graph(4, 1, 4, kind="gated")]),
    groups=st.sampled_from([1, 3, 10, 64, 70]),
    threshold=st.sampled_from([0, 0.2, 0.5, 0.6]),
    length=st.integers(1, 5),
    block=st.sampled_from([100, 2**24]),
    seed=st.integers(0, 10**6),
)
def test_counting_equals_enumeration(graph, groups, threshold, length, block, seed):
    random = np.random.default_rng(seed)
    chances = random.beta([[3], [2], [0.5]], [[0.4], [0.7], [1]], (3, graph.size))
    circuits = [[np.flatnonzero(random.random(graph.size) < own) for _ in range(groups)] for own in chances]
    expected, presence = by_enumeration(graph, circuits, threshold, length), Presence.of(*circuits)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(counting, "BLOCK_BYTES", block)
        assert as_dict(skill_paths(graph, presence, threshold, length)) == expected
        minimal = as_dict(skill_paths(graph, presence, threshold, length, minimal=True))
    assert minimal == {path: value for path, value in expected.items() if value[1]}


def test_a_chain_can_be_a_skill_path_though_neither_of_its_edges_is(skill_of):
    chain = ("a0.h0->m1", "m1->a2.h1<k>")
    skill = skill_of(chain, background=lambda group: [chain[group % 2]])
    assert [(path.edges, path.effect, path.minimal) for path in skill.paths()] == [(chain, 1, True)]


def test_an_effect_equal_to_the_threshold_is_not_enough(skill_of):
    skill = skill_of(lambda group: ["m0->m1"] * (group < 6) + ["m2->m3"] * (group < 7))
    (path,) = skill.paths()
    assert (path.edges, path.effect) == (("m2->m3",), 0.7)
    z = norm.ppf(0.975)
    centre, half = 0.7 + z**2 / 20, z * (0.7 * 0.3 / 10 + z**2 / 400) ** 0.5
    assert path.interval == pytest.approx(np.array([centre - half, centre + half]) / (1 + z**2 / 10), abs=1e-4)


def test_the_minimal_graph_leaves_out_the_edges_that_only_ride_on_a_skill_edge(skill_of):
    skill = skill_of(["m0->m1", "m1->m2", "m2->m3", "m4->m5"], background=["m0->m1"], alone=["m2->m3", "m4->m5"])
    assert {edge.name for edge in skill.circuit().edges()} == {"m0->m1", "m1->m2", "m2->m3"}
    assert {edge.name for edge in skill.circuit(minimal=True).edges()} == {"m1->m2"}


def test_too_many_paths_is_refused_with_the_counts_and_what_to_change(skill_of, monkeypatch):
    monkeypatch.setattr(counting, "MOST_PATHS", 4)
    with pytest.raises(InputError, match=r"stopped at 5 skill paths among 5 chains of 3 edges\. Lower `length`"):
        skill_of(["m0->m1", "m1->m2", "m2->m3"]).paths()
