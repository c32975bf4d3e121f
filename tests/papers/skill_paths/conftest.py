import numpy as np
import pytest

from wirework.circuit.graph import Graph
from wirework.papers.skill_paths.counting import Presence
from wirework.papers.skill_paths.mediation import SkillPaths


@pytest.fixture(scope="session")
def skill_of():
    """Builds a skill from edges' names. Each text takes a list for all groups, or a function of the group's number."""
    graph = Graph(6, 4, 16)

    def build(original, background=(), alone=(), groups=10, builds_on=()):
        def circuits(names):
            listed = (names(group) if callable(names) else names for group in range(groups))
            return [np.array([graph.edge_index(name) for name in own], int) for own in listed]

        presence = Presence.of(*map(circuits, (original, background, alone)))
        about = {"builds_on": builds_on, "accuracy": 0.5}
        return SkillPaths(graph, presence, np.ones(graph.size, np.float32), about=about)

    return build


@pytest.fixture(scope="session")
def studied(tiny_folder, tmp_path_factory):
    """A run with every analysis, its arguments, and its folder."""
    import wirework as ww

    arguments = {"limit": 20, "held_out": 10, "share": 0.3, "keep_wrong": True, "threshold": 0.4, "progress": False}
    arguments |= {"method": ["eap", "eap-ig:steps=2"], "background": ["own", "shuffled"], "mix": "induction"}
    out = tmp_path_factory.mktemp("skills")
    return ww.skills(tiny_folder, ["induction", "previous-token"], out=out, **arguments), arguments, out
