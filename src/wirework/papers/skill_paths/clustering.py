"""Split a skill's samples by the edges that they show, as the code of Chen et al. does, and test the split.

Choosing the cluster with the most paths can make paths out of noise. So a third of the groups play no part in
clustering, and an edge counts only if it has the effect on those too. The whole choice is then repeated with each
group's three texts in shuffled roles. That keeps whatever does not depend on the roles, such as the circuits' sizes.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from wirework.circuit.graph import Indices, Mask
from wirework.papers.skill_paths.claims import FEWEST_GROUPS
from wirework.papers.skill_paths.counting import Presence, shown

HELD_BACK = 3
"""One group in this many is only given to the nearest cluster, afterwards."""
RAREST = 0.1
"""Groups are compared on the edges that at least this share of them show."""
RESTARTS, MOST_ROUNDS = 8, 30
SHUFFLES, LEVEL = 99, 0.01


@dataclass(frozen=True)
class Cluster:
    """Some groups of samples that show the same edges.

    Attributes:
        groups: Their numbers, with those that were held back.
        found_edges: How many edges have an effect above the threshold, on the groups that made the cluster.
        confirmed_edges: How many of those have it on the groups that were held back too.
        support: The confirmed edges times the groups that confirmed them. A shuffle leaves some groups in their own
            roles, and those may show all the same edges, so the edges alone would not tell it from a real cluster.
        null_support: The most that a cluster of the same rank by support had, over all the shuffles of the roles.
        p_value: The share of shuffles, with the real roles as one more, in which that cluster had as much support. It
            is never less than the p-value of a cluster with more support.
    """

    groups: list[int]
    found_edges: int
    confirmed_edges: int
    support: int
    null_support: int = 0
    p_value: float = 1

    @property
    def is_real(self) -> bool:
        return self.p_value <= LEVEL


def fewest_groups(count: int) -> int:
    """Return how many groups it takes for each of so many clusters to be confirmed."""
    return count * HELD_BACK * FEWEST_GROUPS


def clusters_of(presence: Presence, count: int, threshold: float, seed: int) -> list[Cluster]:
    """Return up to `count` clusters, those that beat chance first, and then by their confirmed edges."""
    random = np.random.default_rng([seed, count])
    found = _clustered(shown(presence.held), count, threshold, random)
    null = np.zeros((count, SHUFFLES), int)
    for shuffle in range(SHUFFLES):
        by_chance = _clustered(shown(_in_shuffled_roles(presence.held, random)), count, threshold, random)
        null[: len(by_chance), shuffle] = [one.support for one in by_chance]
    tested, p_value = [], 0.0
    for one, supports in zip(found, null, strict=False):
        p_value = max(p_value, (1 + int((supports >= one.support).sum())) / (1 + SHUFFLES))
        tested.append(replace(one, null_support=int(supports.max()), p_value=p_value))
    return sorted(tested, key=lambda one: (one.is_real, one.confirmed_edges, one.found_edges), reverse=True)


def _in_shuffled_roles(held: Mask, random: Generator) -> Mask:
    """(3, G, A) -> (3, G, A)"""
    groups = held.shape[1]
    roles = random.permuted(np.tile(np.arange(3)[:, None], groups), axis=0)
    return held[roles, np.arange(groups)]


def _clustered(shows: Mask, count: int, threshold: float, random: Generator) -> list[Cluster]:
    """Return the clusters by their support, from what each group shows. (G, A)"""
    is_held_back = np.arange(len(shows)) % HELD_BACK == HELD_BACK - 1
    points = shows[:, shows[~is_held_back].mean(0) >= RAREST].astype(np.float32)
    labels = _distances(points, _k_means(points[~is_held_back], count, random)).argmin(1)
    found = []
    for label in np.unique(labels):
        inside = labels == label
        made, held_back = (_with_effect(shows[inside & own], threshold) for own in (~is_held_back, is_held_back))
        confirmed, confirming = int((made & held_back).sum()), int((inside & is_held_back).sum())
        found.append(Cluster(np.flatnonzero(inside).tolist(), int(made.sum()), confirmed, confirmed * confirming))
    return sorted(found, key=lambda one: -one.support)


def _with_effect(shows: Mask, threshold: float) -> Mask:
    """Too few groups show no effect. (G, A) -> (A,)"""
    return (shows.sum(0) > threshold * len(shows)) & (len(shows) >= FEWEST_GROUPS)


def _k_means(points: np.ndarray, count: int, random: Generator) -> np.ndarray:
    """Return the best centres from several starts. Each start is a random partition, which no outlier can own."""
    starts = [random.permutation(len(points)) % count for _ in range(RESTARTS)]
    fits = [_settled(points, labels) for labels in starts]
    return min(fits, key=lambda centres: _distances(points, centres).min(1).sum())


def _settled(points: np.ndarray, labels: Indices) -> np.ndarray:
    for _ in range(MOST_ROUNDS):
        centres = np.array([points[labels == label].mean(0) for label in np.unique(labels)])
        labels, before = _distances(points, centres).argmin(1), labels
        if np.array_equal(labels, before):
            break
    return centres


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return squared distances, less each point's own squared length. (G, A), (K, A) -> (G, K)"""
    return np.square(centres).sum(1) - 2 * points @ centres.T
