"""Our counting, on the circuits of GPT-2 that the paper's authors published for each of their samples."""

import numpy as np
import pytest

from wirework.circuit.graph import Graph
from wirework.papers.skill_paths.counting import Presence
from wirework.papers.skill_paths.findings import key_receivers
from wirework.papers.skill_paths.mediation import SkillPaths

GRAPH = Graph(12, 12, 768, kind="paper")
TABLE_3 = {  # Chen et al.'s key receivers, as layer.component
    "previous_token": "1.8 1.18 1.19 1.20 1.21 2.1 2.7 2.14 2.18 2.20 2.22 2.24 11.1 11.14",
    "induction": "2.14 2.18 2.20 3.14 3.17 4.5 4.12 5.11 6.5 11.1 11.14",
}


def node(layer, component):
    """Their components 1 to 12 are the heads, 13 is the MLP, and 14 to 25 are the MLP on each head."""
    if component == 13:
        return f"m{layer}"
    return f"a{layer}.h{component - 1}" if component < 13 else f"m{layer}.h{component - 14}"


def skill(shared, name, only_chosen):
    stored = np.load(shared / f"reference/skill_paths/{name}.npz")
    ends = zip(stored["sender"].tolist(), stored["receiver"].tolist(), strict=True)
    edges = np.array([GRAPH.edge_index(f"{node(*divmod(one, 29))}->{node(*divmod(other, 29))}") for one, other in ends])
    kept = np.unpackbits(stored["kept"][stored["chosen"] if only_chosen else slice(None)], axis=2).astype(bool)
    background, original, alone = ([edges[own] for own in kept[:, text]] for text in range(3))
    return SkillPaths(GRAPH, Presence.of(original, background, alone), np.ones(GRAPH.size), 0.6, 1)


@pytest.mark.parametrize(("name", "of_all", "of_chosen"), [("previous_token", 1, 364), ("induction", 0, 226)])
def test_their_cluster_gives_their_edges_and_their_key_receivers(shared, name, of_all, of_chosen):
    chosen = skill(shared, name, True)
    assert (len(skill(shared, name, False).whole), len(chosen.whole)) == (of_all, of_chosen)
    printed = {node(*map(int, place.split("."))) for place in TABLE_3[name].split()}
    reached = {GRAPH.nodes[target] for target in GRAPH.edge_targets[chosen.whole.union]}
    over_ten = {row["node"] for row in key_receivers({name: chosen})[name]}
    assert over_ten <= printed <= reached and len(over_ten) > len(printed) / 2


def test_in_context_learning_needs_no_cluster(shared):
    assert len(skill(shared, "icl_sst2", False).whole) == 1047
