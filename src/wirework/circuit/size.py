"""Whether a circuit has a size of its own, and the words for a size that was chosen for it."""

from collections.abc import Mapping
from typing import Any

from wirework.circuit.circuit import Circuit, is_ranked, provenance

FAITHFUL = 0.85
"""The faithfulness from which a circuit counts as faithful."""
SIZE_CHOSEN = "size_chosen"
"""The entry of a run's `made` that says how: the `target`, the `rows` used, and whether those are `other_rows`."""


def needs_size(circuit: Circuit) -> bool:
    """Return whether it is only a ranking of the model's edges: all are kept, and nobody asked for that."""
    was_asked = any(key in circuit.made for key in ("edges", "top", "faithfulness"))
    masks_weights = provenance(circuit).weights_kept is not None
    return bool(circuit.kept.all()) and is_ranked(circuit) and not was_asked and not masks_weights


def edges_and_share(edges: float, of: int) -> str:
    """Return words such as `380 edges (5%)`."""
    share = edges / of
    percent = f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
    return f"{edges:,.0f} {'edge' if edges == 1 else 'edges'} ({percent})"


def what_it_gives(circuit: Circuit, faithfulness: float) -> str:
    """Return words such as `380 edges (5%) give 0.89 of the model's effect`."""
    verb = "gives" if len(circuit) == 1 else "give"
    return f"{edges_and_share(len(circuit), circuit.graph.size)} {verb} {faithfulness:z.2f} of the model's effect"


def how_chosen(circuit: Circuit, chosen: Mapping[str, Any]) -> str:
    """Say in a sentence how the circuit's size was chosen."""
    rows = f"{chosen['rows']} other rows" if chosen["other_rows"] else "these same rows"
    if circuit.kept.all():
        return f"No smaller circuit was found to give {chosen['target']} on {rows}, so every edge is kept."
    return f"The size is the smallest found to give {chosen['target']} on {rows}."
