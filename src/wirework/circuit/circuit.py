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
from wirework.circuit.names import in_full, named
from wirework.circuit.provenance import EDGE_LIST, Provenance
from wirework.errors import InputError, choose
from wirework.store.arrays import read_arrays, write_arrays
from wirework.text import html_table, printable, table

FORMAT = 1
ERRORS = "errors"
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

    `len(circuit)` is the number of kept edges. The arguments are its attributes too. `a | b`, `a & b` and `a - b` are
    the union, intersection and difference of the kept edges, with `a`'s scores if it has any.
    `made["edits"]` lists every edit.

    Args:
        graph: The model's senders, receivers and edges.
        scores: A score for each edge of the graph. A positive one helps. (E,)
        kept: Whether each edge is in the circuit. (E,)
        made: The model, data, method and settings that made it, and any notes.
        extras: Further arrays. `seen` is a hash of each prompt that it was found on, `errors` has the scores' standard
            errors, and `weights/NAME` is a mask over a weight, as packed bits.

    Example:
        >>> circuit = ww.find(model, "addition", limit=4, edges=20)
        >>> len(circuit), circuit.made["method"]
        (20, 'eap-ig')
    """

    graph: Graph
    scores: Scores  # (E,)
    kept: Mask  # (E,)
    made: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.kept.sum())

    def __or__(self, other: "Circuit") -> "Circuit":
        return self._combined(other, np.logical_or, "union with")

    def __and__(self, other: "Circuit") -> "Circuit":
        return self._combined(other, np.logical_and, "intersection with")

    def __sub__(self, other: "Circuit") -> "Circuit":
        return self._combined(other, lambda own, _: own & complement_of(other), "without")

    @property
    def errors(self) -> Scores | None:
        """The standard error of each score, where EAP or EAP-IG had five or more chunks of rows. (E,)"""
        return self.extras.get(ERRORS)

    def add(self, *names: str) -> "Circuit":
        """Add heads, MLPs or edges. A node brings its edges to and from the circuit's nodes, the input and the logits.

        Args:
            *names: Names such as `a9.h6`, `9.6`, `m0` or `a9.h6->logits`.

        Returns:
            A new circuit with the same scores.

        Example:
            >>> circuit = ww.load(["m0->logits"], model=model).add("a0.h1")
            >>> len(circuit), circuit.made["edits"]
            (6, ['added a0.h1'])
        """
        graph, new = self.graph, named(self.graph, names)
        inside = graph.touched(self.kept) | new.nodes | graph.having("input") | graph.having("logits")
        joining = new.all_edges(graph) & graph.among(inside)
        return self._edited(self.kept | joining | new.edges, f"added {', '.join(map(in_full, names))}")

    def remove(self, *names: str) -> "Circuit":
        """Remove edges, or heads and MLPs with all their edges.

        Args:
            *names: Names such as `a9.h6`, `9.6`, `m0` or `a9.h6->logits`.

        Returns:
            A new circuit with the same scores.

        Example:
            >>> "a0.h1" in ww.find(model, "addition", limit=4).remove("0.1").nodes()
            False
        """
        gone = named(self.graph, names).all_edges(self.graph)
        return self._edited(self.kept & ~gone, f"removed {', '.join(map(in_full, names))}")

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
            "strongest": [
                {"edge": edge.name, "score": edge.score, "error": self._error(edge)} for edge in self.edges(10)
            ],
            "made": dict(self.made),
        }

    def __repr__(self) -> str:
        return f"{printable(self._title())}\n{table(*self._strongest())}"

    def _repr_html_(self) -> str:
        return html_table(self._title(), *self._strongest())

    def _keeping(self, kept: Mask, **how: Any) -> "Circuit":
        """Return the circuit with these edges kept, and without what was measured of other edges."""
        made = dict(self.made)
        if not np.array_equal(kept, self.kept):
            made = {key: value for key, value in made.items() if key not in MEASURED}
        return replace(self, kept=kept, made=made | how)

    def _combined(self, other: "Circuit", combine: Callable[[Mask, Mask], Mask], how: str) -> "Circuit":
        if not isinstance(other, Circuit):
            raise InputError(f"This {type(other).__name__} is not a circuit. For names, use add or remove.")
        if other.graph != self.graph:
            raise InputError(f"One circuit is on {self.graph}, and the other on {other.graph}.")
        first, second = self, other
        if is_ranked(other) and not is_ranked(self) and how != "without":  # so that no scores are lost
            first, second = other, self
        edited = first._edited(combine(self.kept, other.kept), f"{how} {len(second):,} edges{second._about()}")
        if seen := [one.extras["seen"] for one in (self, other) if "seen" in one.extras]:  # so that none is held out
            edited = replace(edited, extras={**edited.extras, "seen": np.unique(np.concatenate(seen))})
        return edited

    def _edited(self, kept: Mask, edit: str) -> "Circuit":
        """Return the circuit with these edges kept. One that had no scores still has none."""
        if np.array_equal(kept, self.kept):
            edit += ", which changed nothing"
        edited = self._keeping(kept, edits=[*self.made.get("edits", ()), edit])
        if is_ranked(self):
            return edited
        edited = replace(edited, scores=kept.astype(np.float32))
        inside = self.graph.touched(kept) | ~self.graph.having("head")
        if provenance(self).is_head_list and not np.array_equal(kept, self.graph.among(inside)):
            edited = replace(edited, made={**edited.made, "method": EDGE_LIST})
        return edited

    def _about(self) -> str:
        words = {"model": "of", "data": "on", "method": "by"}
        about = "".join(f" {word} {self.made[key]}" for key, word in words.items() if self.made.get(key))
        return f"{about} ({'; '.join(map(str, self.made['edits']))})" if self.made.get("edits") else about

    def _title(self) -> str:
        measured = [(text, self.made.get(key)) for key, text in MEASURED.items()]
        more = "".join(f"; {text} {value:.3g}" for text, value in measured if isinstance(value, float))
        if held_out := self.made.get("rows_held_out"):
            more += f"; found on {self.made.get('rows')} rows, with {held_out} held out"
        return f"Circuit{self._about()}: {len(self):,} of {self.graph.size:,} edges kept{more}"

    def _strongest(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and the rows of a table."""
        edges = self.edges(10)
        if self.errors is None:
            return ["edge", "score"], [[edge.name, f"{edge.score:+.4g}"] for edge in edges]
        rows = [[edge.name, f"{edge.score:+.4g}", f"{self._error(edge):.2g}"] for edge in edges]
        return ["edge", "score", "standard error"], rows

    def _error(self, edge: Edge) -> float | None:
        return None if self.errors is None else float(self.errors[self.graph.edge_index(edge.name)])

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
    errors = arrays.get(ERRORS, scores)
    fits = fits and errors.shape == scores.shape and bool(np.isfinite(errors).all())
    if not (fits and kept.dtype == np.bool_ and scores.dtype == np.float32 and np.isfinite(scores).all()):
        raise InputError(f"{path} is damaged: its scores do not fit its graph.")
    return Circuit(graph, scores, kept, made, arrays)
