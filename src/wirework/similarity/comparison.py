"""Two circuits side by side."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wirework.circuit.circuit import Circuit, Scores, is_ranked, strongest_first
from wirework.circuit.graph import Mask
from wirework.errors import InputError
from wirework.similarity.kernels import TOP, agreement, choose_kernel
from wirework.text import ShownAsText, printable, table


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ShownAsText):
    """How far two circuits of one graph agree.

    Attributes:
        first: The first circuit.
        second: The second circuit.
        spearman: The rank correlation of their scores, over all edges.
        cosine: The cosine of their scores, over all edges.
        overlap: The share of each circuit's `top` strongest edges that are among the other's.
        top: How many edges `overlap` compares.
        precision: The share of the first circuit's kept edges that the second keeps, or None if it has none.
        recall: The share of the second circuit's kept edges that the first keeps, or None if it has none.
        head_precision: The precision over the heads that have a kept edge.
        head_recall: The recall over the heads that have a kept edge.

    Example:
        >>> circuit = ww.find(model, "ioi", limit=8)
        >>> compared = ww.compare(circuit.top(10), circuit.top(20))
        >>> compared.precision, compared.recall
        (1.0, 0.5)
    """

    first: Circuit
    second: Circuit
    spearman: float
    cosine: float
    overlap: float
    top: int
    precision: float | None
    recall: float | None
    head_precision: float | None
    head_recall: float | None

    @property
    def finding(self) -> str:
        """The result in a sentence or two."""
        scores = (
            f"two circuits' edge scores have a rank correlation of {self.spearman:z.2f}, "
            f"and they share {self.overlap:.0%} of their {self.top} strongest edges."
        )
        if not self.pruned or self.precision is None or self.recall is None:
            return f"The {scores}"
        kept = (
            f"Of the first circuit's {len(self.first):,} edges, the second keeps {self.precision:.0%}; "
            f"of the second's {len(self.second):,}, the first keeps {self.recall:.0%}."
        )
        return f"{kept} Over all edges, kept or not, the {scores}" if self.ranked else kept

    @property
    def pruned(self) -> bool:
        return not (self.first.kept.all() and self.second.kept.all())

    @property
    def ranked(self) -> bool:
        """Whether both have scores to compare. A list of heads has none."""
        return is_ranked(self.first) and is_ranked(self.second)

    def differences(self, limit: int = 10) -> list[dict[str, Any]]:
        """List the edges whose scores differ most.

        Args:
            limit: How many edges to list.

        Returns:
            For each, the `edge` and its `first` and `second` score.

        Example:
            >>> first, second = (ww.find(model, task, limit=4) for task in ("addition", "copying"))
            >>> list(ww.compare(first, second).differences(3)[0])
            ['edge', 'first', 'second']
        """
        first, second = compared_scores(self)
        return [
            {"edge": self.first.graph.edge_name(edge), "first": float(first[edge]), "second": float(second[edge])}
            for edge in strongest_first(second - first)[:limit]
        ]

    def to_json(self) -> dict[str, Any]:
        """Return the figures and the largest differences, as `wirework compare --json` prints them."""
        names = ("spearman", "cosine", "overlap", "top", "precision", "recall", "head_precision", "head_recall")
        return {**{name: getattr(self, name) for name in names}, "differences": self.differences()}

    def __repr__(self) -> str:
        text = printable(self.finding)
        if self.ranked:
            rows = [[row["edge"], f"{row['first']:+.4g}", f"{row['second']:+.4g}"] for row in self.differences()]
            text += f"\n{table(['largest differences', 'first', 'second'], rows)}"
        if self.pruned:
            rows = [
                ["edges", _cell(self.precision), _cell(self.recall)],
                ["heads", _cell(self.head_precision), _cell(self.head_recall)],
            ]
            text += f"\n\n{table(['kept, first against second', 'precision', 'recall'], rows)}"
        return text


def compare(first: Circuit, second: Circuit, top: int = TOP) -> Comparison:
    if first.graph != second.graph:
        raise InputError(f"The circuits cannot be compared: one is on {first.graph}, the other on {second.graph}.")
    top = min(top, first.graph.size)
    scores = np.stack([first.scores, second.scores])
    spearman, cosine, overlap = (
        float(agreement(scores, choose_kernel(name, top))[0, 1]) for name in ("spearman", "cosine", "overlap")
    )
    first_heads, second_heads = _heads(first), _heads(second)
    return Comparison(
        first,
        second,
        spearman,
        cosine,
        overlap,
        top,
        precision=_share(first.kept, second.kept),
        recall=_share(second.kept, first.kept),
        head_precision=_share(first_heads, second_heads),
        head_recall=_share(second_heads, first_heads),
    )


def _heads(circuit: Circuit) -> Mask:
    return circuit.graph.touched(circuit.kept) & circuit.graph.having("head")


def _share(own: Mask, other: Mask) -> float | None:
    """Return the share of what `own` keeps that `other` keeps too."""
    if not own.any():
        return None
    return int((own & other).sum()) / int(own.sum())


def _cell(share: float | None) -> str:
    return "-" if share is None else f"{share:.2f}"


def compared_scores(both: Comparison) -> tuple[Scores, Scores]:
    """Return both circuits' scores. If they differ only in what they keep, an edge that is not kept counts as zero."""
    first, second = both.first, both.second
    if np.array_equal(first.scores, second.scores):
        return first.scores * first.kept, second.scores * second.kept
    return first.scores, second.scores
