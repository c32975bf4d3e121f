"""Subtasks grouped by how alike their circuits are."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from wirework.circuit.circuit import Scores


def cluster(matrix: Scores, names: list[str], differ: bool = True) -> list[list[str]]:
    """Group by average linkage, cut at its widest gap. Subtasks that do not detectably `differ` stay together."""
    distances = squareform(np.clip(1 - (matrix + matrix.T) / 2, 0, None), checks=False)
    tree = hierarchy.linkage(distances, "average", optimal_ordering=True)
    if not differ:
        count = 1
    elif len(names) <= 2:
        count = 2
    else:
        count = len(names) - 1 - int(np.diff(tree[:, 2]).argmax())
    labels = hierarchy.fcluster(tree, count, "maxclust")
    groups: dict[int, list[str]] = {}
    for leaf in hierarchy.leaves_list(tree):
        groups.setdefault(labels[leaf], []).append(names[leaf])
    return list(groups.values())
