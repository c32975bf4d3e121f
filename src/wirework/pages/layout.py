"""Where each node goes: a row by depth, and a column that keeps edges short and off other nodes."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from wirework.circuit.circuit import Scores
from wirework.circuit.graph import Graph, Indices

TIDIED = 60
"""How many of the strongest edges the columns are chosen for."""
SWEEPS = 5
HALF_NODE = 0.3  # of a row's height


def place(graph: Graph, ends: Indices, columns: int) -> tuple[Indices, Scores]:
    """Return every node's row, rising from the input, and its distance across in columns. (N, 2) -> (V,), (V,)

    `ends` are the edges' nodes, strongest first. A layer with more nodes than columns takes further
    rows, with its strongest nodes in the first, so that drawing more edges moves no node sideways.
    Rows are numbered with gaps: a drawing closes up the ones it does not use.
    """
    count = len(graph.nodes)
    depths = 2 * graph.node_layers + graph.having("mlp")
    rows = np.zeros(count, np.int64)
    across = np.zeros(count)
    arrived: Counter[int] = Counter()
    slots = np.arange(0.5, columns - 0.25, 0.5)
    inside_out = np.argsort(np.abs(np.arange(columns) - (columns - 1) / 2), kind="stable") + 0.5
    for node in dict.fromkeys([*ends.ravel().tolist(), *range(count)]):
        depth = depths[node]
        turn = arrived[depth]
        arrived[depth] += 1
        rows[node] = depth * graph.columns + turn // columns
        across[node] = inside_out[turn % columns]

    nodes, links = np.unique(ends[:TIDIED], return_inverse=True)
    clutter = _clutter(np.unique(rows[nodes], return_inverse=True)[1], links.reshape(-1, 2), columns)
    for node in np.tile(nodes, SWEEPS):
        # A row that could fill up keeps to whole columns; a node alone in its row may sit between two.
        mates = np.flatnonzero((rows == rows[node]) & (np.arange(count) != node))
        choices = slots[::2] if len(mates) else slots
        trials = np.tile(across, (len(choices), 1))  # (C, V)
        trials[:, node] = choices
        trials[:, mates] = np.where(across[mates] == choices[:, None], across[node], across[mates])  # swap
        across = trials[clutter(trials[:, nodes]).argmin()]
    return rows, across


def _clutter(y: Indices, links: Indices, columns: int) -> Callable[[Scores], Scores]:
    """Return a function of how hard each arrangement across is to read, for nodes at heights `y`. (C, V) -> (C,)"""
    start, end = links.T
    weights = 4 / (4 + np.arange(len(links)))  # (N,)
    # Points along each edge's curve, which leaves and arrives upright, and the nodes level with them.
    t = np.linspace(0, 1, 16)
    rise = (y[end] - y[start] - 2 * HALF_NODE)[:, None]
    bend = np.minimum(rise / 2, 1)
    heights = y[start, None] + HALF_NODE + 3 * t * (1 - t) * (bend + t * (rise - 2 * bend)) + t**3 * rise
    edge, point, node = np.nonzero(np.abs(heights[:, 1:-1, None] - y) < HALF_NODE)
    along = (t**2 * (3 - 2 * t))[point + 1]
    stakes = weights[edge] * np.gradient(heights, axis=1)[edge, point + 1]

    def clutter(x: Scores) -> Scores:
        passing = x[:, start[edge]] * (1 - along) + x[:, end[edge]] * along
        hidden = np.clip(2 - 3 * np.abs(passing - x[:, node]), 0, 1) @ stakes
        slant = ((x[:, start] - x[:, end]) / columns) ** 2 @ weights
        return 4 * hidden + 2 * slant + 0.3 * ((x / columns - 0.5) ** 2).sum(axis=1)

    return clutter
