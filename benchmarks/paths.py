"""Time and memory of counting skill paths over 1,000 groups of 500 edges: python benchmarks/paths.py"""

import resource
import time

import numpy as np

from wirework.circuit.graph import Graph
from wirework.papers.skill_paths.counting import Presence, skill_paths

GROUPS, EDGES, THRESHOLD, LENGTH = 1000, 500, 0.6, 4
GRAPH = Graph(12, 12, 768)


def circuits(pool, steady, random):
    """Each group keeps a share `steady` of the pool, and fills up with edges from anywhere."""
    kept = (random.permutation(pool)[: round(steady * len(pool))] for _ in range(GROUPS))
    return [np.union1d(own, random.choice(GRAPH.size, EDGES - len(own), replace=False)) for own in kept]


def among(nodes, random):
    """Return 500 of the edges between a few nodes. The fewer the nodes, the more chains."""
    chosen = np.linspace(0, len(GRAPH.nodes) - 1, nodes).round()
    inside = np.isin(GRAPH.edge_senders, chosen) & np.isin(GRAPH.edge_targets, chosen)
    return random.choice(np.flatnonzero(inside), EDGES, replace=False)


def main():
    random = np.random.default_rng(0)
    print("| Edges between | In each group | Skill paths | Minimal | Seconds |\n|---|---|---|---|---|")
    for nodes, steady in [(60, 0.9), (30, 0.95), (24, 1.0)]:
        pool = among(nodes, random)
        # The background has most of the same edges, as in a real run, and the self text has few.
        texts = circuits(pool, steady, random), circuits(pool[:350], steady, random), circuits(pool[:50], 1, random)
        start = time.perf_counter()
        found = skill_paths(GRAPH, Presence.of(*texts), THRESHOLD, LENGTH)
        seconds = time.perf_counter() - start
        print(f"| {nodes} nodes | {steady:.0%} | {len(found):,} | {found.minimal.sum():,} | {seconds:.1f} |")
    print(f"Peak memory of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
