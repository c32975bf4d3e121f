"""Two circuits side by side."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wirework.circuit.circuit import Circuit, is_ranked, strongest_first
from wirework.circuit.graph import Mask
from wirework.errors import InputError
from wirework.similarity.kernels import TOP, agreement, choose_kernel
from wirework.text import ShownAsText, table


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ShownAsText):
    first: Circuit
    second: Circuit
    spearman: float
    cosine: float
    overlap: float
    """The share of each circuit's `top` strongest edges that are among the other's."""
    top: int
    precision: float | None
    """The share of the first circuit's kept edges that the second keeps."""
    recall: float | None
    """The share of the second circuit's kept edges that the first keeps."""
    head_precision: float | None
    """As `precision`, of the heads that have a kept edge."""
    head_recall: float | None

    @property
    def finding(self) -> str:
        scores = (
            f"The two circuits' edge scores have a rank correlation of {self.spearman:z.2f}, "
            f"and they share {self.overlap:.0%} of their {self.top} strongest edges."
        )
        if not self.pruned or self.precision is None or self.recall is None:
            return scores
        kept = f"Of the first circuit's {len(self.first):,} edges, the second keeps {self.precision:.0%}"
        kept += f"; of the second's {len(self.second):,}, the first keeps {self.recall:.0%}."
        return f"{kept} Over all edges, kept or not, t{scores[1:]}" if self.ranked else kept

    @property
    def pruned(self) -> bool:
        return not (self.first.kept.all() and self.second.kept.all())

    @property
    def ranked(self) -> bool:
        """Whether both have scores to compare. A list of heads has none."""
        return is_ranked(self.first) and is_ranked(self.second)

    def differences(self, limit: int = 10) -> list[dict[str, Any]]:
        """The edges whose scores differ most."""
        a, b = self.first.scores, self.second.scores
        return [
            {"edge": self.first.graph.edge_name(edge), "first": float(a[edge]), "second": float(b[edge])}
            for edge in strongest_first(b - a)[:limit]
        ]

    def to_json(self) -> dict[str, Any]:
        names = (
            "spearman",
            "cosine",
            "overlap",
            "top",
            "precision",
            "recall",
            "head_precision",
            "head_recall",
        )
        return {**{name: getattr(self, name) for name in names}, "differences": self.differences()}

    def __repr__(self) -> str:
        rows = [[d["edge"], f"{d['first']:+.4g}", f"{d['second']:+.4g}"] for d in self.differences()]
        text = self.finding + f"\n{table(['largest differences', 'first', 'second'], rows)}" * self.ranked
        if not self.pruned:
            return text
        shares = {"edges": (self.precision, self.recall), "heads": (self.head_precision, self.head_recall)}
        rows = [[name, *("-" if x is None else f"{x:.2f}" for x in pair)] for name, pair in shares.items()]
        return f"{text}\n\n{table(['kept, first against second', 'precision', 'recall'], rows)}"


def compare(first: Circuit, second: Circuit, top: int = TOP) -> Comparison:
    if first.graph != second.graph:
        raise InputError(f"The circuits cannot be compared: one is on {first.graph}, the other on {second.graph}.")
    top = min(top, first.graph.size)
    scores = np.stack([first.scores, second.scores])
    spearman, cosine, overlap = (
        float(agreement(scores, choose_kernel(name, top))[0, 1]) for name in ("spearman", "cosine", "overlap")
    )
    shared = (*_shares(first.kept, second.kept), *_shares(_heads(first), _heads(second)))
    return Comparison(first, second, spearman, cosine, overlap, top, *shared)


def _heads(circuit: Circuit) -> Mask:
    return circuit.graph.touched(circuit.kept) & circuit.graph.having("head")


def _shares(first: Mask, second: Mask) -> tuple[float | None, float | None]:
    both, a, b = (int(mask.sum()) for mask in (first & second, first, second))
    return both / a if a else None, both / b if b else None
