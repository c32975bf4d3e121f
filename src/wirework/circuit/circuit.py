"""The value that everything else makes or reads."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wirework.circuit.graph import Graph, Indices, Mask
from wirework.circuit.provenance import Provenance
from wirework.errors import InputError, choose
from wirework.store.arrays import read_arrays, write_arrays
from wirework.text import html_table, printable, table

FORMAT = 1
Scores = NDArray[np.floating[Any]]
RANKINGS: dict[str, Callable[[Scores], Scores]] = {"magnitude": np.abs, "signed": np.positive}
MEASURED = {
    "faithfulness_reached": "faithfulness on these rows",
    "loss_recovered": "share of the loss recovered",
    "final_loss": "loss on these rows",
}
"""What a method may record of the edges that it kept."""


class Edge(NamedTuple):
    """One edge of a circuit, as `Circuit.edges` lists it.

    Attributes:
        name: The sender and the receiver together, such as `a4.h11->a5.h1<k>`.
        sender: The node that writes, such as `a4.h11`.
        receiver: The input that reads, such as `a5.h1<k>`.
        score: Its score. A positive one helps.

    Example:
        >>> edge = ww.load(["0.1"], model=model).edges()[0]
        >>> edge.sender, edge.receiver
        ('input', 'a0.h1<q>')
    """

    name: str
    sender: str
    receiver: str
    score: float


def strongest_first(scores: Scores, rank: str = "magnitude") -> Indices:
    return np.argsort(-choose(RANKINGS, rank, "ranking")(scores), kind="stable")


def first_of(order: Indices, count: int, size: int) -> Mask:
    """Return the first `count` edges of an order, as a mask over all `size`."""
    kept = np.zeros(size, bool)
    kept[order[:count]] = True
    return kept


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """A score for every edge of a graph, the edges kept, and how it was made. `find` and `load` return one.

    `len(circuit)` is the number of kept edges. The arguments are its attributes too.

    Args:
        graph: The model's senders, receivers and edges.
        scores: A score for each edge of the graph. A positive one helps. (E,)
        kept: Whether each edge is in the circuit. (E,)
        made: The model, data, method and settings that made it, and any notes.
        extras: Further arrays. `seen` is a hash of each prompt that it was found on, and `weights/NAME` is a mask
            over a weight, as packed bits.

    Example:
        >>> circuit = ww.find(model, "addition", limit=4, edges=20)
        >>> len(circuit), circuit.made["method"]
        (20, 'eap')
    """

    graph: Graph
    scores: Scores  # (E,)
    kept: Mask  # (E,)
    made: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.kept.sum())

    def top(self, edges: int, rank: str = "magnitude") -> "Circuit":
        """Keep only the strongest of the kept edges.

        Args:
            edges: How many to keep.
            rank: `magnitude`, or `signed` to leave out first the edges that hurt.

        Returns:
            A new circuit with the same scores.

        Example:
            >>> len(ww.find(model, "addition", limit=4).top(5))
            5
        """
        if not isinstance(edges, Integral) or edges < 0:
            raise InputError(f"The number of edges must be a whole number, not {edges}.")
        return self._keeping(first_of(self._order(rank), edges, len(self.kept)), rank=rank, top=int(edges))

    def trim(self) -> "Circuit":
        """Drop the edges that lie on no route from the input to the logits.

        Returns:
            A new circuit with the same scores.

        Example:
            >>> circuit = ww.find(model, "addition", limit=4, edges=20)
            >>> len(circuit.trim()) <= 20
            True
        """
        return self._keeping(self.graph.trim(self.kept), trimmed=True)

    def edges(self, limit: int | None = None) -> list[Edge]:
        """List the kept edges, strongest first.

        Args:
            limit: The most edges to list, or None for all.

        Returns:
            Rows of `name`, `sender`, `receiver` and `score`, which `pandas.DataFrame` takes as they are.

        Example:
            >>> first, second = ww.find(model, "addition", limit=4).edges(2)
            >>> abs(first.score) >= abs(second.score)
            True
        """
        edges = []
        for edge in self._order()[:limit]:
            name = self.graph.edge_name(edge)
            sender, _, receiver = name.partition("->")
            edges.append(Edge(name, sender, receiver, float(self.scores[edge])))
        return edges

    def nodes(self) -> dict[str, float]:
        """Sum each sender's scores over its kept edges out.

        Returns:
            The totals by the sender's name, strongest first. A sender with no kept edge is left out.

        Example:
            >>> ww.load(["0.1"], model=model).nodes()
            {'input': 6.0, 'a0.h1': 3.0, 'm0': 2.0, 'm1': 1.0}
        """
        senders = self.graph.edge_senders[self.kept]
        totals = np.bincount(senders, self.scores[self.kept], minlength=len(self.graph.senders)).astype(float)
        present = set(senders.tolist())
        order = [sender for sender in strongest_first(totals) if sender in present]
        return {self.graph.senders[sender]: float(totals[sender]) for sender in order}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the circuit to a file that `load` opens.

        Args:
            path: The file, whose name usually ends in `.circuit`.

        Example:
            >>> ww.find(model, "addition", limit=4, edges=20).save("addition.circuit")
            >>> len(ww.load("addition.circuit"))
            20
        """
        header = {"graph": self.graph.to_header(), "made": dict(self.made)}
        arrays = {"scores": self.scores.astype(np.float32), "kept": self.kept}
        write_arrays(Path(path), "circuit", FORMAT, header, {**self.extras, **arrays})

    def to_json(self) -> dict[str, Any]:
        """Summarise the circuit as `wirework find --json` prints it.

        Returns:
            A dict of `rows`, `edges` (the number kept), `graph_edges`, the ten `strongest` edges, and `made`.

        Example:
            >>> ww.find(model, "addition", limit=4, edges=20).to_json()["edges"]
            20
        """
        return {
            "rows": self.made.get("rows"),
            "edges": len(self),
            "graph_edges": self.graph.size,
            "strongest": [{"edge": edge.name, "score": edge.score} for edge in self.edges(10)],
            "made": dict(self.made),
        }

    def __repr__(self) -> str:
        return f"{printable(self._title())}\n{table(['edge', 'score'], self._strongest())}"

    def _repr_html_(self) -> str:
        return html_table(self._title(), ["edge", "score"], self._strongest())

    def _keeping(self, kept: Mask, **how: Any) -> "Circuit":
        """Return the circuit with these edges kept, and without what was measured of other edges."""
        made = dict(self.made)
        if not np.array_equal(kept, self.kept):
            made = {key: value for key, value in made.items() if key not in MEASURED}
        return replace(self, kept=kept, made=made | how)

    def _title(self) -> str:
        words = {"model": "of", "data": "on", "method": "by"}
        about = "".join(f" {word} {self.made[key]}" for key, word in words.items() if self.made.get(key))
        measured = [(text, self.made.get(key)) for key, text in MEASURED.items()]
        more = "".join(f"; {text} {value:.3g}" for text, value in measured if isinstance(value, float))
        return f"Circuit{about}: {len(self):,} of {self.graph.size:,} edges kept{more}"

    def _strongest(self) -> list[list[str]]:
        return [[edge.name, f"{edge.score:+.4g}"] for edge in self.edges(10)]

    def _order(self, rank: str = "magnitude") -> Indices:
        kept = np.flatnonzero(self.kept)
        return kept[strongest_first(self.scores[kept], rank)]


