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
    name: str
    sender: str
    receiver: str
    score: float


def strongest_first(scores: Scores, rank: str = "magnitude") -> Indices:
    return np.argsort(-choose(RANKINGS, rank, "ranking")(scores), kind="stable")


def first_of(order: Indices, count: int, size: int) -> Mask:
    """The first `count` edges of an order, as a mask over all `size`."""
    kept = np.zeros(size, bool)
    kept[order[:count]] = True
    return kept


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """A score for every edge of a graph, the edges kept, and how it was made. Positive scores help."""

    graph: Graph
    scores: Scores  # (E,)
    kept: Mask  # (E,)
    made: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """`seen`: a hash of each prompt it was found on. `weights/NAME`: a mask over a weight, as packed bits."""

    def __len__(self) -> int:
        return int(self.kept.sum())

    def top(self, edges: int, rank: str = "magnitude") -> "Circuit":
        """Keep the strongest of the kept edges, by `magnitude` or by `signed` score."""
        if not isinstance(edges, Integral) or edges < 0:
            raise InputError(f"The number of edges must be a whole number, not {edges}.")
        return self._keeping(first_of(self._order(rank), edges, len(self.kept)), rank=rank, top=int(edges))

    def trim(self) -> "Circuit":
        """Drop the edges that lie on no route from the input to the logits."""
        return self._keeping(self.graph.trim(self.kept), trimmed=True)

    def edges(self, limit: int | None = None) -> list[Edge]:
        """The kept edges, strongest first. `pandas.DataFrame` takes the list as it is."""
        named = ((self.graph.edge_name(edge), edge) for edge in self._order()[:limit])
        return [Edge(name, *name.partition("->")[::2], float(self.scores[edge])) for name, edge in named]

    def nodes(self) -> dict[str, float]:
        """Each sender's total over its kept edges out, strongest first."""
        senders = self.graph.edge_senders[self.kept]
        totals = np.bincount(senders, self.scores[self.kept], minlength=len(self.graph.senders)).astype(float)
        present = set(senders.tolist())
        return {self.graph.senders[s]: float(totals[s]) for s in strongest_first(totals) if s in present}

    def save(self, path: str | os.PathLike[str]) -> None:
        header = {"graph": self.graph.to_header(), "made": dict(self.made)}
        arrays = {"scores": self.scores.astype(np.float32), "kept": self.kept}
        write_arrays(Path(path), "circuit", FORMAT, header, {**self.extras, **arrays})

    def to_json(self) -> dict[str, Any]:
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
        """What was measured of the old edges is not true of others."""
        stale = () if np.array_equal(kept, self.kept) else MEASURED
        return replace(self, kept=kept, made={k: v for k, v in self.made.items() if k not in stale} | how)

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
    """Whether the scores say more than which edges are kept. Those of a list of heads do not."""
    return not np.array_equal(circuit.scores, circuit.kept)


def provenance(circuit: Circuit) -> Provenance:
    return Provenance.of(circuit.made)


def complement_of(circuit: Circuit) -> Mask:
    """The edges that remain when the circuit is taken out of the model.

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
        graph, made = Graph.from_header(header["graph"]), dict(header["made"])
        scores, kept = arrays.pop("scores"), arrays.pop("kept")
        fits = graph.fits(scores.size) and scores.shape == kept.shape == (graph.size,)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: its header is not a circuit's ({error}).") from error
    if not (fits and kept.dtype == np.bool_ and scores.dtype == np.float32 and np.isfinite(scores).all()):
        raise InputError(f"{path} is damaged: its scores do not fit its graph.")
    return Circuit(graph, scores, kept, made, arrays)