def is_ranked(circuit: Circuit) -> bool:
    """Return whether the scores say more than which edges are kept. Those of a list of heads do not."""
    return not np.array_equal(circuit.scores, circuit.kept)


def provenance(circuit: Circuit) -> Provenance:
    return Provenance.of(circuit.made)


def complement_of(circuit: Circuit) -> Mask:
    """Return the edges that remain when the circuit is taken out of the model.

    A list of heads stands on the input, the MLPs and the logits, but does not claim them: only its heads go.
    """
    graph = circuit.graph
    if not provenance(circuit).is_head_list:
        return ~circuit.kept
    listed = graph.touched(circuit.kept) & graph.having("head")
    return ~(listed[graph.edge_senders] | listed[graph.edge_targets])


def read_circuit(path: Path) -> Circuit:
    header, arrays = read_arrays(path, "circuit", FORMAT)
    try:
        graph = Graph.from_header(header["graph"])
        made = dict(header["made"])
        scores, kept = arrays.pop("scores"), arrays.pop("kept")
        fits = graph.fits(scores.size) and scores.shape == kept.shape == (graph.size,)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: its header is not a circuit's ({error}).") from error
    if not (fits and kept.dtype == np.bool_ and scores.dtype == np.float32 and np.isfinite(scores).all()):
        raise InputError(f"{path} is damaged: its scores do not fit its graph.")
    return Circuit(graph, scores, kept, made, arrays)
